"""From the lengths of the rows to the batches that a job will meet, and to its number of steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from preflight.facts.datasets import Dataset, RowLength
from preflight.forecast.recipe import Batching, Recipe
from preflight.forecast.workload import Batch

#: Taken for the rows' length where neither they nor a limit are known. It is LLaMA-Factory's default limit.
ASSUMED_LENGTH = 2048


class Rows(NamedTuple):
    """The training rows after the trainer has cut or dropped the long ones."""

    number: float | None = None
    #: Longest first. Empty where the rows could not be read.
    longest: tuple[RowLength, ...] = ()
    #: Shortest first.
    sample: tuple[RowLength, ...] = ()
    #: Every dataset was read.
    complete: bool = False


def of_datasets(datasets: Sequence[Dataset], batching: Batching, *, least: bool = False) -> Rows:
    """With `least`, each length is a lower bound, and a row that may be dropped is left out."""
    training = [each for each in datasets if not each.evaluation]
    count: float | None = 0 if training else None
    longest: list[RowLength] = []
    sample: list[RowLength] = []
    for dataset in training:
        kept_share = 1.0
        if dataset.lengths and dataset.lengths.sample:
            lengths = dataset.lengths
            share = lengths.floor_share if least else 1
            kept = _kept(lengths.sample, batching, share)
            kept_share = len(kept) / len(lengths.sample)
            sample += kept
            longest += _kept(lengths.longest, batching, share) or _longest_below_limit(dataset, kept, batching, least)
        count = None if count is None or dataset.used_rows is None else count + dataset.used_rows * kept_share
    if count:
        count -= batching.held_out if batching.held_out >= 1 else math.ceil(count * batching.held_out)
    complete = bool(training) and all(each.lengths and each.lengths.sample for each in training)
    longest.sort(key=lambda row: row.longer, reverse=True)
    sample.sort(key=lambda row: row.longer)
    return Rows(count, tuple(longest), tuple(sample), complete)


def _kept(rows: Sequence[RowLength], batching: Batching, share: float) -> list[RowLength]:
    limit = batching.limit or math.inf
    # An estimated row may be as much longer as it may be shorter.
    kept = (row for row in rows if not (batching.drops_long_rows and row.longer > limit * share))
    scaled = kept if share == 1 else (RowLength(*(int(number * share) for number in row)) for row in kept)
    return [_cut(row, limit) for row in scaled]


def _cut(row: RowLength, limit: float) -> RowLength:
    tokens, rejected = int(min(row.tokens, limit)), int(min(row.rejected, limit))
    return RowLength(tokens, min(row.answer, tokens), rejected, min(row.rejected_answer, rejected))


def _longest_below_limit(dataset: Dataset, sample: list[RowLength], batching: Batching, least: bool) -> list[RowLength]:
    """Where all of the longest rows are dropped. Among many rows, some come close to the limit."""
    if not (sample and dataset.lengths and batching.limit):
        return []
    row = max(sample, key=lambda row: row.longer)
    if least or (dataset.rows or 0) <= len(dataset.lengths.sample):
        return [row]
    return [RowLength(*(number * batching.limit // max(row.longer, 1) for number in row))]


def steps(recipe: Recipe, rows: Rows) -> int | None:
    if recipe.schedule.max_steps:
        return recipe.schedule.max_steps
    each = steps_in_an_epoch(recipe, rows)
    return math.ceil(each * recipe.schedule.epochs) if each and recipe.schedule.epochs else None


def steps_in_an_epoch(recipe: Recipe, rows: Rows) -> int | None:
    batching, work = recipe.batching, recipe.workload
    if not rows.number or rows.number < 0 or (batching.packs and not (rows.sample and batching.limit)):
        return None
    sequences = rows.number * batching.generations
    if batching.packs and batching.limit:
        sequences *= _mean(rows.sample).tokens / batching.limit
    batches = math.ceil(sequences / (batching.rows * work.layout.replicas))
    return max(math.ceil(batches / work.accumulation), 1)


def largest_batch(recipe: Recipe, rows: Rows, size: int) -> Batch:
    """The batch of `size` rows that holds the longest row which the job is likely to meet."""
    batching = recipe.batching
    assumed = batching.limit or ASSUMED_LENGTH
    at_limit = RowLength(assumed, assumed, assumed, assumed)
    if not (rows.complete and rows.longest):
        return _batch(batching, at_limit, at_limit, size)
    # A job that sees a tenth of the rows will see about the tenth longest.
    in_an_epoch, in_all = steps_in_an_epoch(recipe, rows), steps(recipe, rows)
    place = max(in_an_epoch // in_all - 1, 0) if in_an_epoch and in_all else 0
    return _batch(batching, rows.longest[min(place, len(rows.longest) - 1)], _mean(rows.sample), size)


def certain_batches(recipe: Recipe, rows: Rows) -> tuple[Batch, Batch]:
    """Two batches that the job cannot avoid: one that most steps have, and its longest row alone.

    `rows` holds lower bounds. Either batch is empty where nothing is certain.
    """
    batching = recipe.batching._replace(packs=False, completion=0, multiple=1)
    if not (rows.complete and rows.sample and rows.number and rows.number > 0):
        return Batch(), Batch()
    size = int(min(batching.rows, rows.number // recipe.workload.layout.replicas))
    shortest = RowLength(*map(min, zip(*rows.sample)))
    in_an_epoch, in_all = steps_in_an_epoch(recipe, rows), steps(recipe, rows)
    sees_all = in_an_epoch and in_all and in_all >= in_an_epoch and not batching.held_out
    longest = _batch(batching, rows.longest[0], rows.longest[0], 1) if sees_all and rows.longest else Batch()
    return _batch(batching, shortest, shortest, size), longest


def _mean(rows: Sequence[RowLength]) -> RowLength:
    return RowLength(*(round(sum(column) / len(rows)) for column in zip(*rows)))


def _batch(batching: Batching, longest: RowLength, usual: RowLength, size: int) -> Batch:
    if not size:
        return Batch()
    if batching.completion:  # The dataset holds only the prompts.
        length = longest.tokens - (longest.answer if longest.answer < longest.tokens else 0) + batching.completion
        return Batch(size, length, size * length, size * batching.completion, masked=size > 1)
    if batching.packs and batching.limit:
        tokens = size * batching.limit
        share = usual.answer / max(usual.tokens, 1) if batching.scores_answer_only else 1
        return Batch(size, batching.limit, tokens, round(tokens * share))
    # Each sequence as its tokens and its answer, with how many of it the batch has.
    sequences = [(longest.tokens, longest.answer, 1), (usual.tokens, usual.answer, size - 1)]
    if batching.pairs:
        sequences += [(longest.rejected, longest.rejected_answer, 1), (usual.rejected, usual.rejected_answer, size - 1)]
    sequences = [each for each in sequences if each[2]]
    count, length = sum(each[2] for each in sequences), max(each[0] for each in sequences)
    if batching.joins_rows:
        tokens = sum(tokens * times for tokens, _, times in sequences)
        answers = sum(answer * times for _, answer, times in sequences)
        return Batch(count, length, tokens, answers if batching.scores_answer_only else tokens)
    padded = math.ceil(length / batching.multiple) * batching.multiple
    # Logits start where the first answer of the batch starts.
    prompt = min(tokens - answer for tokens, answer, _ in sequences) if batching.scores_answer_only else 0
    masked = any(tokens < padded for tokens, _, _ in sequences)
    return Batch(count, padded, count * padded, count * (padded - prompt), masked)
