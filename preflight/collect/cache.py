"""Remembers slow results for as long as every file behind them is unchanged.

An entry is one file, replaced whole, so that checks can share the cache without locks. Any trouble with the cache,
be it missing, damaged or read-only, only means doing the work again.

An entry has four parts, each after a newline: a checksum of the next part; the value and its stamps, as JSON; the
folders' listings, as JSON; and the paths of its files and folders. Most checks read only the first two.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from preflight.collect import reading
from preflight.collect.children.stamp_files import Stamps, change_time, fingerprint, packed, stamp, unpacked
from preflight.collect.early_stamps import EarlyStamps
from preflight.facts.codec import decode, encode
from preflight.system.files import open_at_once
from preflight.version import __version__

T = TypeVar("T")

_MOST_ENTRIES, _MOST_BYTES = 1000, 64 * 2**20
#: Writing a smaller entry does not measure the cache, unless it has too many.
_SMALL_ENTRY_BYTES = 2**14
#: A temporary file lives for a moment, unless its check is killed.
_TEMPORARY_SECONDS = 60
#: A file's clock is coarser than ours.
_CLOCK_SLACK_NS = 20_000_000
#: Looking at fewer files takes less than starting a process for them.
_LARGE_ENTRY_FILES = 500
#: In place of the change time of a folder that must be listed again.
_UNSETTLED = -1


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def default_folder(env: Mapping[str, str]) -> str:
    return os.path.join(env.get("XDG_CACHE_HOME") or reading.expanded("~/.cache", env), "preflight")


class Cache:
    """It serves one check, and looks at each file behind its entries once."""

    def __init__(self, folder: str, early: EarlyStamps | None = None) -> None:
        self.folder = folder
        self._stamps, self._early = Stamps(), early or EarlyStamps()
        #: The large entries that were recalled or written, each with the folder that its relative paths count from.
        self.large_entries: dict[str, str] = {}

    def recall(self, key: object, kind: type[T], cwd: str = "") -> T | None:
        """Relative paths behind the entry count from `cwd`."""
        path = self._path(key)
        try:
            with open_at_once(path) as file:
                # Another user's entry could open our gate.
                if (status := os.fstat(file.fileno())).st_uid != os.geteuid():
                    return None
                checksum, body = (file.readline(status.st_size).rstrip() for _ in range(2))
                if checksum.decode() != hashlib.sha256(body).hexdigest():
                    return None
                entry = json.loads(body)
                is_unchanged = self._early.confirms(path, cwd, entry["fingerprint"])
                if not (is_unchanged or self._is_current(path, entry, file.read(status.st_size), cwd)):
                    return None
            if _kinds(entry["looked_for"], cwd) != list(entry["looked_for"].values()):
                return None
            if any(now not in (0, then) for now, then in zip(_kinds(entry["made"], cwd), entry["made"].values())):
                return None
            value = decode(kind, entry["value"])
        except (OSError, ValueError, KeyError, RecursionError):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # The entries that were not used for longest make room.
        if entry["large"]:
            self.large_entries[path] = cwd
        return value

    def _is_current(self, path: str, entry: Mapping[str, Any], rest: bytes, cwd: str) -> bool:
        """Whether its files are unchanged, and its folders hold the same names."""
        listings, _, paths = rest.partition(b"\n")
        (files, folders), before = unpacked(paths), json.loads(listings)
        as_written = fingerprint(entry["files_hash"], [changed for changed, _ in before]) == entry["fingerprint"]
        if not as_written or len(folders) != len(before) or hash(self._stamps.of(files, cwd)) != entry["files_hash"]:
            return False
        now = _listings(folders, before, self._stamps, cwd)
        if [names for _, names in now] != [names for _, names in before]:
            return False
        if now != before:  # So that the next check need not list them again.
            self._write(path, entry, now, paths)
        return True

    def remember(
        self,
        key: object,
        value: Any,
        files: Sequence[str],
        since_ns: int,
        *,
        folders: Sequence[str] = (),
        looked_for: Sequence[str] = (),
        made: Sequence[str] = (),
        cwd: str = "",
    ) -> None:
        """`since_ns` is when the work began. A file that changed later may not be the one that it saw.

        The entry holds while `files` are unchanged or still absent, `folders` hold the same names, and each path in
        `looked_for` is still a file, a folder or absent. A path that the work has `made` must keep its type too, or
        else be gone, as /tmp is in a new container.
        """
        file_paths, folder_paths = list(map(os.fsencode, files)), list(map(os.fsencode, folders))
        self._stamps = Stamps()  # The work took time, so what was seen before it no longer counts.
        now = Stamps().of(file_paths, cwd)
        if any(since_ns - _CLOCK_SLACK_NS <= each[2] <= time.time_ns() for each in now if each):
            return
        entry = {
            "value": encode(value),
            "files_hash": hash(now),
            "large": len(files) + len(folders) >= _LARGE_ENTRY_FILES,
            "looked_for": dict(zip(looked_for, _kinds(looked_for, cwd))),
            "made": dict(zip(made, _kinds(made, cwd))),
        }
        listings = _listings(folder_paths, [[_UNSETTLED, ""]] * len(folders), Stamps(), cwd)
        self._write(self._path(key), entry, listings, packed(file_paths, folder_paths))
        if entry["large"]:
            self.large_entries[self._path(key)] = cwd

    def through(self, key: object, kind: type[T], work: Callable[[], tuple[T, list[str] | None]]) -> T:
        """The remembered value, or else a new one.

        `work` returns the value and the files that it read, or None in place of those if it must not be remembered.
        """
        value = self.recall(key, kind)
        if value is None:
            began = time.time_ns()
            value, files = work()
            if files is not None:
                self.remember(key, value, files, began)
        return value

    def _path(self, key: object) -> str:
        return os.path.join(self.folder, f"entry-{digest((__version__, key))}")

    def _write(self, path: str, entry: Mapping[str, Any], listings: Sequence[list[Any]], paths: bytes) -> None:
        body = json.dumps(
            {**entry, "fingerprint": fingerprint(entry["files_hash"], [changed for changed, _ in listings])}
        ).encode()
        whole = b"\n".join([hashlib.sha256(body).hexdigest().encode(), body, json.dumps(listings).encode(), paths])
        # Containers that share a cache also share process ids.
        temporary = f"{path}.{os.urandom(8).hex()}"
        with contextlib.suppress(OSError):
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            try:
                with open(temporary, "xb") as file:
                    file.write(whole)
                os.replace(temporary, path)
            finally:
                self._prune(path, len(whole))

    def _prune(self, written: str, length: int) -> None:
        """Removes temporary files that were left behind, and the oldest entries of a full cache."""
        paths = [os.path.join(self.folder, name) for name in reading.names(self.folder) if name.startswith("entry-")]
        temporary = [path for path in paths if "." in os.path.basename(path)]
        unwanted = [
            path
            for path, found in zip(temporary, map(stamp, temporary))
            if path.startswith(written) or not found or time.time() - found[1] / 1e9 > _TEMPORARY_SECONDS
        ]
        if length > _SMALL_ENTRY_BYTES or len(paths) > _MOST_ENTRIES:
            unwanted += _surplus([path for path in paths if path not in temporary])
        for path in unwanted:
            with contextlib.suppress(OSError):  # Another check may be pruning too.
                os.unlink(path)


def _surplus(entries: Sequence[str]) -> list[str]:
    """What must go to leave a full cache half full."""
    newest = sorted(
        ((found[1], found[0], path) for path, found in zip(entries, map(stamp, entries)) if found), reverse=True
    )
    if len(newest) <= _MOST_ENTRIES and sum(length for _, length, _ in newest) <= _MOST_BYTES:
        return []
    total, surplus = 0, []
    for number, (_, length, path) in enumerate(newest):
        total += length
        if number >= _MOST_ENTRIES // 2 or total > _MOST_BYTES // 2:
            surplus.append(path)
    return surplus


def _kinds(paths: Iterable[str], cwd: str) -> list[int]:
    """The type of each file; 0 where there is none."""
    kinds = []
    for path in paths:
        try:
            kinds.append(stat.S_IFMT(os.stat(os.path.join(cwd, path)).st_mode))
        except (OSError, ValueError):
            kinds.append(0)
    return kinds


def _listings(folders: list[bytes], known: Sequence[list[Any]], stamps: Stamps, cwd: str) -> list[list[Any]]:
    """Each folder's change time, and a digest of its names. One whose time is still the known one is not listed."""
    listings = []
    for folder, before, changed in zip(folders, known, map(change_time, stamps.of(folders, cwd))):
        if changed == before[0]:
            listings.append(before)
        else:
            # Within one tick of the file system's clock, the folder could change again and keep its time.
            settled = abs(time.time_ns() - changed) > _CLOCK_SLACK_NS
            # Python adds __pycache__ as the job first runs.
            names = [each for each in reading.names(os.path.join(cwd, os.fsdecode(folder))) if each != "__pycache__"]
            listings.append([changed if settled else _UNSETTLED, digest(names)[:12]])
    return listings
