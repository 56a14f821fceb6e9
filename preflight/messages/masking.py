"""Keeps tokens and passwords out of everything that we print, store or send."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

from preflight.messages import secrets

MASK = "***"

_CUT = "..."
#: A shorter secret, or a shorter start of one, would also be found in innocent words and numbers.
_SHORTEST_SECRET, _SHORTEST_START = 8, 4


class Masker:
    """Masks what looks like a secret, and the very secrets of a launch wherever they turn up."""

    def __init__(self) -> None:
        self._known: frozenset[str] = frozenset()

    def learn(self, env: Mapping[str, str], words: Sequence[str] = ()) -> None:
        found = {spelling for secret in _secrets_of(env, words) for spelling in _spellings(secret)}
        # Replaced whole, since other threads may be masking.
        self._known |= {secret for secret in found if len(secret) >= _SHORTEST_SECRET}

    def __call__(self, text: str) -> str:
        if not text:
            return text
        known = (span for secret in self._known for span in _places(secret, text))
        return _masked(text, [*known, *secrets.spans(text)])

    def value_of(self, name: str, value: str) -> str:
        return MASK if secrets.is_secret(name, value) else self(value)


def masked_here(text: str) -> str:
    """For text outside a report: masked with the secrets of this process's own variables and arguments."""
    masker = Masker()
    masker.learn(os.environ, sys.argv[1:])
    return masker(text)


def shortened(text: str, most: int) -> str:
    """The start of a long text. Use it in place of a slice, which could leave half a secret that nothing recognises.

    What looks like a secret is masked before the cut. The dots let a `Masker` find a known one that the cut divided.
    """
    if len(text) <= most:
        return text
    text = Masker()(text)
    return text if len(text) <= most else text[: most - len(_CUT)] + _CUT


def _secrets_of(env: Mapping[str, str], words: Sequence[str]) -> Iterator[str]:
    apart = ((flag, value) for flag, value in zip(words, words[1:]) if flag.startswith("-") and "=" not in flag)
    joined = (word.partition("=")[::2] for word in words)
    pairs = [*env.items(), *joined, *(pair for pair in apart if not pair[1].startswith("--"))]
    yield from (value for name, value in pairs if secrets.is_secret(name, value))
    # A password in a URL, or a secret inside a word such as the command of `bash -c`.
    for text in (*(value for value in env.values() if "://" in value), " ".join(words)):
        inner = (text[start:end] for start, end in secrets.spans(text))
        yield from filter(secrets.looks_generated, inner)
    # After `HF_TOKEN= value python train.py`, the shell takes the value for the program.
    is_left_empty = any(not value and secrets.is_secret_name(name) for name, value in env.items())
    if is_left_empty and words and "/" not in words[0] and secrets.looks_generated(words[0]):
        yield words[0]


def _spellings(secret: str) -> Iterator[str]:
    """As it is, as an error message quotes it, and each key of a list or the password of `user:password`."""
    yield from (secret.strip(), repr(secret)[1:-1], " ".join(secret.split()))
    yield from (part for part in re.split(r"[\s,;:]", secret) if secrets.looks_generated(part))


def _places(secret: str, text: str) -> Iterator[secrets.Span]:
    """Where the secret stands whole, or its start stands before the dots of a cut."""
    start = text.find(secret[:_SHORTEST_START])
    while start >= 0:
        end = start + len(secret)
        cut = text.find(_CUT, start + _SHORTEST_START, end + len(_CUT))
        if text.startswith(secret, start):
            yield start, end
        elif cut >= 0 and secret.startswith(text[start:cut]):
            yield start, cut
        start = text.find(secret[:_SHORTEST_START], start + 1)


def _masked(text: str, spans: Iterable[secrets.Span]) -> str:
    parts, shown_from = [], 0
    for start, end in sorted(spans):
        if start >= shown_from:
            parts += [text[shown_from:start], MASK]
        shown_from = max(shown_from, end)
    return "".join([*parts, text[shown_from:]])
