"""The way in: decides whether and on what the launch is rehearsed, and remembers a success."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from preflight.collect.cache import Cache
from preflight.facts.devices import Vendor
from preflight.facts.failures import Gap
from preflight.facts.rehearsal import Rehearsal, RehearsalOutcome
from preflight.facts.snapshot import Snapshot
from preflight.facts.training import Engine
from preflight.messages.phrases import located
from preflight.probes.engine.situation import Situation
from preflight.rehearsal import memory
from preflight.rehearsal.order import Order
from preflight.shell.command import Command


class Request(NamedTuple):
    command: Command
    #: The real job starts on this machine afterwards, as under `run`.
    starts_here: bool
    image: bool
    cache: Cache
    #: For any one stage or step.
    timeout: float | None


def rehearse(s: Situation, request: Request, mask: Callable[[str], str], progress: Callable[[str], None]) -> Snapshot:
    try:
        return s.snapshot._replace(rehearsal=_rehearsal(s, request, mask, progress))
    except Exception as error:  # The other probes still have their say, and host.unchecked warns of this.
        return s.snapshot._replace(gaps={**s.snapshot.gaps, "rehearsal": Gap(error=located(error))})


def _rehearsal(
    s: Situation, request: Request, mask: Callable[[str], str], progress: Callable[[str], None]
) -> Rehearsal:
    command = request.command
    away = bool(request.image or s.job.elsewhere or not (request.starts_here or s.vendor or s.other_accelerators))
    order = _first_order(s, request, away)
    cache, key = request.cache, memory.key_of(s.snapshot, command, order)
    if remembered := cache.recall(key, Rehearsal):
        return remembered._replace(remembered=True, away_from_devices=away)
    from preflight.rehearsal import attempts, launch, summary  # A repeat does not pay for these imports.

    if obstacle := launch.obstacle(s, command):
        return Rehearsal(RehearsalOutcome.NOT_POSSIBLE, obstacle, away_from_devices=away)
    began = time.time_ns()
    series = attempts.run(s, command, order, request.timeout, progress)
    log = memory.keep_log(cache.folder, key, [mask(each.output) for each in series.attempts])
    rehearsal = summary.summarised(series, mask)._replace(
        away_from_devices=away, log=log, seconds=round((time.time_ns() - began) / 1e9, 1)
    )
    if rehearsal.outcome is RehearsalOutcome.PASSED and not rehearsal.unwritable:
        files, folders = summary.inputs(series)
        cache.remember(key, rehearsal, files, began, folders=folders)
    return rehearsal


def _first_order(s: Situation, request: Request, away: bool) -> Order:
    job = s.job
    on_device = bool(s.visible and not job.cpu_only and not away)
    # Under `run` on a machine without devices, the job gets no more than the rehearsal does.
    is_missing = not on_device and not job.cpu_only and (away or bool(s.vendor) or not request.starts_here)
    only_arguments = job.training.engine in (Engine.MEGATRON, Engine.MINDFORMERS)
    order = Order(
        device_is_missing=is_missing,
        weights_are_optional=away,
        hides_torch_npu=is_missing and not only_arguments,
        several_ranks=(s.local_ranks or 1) > 1,
        world=s.world,
    )
    if on_device or (s.other_accelerators and not job.cpu_only and not away):
        device = "npu" if s.vendor is Vendor.ASCEND else "cuda"
        order = order._replace(device=device, device_is_missing=False, narrow=0, tokens=0, most_ranks=None)
    return order._replace(most_ranks=1) if only_arguments else order
