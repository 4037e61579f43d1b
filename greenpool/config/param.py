"""One row of the parameter table. Parsing, reload, SHOW, `check` and the reference all read the same row."""

from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Any, Generic, TypeVar, overload

from greenpool.config.kinds import Context, SecretText, ValueType

T = TypeVar("T")


class Change(Enum):
    """What it takes for a new value to apply."""

    RESTART = "restart"
    RELOAD = "reload"
    SESSION = "session"  # a reload, or PGPOOL SET for one session


RESTART, RELOAD, SESSION = Change.RESTART, Change.RELOAD, Change.SESSION


class Index(Enum):
    """Whether the name ends in the number of a node or of a watchdog member."""

    NEVER = 0
    OPTIONAL = 1  # the plain name sets it for every node that has no value of its own
    REQUIRED = 2


@dataclass(eq=False)
class Param(Generic[T]):
    """Declared as an attribute of an area, which gives it its name and gives Settings an attribute of type T."""

    kind: ValueType[T]
    default: str | int | float  # as a file would have it
    change: Change
    doc: str
    _: KW_ONLY
    index: Index = Index.NEVER
    own: bool = False  # Pgpool-II does not have it
    differs: str = ""  # how its meaning differs from Pgpool-II's
    inert: str = ""  # why it has no effect
    refused: str = ""  # why it may not be turned on
    name: str = field(init=False, default="")

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, instance: None, owner: type) -> "Param[T]": ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Any:
        # Settings keeps its values in __dict__, which comes first: reading one never runs this code.
        return self if instance is None else self.default_value(Context())

    def default_value(self, context: Context) -> T:
        return self.kind.parse(str(self.default), context)

    @property
    def secret(self) -> bool:
        return isinstance(self.kind, SecretText)


def params_of(area: type) -> list[Param[Any]]:
    """An area is a class of parameters. The first line of its docstring is its heading in the reference."""
    return [row for row in vars(area).values() if isinstance(row, Param)]
