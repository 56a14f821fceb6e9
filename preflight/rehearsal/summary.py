"""The facts of a rehearsal, from the events of its attempts."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from preflight import tracebacks
from preflight.facts.codec import decode, encode
from preflight.facts.rehearsal import (
    Change,
    Confinement,
    Failure,
    Measurement,
    Notice,
    Obstacle,
    Rehearsal,
    RehearsalOutcome,
    SmallModel,
    Stage,
)
from preflight.messages.masking import shortened
from preflight.rehearsal.attempt import RehearsalAttempt
from preflight.rehearsal.attempts import Series


def summarised(series: Series, mask: Callable[[str], str]) -> Rehearsal:
    attempt = series.decisive
    steps = [event for event in attempt.all("step") if event["rank"] == 0]
    data = [event for event in attempt.all("data") if event["rank"] == 0]
    model = max(attempt.all("model"), key=lambda event: event["true_parameters"], default=None)
    confined, notices = attempt.last("confined"), attempt.all("notice")
    outcome = (
        RehearsalOutcome.PASSED
        if attempt.succeeded
        else RehearsalOutcome.INCONCLUSIVE
        if series.suspects
        else RehearsalOutcome.FAILED
    )
    is_idle = attempt.succeeded and not steps and not attempt.all("stopped")
    return Rehearsal(
        RehearsalOutcome.NOT_POSSIBLE if is_idle else outcome,
        Obstacle.NO_STEP if is_idle else None,
        device=attempt.order.device,
        stages=_stages(attempt),
        stopped_early=bool(attempt.all("stopped")),
        steps=len(steps),
        ranks=attempt.last("ranks").get("ranks", 1),
        model=SmallModel(*(model[field] for field in SmallModel._fields)) if model else None,
        rows=sum(event["rows"] for event in data),
        true_rows=sum(event["true_rows"] for event in data),
        columns=tuple(map(mask, data[-1]["columns"])) if data else (),
        changes=attempt.changes,
        set_aside=attempt.changed(Change.DEVICE),
        failure=decode(Failure, _masked(encode(series.seen.failure), mask)) if series.seen else None,
        suspects=series.suspects,
        notices=tuple(dict.fromkeys(Notice(event["kind"]) for event in notices)),
        resume_error=next((mask(_first_cause(event["text"])) for event in attempt.all("cannot_resume")), None),
        measurements=tuple(_measurements(series)),
        modules=tuple(sorted({name for event in attempt.all("read") for name in event["modules"]})),
        # Without that event the job was never started.
        confinement=Confinement(confined.get("files_confined", True), confined.get("network_confined", True)),
        unwritable=tuple(map(mask, sorted(filter(_is_unwritable, attempt.written))[:3])),
        attempts=len(series.attempts),
    )


def _is_unwritable(path: str) -> bool:
    """The rehearsal's writes go to the scratch folder, where they succeed even if the real job's would not."""
    folder = os.path.dirname(path)
    if os.path.isdir(path) or not os.path.isdir(folder) or "__pycache__" in path:
        return False
    return not (os.access(path, os.W_OK) or os.access(folder, os.W_OK))


def _stages(attempt: RehearsalAttempt) -> tuple[Stage, ...]:
    """Each once, and last the one in which it ended."""
    entered = [Stage.IMPORT, *(Stage(event["stage"]) for event in attempt.all("stage"))]
    return (*(stage for stage in dict.fromkeys(entered) if stage is not entered[-1]), entered[-1])


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, mask) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value


def _first_cause(text: str) -> str:
    found = tracebacks.read_tracebacks(text)
    return shortened(" ".join(str(found[-1].first_cause).split()), 400) if found else ""


def _measurements(series: Series) -> Iterator[Measurement]:
    for attempt in series.attempts:
        peaks = [event for event in attempt.all("peak") if "allocated" in event]
        model = max(attempt.all("model"), key=lambda event: event["true_parameters"], default={})
        if attempt.succeeded and peaks and attempt.all("step"):
            yield Measurement(
                model.get("layers", 0),
                model.get("true_layers", 0),
                max(event["allocated"] for event in peaks),
                max(event["reserved"] for event in peaks),
                attempt.last("step")["seconds"],
                attempt.last("ranks").get("ranks", 1),
            )


def inputs(series: Series) -> tuple[list[str], list[str]]:
    """The files that the job read or looked for in vain, and the folders that it listed.

    What it also wrote, such as its output folder, is no input: the real job will change that. Nor is bytecode, which
    follows its source.
    """
    attempt = series.decisive
    read = {path for event in attempt.all("read") for path in event["files"]} - attempt.written
    paths = sorted(path for path in read if "/__pycache__" not in path)
    files = [path for path in paths if os.path.isfile(path) or not os.path.exists(path)]
    return files, [path for path in paths if os.path.isdir(path)]
