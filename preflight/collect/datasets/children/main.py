"""Answers a request of preflight/collect/datasets/: one message on the tokenizer, and one on each dataset."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import resource
import threading
import time
from collections.abc import Sequence
from itertools import islice
from typing import Any

from . import data_files, faults, lengths, libraries, templates
from .batches import LongRow, Unreadable
from .examples import Example
from .faults import STOPS_AT_STEP, Fault, Spot
from .scan import Scan
from .survey import Survey
from .templates import Template
from .tokenizer import Tokenizer

#: The characters that are tokenized whole, over all datasets. A tokenizer takes about a second for a million.
_ALLOWANCE = 600_000
_MOST_COLUMNS = 200
#: Beyond what the tokenizer takes.
_MOST_MEMORY_KIB = 2 * 2**20


def main(arguments: Sequence[str]) -> None:
    request, *sources = map(json.loads, arguments)
    tokenizer = Tokenizer(request["tokenizer"])
    size = tokenizer.size
    template = templates.of_job(request["template"], tokenizer)
    _say({"tokenizer": _describe_tokenizer(template, size, request["embedding"])})
    deadline = request["seconds"] and time.monotonic() + request["seconds"]
    watch = MemoryWatch()
    for number, source in enumerate(sources):
        watch.number = number
        # At least a moment for each, so that a long list of datasets does not leave its last ones unread.
        seconds = deadline and max((deadline - time.monotonic()) / (len(sources) - number), 0.05)
        scratch = f"{request['scratch']}-{number}"
        reading = DatasetReader(source, template, request["embedding"], _ALLOWANCE // min(len(sources), 6))
        found = reading.describe(seconds, scratch)
        _say({"number": number, "contents": found, "files": reading.files, "folders": reading.folders})


def _say(message: dict[str, Any]) -> None:
    print("\n@preflight", ascii(message), flush=True)


class MemoryWatch:
    """Ends this process once it has grown too much, as when a small file unpacks to gigabytes inside Arrow.

    A limit of the kernel's would also count what Arrow's threads reserve and never use.
    """

    def __init__(self) -> None:
        #: Of the dataset that is being read.
        self.number = 0
        self._most = self._peak() + _MOST_MEMORY_KIB
        threading.Thread(target=self._watch, daemon=True).start()

    def _peak(self) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def _watch(self) -> None:
        while self._peak() < self._most:
            time.sleep(0.05)
        _say({"number": self.number, "contents": {"past_limit": "memory"}, "files": None})
        os._exit(0)


def _describe_tokenizer(template: Template, size: int | None, embedding: int | None) -> dict[str, Any]:
    tokenizer = template.tokenizer
    if not tokenizer.folder or not libraries.tokenizers():
        return {}
    in_every_row: list[str] = []
    if size and embedding and tokenizer.encode and template.is_known:
        texts = [text for text, _ in template.pieces(Example(), templates.SHORT_CHAT)]
        in_every_row = tokenizer.tokens(
            sorted({id for ids in tokenizer.encode(texts) for id in ids if id >= embedding})
        )
    return {
        "examined": True,
        "lacks_files": tokenizer.lacks_files,
        "damaged": tokenizer.damaged,
        "has_other_loader": tokenizer.has_own_code,
        "has_slow_files": tokenizer.has_slow_files,
        "size": size,
        "template_tokens_past": in_every_row[:8],
        "added_by_template": list(template.new_tokens),
    }


class DatasetReader:
    def __init__(self, source: dict[str, Any], template: Template, embedding: int | None, allowance: int) -> None:
        self._source, self._template, self._embedding, self._allowance = source, template, embedding, allowance
        #: What the answer depends on. None where a read failed, which a mount may do just once.
        self.files: list[str] | None = [source["path"]]
        self.folders: list[str] = []
        if source["rules"] == "ms-swift":
            self._ask_swift()

    def _ask_swift(self) -> None:
        """A path whose last part is the name of a dataset that ms-swift knows gets that dataset's own conversion."""
        package, texts = glob.escape(self._source["package"] or "/nonexistent"), []
        for pattern in ("dataset/*/*.py", "dataset/data/*.json", "llm/dataset/*/*.py", "llm/dataset/data/*.json"):
            for path in glob.glob(f"{package}/{pattern}"):
                with contextlib.suppress(OSError), open(path, encoding="utf-8") as file:
                    texts.append(file.read())
        name, text = os.path.basename(self._source["path"]), "".join(texts)
        is_registered = f"/{name}'" in text or f'/{name}"' in text or "/snapshots/" in self._source["path"]
        # Older releases had Arrow cast each message's content to a string.
        self._source.update(rules="any" if is_registered else "ms-swift", needs_strings="List(Json())" in text)

    def describe(self, seconds: float | None, scratch: str) -> dict[str, Any]:
        try:
            files = data_files.find(self._source, scratch)
            self._depend_on([*files.used, *files.others])
            size = sum(map(os.path.getsize, files.used))
            foreign = self._template.tokenizer.added_tokens_from(self._embedding) if self._embedding else ()
            scan = Scan(self._source, files, lambda: Survey(self._source, self._template, size, foreign), scratch)
            scan.run(seconds)
        except Fault as fault:
            self._depend_on([])
            fault.spots = [Spot(self._source["path"])]
            return {"faults": [faults.as_fact(fault)]}
        except LongRow:
            return {"past_limit": "long-row"}
        except (Unreadable, UnicodeDecodeError):  # Arrow decodes a table's names and text only as they are used.
            return {}
        except MemoryError:
            self.files = None
            return {"past_limit": "memory"}
        except OSError:
            self.files = None
            return {}
        return {"size": size, **self._contents(scan)}

    def _depend_on(self, paths: list[str]) -> None:
        """A folder's own time changes when a file is added to it."""
        top = self._source["path"]
        inner = (folder for folder, _, _ in islice(os.walk(top), 200))
        self.files = list(dict.fromkeys([top, f"{top}/README.md", *paths, *inner]))

    def _contents(self, scan: Scan) -> dict[str, Any]:
        if scan.refusals:
            return {"faults": [faults.as_fact(fault) for fault in scan.refusals]}
        survey = scan.survey
        share = 1.0 if scan.bytes_read >= scan.size * 0.999 else max(scan.bytes_read, 1) / scan.size
        if not survey.rows:
            is_empty = share == 1 and (libraries.pyarrow() or scan.size < 8)
            empty = {**faults.as_fact(Fault("empty")), "spots": [{"file": self._source["path"]}]}
            return {"faults": [{**empty, "certain": bool(libraries.pyarrow())}], "rows": 0} if is_empty else {}
        rows = round(survey.rows / share)
        taken = min(rows, self._source["most_rows"] or rows)
        found: dict[str, Any] = {"rows": rows, "taken_rows": taken, "read_share": share}
        found["lengths"] = self._lengths(survey)
        self.folders = list(survey.rules.folders) if survey.rules else []
        if survey.rules:
            columns = dict.fromkeys(map(faults.shown_name, survey.rules.columns))
            # Other programs' files may be objects whose keys are data.
            is_known = self._source["rules"] != "any" and not scan.may_have_more_columns
            found["columns"] = list(columns) if is_known and len(columns) <= _MOST_COLUMNS else []
            found["uses_chat_template"] = survey.rules.uses_chat_template
        for fault in survey.faults.all():
            # Without pyarrow the job's loader is not the one that we imitate, and an unread part may hold a column.
            lacks_column = fault.defect in ("missing-column", "unknown-columns", "tag")
            fault.certain &= bool(libraries.pyarrow()) and not (lacks_column and scan.may_have_more_columns)
            fault.certain &= not (fault.defect == "wrong-type" and scan.has_unconverted_rows)
        counted = [faults.as_fact(fault, taken / max(survey.judged, 1)) for fault in survey.faults.all()]
        return {**found, "faults": counted, "follows_rules": self._source["rules"] != "any"}

    def _lengths(self, survey: Survey) -> dict[str, Any] | None:
        longest, sample, shortest = survey.longest(), survey.sample(), survey.shortest()
        if not sample:
            return None
        examples = [*longest, *(example for _, example in sample), *shortest]
        measured = lengths.measure(self._template, examples, self._allowance)
        of_sample = measured[len(longest) : len(longest) + len(sample)]
        past = [spot for (spot, _), each in zip(sample, of_sample) if each.highest_id >= (self._embedding or 2**62)]
        if past:
            count = round(survey.judged * len(past) / len(sample))
            survey.faults.add(Fault("past-embedding", STOPS_AT_STEP), past, count)
        exact = self._template.tokenizer.encode is not None
        of_shortest = measured[len(longest) + len(sample) :]
        return lengths.as_fact(measured[: len(longest)] or of_sample, of_sample, of_shortest, exact)
