"""Facts to and from plain JSON values, led by their annotations."""

from collections.abc import Mapping
from enum import Enum
from functools import cache
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from preflight.messages import tr

T = TypeVar("T")


class ShapeError(ValueError):
    """The data is not of the expected type. The message says where."""


def encode(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [encode(item) for item in value]
    return value


def decode(kind: type[T], data: object, where: str = "") -> T:
    """A field that is left out takes its default, and a key that we do not know is ignored."""
    return cast(T, _decode(kind, data, where or kind.__name__))


@cache
def _fields(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind)


@cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind), get_args(kind)


def _decode(kind: Any, data: Any, where: str) -> Any:
    if type(data) in (int, float) and abs(data) > 2**64:
        raise ShapeError(tr("{where} is too large.", where=where))
    if type(data) is kind or (kind is float and type(data) is int):
        return data
    origin, parts = _parts(kind)
    if origin is Union:
        return None if data is None else _decode(parts[0], data, where)
    if origin is tuple and isinstance(data, list):
        if parts == (str, ...) and set(map(type, data)) <= {str}:  # The commonest long list, in one pass.
            return tuple(data)
        kinds = [parts[0]] * len(data) if parts[-1] is ... else parts
        if len(kinds) == len(data):
            return tuple(_decode(part, item, f"{where}[]") for part, item in zip(kinds, data))
    elif origin is Mapping and isinstance(data, dict):
        return {key: _decode(parts[1], item, f"{where}.{key}") for key, item in data.items()}
    elif hasattr(kind, "_fields") and isinstance(data, dict):
        if missing := [name for name in kind._fields if name not in data and name not in kind._field_defaults]:
            raise ShapeError(tr("{where} lacks {field}.", where=where, field=missing[0]))
        fields = _fields(kind)
        return kind(**{key: _decode(fields[key], data[key], f"{where}.{key}") for key in fields if key in data})
    elif origin is None and issubclass(kind, Enum):
        if data not in (choices := [member.value for member in kind]):
            raise ShapeError(tr("{where} is none of {choices}.", where=where, choices=", ".join(map(str, choices))))
        return kind(data)
    raise ShapeError(tr("{where} has a value of the wrong kind.", where=where))
