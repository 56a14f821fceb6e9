"""Runs the launch once, and follows it until it ends or must be stopped."""

from __future__ import annotations

import contextlib
import json
import math
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import psutil

from preflight.facts.rehearsal import Change, Stage
from preflight.rehearsal import supervisor
from preflight.rehearsal.launch import Folders, RehearsedLaunch, environment
from preflight.rehearsal.order import Order

Event = dict[str, Any]

_HOOKS = os.path.join(os.path.dirname(__file__), "children", "sitecustomize.py")
_SUPERVISOR = (
    "import sys; sys.path[:] = sys.argv[2:]; from preflight.rehearsal.supervisor import main; main(sys.argv[1])"
)
_MOST_OUTPUT = 8 * 2**20
_LEAST_FREE_DISK = 256 * 2**20
#: Python loads the hooks before anything else. Without them, what runs is the real job.
_SECONDS_TO_START = 20
#: However many stages it goes through.
_MOST_WAITS = 6
_LAST_EVENTS = ("exit", "stopped", "own_error", "start_again")


class AttemptLimits(NamedTuple):
    #: For any one stage or step.
    seconds: float
    memory: int
    #: From the first step to the end.
    seconds_of_steps: float = math.inf


class RehearsalAttempt(NamedTuple):
    order: Order
    events: tuple[Event, ...]
    output: str
    #: Negative for a signal. None where it was stopped.
    status: int | None
    stopped_by: Change | None
    scratch: str
    #: What the job wrote, by the paths that it meant.
    written: frozenset[str]

    def all(self, name: str) -> list[Event]:
        return [event for event in self.events if event["event"] == name]

    def last(self, name: str) -> Event:
        return (self.all(name) or [{}])[-1]

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(dict.fromkeys(Change(event["kind"]) for event in self.all("changed")))

    def changed(self, kind: Change) -> tuple[str, ...]:
        """The names of what was changed in this way, such as a config's fields."""
        return tuple(dict.fromkeys(e["what"] for e in self.all("changed") if e["kind"] == kind.value and e["what"]))

    @property
    def succeeded(self) -> bool:
        return not self.all("own_error") and (self.status == 0 or bool(self.all("stopped"))) and not self.stopped_by


def attempt(
    launch: RehearsedLaunch, order: Order, limits: AttemptLimits, ranks_connect: bool, entered: Callable[[Stage], None]
) -> RehearsalAttempt:
    with tempfile.TemporaryFile() as output:
        with _supervised_folder(output) as (process, folders), open(folders.events, "x+b") as reported:
            port = _free_port()
            request = {
                "words": launch.words,
                "env": environment(launch, order, folders, port),
                "cwd": launch.cwd,
                "ulimits": dict(launch.ulimits),
                "ranks_connect": ranks_connect,
                # Ascend's driver takes a namespace of mounts for a container, and HCCL wants the machine's own network.
                "namespaces": order.device != "npu",
                "order": {**order._asdict(), **folders._asdict(), "port": port},
            }
            assert process.stdin
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
            events, stopped_by = _follow(process, reported, folders.scratch, limits, entered)
            written = frozenset(_paths_under(folders.upper))
        output.seek(max(0, output.seek(0, os.SEEK_END) - _MOST_OUTPUT))
        status = next((event["status"] for event in events if event["event"] == "exit"), None)
        text = output.read().decode(errors="replace")
        return RehearsalAttempt(order, tuple(events), text, status, stopped_by, folders.scratch, written)


@contextlib.contextmanager
def _supervised_folder(output: IO[bytes]) -> Iterator[tuple[subprocess.Popen[bytes], Folders]]:
    """The supervisor starts before its scratch folder exists, so that it removes that whenever preflight is killed."""
    # A DataLoader puts a socket under it, and a socket's path has room for 107 bytes.
    parent = "/tmp" if len(tempfile.gettempdir()) > 40 else tempfile.gettempdir()
    folders = Folders.within(f"{os.path.realpath(parent)}/preflight-{os.urandom(6).hex()}")
    words = [sys.executable, "-I", "-B", "-c", _SUPERVISOR, folders.scratch, *map(os.path.abspath, sys.path)]
    try:
        # A session of its own, so that Ctrl-C reaches only us. Leaving the block closes its input, and waits for it.
        with subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
        ) as process:
            os.mkdir(folders.scratch, 0o700)
            for folder in (folders.hooks, folders.upper, f"{folders.scratch}/tmp"):
                os.mkdir(folder)
            os.symlink(_HOOKS, f"{folders.hooks}/sitecustomize.py")
            yield process, folders
    finally:
        supervisor.remove(folders.scratch)


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("", 0))
        return int(listener.getsockname()[1])


def _paths_under(upper: str) -> Iterator[str]:
    for folder, folders, files in os.walk(upper):
        yield from (os.path.join(folder, name)[len(upper) :] for name in (*folders, *files))


def _follow(
    process: subprocess.Popen[bytes],
    reported: IO[bytes],
    scratch: str,
    limits: AttemptLimits,
    entered: Callable[[Stage], None],
) -> tuple[list[Event], Change | None]:
    events: list[Event] = []
    unfinished, started, memory = b"", False, 0
    began = moved = time.monotonic()
    first_step = math.inf
    while True:
        # Near the limit, one large tensor could take the job well past it between two looks.
        time.sleep(0.02 if memory > 0.75 * limits.memory else 0.1)
        *lines, unfinished = (unfinished + reported.read()).split(b"\n")
        new = [json.loads(line) for line in lines]
        events += new
        now = time.monotonic()
        for event in new:
            started = started or event["event"] == "started"
            moved = now if event["event"] in ("stage", "step") else moved
            first_step = min(first_step, now) if event["event"] == "step" else first_step
            if event["event"] == "stage" and event["rank"] == 0:
                entered(Stage(event["stage"]))
        if any(event["event"] in _LAST_EVENTS for event in new):
            return events, None
        if process.poll() is not None or (not started and now - began > max(_SECONDS_TO_START, limits.seconds / 10)):
            return events, Change.HOOKS
        deadlines = moved + limits.seconds, began + _MOST_WAITS * limits.seconds, first_step + limits.seconds_of_steps
        if now > min(deadlines):
            return events, Change.DEADLINE
        if (memory := _memory_under(process.pid)) > limits.memory:
            return events, Change.MEMORY
        if shutil.disk_usage(scratch).free < _LEAST_FREE_DISK:
            return events, Change.DISK


def _memory_under(pid: int) -> int:
    """Without mapped files. Forked workers share most of their memory, so only the largest of a rank counts."""
    by_command: dict[tuple[object, ...], int] = {}
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                info, kind = process.memory_info(), (process.environ().get("LOCAL_RANK"), *process.cmdline())
                by_command[kind] = max(by_command.get(kind, 0), info.rss - info.shared)
    return sum(by_command.values())
