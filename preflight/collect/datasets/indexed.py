"""Datasets that were tokenized beforehand: Megatron's .idx and .bin files, and MindRecord with its .db index."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator

from preflight.collect import reading
from preflight.collect.datasets.sources import absolute, is_written_first
from preflight.facts.datasets import Dataset, DatasetFault, Defect, Spot
from preflight.facts.job import Job
from preflight.facts.paths import PathRole
from preflight.system.files import open_at_once

#: megatron/core/datasets/indexed_dataset.py: the magic, a version, the type of a token, sequences and documents.
_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_TOKEN_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 8: 2}
_MOST_PREFIXES = 1000
_ANY_PACKED_INDEX = "_packed_*_document.idx"


def of_job(job: Job) -> Iterator[Dataset]:
    if job.trainer == "mindformers":
        yield from _mindrecord(job)
    elif job.settings.trainer.lacks("mock_data", "sft"):
        for option in ("data_path", "train_data_path", "valid_data_path"):
            yield from _of_option(job, option)


def _of_option(job: Job, option: str) -> list[Dataset]:
    settings = job.settings.trainer
    # Weights and prefixes alternate. MindSpeed-LLM also splits at commas.
    words = [word for text in found.texts for word in re.split("[, ]", text)] if (found := settings.get(option)) else []
    names = [word for word in words if not re.fullmatch(r"[\d.]*", word)][:_MOST_PREFIXES]
    # Another script may take the same flag for data of its own.
    is_usual = job.subcommand in ("pretrain_gpt", "posttrain_gpt")
    datasets: list[Dataset] = []
    for name in names:
        prefix = absolute(job, name)
        if prefix and not os.path.exists(prefix) and not is_written_first(job, os.path.dirname(prefix)):
            dataset = Dataset(name, prefix, settings.place(option), option == "valid_data_path", as_read=is_usual)
            datasets += _prefix(dataset, prefix, "is_instruction_dataset" in settings)
    # Where none of them is there, as with a placeholder such as "your data path", that has one cause.
    absent = [each for each in datasets if each.faults and each.faults[0].column.endswith(_ANY_PACKED_INDEX)]
    return [absent[0]._replace(name=" ".join(names))] if absent and len(absent) == len(names) else datasets


def _prefix(dataset: Dataset, prefix: str, is_packed: bool) -> Iterator[Dataset]:
    """MindSpeed-LLM's instruction data has a pair of files for each of the tokens, the labels and the mask."""
    folder, start = os.path.split(prefix)
    if not is_packed:
        if os.path.exists(f"{prefix}.idx"):  # Its absence is reported with the launch's paths.
            yield _pair(dataset, prefix)
        return
    found = (
        re.fullmatch(rf"({re.escape(start)}_packed_.*_document)\.(idx|bin)", name) for name in reading.names(folder)
    )
    pairs = [_pair(dataset, f"{folder}/{stem}") for stem in dict.fromkeys(each[1] for each in found if each)]
    if not pairs and dataset.as_read:
        yield dataset._replace(faults=(DatasetFault(Defect.MISSING_PART, column=start + _ANY_PACKED_INDEX),))
    elif len({each.rows for each in pairs if each.rows}) > 1:
        yield dataset._replace(
            faults=(DatasetFault(Defect.UNEQUAL_PARTS, names=tuple(str(each.rows) for each in pairs)),)
        )
    elif pairs:
        yield next((each for each in pairs if each.faults), pairs[0]._replace(size=sum(p.size or 0 for p in pairs)))


def _pair(dataset: Dataset, prefix: str) -> Dataset:
    def faulty(defect: Defect, suffix: str) -> Dataset:
        return dataset._replace(faults=(DatasetFault(defect, column=os.path.basename(prefix) + suffix),))

    try:
        with open_at_once(f"{prefix}.idx") as index:
            header = index.read(_HEADER.size) or b""
            if not header.startswith(_MAGIC):  # Forks have formats of their own.
                return dataset
            _, _, dtype, sequences, documents = _HEADER.unpack(header.ljust(_HEADER.size, b"\xff"))
            if os.fstat(index.fileno()).st_size < _HEADER.size + 12 * sequences + 8 * documents:
                return faulty(Defect.SHORT_PART, ".idx")
            if not sequences:
                return faulty(Defect.EMPTY, ".idx")
            # The last sequence's length, in tokens, and its offset, in bytes.
            (length,) = struct.unpack("<i", os.pread(index.fileno(), 4, _HEADER.size + 4 * (sequences - 1)))
            (offset,) = struct.unpack("<q", os.pread(index.fileno(), 8, _HEADER.size + 12 * sequences - 8))
        size = os.path.getsize(f"{prefix}.bin")
    except FileNotFoundError as error:
        return faulty(Defect.MISSING_PART, os.path.splitext(error.filename)[1])
    except OSError:
        return dataset
    if size < offset + length * _TOKEN_BYTES.get(dtype, 4):
        return faulty(Defect.SHORT_PART, ".bin")
    return dataset._replace(size=size, rows=sequences, used_rows=sequences, read_share=0.0)


def _mindrecord(job: Job) -> Iterator[Dataset]:
    if job.settings.trainer.text("train_dataset.data_loader.type") != "MindDataset":
        return
    for use in job.paths:
        if use.role is not PathRole.DATASET or not os.path.exists(use.path) or is_written_first(job, use.path):
            continue
        inside = [f"{use.path}/{name}" for name in reading.names(use.path) if name.endswith(".mindrecord")]
        files = inside if os.path.isdir(use.path) else [use.path]
        lacking = [file for file in files if not os.path.exists(f"{file}.db") and _is_mindrecord(file)]
        spots = tuple(Spot(file) for file in lacking[:3])
        faults = (
            (DatasetFault(Defect.MISSING_PART, column=f"{os.path.basename(lacking[0])}.db", spots=spots),)
            if lacking
            else ()
        )
        yield Dataset(os.path.basename(use.path), use.path, use.place, faults=faults, as_read=use.required)


def _is_mindrecord(path: str) -> bool:
    """It starts with the sizes of its header and of a page, and the length of a JSON object that follows."""
    try:
        with open_at_once(path) as file:
            start = file.read(25) or b""
    except OSError:
        return False
    return start.endswith(b"{") and start[4:8] == start[12:16] == bytes(4)
