"""Runs the job made small and, if that fails, again with less changed, until it is clear whose failure it is."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import psutil

from preflight.facts.rehearsal import Change, Stage
from preflight.facts.training import Engine
from preflight.messages import tr
from preflight.probes.engine.situation import Situation
from preflight.probes.rehearsal import stage_name
from preflight.rehearsal import suspects
from preflight.rehearsal.attempt import AttemptLimits, RehearsalAttempt, attempt
from preflight.rehearsal.failure import ObservedFailure, failure_of
from preflight.rehearsal.launch import launch_of
from preflight.rehearsal.order import Order
from preflight.shell.command import Command

_STAGE_SECONDS, _STAGE_SECONDS_ON_A_DEVICE = 300, 900
#: Of the memory that is free as the rehearsal starts.
_MEMORY_SHARE = 0.8
#: This leaves room under 2.5 GiB for the mapped libraries, and for growth between two measurements.
_MOST_MEMORY_WITHOUT_A_DEVICE = 2100 * 2**20
#: The least that makes an attempt worth starting: a weight in float32 and as much again, and torch in each rank.
_BYTES_A_PARAMETER, _BYTES_A_RANK = 8, 2**29
#: An attempt with all of a job's steps is stopped when they have taken this long.
_SECONDS_FOR_ALL_STEPS = 90
#: Every step is computed if that should take no longer. Otherwise only the first ones are, for a few seconds.
_SECONDS_TO_COMPUTE_ALL, _SECONDS_TO_COMPUTE_SOME = 45, 5
_ALL_ROWS = 2**40
_LONGEST_SCAN = 30
_MOST_ATTEMPTS = 3
_SIZE = (Change.DEPTH, Change.WIDTH)


class Series(NamedTuple):
    attempts: tuple[RehearsalAttempt, ...]
    #: The attempt that the result is that of.
    decisive: RehearsalAttempt
    seen: ObservedFailure | None = None
    #: Empty where the failure is the job's own.
    suspects: tuple[Change, ...] = ()


def run(s: Situation, command: Command, order: Order, timeout: float | None, progress: Callable[[str], None]) -> Series:
    job = s.job
    attempts: list[RehearsalAttempt] = []
    free = s.snapshot.memory.usable if s.snapshot.memory else psutil.virtual_memory().available
    seconds = timeout or (_STAGE_SECONDS_ON_A_DEVICE if order.device else _STAGE_SECONDS)
    memory = int(free * _MEMORY_SHARE)
    limits = AttemptLimits(seconds, memory if order.device else min(memory, _MOST_MEMORY_WITHOUT_A_DEVICE))
    launch = launch_of(s.snapshot, command, order, s.local_ranks or s.assumed_ranks)
    is_alone = s.local_ranks == 1 and not (job.processes.ranked or job.rendezvous or "RANK" in launch.env)
    ranks_connect = not is_alone or job.training.engine in (Engine.DEEPSPEED, Engine.FSDP)

    def once(order: Order) -> RehearsalAttempt:
        entered = functools.partial(_show, progress, len(attempts))
        entered(Stage.IMPORT)
        allowed = limits if order.steps else limits._replace(seconds_of_steps=timeout or _SECONDS_FOR_ALL_STEPS)
        attempts.append(attempt(launch, order, allowed, ranks_connect, entered))
        return attempts[-1]

    current = once(order)
    if current.all("start_again"):  # The script turned out to be meant for the CPU.
        current = once(order._replace(device_is_missing=False))
    smallest = current.order
    earlier: Series | None = None
    for tries in range(1, _MOST_ATTEMPTS + 1):
        left_rows_out = current.succeeded and current.all("batches_left")
        if left_rows_out and earlier and Change.SAMPLE in earlier.suspects and _may_come_of_one_row(earlier.seen):
            return earlier._replace(attempts=tuple(attempts))  # It may only not have come to the row that failed.
        if current.succeeded:
            if current.order.device and Change.DEPTH in current.changes:
                once(current.order._replace(deeper=True, reloads=False, steps=order.steps))
            return Series(tuple(attempts), current)
        if current.stopped_by or current.all("own_error"):
            own = None if current.stopped_by else failure_of(current, s.stack)
            known = earlier or Series((), current, own, (current.stopped_by or Change.HOOKS,))
            return known._replace(attempts=tuple(attempts))
        seen = failure_of(current, s.stack)
        is_new = earlier and earlier.seen and not seen.is_like(earlier.seen, numbers_too=False)
        if earlier and is_new and Change.COMPUTATION in current.changes:
            return earlier._replace(attempts=tuple(attempts))  # It may come of the passes that were left out.
        evident = suspects.by_evidence(current, seen, launch, s)
        doubts = list(dict.fromkeys([*evident, *_not_cleared(current, seen, earlier)]))
        # Where the error names a size, undoing that is worth a try, whatever else the error is about.
        names_a_size = any(change in _SIZE for change in evident)
        to_undo = [change for change in doubts if change in suspects.UNDOABLE] if names_a_size else doubts
        following = _with_less_changed(current, seen, to_undo, limits, smallest) if doubts else None
        earlier = Series(tuple(attempts), current, seen, tuple(doubts))
        if following is None or tries == _MOST_ATTEMPTS:
            break
        current = once(following)
    assert earlier
    return earlier


def _show(progress: Callable[[str], None], earlier_attempts: int, stage: Stage) -> None:
    if earlier_attempts:
        progress(tr("Rehearsing again: {stage}", stage=stage_name(stage)))
    else:
        progress(tr("Rehearsing: {stage}", stage=stage_name(stage)))


def _may_come_of_one_row(seen: ObservedFailure | None) -> bool:
    if not seen or seen.failure.stage in (Stage.SAVE, Stage.ENDING):
        return False
    return not suspects.may_need_all_rows(seen)


def _not_cleared(current: RehearsalAttempt, seen: ObservedFailure, earlier: Series | None) -> list[Change]:
    """A change is cleared once the job has failed alike with it made in two ways, or once without it."""
    in_force = suspects.undoable(current, seen)
    if not earlier or not earlier.seen:
        return in_force
    if seen.is_like(earlier.seen, numbers_too=True):
        return []
    if seen.is_like(earlier.seen, numbers_too=False):  # Its numbers may be those of a size that is not the true one.
        return [change for change in in_force if change in earlier.decisive.changes]
    return in_force


def _with_less_changed(
    current: RehearsalAttempt, seen: ObservedFailure, doubts: list[Change], limits: AttemptLimits, smallest: Order
) -> Order | None:
    """None if a suspect cannot be undone, so that another attempt would settle nothing."""
    order = current.order
    lifted = order._replace(reloads=order.reloads and Change.RELOAD not in doubts)
    if {Change.EVALUATION, Change.GENERATION} & set(doubts):
        lifted = lifted._replace(cuts_evaluation=False)
    if {Change.BATCH, Change.LENGTH} & set(doubts):
        # True batches over a large vocabulary take gigabytes, and a failure after the steps has little to do with them.
        is_after_the_steps = seen.failure.stage in (Stage.SAVE, Stage.ENDING) and current.all("model")
        lifted = lifted._replace(tokens=2 * order.tokens if is_after_the_steps else 0)
    if Change.SAMPLE in doubts:
        scan_seconds = _LONGEST_SCAN if _may_come_of_one_row(seen) else order.scan_seconds
        lifted = lifted._replace(rows=order.rows * 50, scan_seconds=scan_seconds)
    if Change.RANKS in doubts:
        ranks = current.last("ranks")
        fit = ranks and ranks["true_ranks"] <= limits.memory // _BYTES_A_RANK
        if order.device or not fit or ranks["nodes"] > 1:
            return None
        lifted = lifted._replace(most_ranks=None)
    if set(doubts) & {*_SIZE, Change.GENERATED_TEXT}:
        lifted = _larger(lifted, current, limits, Change.GENERATED_TEXT in doubts) or order
    if Change.STEPS in doubts and order.steps:
        lifted = _with_all_steps(current, lifted, smallest, is_last=set(doubts) <= {Change.STEPS, Change.SAMPLE})
    can_be_undone = {*suspects.UNDOABLE, Change.STEPS, Change.RANKS, Change.GENERATED_TEXT}
    return lifted if set(doubts) <= can_be_undone and lifted != order else None


def _with_all_steps(current: RehearsalAttempt, lifted: Order, smallest: Order, is_last: bool) -> Order:
    """Steps that would take long wait until the other suspects are cleared, and then run on the smallest model."""
    step = current.last("step")
    seconds = max(step.get("seconds", 0) / step.get("batch_share", 1), 0.001)
    if step.get("true_steps", math.inf) * seconds <= _SECONDS_TO_COMPUTE_ALL:
        return lifted._replace(steps=None, rows=_ALL_ROWS)
    if not is_last:
        return lifted
    computed = max(2, int(_SECONDS_TO_COMPUTE_SOME / seconds))
    return smallest._replace(steps=None, rows=_ALL_ROWS, computed_steps=computed)


def _larger(order: Order, current: RehearsalAttempt, limits: AttemptLimits, must_be_true: bool) -> Order | None:
    """First all the layers at another width, which is cheap. Then the true width, if the memory allows."""
    whole = order._replace(narrow=0, all_layers=True)
    if order.device:
        return whole
    if order.narrow == 1 and not must_be_true:
        return order._replace(narrow=2, all_layers=True)
    ranks = current.last("ranks").get("ranks", 1)
    most = limits.memory // _BYTES_A_PARAMETER // ranks
    models = current.all("model")
    if not models or max(model["true_parameters"] for model in models) <= most:
        return whole
    fits = max(model["shallow_parameters"] for model in models) <= most
    return order._replace(narrow=0, all_layers=False) if fits and order.narrow and not must_be_true else None
