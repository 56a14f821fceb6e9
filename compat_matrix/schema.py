"""What each table's columns may hold. It checks a site's rows, and in the tests ours."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from compat_matrix import rows
from compat_matrix.versions import ascend_order, is_range, normalised, pep440
from preflight.messages import sentences, tr, tr_later, trn
from preflight.messages.phrases import did_you_mean

#: Checks one value, and gives it as the table holds it.
Check = Callable[[Any], Any]

#: The words of `when` in the bad pairs.
CONDITIONS = (
    *("import", "model", "trainer", "distributed", "local-dataset", "resume", "bin-weights", "multimodal"),
    *("zero", "zero3", "fsdp", "accumulation", "adapter", "quantized", "ascend", "nvidia"),
    *("resume-state", "unpatched", "tensor-plan", "no-sync"),
)
#: The words of `when` in the trainers' rules.
RULE_CONDITIONS = (
    *("zero3", "below-zero3", "plain-torch", "one-process", "fractional-warmup", "wandb-disabled", "numpy-2"),
    *("transformers-4.53", "quantized-model", "distributed", "no-tf32", "before-blackwell", "on-gpus"),
    *("across-gpus", "across-npus"),
)
_VALUES = ("backend", "boolean", "divisions", "fraction", "number", "page", "split")
_SITE_DEFAULTS = {"level": rows.ADVISED, "source": "site", "date": None}
_NOT_OF_THE_TYPE: Mapping[object, str] = {
    str: tr_later("{value!r} is not text in quotes."),
    int: tr_later("{value!r} is not a whole number."),
    bool: tr_later("{value!r} is not true or false."),
    datetime.date: tr_later("{value!r} is not a date, as 2027-01-31."),
    Sequence: tr_later("{value!r} is not a list."),
    Mapping: tr_later('{value!r} is not a table, such as {{ torch = ">=2.6" }}.'),
}


def _unknown(message: str, word: object, choices: Collection[str]) -> ValueError:
    return ValueError(sentences(message, did_you_mean(str(word), choices, cutoff=0)))


def _that(holds: Callable[[str], object], complaint: str) -> Check:
    def check(value: str) -> str:
        if not holds(value.strip()):
            raise ValueError(tr(complaint, value=value))
        return value.strip()

    return check


def _one_of(*choices: str) -> Check:
    def check(value: str) -> str:
        if value.strip().lower() not in choices:
            raise _unknown(
                tr("{value!r} is not one of {choices}.", value=value, choices=", ".join(choices)), value, choices
            )
        return value.strip().lower()

    return check


def _range(value: str) -> str:
    if not (value.strip(" ,") and is_range(value)):
        pinned = f"=={value.strip(' =')}"
        meant = tr("Did you mean {word}?", word=pinned) if is_range(pinned) else None
        raise ValueError(sentences(tr("{value!r} is not a version range, such as '>=2.6,<2.9'.", value=value), meant))
    return value.replace(" ", "")


def _package(value: str) -> str:
    if not re.fullmatch(r"[a-z0-9][\w.-]*", value.strip(), re.I | re.ASCII):
        raise ValueError(tr("{value!r} is not the name of a package.", value=value))
    return normalised(value.strip())


def _requirement(value: str) -> str:
    name, *rest = re.split(r"(?=[<>=!~])", value, maxsplit=1)
    return _package(name) + "".join(map(_range, rest))


def _declaration(value: str) -> str:
    """As in Requires-Dist, where a marker may follow."""
    requirement, joint, marker = value.partition(";")
    return _requirement(requirement) + joint + marker


def _ranges(value: Mapping[str, str]) -> dict[str, str]:
    if not value:
        raise ValueError(tr("it names no package."))
    return {_package(name): _range(wanted) for name, wanted in value.items()}


def _pattern(value: str) -> str:
    try:
        re.compile(f"({value})")
    except re.error as error:
        raise ValueError(tr("{value!r} is not a regular expression: {error}.", value=value, error=error)) from None
    return value


def _each(check: Check) -> Check:
    return lambda values: type(values)(map(check, values))


_version = _that(pep440, tr_later("{value!r} is not a version, such as 2.7.1."))
_dotted = _that(
    lambda value: re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){1,3}", value),
    tr_later("{value!r} is not a version, such as 12.8."),
)
_ascend = _that(ascend_order, tr_later("{value!r} is not a version as Ascend writes them, such as 8.2.RC1."))
_setting = _that(
    lambda value: re.fullmatch(r"\w[\w.]*", value), tr_later("{value!r} is not a setting's name, such as max_steps.")
)
_term = _that(
    lambda value: re.fullmatch(r"\w[\w.]*(=[a-z0-9_.|-]+)?", value),
    tr_later(
        "{value!r} is not a setting's name, with or without lower-case values, such as streaming or stage=rm|ppo."
    ),
)
_request = _that(
    lambda value: re.fullmatch(r"\w[\w.|]*(=[a-z0-9_.:|-]+)?", value),
    tr_later("{value!r} is not a name, with or without lower-case values, such as fp8 or optim=lion_8bit|adamw_8bit."),
)
_chips = _that(
    lambda value: re.fullmatch(r"sm_[0-9]{1,4}(\+|-[0-9]{1,4})|(?!sm_)\w+", value),
    tr_later("{value!r} is not an NPU's family or a range of compute capabilities, such as A2, sm_0-79 or sm_80+."),
)
_RULE_CHECKS = {
    "id": _that(
        lambda value: re.fullmatch(r"[a-z0-9][a-z0-9-]*", value),
        tr_later("{value!r} is not an id, such as swift-no-packing."),
    ),
    "given": _each(_term),
    "without": _each(_setting),
    "unless": _each(_setting),
    "when": _each(_one_of(*RULE_CONDITIONS)),
    "since": _version,
    "until": _version,
}


class _Table(NamedTuple):
    #: The columns that tell one row from another.
    key: tuple[str, ...]
    checks: Mapping[str, Check]


_TABLES: dict[type[Any], _Table] = {
    rows.Gpu: _Table(("model",), {}),
    rows.Npu: _Table(("family",), {"names": _pattern}),
    rows.Feature: _Table(
        ("feature", "asked_by", "versions", "lacks"),
        {
            **dict.fromkeys(("asked_by", "unless"), _each(_request)),
            **dict.fromkeys(("has", "lacks"), _each(_chips)),
            "versions": lambda ranges: ranges and _ranges(ranges),
        },
    ),
    rows.VariableValue: _Table(("variable",), {"variable": _setting, "read_by": _package, "since": _version}),
    rows.CudaDriver: _Table(("cuda",), {"driver": _dotted}),
    rows.CudaToolkit: _Table(("cuda",), {"cuda": _dotted, "driver": _dotted}),
    rows.TorchWheel: _Table(
        ("torch", "cuda", "processor"),
        {
            "torch": _version,
            "cuda": _dotted,
            "python": _range,
            "processor": _one_of(*rows.PROCESSORS),
            "triton": _dotted,
        },
    ),
    rows.Release: _Table(
        ("package", "versions"),
        {
            "package": _package,
            "versions": _each(_version),
            "requires": _each(_declaration),
            **dict.fromkeys(rows.PROCESSORS, _range),
        },
    ),
    rows.Companion: _Table(
        ("package", "versions"),
        {
            "package": _package,
            "versions": _range,
            "torch": _range,
            "cuda_check": _one_of("major", "minor"),
            "cuda": _each(_dotted),
        },
    ),
    rows.ToolRelease: _Table(("package",), {"package": _package, "newest": _version}),
    rows.SettingNeeds: _Table(
        ("package", "of", "setting", "values", "login"),
        {
            "package": _package,
            "of": _one_of("training", "inference", "variable", "model", "step"),
            "setting": _setting,
            "values": _pattern,
            "versions": lambda ranges: ranges and _ranges(ranges),
            "login": _one_of("wandb", "huggingface"),
            **dict.fromkeys(("needs", "instead"), _each(_package)),
        },
    ),
    rows.ToolFlag: _Table(
        ("package", "of", "flag"), {"package": _package, "flag": _setting, "since": _version, "until": _version}
    ),
    **dict.fromkeys(rows.TrainerRule.__subclasses__(), _Table(("id",), _RULE_CHECKS)),
    rows.CodedRule: _Table(("id",), {"id": _RULE_CHECKS["id"], "package": _package}),
    rows.ModelTypes: _Table(("transformers",), {"transformers": _version}),
    rows.Xid: _Table(("xid",), {}),
    rows.TorchNpu: _Table(
        ("torch_npu",), {"torch_npu": _version, "torch": _version, "release": _ascend, "cann": _ascend}
    ),
    rows.TorchNpuCann: _Table(("release",), dict.fromkeys(("release", "oldest", "newest"), _ascend)),
    rows.TorchNpuChip: _Table(("names",), {"names": _pattern, "since": _ascend}),
    rows.CannDriver: _Table(("cann",), dict.fromkeys(("cann", "driver", "oldest", "refuses"), _ascend)),
    rows.CannPython: _Table(("since",), {"since": _ascend, "before": _ascend, "needs": _each(_requirement)}),
    rows.MindSpore: _Table(("mindspore",), {"mindspore": _version, "cann": _ascend, "python": _range}),
    rows.MindFormers: _Table(
        ("mindformers",), {"mindformers": _version, "mindspore": _version, "cann": _ascend, "driver": _ascend}
    ),
    rows.MindSpeedLlm: _Table(
        ("mindspeed_llm",),
        {"torch": _each(_version), **dict.fromkeys(("torch_npu_release", "cann", "oldest_cann"), _ascend)},
    ),
    rows.RuntimeNeeds: _Table(("package", "versions"), {"package": _package, "versions": _range, "needs": _ranges}),
    rows.BadPair: _Table(
        ("versions", "loads", "when"),
        {
            "unless_installed": _each(_package),
            "error": _pattern,
            "model_types": _each(str.lower),
            "versions": _ranges,
            "loads": _package,
            "when": _each(_one_of(*CONDITIONS)),
            "fix": _requirement,
        },
    ),
    rows.KnownModel: _Table(("names",), {}),
    rows.AllocatorKey: _Table(("package", "key"), {"package": _package, "value": _one_of(*_VALUES), "since": _ascend}),
}


def key(row: Any) -> tuple[object, ...]:
    return tuple(_comparable(getattr(row, column)) for column in _TABLES[type(row)].key)


def _comparable(value: object) -> object:
    """Neither case nor the order of packages, words or bounds makes another key."""
    if isinstance(value, Mapping):
        return frozenset((name, _comparable(wanted)) for name, wanted in value.items())
    return frozenset(value if isinstance(value, (list, tuple)) else str(value).lower().split(","))


def site_rows(site: Mapping[str, Any], tables: Mapping[str, type[Any]]) -> dict[str, tuple[Any, ...]]:
    found: dict[str, tuple[Any, ...]] = {}
    for written, entries in site.items():
        name = _spelled(written)
        if name not in tables:
            raise _unknown(tr("there is no table {name}.", name=written), name, tables)
        if not isinstance(entries, (list, tuple)) or not all(isinstance(entry, Mapping) for entry in entries):
            raise ValueError(
                tr("{table} must be a list of rows, each under a header in double brackets.", table=written)
            )
        made = []
        for number, entry in enumerate(entries, 1):
            try:
                made.append(checked(tables[name], {**_SITE_DEFAULTS, **entry}))
            except ValueError as error:
                raise ValueError(
                    tr("{table}, row {number}: {error}", table=written, number=number, error=error)
                ) from None
        found[name] = (*found.get(name, ()), *made)
    return found


def checked(kind: type[Any], entry: Mapping[str, Any]) -> Any:
    types, checks = get_type_hints(kind), {"level": _one_of(rows.ENFORCED, rows.ADVISED), **_TABLES[kind].checks}
    values = {}
    for written, value in entry.items():
        column = _spelled(written)
        if column not in types:
            raise _unknown(tr("there is no column {name}.", name=written), column, types)
        try:
            _check_type(value, types[column])
            values[column] = checks[column](value) if column in checks and value is not None else value
        except ValueError as error:
            raise ValueError(f"{written}: {error}") from None
    if missing := [column for column in types if column not in values and column not in kind._field_defaults]:
        raise ValueError(
            trn("it lacks the column {names}.", "it lacks the columns {names}.", len(missing), names=", ".join(missing))
        )
    return kind(**values)


def _spelled(written: object) -> str:
    return str(written).lower().replace("-", "_")


def _check_type(value: object, kind: Any) -> None:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Union:
        if value is not None:
            _check_type(value, parts[0])
    elif origin is Sequence and isinstance(value, (list, tuple)):
        for item in value:
            _check_type(item, parts[0])
    elif origin is Mapping and isinstance(value, Mapping):
        for name, item in value.items():
            _check_type(name, str)
            _check_type(item, parts[1])
    elif type(value) is not kind:
        raise ValueError(tr(_NOT_OF_THE_TYPE[origin or kind], value=value))
