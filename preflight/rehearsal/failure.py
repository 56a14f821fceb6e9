"""What made an attempt fail, from its traceback and from what the hooks saw."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from preflight import tracebacks
from preflight.collect.packages import distributions
from preflight.diagnose import lines, signatures
from preflight.facts.catalogue import distribution_of, module_of
from preflight.facts.rehearsal import MISMATCH_ERRORS, Failure, Location, Stage
from preflight.facts.stack import Stack
from preflight.facts.tracebacks import Frame, Raised
from preflight.messages import masking
from preflight.rehearsal.attempt import Event, RehearsalAttempt

HOOKS = os.path.join(os.path.dirname(os.path.realpath(__file__)), "children")
_MISSING = re.compile(r"No module named '([\w.]+)'")
_LONGEST_ERROR = 500


class ObservedFailure(NamedTuple):
    """A failure, with what is needed to tell whether the rehearsal caused it."""

    failure: Failure
    #: Without the frames of our hooks. Empty where there was no exception.
    chain: tuple[Raised, ...]
    #: The error is a missing variable or attribute, which some line of the user's would set if it ran.
    is_set_elsewhere: bool = False

    @property
    def messages(self) -> str:
        return "\n".join(map(str, self.chain)) or self.failure.error

    @property
    def code(self) -> str:
        """The lines that raised, and the condition under which they did."""
        deepest = filter(None, map(tracebacks.deepest_frame, self.chain))
        return "\n".join([self.failure.condition, *(frame.source for frame in deepest)])

    def is_like(self, other: ObservedFailure, numbers_too: bool) -> bool:
        def signature(each: ObservedFailure) -> object:
            text = re.sub(r"0x[0-9a-f]+|\S*/preflight-\S+|v\d+-\d{8}-\d{6}", "", each.failure.error)
            return each.failure.location, text if numbers_too else re.sub(r"\d+", "", text)

        return signature(self) == signature(other)


def failure_of(attempt: RehearsalAttempt, stack: Stack) -> ObservedFailure:
    event, chain = _first_exception(attempt)
    stages = (each for each in reversed(attempt.all("stage")) if each["pid"] == event.get("pid", each["pid"]))
    # A job that has made a step had rows to train on.
    beyond, dropped = attempt.last("beyond_embedding"), {} if attempt.all("step") else attempt.last("rows_dropped")
    failure = Failure(
        Stage(next(stages, {"stage": "import"})["stage"]),
        rank=event.get("rank") if attempt.last("ranks").get("ranks", 1) > 1 else None,
        status=attempt.status,
        file=event.get("file"),
        lfs_pointer=event.get("lfs_pointer", False),
        rows_dropped=dropped.get("rows"),
        empty_stream=bool(attempt.all("empty_stream")) and not attempt.all("step"),
        beyond_embedding=(beyond["id"], beyond["rows"], beyond["name"]) if beyond else None,
    )
    if not chain:
        usage = attempt.last("usage_error")
        said = usage.get("message") or _last_words(attempt.output)
        failure = failure._replace(error=_shortened(said), stage=Stage.ARGUMENTS if usage else failure.stage)
        return ObservedFailure(_with_known_cause(failure, attempt.output[-4000:]), ())
    if dropped:  # A trainer that skips bad rows prints why, and fails later on the empty dataset.
        handled = [each for each in tracebacks.read_tracebacks(attempt.output) if each.last.type != chain[-1].type]
        chain = (*(_without_hooks(each.first_cause) for each in handled[:1] if not tracebacks.is_echo(each)), *chain)
        failure = failure._replace(stage=Stage.DATA)
    # What Python's own library raises and handles by itself is no cause.
    while chain[1:] and all(tracebacks.is_pythons_own(frame.file) for frame in chain[0].frames):
        chain = chain[1:]
    first, last = chain[0], chain[-1]
    frame = tracebacks.deepest_frame(first)
    location = frame and _located(frame, stack)
    conditions = event.get("conditions", {})
    raising = filter(None, map(tracebacks.deepest_frame, (first, last)))
    frames = [each for raised in reversed(chain) for each in raised.frames]
    callers = [
        each for each in frames if _is_the_users(each, stack) and each not in map(tracebacks.deepest_frame, chain)
    ]
    missing = next(filter(None, (_MISSING.search(each.message) for each in reversed(chain))), None)
    later = [each for before, each in zip(chain, chain[1:]) if not _only_repeats(each, before)]
    failure = failure._replace(
        stage=_corrected(failure.stage, location),
        error=_shortened(str(first)),
        location=location,
        later_errors=tuple(_shortened(str(each)) for each in later)[-2:],
        condition=_shortened(next(filter(None, (conditions.get(f"{f.file}:{f.line}") for f in raising)), "")),
        caller=callers[-1] if callers else None,
        others=_others(chain, event.get("callees", ()), location, stack),
        modules=tuple(dict.fromkeys(filter(None, (tracebacks.package_of(each.file) for each in frames)))),
        missing_module=missing and missing[1],
    )
    return ObservedFailure(_with_known_cause(failure, "\n".join(map(str, chain))), chain, event.get("assigned", False))


def _only_repeats(later: Raised, before: Raised) -> bool:
    # A KeyError's message is just the key, which any explanation of it holds too.
    return bool(before.message) and before.message in later.message and before.name != "KeyError"


def _corrected(stage: Stage, location: Location | None) -> Stage:
    """Between two of the calls that the hooks know, the failing code itself says best what the job was doing."""
    if stage in (Stage.ARGUMENTS, Stage.MODEL, Stage.DATA) and location and location.package:
        if location.frame.function == "<module>":
            return Stage.IMPORT
        if location.package == "peft":
            return Stage.SETUP
        if re.search(r"/data(set)?/(?!template)", location.frame.file):
            return Stage.DATA
    return stage


def _first_exception(attempt: RehearsalAttempt) -> tuple[Event, tuple[Raised, ...]]:
    """Of all the job's processes. A launcher's own exception only says that a rank has died."""
    for event in (*attempt.all("own_error"), *attempt.all("failed")):
        found = tracebacks.read_tracebacks(event["text"])
        if found and not (tracebacks.is_echo(found[-1]) and len(attempt.all("started")) > 1):
            return event, tuple(map(_without_hooks, found[-1].chain))
    # A script may catch its exception, print it and exit.
    printed = [each for each in tracebacks.read_tracebacks(attempt.output[-20_000:]) if not tracebacks.is_echo(each)]
    if printed and not attempt.all("usage_error") and _last_words(attempt.output) in str(printed[-1].last):
        return {}, tuple(map(_without_hooks, printed[-1].chain))
    return {}, ()


def _without_hooks(raised: Raised) -> Raised:
    frames = tuple(frame for frame in raised.frames if not frame.file.startswith(HOOKS))
    return raised._replace(frames=frames or raised.frames)


def _last_words(output: str) -> str:
    """Before the traceback in which a launcher reports the death."""
    echoes = [each.line for each in tracebacks.read_tracebacks(output) if tracebacks.is_echo(each)]
    said = [line.strip() for line in output.split("\n")[: echoes[0] - 1 if echoes else None] if line.strip()]
    fatal = [line for line in said if line.startswith(("Fatal Python error", "what():"))]
    return (fatal or [line for line in said if "torch/distributed/" not in line] or [""])[-1].rpartition("\r")[2]


def _shortened(text: str) -> str:
    return masking.shortened(" ".join(text.split()), _LONGEST_ERROR)


def _path_in_package(file: str, stack: Stack) -> str | None:
    """Also for a trainer that runs from its source tree, as LLaMA-Factory's guide has it installed."""
    from_source = [
        name
        for name, package in stack.packages.items()
        if package.source == "editable" or not tracebacks.installed_path(package.location)
    ]
    folders = [f"/{module_of(name)}/" for name in (*from_source, *stack.checkouts)]
    start = max((file.rfind(folder) for folder in folders), default=-1)
    return tracebacks.installed_path(file) or (file[start + 1 :] if start >= 0 else None)


