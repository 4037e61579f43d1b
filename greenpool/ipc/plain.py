"""The form of all data that processes exchange, on the bus and in shared memory.

After an online restart, processes of two versions run side by side, so the data must not depend on where a class
lives or what it is called. It consists of Python's built-in values and of *records*. A record is a value of a class
that is marked with `@record`, and travels as a fixed name and a dictionary of its fields.

An online restart is refused unless both versions have the same FORMAT, and the same fields in each record.
"""

import dataclasses
import io
import pickle
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from greenpool.errors import PgError, UserError

T = TypeVar("T", bound=type)

# Raise it when anything changes that the names of the records' fields do not show: the name or the arguments of a
# message, the meaning of a field or of a word in shared memory, or what one supervisor passes to the next.
FORMAT = 3
_PICKLE_PROTOCOL = 5

FIELDS: dict[str, list[str]] = {}  # of each record, by its name
_names: dict[type, str] = {}
_builders: dict[str, Callable[..., object]] = {}


def record(name: str, fields: Iterable[str] = (), build: Callable[..., object] | None = None) -> Callable[[T], T]:
    """Let the values of a class travel. A dataclass or NamedTuple needs no `fields`; `build` replaces the class."""

    def register(cls: T) -> T:
        known = list(fields or getattr(cls, "_fields", ()) or (field.name for field in dataclasses.fields(cls)))
        FIELDS[name], _names[cls], _builders[name] = sorted(known), name, build or cls
        return cls

    return register


def dumps(value: object) -> bytes:
    """Raises TypeError if the value holds anything that is neither built in nor a record."""
    file = io.BytesIO()
    _Pickler(file, _PICKLE_PROTOCOL).dump(value)
    return file.getvalue()


def loads(data: bytes | memoryview) -> Any:
    """Raises ValueError if the data is damaged, or holds a record that this version does not have."""
    try:
        return _Unpickler(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, EOFError, LookupError, TypeError) as error:
        raise ValueError(f"the data is not of format {FORMAT}: {error!r}") from None


def _build(name: str, fields: dict[str, object]) -> object:
    return _builders[name](**fields)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle calls this for all but built-in values. An error travels as its nearest base that is a record."""
        if value is _build:
            return NotImplemented
        kind = type(value)
        for cls in kind.__mro__ if isinstance(value, Exception) else (kind,):
            if name := _names.get(cls):
                return _build, (name, {field: getattr(value, field) for field in FIELDS[name]})
        raise TypeError(f"a {kind.__qualname__} cannot go to another process, since its class is not marked @record")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name != "_build":  # in whichever module the sender's version has it
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return _build


record("user_error", ["args"], lambda args: UserError(*args))(UserError)
record("pg_error", ["sqlstate", "message", "detail", "hint", "severity", "fields"])(PgError)
