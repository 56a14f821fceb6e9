"""Cuts a large dataset to a sample, after `datasets` has parsed it and before the trainer preprocesses it.

The sample has the first rows, rows from all over the file, and examples of each shape of row, since it is the odd row
that a trainer fails on. It also has a row of each class, and the longest row, or on a device several.
"""

from __future__ import annotations

import heapq
import importlib
import sys
import time
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from . import events
from .events import order
from .patching import after_import, library, wrap

_BYTES_A_ROW = 2000
_LEAST_ROWS = 64
_MOST_SHAPES = 200
#: A column with at most so many values, of at most so many bytes, is taken for classes.
_MOST_CLASSES, _BYTES_A_CLASS = 200, 40
_LONGEST = 16
_SCANNED_AT_ONCE = 1000
_MOST_PARSED_BYTES = 512 * 2**20
#: Keys whose values name a speaker or a kind of content.
_LABELS = ("role", "from", "type")
_PLACEHOLDERS = ("<image>", "<video>", "<audio>")

#: The smallest share that was kept of any dataset.
state = SimpleNamespace(share=1.0)


def shape_of(value: Any, key: str = "") -> Any:
    """What a trainer's preprocessing could tell two rows apart by, other than their text."""
    if isinstance(value, str):
        return value[:20] if key in _LABELS else (bool(value.strip()), *(value.count(tag) for tag in _PLACEHOLDERS))
    if isinstance(value, dict):
        return tuple((name, shape_of(item, name)) for name, item in value.items())
    if isinstance(value, list):
        if value and isinstance(value[0], (int, float)):
            return "numbers"
        items = [shape_of(item, key) for item in value]
        # Which item follows which, so that long conversations have one shape and two turns of one speaker another.
        return min(len(items), 4), len(items) % 2, frozenset(zip([None, *items], [*items, None]))
    return value is None


def chosen_rows(rows: Iterator[Any], count: int, wanted: int) -> list[int]:
    """In the order of the file. `rows` is read for as long as the order allows."""
    examples: dict[Any, int] = {}
    lengths: list[tuple[int, int]] = []
    deadline = time.monotonic() + order.scan_seconds
    for index, row in enumerate(rows):
        if len(examples) < _MOST_SHAPES:
            examples.setdefault(shape_of(row), index)
        lengths.append((len(str(row)), index))
        # Ranks must agree on the sample, so where there are several they stop at a row, not at a time.
        if index > order.scan_seconds * 20_000 or (not order.several_ranks and time.monotonic() > deadline):
            break
    spread = range(0, count, max(1, 4 * count // wanted))
    longest = (index for _, index in heapq.nlargest(_LONGEST if order.device else 1, lengths))
    return sorted({*range(wanted), *spread, *examples.values(), *longest})


def _rows_of_each_class(table: Any) -> Iterator[int]:
    """A class that only one row has may be beyond the model's labels, or be needed for the job's list of them."""
    arrow, compute = library("pyarrow"), importlib.import_module("pyarrow.compute")
    for column in table.columns:
        is_whole_number = arrow.types.is_integer(column.type)
        is_short_text = column.type in (arrow.string(), arrow.large_string()) and column.nbytes <= _BYTES_A_CLASS * len(
            column
        )
        values = compute.unique(column).drop_null() if is_whole_number or is_short_text else ()
        if len(values) > _MOST_CLASSES:
            values = compute.min_max(values).values() if is_whole_number else ()
        yield from (compute.index(column, value).as_py() for value in values)


def _sampled(dataset: Any) -> Any:
    if isinstance(dataset, dict):
        return type(dataset)({name: _sampled(split) for name, split in dataset.items()})
    if not isinstance(dataset, library("datasets").Dataset) or not len(dataset):
        return dataset
    count, table = len(dataset), dataset.data
    wanted = max(_LEAST_ROWS, min(order.rows, order.rows * _BYTES_A_ROW * count // max(table.nbytes, 1)))
    kept = count
    if count > 4 * wanted:
        batches = table.to_batches(_SCANNED_AT_ONCE)
        rows = chosen_rows((row for batch in batches for row in batch.to_pylist()), count, wanted)
        rows = sorted({*rows, *_rows_of_each_class(table)})
        dataset = dataset.select(rows, keep_in_memory=True).flatten_indices(keep_in_memory=True)
        kept, state.share = len(rows), min(state.share, len(rows) / count)
        events.changed("sample")
    events.emit("data", rows=kept, true_rows=count, columns=[_described(field) for field in table.schema])
    return dataset


def _described(field: Any) -> str:
    """A column with the keys inside it, as in "messages[role, content]"."""
    kind = getattr(field.type, "value_type", field.type)
    keys = [kind.field(index).name for index in range(kind.num_fields)]
    return f"{field.name}[{', '.join(keys)}]" if keys else str(field.name)


def _load(original: Any, *args: Any, **kwargs: Any) -> Any:
    if events.current.stage in ("import", "arguments", "model", "setup"):
        events.enter("data")
    dataset = original(*args, **kwargs)
    with events.own_work():
        return _sampled(dataset)


def _prepare_split(original: Any, builder: Any, *args: Any, **kwargs: Any) -> Any:
    """Parsing tens of gigabytes would fill the scratch folder."""
    generate = type(builder)._generate_tables

    def first_tables(*args: Any, **kwargs: Any) -> Iterator[Any]:
        parsed = 0
        for key, table in generate(builder, *args, **kwargs):
            yield key, table
            parsed += table.nbytes
            if parsed > _MOST_PARSED_BYTES:
                events.changed("unread-rows")
                return

    builder._generate_tables = first_tables
    try:
        yield from original(builder, *args, **kwargs)
    finally:
        del builder._generate_tables


def _transform(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Says when a step of preprocessing leaves no row: what the trainer raises after that is only a consequence."""
    with events.within("data"):
        result = original(self, *args, **kwargs)
    if len(self) and not len(result):
        events.emit("rows_dropped", rows=len(self))
    return result


def _stream(original: Any, self: Any) -> Iterator[Any]:
    """Says when a stream has no row, which otherwise shows as a bare StopIteration."""
    is_empty = True
    for row in original(self):
        is_empty = False
        yield row
    # A DataLoader's worker reads only its own shards, and may rightly have none.
    loading = sys.modules.get("torch.utils.data")
    if is_empty and not (loading and loading.get_worker_info()):
        events.emit_once("empty_stream")


def _patch_dataset(module: Any) -> None:
    for name in ("map", "filter"):
        wrap(module.Dataset, name, _transform)


def _patch_load(module: Any) -> None:
    for name in ("load_dataset", "load_from_disk"):
        wrap(module, name, _load)


def install() -> None:
    after_import("datasets.load", _patch_load)
    after_import("datasets.arrow_dataset", _patch_dataset)
    after_import("datasets.iterable_dataset", lambda module: wrap(module.IterableDataset, "__iter__", _stream))
    after_import("datasets.builder", lambda m: wrap(m.ArrowBasedBuilder, "_prepare_split_single", _prepare_split))
