"""Collectors in threads, so that a stalled mount or a bug of ours costs only its own facts."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from preflight.facts.failures import Gap
from preflight.messages.phrases import located

T = TypeVar("T")

#: Longer than a child's own deadline, so that a collector can still say how its child ended.
_GRACE_SECONDS = 2


class Task(Generic[T]):
    def __init__(self, name: str, work: Callable[[], T], fallback: T, seconds: float, gaps: dict[str, Gap]) -> None:
        self._name, self._value, self._seconds, self._gaps = name, fallback, seconds, gaps
        self.began = time.monotonic()
        self._deadline = self.began + seconds + _GRACE_SECONDS
        # A daemon, since a thread cannot be ended, only left behind.
        self._thread = threading.Thread(target=self._run, args=(work,), name=name, daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._value = work()
        except Exception as error:
            self._gaps[self._name] = Gap(error=located(error))

    @property
    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    def ends_by(self, deadline: float) -> bool:
        self._thread.join(deadline - time.monotonic())
        return self.has_ended

    def result(self) -> T:
        self._thread.join(self._deadline - time.monotonic())
        if self._thread.is_alive():
            self._gaps[self._name] = Gap(self._seconds)
        return self._value
