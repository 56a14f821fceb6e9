"""`preflight.check`, the command's twin for Python programs."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from preflight.errors import UsageError

if TYPE_CHECKING:
    from preflight.report import Report

_OBJECTS_BETWEEN_SWEEPS = 100_000


@contextlib.contextmanager
def _collecting_less_garbage() -> Iterator[None]:
    """Most of a check is imports, whose objects last. Sweeping them as they come would only cost time."""
    before = gc.get_threshold()
    if 0 < before[0] < _OBJECTS_BETWEEN_SWEEPS:
        gc.set_threshold(_OBJECTS_BETWEEN_SWEEPS)
        try:
            yield
        finally:
            gc.set_threshold(*before)
    else:  # The program's own choice, or that of a check in another thread.
        yield


@_collecting_less_garbage()
def check(
    command: str | Sequence[str | os.PathLike[str]] = (),
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    **settings: object,
) -> Report:
    """Judge this machine and, if given, that launch, which is never started.

    A string is read as a line of shell. `env` and `cwd` are the launch's, by default our own. Each further keyword is
    a setting, named as its flag is, such as `quick=True`, `ignore=["shm.*"]` or `min_shm="8GiB"`; variables and the
    settings file apply as they do for the command. A wrong setting raises `UsageError`; a closed gate raises nothing.
    Messages are in English whatever the locale, unless `lang="zh"` or its variable asks for Chinese.
    """
    # Importing preflight alone stays cheap.
    from preflight import runner
    from preflight.messages import ENGLISH, in_language, sentences
    from preflight.settings import asked_language, load, outputs

    argv = ["bash", "-c", command] if isinstance(command, str) and command else [os.fspath(word) for word in command]
    env, cwd = dict(os.environ if env is None else env), os.path.abspath(cwd or ".")
    with in_language(asked_language(settings, env) or ENGLISH):
        chosen = load(settings, env, cwd)
    language = chosen.lang or ENGLISH
    with in_language(language):
        outputs.check(chosen)
        report = runner.check(argv, chosen, env, cwd, languages=[language])[language]
        if failures := list(outputs.write(report, chosen)):
            raise UsageError(sentences(*failures))
    return report
