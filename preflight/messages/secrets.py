"""What counts as a secret: by the name that it is given under, by its place in a URL, or by its own format.

Every search takes time in proportion to the text. Patterns are compiled on first use, since most checks need none.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator
from functools import lru_cache

Span = tuple[int, int]


class _Named(enum.Enum):
    """What a variable, flag or field holds, going by its name."""

    OTHER = enum.auto()
    #: MY_KEY or --token_policy: the value decides.
    PERHAPS_SECRET = enum.auto()
    SECRET = enum.auto()


#: A name without one of these holds no secret. That is quicker to test than the patterns below.
_STEMS = (
    *("token", "secret", "pass", "pwd", "credential", "key", "auth", "cookie"),
    *("_sk", "_ak", "_pat", "_pin", "-pin", "otp"),
)
_PASSWORD = r"(?:password|passwd|passphrase|passcode|secret|credential)s?_"
_CREDENTIAL_KEY = r"(?:api|access|private|account|wandb|swanlab|auth|license)_?keys?_"
_LAST_WORD = r"(?:token|._pass|._pwd|._sk|_authorization|_pin|_t?otp)_(?:(?:read|write|ro|rw|prod|dev|test|\d+)_)?$"
_ANY_WORD = r"token_|_(?:keys?|auth|cookie|ak|pat|pass)_"
#: These say where a secret is kept or how it is used.
_ABOUT_A_SECRET = r"_(?:file|path|dir|url|uri|endpoint|name|type|len|length|stdin|sock)_$"
#: In LLM training most tokens are pieces of text, and most keys are a dataset's columns.
_OF_THE_DATA = (
    r"_(?:[be]os|eo[dt]|pad|unk|sep|cls|mask|special|image|video|audio|start|end|stop|think|max|min|num|per|next|tik)"
    r"_?token_|token_ids?_|_(?:input|output|label|prompt|response|text|chosen|rejected|json|data|reward)_keys?_"
)
_NO_VALUE = r"(?i:true|false|none|null|yes|no|on|off|[01])\W*|\$\{?[A-Z_]+\}?|<[\w|/ -]+>\W*|\W*"
#: What people write between two separators: messages, train2017, 128k, Qwen2ForCausalLM.
_WORD = r"(?:[A-Z]{0,4}[a-z]{1,19}\d*(?:[A-Z]{1,4}[a-z]{2,15}\d*){0,5})?[A-Z]{0,19}\d*|\d+[a-z]{1,2}"

#: The rest of a name, and what stands between it and its value.
_AFTER_A_NAME = (
    r"""(?P<rest>[\w-]{0,40})\\?['"]?\]?"""
    r"""(?:(?P<equals> ?=(?!=) ?| \.{3,80} )|(?P<colon>[:\uff1a] {0,40})|(?P<comma>, ?(?=\\?['"]))"""
    r"""|(?P<prose> (?:is|was|provided|given):? )|(?P<space> {1,40}))"""
    r"""(?:Bearer |Basic |[Tt]oken )?\[?\\?(?P<quote>['"]?)"""
)
_VALUES = {"": r"""[^\s'"&,;]""", "'": r"[^'\n]", '"': r'[^"\n]'}
#: So many characters of a value are enough to judge it by.
_JUDGED = 100

#: Up to the last @ of the word, since a password may hold @ and /. A port is no password, nor is an image's tag.
_USER_IN_URL = r"""://((?:[^\s/:\['"]{0,200}:(?!\d{1,5}[/?,])[^\s'"]{0,500}|[^\s/'"]{1,500}))@(?!sha256:)"""
_HOST_AND_PATH = r"@[\w-]+(?:\.[\w-]+)+(?::\d+)?/"
#: Each pattern, whose first group is the secret, after the texts of which one must be there for it to match.
_FORMATS = (
    (("sig=", "ignature="), r"""[?&](?:sig|(?:[Xx]-\w{3,4}-)?[Ss]ignature)=([^&\s'"]+)"""),
    (("Bearer ",), r"\bBearer (?![a-z]+\b)([\w.~+/=-]{8,})"),
    (("PRIVATE KEY-",), r"PRIVATE KEY-----((?:\s|\\n|[\w+/=]){20,})"),
)
_TOKEN_STARTS = ("hf_", "sk-", "gh", "github_pat_", "gl", "ms-", "AKIA", "ASIA", "LTAI", "AIza", "xox", "eyJ", "_v1_")
#: Hugging Face, GitHub, GitLab, W&B, OpenAI and its like, ModelScope, AWS, Alibaba Cloud, Google, Slack, and JWTs.
_TOKENS = (
    r"hf_(?:[A-Za-z0-9]{30,}|(?=[a-z0-9]{0,19}[A-Z])[A-Za-z0-9]{20,})|(?:gh[pousr]_|github_pat_|wandb_v1_)\w{20,}"
    r"|gl(?:pat|dt|rt|cbt|ptt|oas|agent)-[\w-]{20,}(?:\.[\w-]+)*"
    r"|\b(?:sk-[\w-]{20,}|ms-[0-9a-f]{8}-[0-9a-f-]{27}|A[KS]IA[A-Z0-9]{16}|LTAI[A-Za-z0-9]{12,}|AIza[\w-]{35}"
    r"|xox[abpr]-[\w-]{20,}|eyJ[\w-]{8,500}\.eyJ[\w.-]{8,})"
)


