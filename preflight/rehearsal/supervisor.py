"""Starts the job, confined, and leaves nothing of it behind. It is a process of its own, in preflight's interpreter.

Its standard input is a pipe from preflight. When that closes, for whatever reason, the job's processes are killed and
the scratch folder is removed.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import re
import resource
import select
import shutil
import signal
import sys
import time
from typing import Any

import psutil

from preflight.rehearsal.confinement import confine

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_LISTENING = "0A"
#: The limits that a script's `ulimit` can set, by option, each with its unit.
_LIMITS = {
    "n": (resource.RLIMIT_NOFILE, 1),
    "u": (resource.RLIMIT_NPROC, 1),
    "l": (resource.RLIMIT_MEMLOCK, 1024),
    "s": (resource.RLIMIT_STACK, 1024),
}
#: A process that is stuck in a driver does not die until the driver lets it.
_KILL_SECONDS = 10


def main(scratch: str) -> None:
    # A scheduler signals every process of a job. This one must outlive preflight, to clear up after it.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    try:
        _supervise(json.loads(sys.stdin.buffer.readline()))
        sys.stdin.buffer.read()  # preflight may still look at what the job wrote.
    finally:
        remove(scratch)


def _supervise(request: dict[str, Any]) -> None:
    order = request["order"]
    # Whatever the job starts then stays our descendant, even a daemon.
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)
    shared_before, seen = _shared_memory(), set()
    order["supervisor"] = os.getpid()
    job = os.fork()
    if job == 0:
        _start(request)
    status = None
    while status is None and not select.select([0], [], [], 0.2)[0]:
        seen |= _descendants(os.getpid())
        ended, raw = os.waitpid(job, os.WNOHANG)
        status = os.waitstatus_to_exitcode(raw) if ended else None
    _end_everything(seen, shared_before)
    _emit(order, event="exit", status=status)


def remove(scratch: str) -> None:
    for folder, names, _ in os.walk(scratch):  # The job may have made a folder read-only.
        for path in (os.path.join(folder, name) for name in names):
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(scratch, ignore_errors=True)


def _emit(order: dict[str, Any], **values: object) -> None:
    with open(order["events"], "a", encoding="utf-8") as file:
        file.write(json.dumps(values) + "\n")


def _start(request: dict[str, Any]) -> None:
    order = request["order"]
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        _set_limits(request["ulimits"])
        foreign = _listening_ports()
        ports = (set(_ephemeral_ports()) - foreign) | {order["port"]} if request["ranks_connect"] else set()
        confined = confine(order["scratch"], ports, request["namespaces"])
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        with open(f"{order['scratch']}/order", "w", encoding="utf-8") as file:
            json.dump({**order, **confined._asdict(), "foreign_ports": sorted(foreign)}, file)
        _emit(order, event="confined", **confined._asdict())
        os.chdir(request["cwd"])
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a program would inherit that.
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(request["words"][0], request["words"], request["env"])
    except BaseException as error:
        print(error, flush=True)
    os._exit(127)


def _set_limits(ulimits: dict[str, str]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for option in ulimits.keys() & _LIMITS.keys():
        limit, unit = _LIMITS[option]
        with contextlib.suppress(ValueError, OSError):
            value = resource.RLIM_INFINITY if ulimits[option] == "unlimited" else int(ulimits[option]) * unit
            resource.setrlimit(limit, (value, value))
    # If memory runs out, the kernel should end the rehearsal and nothing else.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _lines(path: str) -> list[str]:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read().splitlines()
    return []


def _listening_ports() -> set[int]:
    rows = (line.split() for table in ("tcp", "tcp6") for line in _lines(f"/proc/net/{table}")[1:])
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}


def _ephemeral_ports() -> range:
    """Gloo and NCCL listen on ports that the kernel picks."""
    first, last = map(int, (_lines("/proc/sys/net/ipv4/ip_local_port_range") or ["32768 60999"])[0].split())
    return range(first, last + 1)


def _descendants(pid: int) -> set[int]:
    return {child.pid for child in psutil.Process(pid).children(recursive=True)}


def _shared_memory() -> set[str]:
    with contextlib.suppress(OSError):
        return {f"/dev/shm/{name}" for name in os.listdir("/dev/shm")}
    return set()


def _end_everything(seen: set[int], shared_before: set[str]) -> None:
    mapped: set[str] = set()
    deadline = time.monotonic() + _KILL_SECONDS
    while (alive := _descendants(os.getpid())) and time.monotonic() < deadline:
        seen |= alive
        for pid in alive:
            mapped.update(line[line.find("/dev/shm/") :] for line in _lines(f"/proc/{pid}/maps") if "/dev/shm/" in line)
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    # Only what is new and is known to be the job's: other jobs use /dev/shm too.
    for path in _shared_memory() - shared_before:
        maker = re.match(r"/dev/shm/(?:torch|__KMP_REGISTERED_LIB)_(\d+)_", path)
        if path in mapped or (maker and int(maker[1]) in seen):
            with contextlib.suppress(OSError):
                os.unlink(path)
