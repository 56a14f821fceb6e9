"""Command lines, split as argparse splits them. In a name, a dash and an underscore are the same."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from preflight.facts.script import UNKNOWN_TEXT
from preflight.facts.tool_settings import NameStyle, Setting, ToolSettings
from preflight.shell.command import Word

_NEGATIVE_NUMBER = re.compile(r"-\d+|-\d*\.\d+")
# Of a trainer's hundreds of flags we know few. One that ends like this takes a value, so an unknown word is that value.
_TAKES_VALUE = (
    r"(^|[_.])(size|dir|path|file|name|steps|iters|samples|tokens|epochs|interval|len|length|rate|lr|seed|addr|port|id"
    r"|save|load|model|dataset|token)$"
)


class LauncherFlags(NamedTuple):
    """The flags of a launcher, which come before the program that it starts."""

    #: Those that take a value, and those that take none.
    valued: tuple[str, ...]
    switches: tuple[str, ...]
    aliases: Mapping[str, str] = {}
    #: argparse's allow_abbrev: the start of a name stands for the whole.
    prefixes: bool = True

    def resolve(self, name: str) -> str:
        names = (*self.valued, *self.switches)
        if name in self.aliases or name in names or not self.prefixes:
            return self.aliases.get(name, name)
        longer = [known for known in names if known.startswith(name)]
        return longer[0] if len(longer) == 1 else name


class LauncherWords(NamedTuple):
    flags: ToolSettings
    #: The program and its own arguments.
    rest: Sequence[Word]
    #: Flags that need a value and have none.
    without_value: tuple[Setting, ...]


def is_flag(word: Word) -> bool:
    name = word.text.partition("=")[0]
    return name.startswith("-") and len(name) > 1 and " " not in name and not _NEGATIVE_NUMBER.fullmatch(word.text)


def split_launcher(words: Sequence[Word], known_flags: LauncherFlags) -> LauncherWords:
    found: dict[str, Setting] = {}
    without_value = []
    complete, at = True, 0
    while at < len(words) and (is_flag(word := words[at]) or _is_wholly_unknown(word)):
        at += 1
        if word.text == "--":
            break
        spelling, equals, attached = word.text.partition("=")
        if UNKNOWN_TEXT in spelling:
            complete = False
            # What follows may be the value of a hidden flag.
            while at < len(words) and not is_flag(words[at]) and not words[at].text.endswith(".py"):
                at += 1
            continue
        name = known_flags.resolve(_name(spelling))
        values: tuple[str, ...] = (attached,) if equals else ()
        if not equals and name not in known_flags.switches:
            follows = at < len(words) and not is_flag(words[at])
            if follows and (name in known_flags.valued or not words[at].text.endswith(".py")):
                values, at = (words[at].text,), at + 1
            elif name in known_flags.valued:
                # After an unknown word, which may be the script, this may be the script's own flag.
                if complete:
                    without_value.append(Setting((), spelling, word.place))
                values = (UNKNOWN_TEXT,)
        found[name] = Setting.of(values, spelling, word.place)
    return LauncherWords(ToolSettings(found, complete=complete), words[at:], tuple(without_value))


def read_flags(words: Sequence[Word], style: NameStyle = NameStyle.FLAG) -> ToolSettings:
    """A trainer's flags, each with all the words up to the next. The last of a name wins."""
    found: dict[str, tuple[list[str], Word]] = {}
    complete, name = True, None
    values: list[str] = []
    for word in words:
        spelling, equals, attached = word.text.partition("=")
        if is_flag(word) and UNKNOWN_TEXT not in spelling:
            name, values = _name(spelling), [attached] if equals else []
            found[name] = values, word
        elif is_flag(word) or (_is_wholly_unknown(word) and not _is_value(word, name, values)):
            complete = False
            if not values:
                values.append(UNKNOWN_TEXT)
            name, values = None, []
        else:
            values.append(word.text)
    flags = {
        name: Setting(tuple(texts), flag.text.partition("=")[0], flag.place) for name, (texts, flag) in found.items()
    }
    return ToolSettings(flags, complete=complete, style=style)


def spelled_out(arguments: ToolSettings, names: Collection[str]) -> ToolSettings:
    """argparse takes --column for --columns. Each such start of one of these names is also known by the whole name.

    Where a flag of the trainer is itself the start of one of them, as --stream is of --streaming, list it too.
    """
    starts = (name for name, setting in arguments.found.items() if setting.spelling.startswith("--"))
    longer = {start: [name for name in names if name.startswith(start)] for start in starts}
    return arguments.renamed({start: found[0] for start, found in longer.items() if len(found) == 1})


def read_overrides(words: Sequence[Word]) -> ToolSettings:
    """Hydra's and OmegaConf's `a.b=value` words."""
    found = {}
    complete = True
    for word in words:
        key, equals, value = word.text.partition("=")
        if UNKNOWN_TEXT in key:
            complete = False
        elif equals:
            plain = UNKNOWN_TEXT if "${" in value else None if value in ("null", "") else value.strip("'\"")
            found[key.lstrip("+")] = Setting.of(plain if plain is None else (plain,), key.lstrip("+"), word.place)
    return ToolSettings(found, complete=complete, style=NameStyle.KEY)


def _name(spelling: str) -> str:
    return spelling.lstrip("-").replace("-", "_")


def _is_wholly_unknown(word: Word) -> bool:
    """Nothing at all is known of it. A word such as out/$(date) is a value, whatever the date."""
    return not word.known and not word.text.strip(UNKNOWN_TEXT)


def _is_value(word: Word, name: str | None, values: list[str]) -> bool:
    return name is not None and not values and (not word.splits or re.search(_TAKES_VALUE, name) is not None)
