"""What the last check of a kind needed, so that the next one can have it ready."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from compat_matrix.versions import COMPARISONS
from preflight.collect.cache import Cache
from preflight.collect.early_stamps import EarlyStamps
from preflight.collect.tasks import Task

#: This only saves time, so a stalled cache is not waited for.
_SECONDS = 1


class _Needs(NamedTuple):
    #: As in `Cache.large_entries`.
    large_entries: tuple[tuple[str, str], ...] = ()
    comparisons: tuple[tuple[str, bool], ...] = ()


@contextlib.contextmanager
def prepared_cache(folder: str, kind_of_check: object) -> Iterator[Cache]:
    """A cache for one check, which is already looking at the files that the check will probably ask about."""
    key, notes = ("last check", kind_of_check), Cache(folder)
    last = Task("cache", lambda: notes.recall(key, _Needs), None, _SECONDS, gaps={}).result() or _Needs()
    COMPARISONS.remembered = dict(last.comparisons)
    with contextlib.closing(EarlyStamps(last.large_entries)) as early:
        cache = Cache(folder, early)
        yield cache
    needs = _Needs(tuple(sorted(cache.large_entries.items())), tuple(sorted(COMPARISONS.used.items())))
    if needs != last:
        Task("cache", lambda: notes.remember(key, needs, [], 0), None, _SECONDS, gaps={}).result()
