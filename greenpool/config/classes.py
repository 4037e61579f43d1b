"""Classes of clients: who belongs to each, and what it may have of the pools."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from greenpool.config.pools import PoolOptions

DEFAULT = "default"
MAX_CLASSES = 32
TIMEOUTS = (
    "query_wait_timeout",
    "query_timeout",
    "transaction_timeout",
    "idle_transaction_timeout",
    "client_idle_timeout",
)


@dataclass(frozen=True, slots=True)
class ServiceClass:
    """An empty list of names matches everyone. A limit of 0 is none."""

    name: str
    users: tuple[str, ...] = ()
    databases: tuple[str, ...] = ()
    applications: tuple[str, ...] = ()
    weight: int = 1
    reserved_connections: int = 0
    max_connections: int = 0
    rate: float = 0  # transactions a second
    overload_wait: float = 1
    timeouts: tuple[tuple[str, float], ...] = ()  # those of TIMEOUTS that it sets

    def matches(self, user: str | None, database: str | None, application: str | None) -> bool:
        """None stands for any name."""
        pairs = (user, self.users), (database, self.databases), (application, self.applications)
        return all(name is None or not names or any(_fits(name, each) for each in names) for name, names in pairs)

    def override(self, options: PoolOptions) -> PoolOptions:
        return _overridden(options, self.timeouts) if self.timeouts else options


Classes = tuple[ServiceClass, ...]  # in the order of the file; the last is the default class
DEFAULT_CLASS = ServiceClass(DEFAULT)
NO_CLASSES: Classes = (DEFAULT_CLASS,)


def class_of(classes: Classes, user: str, database: str, application: str) -> ServiceClass:
    return next(each for each in classes if each.matches(user, database, application))


def class_named(classes: Classes, name: str) -> ServiceClass:
    """The default class, if a reload has removed that one."""
    return next((each for each in classes if each.name == name), classes[-1])


def _fits(name: str, pattern: str) -> bool:
    return name == pattern if "*" not in pattern else _compiled(pattern).fullmatch(name) is not None


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    """Only * is special. The atomic groups keep many of them from taking exponential time."""
    first, *middle, last = map(re.escape, pattern.split("*"))
    return re.compile(first + "".join(f"(?>.*?{part})" for part in middle) + f".*{last}", re.DOTALL)


@lru_cache(maxsize=256)
def _overridden(options: PoolOptions, timeouts: tuple[tuple[str, float], ...]) -> PoolOptions:
    return replace(options, **dict(timeouts))  # type: ignore[arg-type]
