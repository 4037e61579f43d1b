"""Turns JSON into our dataclasses, checking every value against the field's annotation."""

import dataclasses
import json
import math
import types
import typing
from enum import Enum
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def encode(value: object) -> bytes:
    return json.dumps(value, default=_fields_of, separators=(",", ":"), allow_nan=False).encode()


def _fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def parse(data: bytes) -> Any:
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def decode(kind: type[T], value: Any) -> T:
    """Raises ValueError. Unknown keys are ignored, so that a later release can add some."""
    return typing.cast(T, _convert(kind, value, kind.__name__))


@cache
def _annotations(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _convert(kind: Any, value: Any, name: str) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:  # only ever `X | None`
        return None if value is None else _convert(parts[0], value, name)
    if origin is tuple and isinstance(value, list):
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        if len(kinds) == len(value):
            return tuple(_convert(part, item, name) for part, item in zip(kinds, value, strict=True))
    elif origin is dict and isinstance(value, dict):
        return {key: _convert(parts[1], item, name) for key, item in value.items()}
    elif isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return kind(**{key: _convert(part, value.get(key), key) for key, part in _annotations(kind).items()})
    elif isinstance(kind, type) and issubclass(kind, Enum) and isinstance(value, str):
        return kind(value)
    elif kind in (int, float, str, bool) and type(value) is kind and _in_range(value):
        return value
    raise ValueError(f"{name} is missing or of the wrong kind")


def _in_range(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return not isinstance(value, int) or 0 <= value < 2**63