def _is_the_users(frame: Frame, stack: Stack) -> bool:
    is_an_entry_point = os.path.dirname(frame.file) == os.path.dirname(stack.python.path)
    is_theirs = _path_in_package(frame.file, stack) or tracebacks.is_pythons_own(frame.file)
    return frame.file.endswith(".py") and not is_theirs and not is_an_entry_point


def _located(frame: Frame, stack: Stack) -> Location:
    path = _path_in_package(frame.file, stack)
    name = path and _distribution(path, stack)
    if not path or not name:
        return Location(frame)
    return Location(frame._replace(file=path), name, stack.packages[name].version if name in stack.packages else None)


def _distribution(path: str, stack: Stack) -> str:
    """The distribution that installed this file. Several may share a folder, as protobuf shares `google`."""
    parts = path.removesuffix(".py").split("/")
    guesses = [distribution_of(part) for part in parts[:2]]
    if guesses[0] not in stack.packages:
        for name, package in stack.packages.items():
            if f"{os.path.dirname(package.location)}/{path}" in distributions.recorded_files(package):
                return name
    return guesses[0]


def _others(chain: tuple[Raised, ...], callees: list[str], location: Location | None, stack: Stack) -> tuple[str, ...]:
    """An import, a call or an attribute that fails between two packages is a fault of the pair."""
    if chain[0].name not in MISMATCH_ERRORS:
        return ()
    named = re.findall(r"(?:from|named|module) '(\w+)", chain[0].message)
    importers = [frame.file for raised in reversed(chain) for frame in raised.frames if frame.function == "<module>"]
    paths = filter(None, map(tracebacks.installed_path, [*callees, *reversed(importers)]))
    names = [*map(distribution_of, named), *(_distribution(path, stack) for path in dict.fromkeys(paths))]
    own = stack.packages.get(location.package or "") if location else None
    # Most of what breaks in a trainer by itself is a change in the transformers beneath it.
    names += ["transformers"] if own and any(each.startswith("transformers") for each in own.requires) else []
    others = [
        name for name in dict.fromkeys(names) if name in stack.packages and name != (location and location.package)
    ]
    return tuple(f"{name} {stack.packages[name].version}" for name in others[:3])


def _with_known_cause(failure: Failure, text: str) -> Failure:
    for line in text.splitlines():
        event = lines.recognise(line.encode(errors="replace"), b"", "", None, 0)
        if event and event.signature.cause and event.role is not signatures.Role.WARNING:
            return failure._replace(cause=event.signature.cause, fix=signatures.fix_text(event.signature.fix))
    return failure
