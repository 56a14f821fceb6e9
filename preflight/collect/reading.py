"""Small reads, where a file that is missing or unreadable is simply not there."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Mapping


def text(path: str, most: int = 2**20, *, as_saved: bool = False) -> str | None:
    """`as_saved` keeps a byte-order mark and carriage returns, as a C library that reads the file does."""
    encoding, newline = ("utf-8", "") if as_saved else ("utf-8-sig", None)
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # A FIFO would block.
            return None
        with open(path, encoding=encoding, errors="replace", newline=newline) as file:
            return file.read(most)
    except (OSError, ValueError):
        return None


def number(path: str) -> int | None:
    """None also for "max", a cgroup's way to say unlimited."""
    found = re.fullmatch(r"-?\d{1,30}", (text(path) or "").strip(), re.ASCII)
    return int(found[0]) if found else None


def settings(path: str) -> dict[str, str]:
    """The `key=value` or `key : value` lines of a version file, with keys in lower case."""
    lines = (re.split("[=:]", line, maxsplit=1) for line in (text(path) or "").splitlines())
    return {parts[0].strip().lower(): parts[1].strip().strip('"') for parts in lines if len(parts) == 2}


def names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def first_existing(paths: Iterable[str]) -> str | None:
    return next(filter(os.path.exists, paths), None)


def folders_of(env: Mapping[str, str], variable: str) -> list[str]:
    return list(filter(None, env.get(variable, "").split(":")))


def program(name: str, env: Mapping[str, str]) -> str | None:
    places = [name] if "/" in name else (os.path.join(folder, name) for folder in os.get_exec_path(env))
    return next((path for path in places if os.access(path, os.X_OK) and os.path.isfile(path)), None)


def library(name: str, env: Mapping[str, str]) -> str | None:
    """Where the job's loader would find a library by name."""
    if path := first_existing(os.path.join(folder, name) for folder in folders_of(env, "LD_LIBRARY_PATH")):
        return path
    return first_existing([*_registered(name), f"/usr/lib64/{name}", f"/usr/lib/{name}"])


def _registered(library: str) -> list[str]:
    """Its paths in the loader's cache, where each path ends with a NUL."""
    try:
        with open("/etc/ld.so.cache", "rb") as file:
            *before_each, _ = file.read(2**23).split(os.fsencode(f"/{library}\0"))
    except OSError:
        return []
    return [os.path.join(os.fsdecode(text.rpartition(b"\0")[2] or b"/"), library) for text in before_each]


def expanded(path: str, env: Mapping[str, str]) -> str:
    """With ~ as the job's home, which need not be ours."""
    return env["HOME"] + path[1:] if path.startswith("~/") and env.get("HOME") else os.path.expanduser(path)
