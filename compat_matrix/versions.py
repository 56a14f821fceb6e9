"""Comparing versions. What cannot be parsed compares as None, and never raises."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

_ASCEND = r"(\d{1,4})\.(\d{1,4})(?:\.(rc|t)?(\d{1,4})(?:\.(\d{1,4}))?)?(?:([.-])(alpha|beta)\.?(\d{1,4}))?(?:\..*)?"


@cache
def numbers(version: str | None, count: int = 3) -> tuple[int, ...]:
    """The leading dotted numbers, for NVIDIA drivers, CUDA and the line of any release: "535.54.03" is (535, 54, 3)."""
    found = re.match(r"\d{1,9}(\.\d{1,9})*", version or "", re.ASCII)
    return tuple(map(int, found[0].split(".")[:count])) if found else ()


def line(version: str | None) -> tuple[int, ...]:
    """The release line, which is the major and the minor version: "2.8.1" is (2, 8). Empty where there is none."""
    return numbers(version, 2)


def dotted(version: tuple[int, ...]) -> str:
    """(2, 8) as "2.8"."""
    return ".".join(map(str, version))


def ascend_order(version: str | None) -> tuple[int, ...] | None:
    """A sort key for CANN, the Ascend driver and torch_npu's product releases.

    An RC is a full release and precedes the .0 of its line; a preview precedes its release. ".beta1" is the
    community edition of a release and equals it, whereas "-beta.1" is a preview. A T build has only its line.
    """
    found = re.fullmatch(_ASCEND, (version or "").strip().lower(), re.ASCII)
    if not found:
        return None
    major, minor, kind, number, patch, joint, preview, serial = found.groups()
    if kind == "t" or number is None:
        return int(major), int(minor)
    is_release = not preview or (joint, preview) == (".", "beta")
    stage = (2, 0) if is_release else ({"alpha": 0, "beta": 1}[preview], int(serial))
    return int(major), int(minor), int(kind != "rc"), int(number), int(patch or 0), *stage


def ascend_older(version: str | None, than: str | None) -> bool:
    """Whether `version` is known to be of an earlier release. Patches and previews count as their release."""
    first, second = ascend_order(version), ascend_order(than)
    if not first or not second:
        return False
    depth = min(len(first), len(second), 4)
    return first[:depth] < second[:depth]


@cache
def pep440(version: str | None) -> Version | None:
    from packaging.version import Version

    try:
        return Version(version or "")
    except ValueError:  # InvalidVersion, or a number with more digits than int() takes.
        return None


class Comparisons:
    """A memo of what `packaging` says of versions, ranges and markers. Importing it is slow."""

    def __init__(self) -> None:
        #: Results from an earlier check, and all that this process has used.
        self.remembered: Mapping[str, bool] = {}
        self.used: dict[str, bool] = {}

    def result(self, operands: object, compare: Callable[[], bool]) -> bool:
        key = repr(operands)
        self.used[key] = self.remembered[key] if key in self.remembered else compare()
        return self.used[key]


COMPARISONS = Comparisons()


@cache
def _range(wanted: str) -> SpecifierSet:
    from packaging.specifiers import SpecifierSet

    return SpecifierSet(wanted)


@cache
def satisfies(version: str | None, wanted: str, *, strictly: bool = False) -> bool | None:
    """Unless `strictly`, a nightly or a vendor's pre-release counts as the release that it leads to."""

    def contains() -> bool:
        parsed = pep440(version)
        assert parsed
        compared = parsed.base_version if parsed.is_prerelease and not strictly else parsed
        return _range(wanted).contains(compared, prereleases=True)

    parses = COMPARISONS.result(("parses", version), lambda: pep440(version) is not None)
    return COMPARISONS.result((version, wanted, strictly), contains) if parses else None


def is_final(version: str | None) -> bool:
    """False for a development build, which is any commit on the way to its number."""
    return COMPARISONS.result(
        ("final", version), lambda: (parsed := pep440(version)) is not None and not parsed.is_prerelease
    )


def public(version: str | None) -> str:
    """Without the name of its build: "2.8.0+cu128" is "2.8.0"."""
    return (version or "").partition("+")[0]


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class Declared(NamedTuple):
    """A line of Requires-Dist."""

    name: str
    wanted: str
    marker: str

    def is_met_by(self, version: str | None, markers: Mapping[str, str]) -> bool:
        """Also true where the requirement does not apply to this interpreter."""
        met = version and is_range(self.wanted) and satisfies(version, self.wanted) is not False
        return bool(met) or not self.binds(markers)

    def binds(self, markers: Mapping[str, str]) -> bool:
        """Whether it applies to this interpreter. Old metadata can hold what is no longer valid, and that does not."""
        return is_range(self.wanted) and (not self.marker or _holds(self.marker, tuple(markers.items())))


@cache
def is_range(wanted: str) -> bool:
    def parses() -> bool:
        try:
            _range(wanted)
        except ValueError:
            return False
        return True

    return COMPARISONS.result(wanted, parses)


@cache
def _holds(marker: str, values: tuple[tuple[str, str], ...]) -> bool:
    def evaluate() -> bool:
        from packaging.markers import Marker

        try:
            return Marker(marker).evaluate(dict(values))
        except ValueError:
            return False

    return COMPARISONS.result((marker, values), evaluate)


@cache
def declared(text: str) -> Declared | None:
    parts = re.fullmatch(r"(\w[\w.-]*) *(?:\[.*?\])? *\(?([<>=!~][^;()]*)?\)? *(?:;(.*))?", text)
    return Declared(normalised(parts[1]), (parts[2] or "").replace(" ", ""), parts[3] or "") if parts else None
