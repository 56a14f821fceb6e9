"""Looks through the job's batches for the one that is hardest to train on, and shortens a batch for the CPU."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from . import events
from .events import order
from .patching import library

_IGNORED_LABEL = -100
#: Besides tensors with a column for each token, a batch that can be shortened has only these.
_SHORTENS_WITH = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
_LEAST_COLUMNS = 16
#: A preference trainer packs a chosen and a rejected sequence for each of a batch's four rows, and needs them all.
_FIRST_SEQUENCES = 8
_POSITIONS = re.compile(r"(?!.*vis).*(wpe|position_embeddings|embed_positions)")


def _ids(batch: Any) -> Any:
    ids: Any = batch.get("input_ids") if isinstance(batch, Mapping) else None
    return ids if library("torch").is_tensor(ids) and ids.dim() == 2 and ids.numel() else None


def note_labels(batch: Any) -> None:
    labels: Any = batch.get("labels") if isinstance(batch, Mapping) else None
    if library("torch").is_tensor(labels) and labels.dim() > 1 and bool((labels == _IGNORED_LABEL).all()):
        events.emit_once("notice", kind="no-labels")


def embedded(model: Any) -> tuple[float, float]:
    """How many tokens, and how many positions, the model has embeddings for."""
    tokens = math.inf
    with contextlib.suppress(Exception):
        tokens = model.get_input_embeddings().num_embeddings
    learned = (module for name, module in model.named_modules() if _POSITIONS.fullmatch(name))
    return tokens, min((getattr(module, "num_embeddings", math.inf) for module in learned), default=math.inf)


def _classes(model: Any) -> float:
    """How many labels a classifier has."""
    heads = (module for module in model.modules() if type(module).__name__.endswith("Classification"))
    return min((getattr(module, "num_labels", math.inf) for module in heads), default=math.inf)


def _has_label_beyond(batch: Any, classes: float) -> bool:
    labels: Any = batch.get("labels") if isinstance(batch, Mapping) else None
    return library("torch").is_tensor(labels) and not labels.is_floating_point() and bool((labels >= classes).any())


def hardest(loader: Any, model: Any) -> Any:
    """Collates the batches of an epoch, without a model, so that a row on which that fails is met now.

    Returns a batch with a token, a position or a label that the model lacks, else on a device the largest, else None.
    """
    # accelerate may wrap the loader, and hides its sampler if one rank reads for all.
    loader = getattr(loader, "base_dataloader", loader)
    sampler = getattr(loader, "batch_sampler", None)
    dataset: Any = getattr(loader, "dataset", None)
    data = library("torch").utils.data
    if sampler is None or not isinstance(loader, data.DataLoader) or isinstance(dataset, data.IterableDataset):
        return None
    (vocabulary, positions), classes = embedded(model), _classes(model)
    largest, deadline = None, time.monotonic() + order.scan_seconds
    # The class that a DataLoader fetches with. A trainer that packs rows may have replaced it.
    fetcher = data._utils.fetch._MapDatasetFetcher(dataset, True, loader.collate_fn, loader.drop_last)
    for indices in sampler:
        try:
            batch = fetcher.fetch(indices)
        except Exception:
            if not _loader_can_make(loader, indices):
                raise
            events.emit("batches_left")
            break
        note_labels(batch)
        ids = _ids(batch)
        if ids is not None and (int(ids.max()) >= vocabulary or ids.shape[1] > positions):
            return batch
        if _has_label_beyond(batch, classes):
            return batch
        if ids is not None and order.device and (largest is None or ids.numel() > _ids(largest).numel()):
            largest = batch
        if time.monotonic() > deadline:
            events.emit("batches_left")
            break
    return largest


def _loader_can_make(loader: Any, indices: Any) -> bool:
    """The job's loader may succeed where we failed, through its workers' set-up or a way of its own to iterate."""
    alone = copy.copy(loader)
    vars(alone).update(batch_sampler=[indices], num_workers=min(loader.num_workers, 1), persistent_workers=False)
    try:
        next(iter(alone))
    except Exception:
        return False
    return True


def shortened(batch: Any, positions: float) -> Any:
    """The logits of a large vocabulary take about 2 MB a token, which is most of a small model's time and memory."""
    ids, torch = _ids(batch), library("torch")
    if ids is None or not order.tokens or ids.numel() <= order.tokens or ids.shape[1] > positions:
        return batch
    length = ids.shape[1]
    per_token = [key for key, value in batch.items() if torch.is_tensor(value) and value.shape[-1:] == (length,)]
    others = [key for key, value in batch.items() if torch.is_tensor(value) and value.dim() and key not in per_token]
    if any(key not in _SHORTENS_WITH and batch[key].shape != ids.shape[:1] for key in others):
        return batch  # Images and the like are tied to their tokens.
    columns = _telling_columns(batch, ids, max(_LEAST_COLUMNS, order.tokens // len(ids)))
    events.changed("length")
    for key in per_token:
        batch[key] = batch[key][..., columns]
    for key in set(_SHORTENS_WITH[:2]) & set(others):
        batch[key] = torch.searchsorted(columns, batch[key].long()).unique().to(batch[key].dtype)
    return batch


def _telling_columns(batch: Any, ids: Any, most: int) -> Any:
    """The start and the first labels of a few sequences, the largest token and the last one."""
    torch = library("torch")
    starts = [[0] for _ in ids]
    largest_and_last = int(ids.max(0).values.argmax()), ids.shape[1] - 1
    positions, labels = batch.get("position_ids"), batch.get("labels")
    if torch.is_tensor(positions) and positions.shape == ids.shape:  # Several sequences may be packed in one row.
        starts = [sorted({0, *(row == 0).nonzero().flatten().tolist()}) for row in positions]
        starts = [_of_a_few_sequences(each, largest_and_last) for each in starts]
    labelled = labels != _IGNORED_LABEL if torch.is_tensor(labels) and labels.shape == ids.shape else ids >= 0
    marks = {start + int(row[start:].int().argmax()) for row, each in zip(labelled, starts) for start in each}
    span = max(2, most // (2 * len(marks)))
    columns = {start + step for each in starts for start in each for step in (0, 1)}
    columns |= {mark + step for mark in marks for step in range(-1, span)}
    columns.update(largest_and_last)
    return torch.tensor(sorted(column for column in columns if 0 <= column < ids.shape[1]))


def _of_a_few_sequences(starts: list[int], columns: tuple[int, ...]) -> list[int]:
    """The starts of a row's first sequences, and of those that hold these columns."""
    holding = (max(start for start in starts if start <= column) for column in columns)
    return sorted({*starts[:_FIRST_SEQUENCES], *holding})


class TwoBatches:
    """A data loader that gives only its first batch and a later one: the last, which may be short, if it is near."""

    def __init__(self, loader: Any, seconds_to_the_last: float) -> None:
        self._loader, self._seconds = loader, seconds_to_the_last

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return 2

    def __iter__(self) -> Any:
        batches, later = iter(self._loader), []
        yield from itertools.islice(batches, 1)
        deadline = time.monotonic() + self._seconds
        for batch in batches:
            later = [batch]
            if time.monotonic() >= deadline:
                break
        yield from later
