"""Reports an exception that ends a process, with what only the live frames know, and what a finished process read."""

from __future__ import annotations

import atexit
import contextlib
import dis
import linecache
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from . import events, overlay
from .events import order
from .patching import after_import, wrap

_HOOKS = os.path.dirname(os.path.realpath(__file__))
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3|^/(proc|sys|dev|etc)/|^<")
_NAMED_IN_MESSAGE = re.compile(r"(\w+)(?:\.\w+)?\(\) (?:got|missing|takes)|'(\w+)' (?:object )?has no attribute")
_MISSING_NAME = re.compile(r"(?:^name|has no attribute) '(\w+)'")
_LFS_POINTER = b"version https://git-lfs"


def report(error: BaseException) -> None:
    chain = _chain(error)
    frames = [[place for place in traceback.walk_tb(each.__traceback__) if _is_the_jobs(place[0])] for each in chain]
    details: dict[str, Any] = {}
    with contextlib.suppress(Exception):  # The job's objects may raise at a glance; the traceback alone will do.
        details["conditions"] = {
            f"{frame.f_code.co_filename}:{line}": _condition(frame, line) for each in frames for frame, line in each
        }
        details["callees"] = sorted({file for each in chain for file in _definitions(str(each))})
        files = {*details["callees"], *(frame.f_code.co_filename for frame, _ in frames[-1])}
        details["assigned"] = any(_assigns(file, name) for name in _MISSING_NAME.findall(str(error)) for file in files)
        details["file"] = next((path for each in frames for frame, _ in each[::-1] for path in _files(frame)), None)
        if details["file"]:
            with open(details["file"], "rb") as file:
                details["lfs_pointer"] = file.read(len(_LFS_POINTER)) == _LFS_POINTER
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    events.emit("failed", stage=events.current.stage, text=text, **details)


def is_library(path: str) -> bool:
    return bool(_LIBRARY.search(path))


def _is_the_jobs(frame: FrameType) -> bool:
    """Of the hooks, only the check of the weight files counts, since it opens them in place of the job's loader."""
    file = frame.f_code.co_filename
    return not file.startswith(_HOOKS) or os.path.basename(file) == "weights.py"


def _chain(error: BaseException | None) -> list[BaseException]:
    """The first cause first."""
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.insert(0, error)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return chain


def _condition(frame: FrameType, line: int) -> str:
    """The `if` that a `raise` or an import stands under, which often says more than its message."""
    lines = linecache.getlines(frame.f_code.co_filename)[max(0, line - 12) : line]
    if not lines or not lines[-1].lstrip().startswith(("raise ", "import ", "from ")):
        return ""
    depth = len(lines[-1]) - len(lines[-1].lstrip())
    for index in reversed(range(len(lines) - 1)):
        text = lines[index].lstrip()
        if text and len(lines[index]) - len(text) < depth and not text.startswith((")", "]", "#")):
            statement = " ".join("".join(lines[index:-1]).split())
            found = re.match(r"(?:el)?if (.+?):(?: |$)", statement)
            return found.group(1) if found else ""
    return ""


def _definitions(message: str) -> Iterator[str]:
    """The files that define what a message such as "f() got an unexpected keyword argument" names."""
    for name in {"".join(groups) for groups in _NAMED_IN_MESSAGE.findall(message)} - {"__init__", "forward"}:
        for module_name, module in list(sys.modules.items()):
            defined = getattr(module, "__dict__", {})
            if module_name == name or getattr(defined.get(name), "__module__", None) == module_name:
                yield defined.get("__file__") or ""


def _assigns(file: str, name: str) -> bool:
    """Whether this file of the user's has a line that sets a variable or an attribute of that name."""
    codes = [] if is_library(file) else [compile("".join(linecache.getlines(file)), file, "exec")]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    instructions = (each for code in codes for each in dis.get_instructions(code))
    return any(each.opname.startswith("STORE_") and each.argval == name for each in instructions)


def _files(frame: FrameType) -> Iterator[str]:
    """The job's own files that this function had in hand."""
    if frame.f_code.co_name != "<module>":
        for value in list(frame.f_locals.values()):
            path = os.fspath(value) if issubclass(type(value), (str, os.PathLike)) else ""
            is_input = 0 < len(path) < 4096 and "\0" not in path and not path.endswith(".py") and os.path.isfile(path)
            if is_input and path != sys.executable and not is_library(path) and not overlay.is_written(path):
                yield str(path)


def _uncaught(kind: Any, error: BaseException, trace: Any) -> None:
    report(error)
    sys.__excepthook__(kind, error, trace)


def _usage_error(original: Any, parser: Any, message: str) -> Any:
    events.emit("usage_error", message=message)
    return original(parser, message)


def say_what_was_read() -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)  # guards.py may have set it, to end a wait at the exit.
    modules = list(sys.modules.items())
    files = {getattr(module, "__dict__", {}).get("__file__") for _, module in modules} | overlay.inputs
    # Python takes `__file__` away from a script that has ended.
    files.add(getattr(getattr(sys.modules.get("__main__"), "__loader__", None), "path", None))
    real = [file for file in files if isinstance(file, str) and not file.startswith(order.scratch)]
    tops = {name.partition(".")[0] for name, module in modules if module is not None}
    events.emit("read", files=[os.path.abspath(file) for file in real], modules=sorted(tops))


def install() -> None:
    sys.excepthook = _uncaught
    atexit.register(say_what_was_read)
    after_import("argparse", lambda module: wrap(module.ArgumentParser, "error", _usage_error))
