"""Runs a trainer's rules over a dataset's batches, and keeps a sample of its examples and the longest and shortest."""

from __future__ import annotations

import heapq
import itertools
import random
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from .batches import RowBatch
from .examples import Example
from .faults import STOPS_AT_STEP, Fault, Faults, Spot
from .llamafactory_rules import LlamaFactoryRules
from .row_groups import Forms
from .rules import Rules
from .swift_rules import SwiftRules
from .templates import Template
from .trl_rules import TrlRules

if TYPE_CHECKING:
    from .column_types import Types

SAMPLE = 256
#: More than are reported, since the longest in characters need not be the longest in tokens.
_LONGEST, _SHORTEST = 96, 16
_RULES = {"ms-swift": SwiftRules, "llamafactory": LlamaFactoryRules, "trl": TrlRules}


class Survey:
    def __init__(self, source: dict[str, Any], template: Template, size: int, foreign_tokens: Sequence[str]) -> None:
        """`foreign_tokens` are those that the tokenizer has and the model's embedding lacks."""
        self._source, self._template, self._size = source, template, max(size, 1)
        self._foreign = re.compile("|".join(map(re.escape, foreign_tokens))) if foreign_tokens else None
        self._random = random.Random(0)
        self._shared_fault: Fault | None = None
        self.rules: Rules | None = None
        self.faults = Faults()
        self.rows = self.judged = 0
        #: Each with the number of rows that it stands for.
        self._sample: list[tuple[Spot, float, Example]] = []
        #: Heaps by size. The second number only keeps two examples from being compared.
        self._longest: list[tuple[int, int, Example]] = []
        self._shortest: list[tuple[int, int, Example]] = []
        self._serial = itertools.count()

    def add(self, batch: RowBatch, types: Types) -> None:
        self.rows += len(batch)
        if self._source["most_rows"] is not None:
            batch = batch.head(self._source["most_rows"] - self.judged)
        if not len(batch):
            return
        if not self.judged:
            self._begin(types, batch)
        self.judged += len(batch)
        if self._shared_fault:
            self.faults.add(self._shared_fault, count=len(batch))
        elif self.rules:
            if not self._judge_by_form(self.rules, batch):
                self._judge_each(batch)
            self._take_sample(batch)

    def _begin(self, types: Types, batch: RowBatch) -> None:
        try:
            self.rules = _RULES.get(self._source["rules"], Rules)(self._source, types, self._template)
        except Fault as fault:
            self._shared_fault = fault
            self.faults.add(fault, [Spot(batch.start.path)], count=0)

    def _example(self, row: dict[str, Any]) -> Example | Fault | None:
        assert self.rules
        try:
            example = self.rules.convert(row)
        except Fault as fault:
            return fault
        if example and self._foreign and any(map(self._foreign.search, example.texts())):
            return Fault("past-embedding", STOPS_AT_STEP)
        return example

    def _judge_by_form(self, rules: Rules, batch: RowBatch) -> bool:
        """False where the rules turn on more than a row's form."""
        if batch.table is None or rules.reads_text or self._foreign:
            return False
        forms = Forms(batch.table, rules.used, rules.role_keys)
        outcomes = [(self._example(batch.row(firsts[0])), firsts, count) for firsts, count in forms.groups()]
        if rules.reads_text:
            return False
        for outcome, firsts, count in outcomes:
            if isinstance(outcome, Fault):
                self.faults.add(outcome, map(batch.spot, firsts), count)
        for size, index in forms.extremes(_SHORTEST, _LONGEST):
            if self._is_extreme(size):
                self._keep_extreme(size, self._example(batch.row(index)))
        return True

    def _judge_each(self, batch: RowBatch) -> None:
        for index, outcome in enumerate(map(self._example, batch.rows())):
            if isinstance(outcome, Fault):
                self.faults.add(outcome, [batch.spot(index)])
            elif outcome:
                size = len(outcome.token_ids) + sum(len(text.encode(errors="replace")) for text in outcome.texts())
                if self._is_extreme(size):
                    self._keep_extreme(size, outcome)

    def _is_extreme(self, size: int) -> bool:
        return len(self._longest) < _LONGEST or size > self._longest[0][0] or -size > self._shortest[0][0]

    def _keep_extreme(self, size: int, outcome: object) -> None:
        if isinstance(outcome, Example):
            for heap, key, most in ((self._longest, size, _LONGEST), (self._shortest, -size, _SHORTEST)):
                heapq.heappush(heap, (key, next(self._serial), outcome))
                if len(heap) > most:
                    heapq.heappop(heap)

    def _take_sample(self, batch: RowBatch) -> None:
        """One row at random from each of several equal stretches, so that data with a period cannot mislead it."""
        is_first = self.judged == len(batch)
        wanted = SAMPLE if is_first or self.judged <= SAMPLE else max(4, 2 * SAMPLE * batch.size // self._size)
        count = min(len(batch), wanted)
        for stretch in range(count):
            index = self._random.randrange(stretch * len(batch) // count, (stretch + 1) * len(batch) // count)
            outcome = self._example(batch.row(index))
            if isinstance(outcome, Example):
                self._sample.append((batch.spot(index), len(batch) / count, outcome))
        if len(self._sample) > 8 * SAMPLE:
            self._sample = _thinned(self._sample, 2 * SAMPLE)

    def sample(self) -> list[tuple[Spot, Example]]:
        is_whole = self.judged <= SAMPLE
        kept = sorted(self._sample, key=lambda each: each[0]) if is_whole else _thinned(self._sample, SAMPLE)
        return [(spot, example) for spot, _, example in kept]

    def longest(self) -> list[Example]:
        return _examples(self._longest)

    def shortest(self) -> list[Example]:
        return _examples(self._shortest)


def _examples(heap: Iterable[tuple[int, int, Example]]) -> list[Example]:
    return [example for _, _, example in sorted(heap, reverse=True)]


def _thinned(sample: list[tuple[Spot, float, Example]], count: int) -> list[tuple[Spot, float, Example]]:
    """That many, in the dataset's order, which each stand for the same number of rows."""
    step = sum(weight for _, weight, _ in sample) / count
    kept: list[tuple[Spot, float, Example]] = []
    ahead = step / 2
    for spot, weight, example in sorted(sample, key=lambda each: each[0]):
        while ahead < weight and len(kept) < count:
            kept.append((spot, step, example))
            ahead += step
        ahead -= weight
    return kept
