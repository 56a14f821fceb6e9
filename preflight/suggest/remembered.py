"""Hints from the solver, kept in the cache, so that a repeat check neither imports the solver nor searches again."""

from __future__ import annotations

from compat_matrix.loader import path_of
from compat_matrix.rows import TABLES
from preflight.collect.cache import Cache, digest
from preflight.messages import current_language
from preflight.probes.engine.situation import Situation
from preflight.probes.probe import Verdict

#: Variables that differ from one run of a job to the next, and that no version depends on.
_PER_RUN = ("SLURM_", "MASTER_", "PET_", "RANK", "NODE_RANK")


class Hints:
    """The hints of one situation. Without a cache folder, each is worked out."""

    def __init__(self, cache_folder: str | None) -> None:
        self._cache = Cache(cache_folder) if cache_folder else None
        self._facts: str | None = None

    def __call__(self, s: Situation, verdict: Verdict) -> str:
        if self._cache is None:
            return _solved(s, verdict)[0]
        self._facts = self._facts or digest(_what_the_answer_depends_on(s))
        key = ("hint", current_language(), self._facts, verdict.conflicts, verdict.hint, verdict.message)
        return self._cache.through(key, str, lambda: _solved(s, verdict))


def _solved(s: Situation, verdict: Verdict) -> tuple[str, list[str]]:
    from preflight.suggest.hints import solved_hint

    return solved_hint(s, verdict), [path_of(name) for name in TABLES]


def _what_the_answer_depends_on(s: Situation) -> object:
    """Everything but what changes by the minute, such as free memory."""
    snapshot = s.snapshot
    return (
        s.stack._replace(imports=s.stack.imports._replace(remembered=False, free_memory=None)),
        s.job._replace(rendezvous=None),
        snapshot.model,
        [state._replace(free=None, free_inodes=None) for state in snapshot.paths],
        {name: value for name, value in s.env.items() if not name.startswith(_PER_RUN)},
        [[(device.name, device.capability) for device in devices] for devices in (s.present, s.devices)],
        (s.vendor, snapshot.nvidia.version, snapshot.nvidia.cuda_version, snapshot.ascend.version, snapshot.cann),
        (snapshot.image, snapshot.identity.processor, s.requirements, s.matrix.site_rows),
    )
