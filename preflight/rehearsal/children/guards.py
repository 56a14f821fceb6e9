"""Keeps Python code from the network, from hubs, and from other people's processes. The kernel adds what it can."""

from __future__ import annotations

import errno
import os
import re
import signal
import sys
from typing import Any, NoReturn

from . import events
from .events import ORDER_VARIABLE, order
from .patching import after_import, do_nothing, wrap

_LOOPBACK = re.compile(r"|localhost|127(\.\d+){3}|0\.0\.0\.0|::1?")
#: Programs that frameworks start in order to look at the machine or to compile a kernel.
_HARMLESS = re.compile(
    r"python[\d.]*|torchrun|accelerate|deepspeed|swift|trl|llamafactory-cli|lmf|axolotl|uname|which|lscpu|ldconfig"
    r"|nvidia-smi|npu-smi|cc|c\+\+|gcc|g\+\+|clang(\+\+)?|ld|nvcc|ptxas|cuobjdump|ninja"
)
_SECONDS_TO_EXIT = 10

_refused: set[str] = set()


def _calling_files() -> list[str]:
    frame: Any = sys._getframe()
    files = []
    while frame:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    return list(dict.fromkeys(files))


def _refuse(kind: str, number: int) -> NoReturn:
    _refused.add(kind)
    events.emit_once("refused", kind=kind, files=_calling_files())
    raise OSError(number, f"{os.strerror(number)} in a rehearsal")


def _patch_socket(socket: Any) -> None:
    def is_here(host: Any) -> bool:
        name = os.fsdecode(host or "")
        return bool(_LOOPBACK.fullmatch(name)) or name == socket.gethostname()

    def check(address: Any) -> None:
        if isinstance(address, tuple):
            # The job's own ranks may meet on the loopback. A server that was there before is somebody else's.
            if not is_here(address[0]) or (not order.own_network and address[1] in order.foreign_ports):
                _refuse("network", errno.ENETUNREACH)
        elif not os.fsdecode(address).lstrip("\0").startswith((order.scratch, "listener-")):
            _refuse("network", errno.ENETUNREACH)

    def to_address(original: Any, self: Any, *args: Any) -> Any:
        if self.family in (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX):
            check(args[-1])
        return original(self, *args)

    def look_up(original: Any, host: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_here(host):
            _refuse("network", errno.ENETUNREACH)
        return original(host and ("127.0.0.1" if host == socket.gethostname() else host), *args, **kwargs)

    for name in ("connect", "connect_ex", "sendto"):
        wrap(socket.socket, name, to_address)
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
        wrap(socket, name, look_up)


def _shutdown(original: Any) -> None:
    """As Python exits, a telemetry client may wait for ever to send what it has queued. This ends that wait."""

    def give_up(*_: object) -> None:
        if "network" in _refused:
            raise TimeoutError("There is no network in a rehearsal")

    original()  # It waits for the job's own threads. The exit handlers come next.
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, _SECONDS_TO_EXIT, _SECONDS_TO_EXIT)


def _is_ours(pid: int) -> bool:
    try:
        while pid > 1 and pid != order.supervisor:
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
    except OSError:
        return True  # It has ended, which the real call will say.
    return bool(pid == order.supervisor)


def _signal(original: Any, pid: int, number: int) -> None:
    if number and pid and not _is_ours(abs(pid)):
        _refuse("program", errno.EPERM)
    original(pid, number)


def _check_program(command: Any) -> None:
    """Where the kernel does not confine files, only Python is safe to start: it loads these hooks too."""
    is_a_line = isinstance(command, (str, bytes, os.PathLike))
    text = os.fsdecode(command if is_a_line else command[0])
    program = (text.split() or [""])[0] if is_a_line else text
    if not _HARMLESS.fullmatch(os.path.basename(program)) or re.search(r"[;&|<>`$\n]", text):
        if not order.files_confined:
            _refuse("program", errno.EPERM)
        events.emit_once("program", name=os.path.basename(program), files=_calling_files())


def _with_hooks(env: Any) -> dict[Any, Any]:
    """A program that is given variables of its own must still load the hooks."""
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    others = [folder for folder in variables.get("PYTHONPATH", "").split(":") if folder and folder != order.hooks]
    return {**variables, "PYTHONPATH": ":".join([order.hooks, *others]), ORDER_VARIABLE: f"{order.scratch}/order"}


def _popen(original: Any, self: Any, args: Any, *more: Any, **options: Any) -> None:
    self._child_created = False  # Its finaliser reads this, even after a refusal.
    _check_program(args)
    if options.get("env") is not None:
        options["env"] = _with_hooks(options["env"])
    else:
        os.environ.update(_with_hooks(os.environ))
    original(self, args, *more, **options)


def _start(original: Any, program: Any, *args: Any, **kwargs: Any) -> Any:
    _check_program(program)
    os.environ.update(_with_hooks(os.environ))
    return original(program, *args, **kwargs)


def _not_pushed(*args: Any, **kwargs: Any) -> None:
    events.changed("hub")


def _patch_hub(owner: Any, *names: str) -> None:
    for name in names:
        wrap(owner, name, _not_pushed)


def install() -> None:
    after_import("socket", _patch_socket)
    after_import("threading", lambda module: wrap(module, "_shutdown", _shutdown))
    after_import("subprocess", lambda module: wrap(module.Popen, "__init__", _popen))
    for name in ("system", "execv", "execve", "posix_spawn", "posix_spawnp"):
        wrap(os, name, _start)
    for name in ("kill", "killpg"):
        wrap(os, name, _signal)
    pushes = ("init_hf_repo", "push_to_hub", "_push_from_checkpoint")
    after_import("transformers.trainer", lambda module: _patch_hub(module.Trainer, *pushes))
    after_import("transformers.utils.hub", lambda module: _patch_hub(module.PushToHubMixin, "push_to_hub"))
    # ms-swift asks ModelScope about each local model, and would try again for seconds.
    after_import("modelscope.hub.check_model", lambda module: wrap(module, "check_local_model_is_latest", do_nothing))
    after_import("huggingface_hub._login", lambda module: _patch_hub(module, "login"))