def is_secret(name: str, value: str) -> bool:
    """Whether this value of a variable, flag or field must not be shown."""
    return _fits(_named(name), value.strip())


def is_secret_name(name: str) -> bool:
    return _named(name) is not _Named.OTHER


def looks_generated(value: str) -> bool:
    """Whether it holds a long run of letters and digits that is no word and no number."""
    return any(not re.fullmatch(_WORD, run) for run in re.findall(r"[A-Za-z0-9]{8,}", value[:_JUDGED]))


def spans(text: str) -> Iterator[Span]:
    """Where the text shows something to be a secret. The spans come in no order, and may overlap."""
    lower = text.lower()
    if any(stem in lower for stem in _STEMS):
        yield from _after_names(text)
    if "://" in text and "@" in text:
        yield from _in_urls(text)
    for signs, pattern in _FORMATS:
        if any(sign in text for sign in signs):
            yield from (found.span(1) for found in re.finditer(pattern, text, re.ASCII))
    if any(start in text for start in _TOKEN_STARTS):
        yield from (found.span() for found in re.finditer(_TOKENS, text, re.ASCII) if looks_generated(found[0]))


@lru_cache(maxsize=4096)
def _named(name: str) -> _Named:
    if not any(stem in f"_{name}".lower() for stem in _STEMS):
        return _Named.OTHER
    # --hub-token, hubToken and HUB_TOKEN all become _hub_token_.
    words = "_" + re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name[-100:]).strip("_").lower() + "_"
    if re.search(f"{_ABOUT_A_SECRET}|{_OF_THE_DATA}", words):
        return _Named.OTHER
    if re.search(f"{_PASSWORD}|{_CREDENTIAL_KEY}|{_LAST_WORD}", words):
        return _Named.SECRET
    return _Named.PERHAPS_SECRET if re.search(_ANY_WORD, words) else _Named.OTHER


def _fits(named: _Named, value: str) -> bool:
    if named is _Named.OTHER or re.fullmatch(_NO_VALUE, value[:_JUDGED]) or _is_path(value):
        return False
    return named is _Named.SECRET or looks_generated(value)


def _is_path(value: str) -> bool:
    """A key in base64 may start with a slash too. Over half of it is capitals and digits, and little of a path is."""
    if not value.startswith(("/", "./", "../", "~/")):
        return False
    is_base64 = re.fullmatch(r"[A-Za-z0-9+/]{20,}=*", value)
    return not (is_base64 and len(re.findall(r"[A-Z0-9]", value)) >= len(value) / 4)


def _after_names(text: str) -> Iterator[Span]:
    """NAME=value, name: value, --name value, and '--name', 'value' as Python prints a command."""
    end = 0
    for stem in re.finditer("|".join(_STEMS), text, re.IGNORECASE | re.ASCII):
        between = stem.start() >= end and re.compile(_AFTER_A_NAME, re.ASCII).match(text, stem.end())
        if not between:
            continue
        before = text[max(0, stem.start() - 60) : between.end("rest")].replace("API ", "API_")
        name = re.split(r"[^\w/-]", before, flags=re.ASCII)[-1]
        start, characters = between.end(), re.compile(_VALUES[between["quote"]] + "+")
        value = characters.match(text, start, start + _JUDGED)
        if value and _is_given_as_secret(name, between, value):
            whole = characters.match(text, start) or value
            end = start + len(whole[0].rstrip("\\"))
            yield start, end


def _is_given_as_secret(name: str, between: re.Match[str], value: re.Match[str]) -> bool:
    named, is_flag = _named(name.rpartition("/")[2]), name.startswith("--")
    if value[0].startswith((" ", ",", "--")) or not _fits(named, value[0]):
        return False
    if between["equals"] or (is_flag and not between["prose"]):
        return True
    if between["colon"] and "/" not in name and name.lower() != "token":
        # A line of YAML or JSON, unless a sentence goes on, as in "HF_TOKEN: not set".
        goes_on = value[0].isalpha() and value.string.startswith(" ", value.end())
        return bool(between["quote"]) or not goes_on or looks_generated(value[0])
    # In a sentence, as in "invalid token X", only the value can tell. A bare "key" there is mostly a dictionary's.
    is_of_a_dictionary = named is _Named.PERHAPS_SECRET and len(value[0]) < 20
    return looks_generated(value[0]) and "/" not in value[0] and not is_of_a_dictionary


def _in_urls(text: str) -> Iterator[Span]:
    for found in re.finditer(_USER_IN_URL, text):
        # An @ after the host names a revision, as in git+https://me:password@example.com/repo@main.
        host = re.search(_HOST_AND_PATH, found[1])
        yield found.start(1), found.start(1) + host.start() if host else found.end(1)
