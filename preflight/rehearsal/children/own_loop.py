"""A script with a training loop of its own cannot be told to stop. Its epochs are cut short instead."""

from __future__ import annotations

import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from . import events, failures, training
from .events import order
from .patching import after_import, wrap

#: Up to here the loop runs as it is.
_UNCUT_STEPS = 8
#: A loop that counts steps, not epochs, is ended here.
_MOST_STEPS, _MOST_SECONDS = 200, 30

_loop = SimpleNamespace(steps=0, first=0.0, last=0.0)


def _after_step(*args: Any) -> None:
    if training.runs:
        return
    now = time.monotonic()
    events.enter("step")
    _loop.steps, _loop.first = _loop.steps + 1, _loop.first or now
    events.emit("step", seconds=now - (_loop.last or now))
    _loop.last = now
    if order.steps and _loop.steps >= order.steps and (_loop.steps >= _MOST_STEPS or now - _loop.first > _MOST_SECONDS):
        failures.say_what_was_read()
        events.stop("stopped", after="step")


class _ShortEpoch:
    """A data loader's iterator, which ends after two batches once the loop has made its steps."""

    def __init__(self, batches: Any) -> None:
        self._batches, self._given = batches, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batches, name)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        batch = next(self._batches)
        if self._given >= 2 and _loop.steps >= max(order.steps, _UNCUT_STEPS):
            events.changed("steps")
            raise StopIteration
        self._given += 1
        return batch


def _iterate(original: Any, self: Any) -> Any:
    return original(self) if training.runs or not order.steps else _ShortEpoch(original(self))


def _patch_optimizer(module: Any) -> None:
    if hasattr(module, "register_optimizer_step_post_hook"):
        module.register_optimizer_step_post_hook(_after_step)


def install() -> None:
    after_import("torch.optim.optimizer", _patch_optimizer)
    after_import("torch.utils.data.dataloader", lambda module: wrap(module.DataLoader, "__iter__", _iterate))
