"""Dataclasses as JSON, for the state that is stored or sent. Each value that is read is checked against its annotation.

A number may not be negative unless its field is `Signed`. Unknown keys are ignored, so a later release can add some.
"""

import dataclasses
import json
import types
import typing
from collections.abc import Collection, Mapping
from enum import Enum
from functools import cache
from typing import Annotated, Any, TypeVar

T = TypeVar("T")
Signed = Annotated[int, "may be negative"]

_LIMIT = 2**64


def encode(value: object) -> bytes:
    return json.dumps(value, default=_plain, separators=(",", ":"), allow_nan=False).encode()


def _plain(value: Any) -> object:
    if isinstance(value, frozenset):
        return sorted(value, key=lambda item: (item is not None, item))
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def parse(data: bytes) -> Any:
    """Raises ValueError."""
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def to_object(value: object, format: int) -> dict[str, Any]:
    """A dataclass as plain JSON values, with the number of its format."""
    return {"format": format, **json.loads(encode(value))}


def from_object(kind: type[T], value: Any, format: int, optional: Collection[str] = ()) -> T:
    """The reverse of `to_object`. Raises ValueError."""
    if not isinstance(value, dict) or "format" not in value:
        raise ValueError("it is not an object with the key 'format'")
    if value["format"] != format:
        raise ValueError(f"it has format {value['format']!r}, and this release reads format {format}")
    return decode(kind, value, optional)


def decode(kind: type[T], value: Any, optional: Collection[str] = ()) -> T:
    """Raises ValueError. A field may be missing only if `optional` names it, at any depth, and has its default."""
    return typing.cast(T, _convert(kind, value, kind.__name__, optional))


@cache
def _annotations(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def _convert(kind: Any, value: Any, name: str, optional: Collection[str]) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any or (kind in (str, bool) and type(value) is kind):
        return value
    if kind in (int, float, Signed):
        if type(value) in (int, kind) and (-_LIMIT if kind == Signed else 0) <= value < _LIMIT:
            return value
    elif origin is types.UnionType:  # only ever `X | None`
        return None if value is None else _convert(parts[0], value, name, optional)
    elif origin in (tuple, frozenset) and isinstance(value, list):
        kinds = parts[:1] * len(value) if origin is frozenset or parts[-1] is ... else parts
        if len(kinds) == len(value):
            return origin(_convert(part, item, name, optional) for part, item in zip(kinds, value, strict=True))
    elif origin in (dict, Mapping) and isinstance(value, dict):
        return {parts[0](key): _convert(parts[1], item, name, optional) for key, item in value.items()}
    elif isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        fields = _annotations(kind)
        if missing := [key for key in fields if key not in value and key not in optional]:
            raise ValueError(f"it lacks the key {missing[0]!r}")
        return kind(**{key: _convert(part, value[key], key, optional) for key, part in fields.items() if key in value})
    elif isinstance(kind, type) and issubclass(kind, Enum) and isinstance(value, str):
        return kind(value)
    raise ValueError(f"{name!r} has a value of the wrong kind")
