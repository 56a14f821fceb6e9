"""What the rules of every trainer share. Each turns a row into an example, or raises the fault that the row has."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .column_types import shown_path, type_name
from .examples import Example
from .faults import STOPS, Fault

if TYPE_CHECKING:
    from .column_types import Types
    from .templates import Template

    Messages = list[dict[str, Any]]


_MOST_FOLDERS = 2000


def wrong_type(column: str, value: object, wanted: str, effect: str = STOPS) -> Fault:
    return Fault("wrong-type", effect, column, (type_name(value), wanted))


class Rules:
    """As they stand, these are for a program whose rules we do not know, apart from the columns that it is told."""

    #: The keys of a message whose value decides what the trainer does.
    role_keys: Sequence[str] = ("role", "from", "type")
    #: The trainer has transformers put the rows in the model's chat template.
    uses_chat_template = False

    def __init__(self, source: dict[str, Any], types: Types, template: Template) -> None:
        self.source, self.types, self.template = source, types, template
        self.columns = [path[0] for path in types if len(path) == 1]
        #: The columns that `convert` reads.
        self.used: Sequence[str] = ()
        #: Set once a rule has looked at a row's text, and not only at its form.
        self.reads_text = False
        #: Where media files were looked for.
        self.folders: dict[str, None] = {}
        self.prepare()

    def prepare(self) -> None:
        """Raises the fault that all rows share."""
        self.used = list(self.source["columns"].values())
        for column in self.used:
            self.require(column)

    def convert(self, row: dict[str, Any]) -> Example | None:
        """None where we cannot tell what the trainer makes of a row that it accepts."""
        return None

    def present(self, *parent: str) -> list[str]:
        return [shown_path(path[-1:]) for path in self.types if path[:-1] == parent][:12]

    def require(self, column: str) -> None:
        if column not in self.columns:
            raise Fault("missing-column", STOPS, column, self.present())

    def media_is_missing(self, name: object, folders: Sequence[str]) -> bool:
        """False for an address, and for data that is in the row itself."""
        if isinstance(name, dict):
            name = None if name.get("bytes") else name.get("path")
        if not isinstance(name, str) or len(name) > 1000 or re.match(r"\s*(https?:|data:)", name) or "." not in name:
            return False
        paths = [os.path.join(folder, os.path.expanduser(name.strip())) for folder in dict.fromkeys(folders)]
        is_missing = not any(map(os.path.exists, paths))
        # The folders of missing files get room of their own, so that a remembered fault ends when they are put there.
        if len(self.folders) < _MOST_FOLDERS * (2 if is_missing else 1):
            self.folders.update(dict.fromkeys(map(os.path.dirname, paths)))
        return is_missing
