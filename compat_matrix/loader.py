"""Reads a table when it is first asked for, since a check needs only a few.

`compat_matrix.rows` is slow to import, so the functions import it: reading the settings need not wait for it.
"""

from __future__ import annotations

import datetime
import json
import os
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

Row = TypeVar("Row")


class Matrix:
    def __init__(self, site: Mapping[str, Sequence[Mapping[str, Any]]] = {}) -> None:
        """`site` holds a site's own rows by table. They come first, and replace those of ours with the same key.

        A row that does not fit its table raises ValueError, with a message for the person who wrote it.
        """
        self.site_rows: dict[str, tuple[Any, ...]] = {}
        if site:
            from compat_matrix import rows, schema  # A check without such rows does not pay for this import.

            self.site_rows = schema.site_rows(site, rows.TABLES)

    def over(self, weaker: Matrix) -> Matrix:
        """With the rows of a weaker settings file too, but for those that have the key of one of these."""
        if not (self.site_rows and weaker.site_rows):
            return self if self.site_rows else weaker
        from compat_matrix.schema import key

        both = Matrix()
        both.site_rows = dict(weaker.site_rows)
        for name, own in self.site_rows.items():
            replaced = set(map(key, own))
            both.site_rows[name] = (*own, *(row for row in weaker.site_rows.get(name, ()) if key(row) not in replaced))
        return both

    def rows(self, kind: type[Row]) -> tuple[Row, ...]:
        from compat_matrix.rows import TABLE_NAMES

        name = TABLE_NAMES[kind]
        if name not in self.site_rows:
            return _load(name)
        from compat_matrix.schema import key

        replaced = set(map(key, self.site_rows[name]))
        return (*self.site_rows[name], *(row for row in _load(name) if key(row) not in replaced))


def parse_toml(text: str) -> dict[str, Any]:
    # An installed check without a settings file does not pay for this import.
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    return tomllib.loads(text)


def path_of(name: str) -> str:
    return os.path.join(os.path.dirname(__file__), f"{name}.toml")


def known_packages() -> dict[str, Any]:
    return _document("packages")


@cache
def _load(name: str) -> tuple[Any, ...]:
    return _rows(name, _document(name))


def _document(name: str) -> dict[str, Any]:
    """A wheel also has each table as JSON, which loads many times as fast (see hatch_build.py). A clone does not."""
    compiled = path_of(name).removesuffix(".toml") + ".json"
    if not os.path.exists(compiled):
        with open(path_of(name), encoding="utf-8") as file:
            return parse_toml(file.read())
    with open(compiled, encoding="utf-8") as file:
        document: dict[str, Any] = json.load(file, object_hook=_with_date)
    return document


def _with_date(row: dict[str, Any]) -> dict[str, Any]:
    return {**row, "date": datetime.date.fromisoformat(row["date"])} if "date" in row else row


def parse_table(name: str, text: str) -> tuple[Any, ...]:
    return _rows(name, parse_toml(text))


def _rows(name: str, table: Mapping[str, Any]) -> tuple[Any, ...]:
    from compat_matrix.rows import TABLES

    # A source that many rows share is written once, under [sources].
    sources = table.get("sources", {})
    return tuple(
        TABLES[name](**{**row, "source": sources.get(row["source"], row["source"])})
        for row in table.get("rows") or table.get("pair", ())
    )
