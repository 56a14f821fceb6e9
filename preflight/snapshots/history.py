"""The snapshots of the launches that `run` let through, kept in the cache for each working folder."""

from __future__ import annotations

import contextlib
import os
import time
from typing import NamedTuple

from preflight import snapshots
from preflight.collect import reading
from preflight.collect.cache import digest
from preflight.collect.children.stamp_files import stamp
from preflight.errors import UsageError
from preflight.facts.job import Job
from preflight.facts.snapshot import Snapshot
from preflight.messages.masking import Masker

_MOST_LAUNCHES, _MOST_FOLDERS = 10, 100


class Kept(NamedTuple):
    snapshot: Snapshot
    path: str
    seconds_ago: int


class History:
    def __init__(self, cache_folder: str, working_folder: str) -> None:
        self._all = os.path.join(cache_folder, "launches")
        self._folder = os.path.join(self._all, digest(os.path.realpath(working_folder)))

    def keep(self, snapshot: Snapshot, masker: Masker) -> None:
        """A cache that cannot be written must not cost the job."""
        # Nodes that share a cache may start at the same moment.
        path = os.path.join(self._folder, f"{time.time_ns():020}-{os.urandom(4).hex()}")
        with contextlib.suppress(OSError):
            for folder in (os.path.dirname(self._all), self._all, self._folder):
                os.makedirs(folder, mode=0o700, exist_ok=True)
            try:
                with open(f"{path}.part", "x", encoding="ascii") as file:
                    file.write(snapshots.dumps(snapshot, masker))
                os.replace(f"{path}.part", f"{path}.json")
            finally:
                self._prune()

    def last(self, job: Job, hostname: str) -> Kept | None:
        """The newest of those that are most like this launch. A script may have several stages, on several nodes."""
        found = []
        for name in reversed(reading.names(self._folder)):
            path = os.path.join(self._folder, name)
            with contextlib.suppress(OSError, UsageError):  # It is damaged, or another run has just removed it.
                status = os.stat(path)
                if name.endswith(".json") and status.st_uid == os.geteuid():
                    found.append(Kept(snapshots.load(path), path, max(int(time.time() - status.st_mtime), 0)))

        def likeness(kept: Kept) -> tuple[bool, ...]:
            theirs, is_ours = kept.snapshot.job, kept.snapshot.identity.hostname == hostname
            is_same_program = _program(theirs) == _program(job)
            return is_same_program, is_same_program and bool(job.place) and theirs.place == job.place, is_ours

        return max(found, key=likeness, default=None)

    def _prune(self) -> None:
        _remove(self._folder, reading.names(self._folder)[:-_MOST_LAUNCHES])
        folders = [os.path.join(self._all, name) for name in reading.names(self._all)]
        if len(folders) > _MOST_FOLDERS:
            changed = {folder: found[1] if found else 0 for folder, found in zip(folders, map(stamp, folders))}
            for folder in sorted(folders, key=changed.__getitem__)[:-_MOST_FOLDERS]:
                _remove(folder, reading.names(folder))
                os.rmdir(folder)


def _program(job: Job) -> tuple[str | None, ...]:
    return job.trainer, job.subcommand, job.script, job.module


def _remove(folder: str, names: list[str]) -> None:
    for name in names:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, name))
