"""The lengths of some examples in tokens: counted with the job's tokenizer, or else estimated from their characters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .examples import Example
from .templates import Template

MOST_LONGEST = 64
#: Beyond a dataset's allowance of characters, a long text is measured on this many slices, spread over it.
_SLICES, _SLICE = 4, 512
_ALWAYS_WHOLE = 2
_LONGEST_WHOLE = 2**19


class TokenCount(NamedTuple):
    tokens: int
    #: No usual tokenizer gives fewer.
    floor: int
    highest_id: int = 0


class MeasuredRow(NamedTuple):
    #: As the fact `RowLength`.
    length: dict[str, int]
    floor: int
    highest_id: int

    @property
    def longer(self) -> int:
        return max(self.length["tokens"], self.length["rejected"])


def estimate(text: str) -> TokenCount:
    """About 4 bytes of ASCII make a token, and a Chinese character 0.7. Hardly any token spans two words."""
    narrow, words = len(text.encode("ascii", "ignore")), len(text.split())
    wide = len(text) - narrow
    floor = max(words, narrow // 16 + wide // 5)
    return TokenCount(max(floor, round(narrow / 4 + wide * 0.7)), floor)


def _slices(text: str) -> list[str]:
    """Each ends before a space where it can, so that no word is cut in two."""
    step, found = len(text) // _SLICES, []
    for start in range(0, step * _SLICES, step):
        piece = text[start : start + _SLICE]
        first, last = piece.find(" "), piece.rfind(" ")
        found.append(piece[first:last] if last - first > _SLICE // 2 else piece)
    return found


def _count(template: Template, texts: set[str], whole: set[str], allowance: int) -> dict[str, TokenCount]:
    encode = template.tokenizer.encode
    if encode is None:
        return {text: estimate(text) for text in texts}
    fits = sum(map(len, texts)) <= allowance
    parts = {
        text: [text] if fits or len(text) <= (_LONGEST_WHOLE if text in whole else _SLICES * _SLICE) else _slices(text)
        for text in texts
    }
    # Half of a surrogate pair is no text to the tokenizer.
    ids = iter(encode([part.encode(errors="replace").decode() for each in parts.values() for part in each]))
    counts = {}
    for text, its_parts in parts.items():
        found = [id for _ in its_parts for id in next(ids)]
        tokens = round(len(found) * len(text) / max(sum(map(len, its_parts)), 1))
        floor = tokens if len(its_parts) == 1 else min(tokens, max(estimate(text).floor, tokens * 2 // 3))
        counts[text] = TokenCount(tokens, floor, max(found, default=0))
    return counts


def measure(template: Template, examples: Sequence[Example], allowance: int) -> list[MeasuredRow]:
    """The first few examples are counted whole, whatever the allowance."""
    built = [
        [list(template.pieces(example, each)) if each else [] for each in (example.messages, example.rejected)]
        for example in examples
    ]
    texts = [{text for pieces in sequences for text, _ in pieces} for sequences in built]
    counts = _count(template, set().union(*texts), set().union(*texts[:_ALWAYS_WHOLE]), allowance)
    # Our stand-in for an unknown template may be longer than the real one.
    slack = 0 if template.is_known else 32
    measured = []
    for example, sequences, its_texts in zip(examples, built, texts):
        given = len(example.token_ids)
        tokens = [given + sum(counts[text].tokens for text, _ in pieces) for pieces in sequences]
        answers = [given + sum(counts[text].tokens for text, trained in pieces if trained) for pieces in sequences]
        is_paired = bool(example.rejected)
        length = {"tokens": tokens[0], "answer": answers[0]}
        length.update(rejected=tokens[1] if is_paired else 0, rejected_answer=answers[1] if is_paired else 0)
        floor = given + max(sum(counts[text].floor for text, _ in pieces) for pieces in sequences)
        ids = [id for id in example.token_ids if isinstance(id, int)] + [counts[text].highest_id for text in its_texts]
        measured.append(MeasuredRow(length, max(floor - slack * len(example.messages), 1), max(ids, default=0)))
    return measured


def as_fact(
    longest: Sequence[MeasuredRow], sample: Sequence[MeasuredRow], shortest: Sequence[MeasuredRow], exact: bool
) -> dict[str, Any]:
    ordered = sorted(longest, key=lambda each: -each.longer)[:MOST_LONGEST]
    return {
        "longest": [each.length for each in ordered],
        "sample": [each.length for each in sample],
        "exact": exact,
        "floor_share": min(min(each.floor / max(each.longer, 1), 1.0) for each in ordered),
        "fewest_tokens": min(each.floor for each in [*longest, *sample, *shortest]),
    }
