"""The suites, in the order in which they run. Each is a function of the rig, and its docstring is its help."""

from collections.abc import Callable, Iterable
from importlib import import_module

from bench.rig import Rig

# By module, which also names a group of suites. They are imported late, since some need libraries that others do not.
MODULES = {
    "queries": ("protocols", "session", "writes", "orm", "latency", "logins", "crowd", "balanced", "commits"),
    "bulk": ("bulk",),
    "clients": ("idle", "shapes"),
    "listeners": ("listeners",),
    "entries": ("entries",),
    "rest": ("rest",),
    "catalog": ("relcache", "far", "functions", "partitions"),
    "instructions": ("instructions",),
    "statements": ("statement_cost", "statement_counts", "statement_flood"),
    "scaling": ("workers", "scaling", "overload"),
    "fairness": ("fair_waits", "fair_overload"),
    "cache": ("cache_warm", "cache_cold"),
    "reads": ("reads",),
    "staleness": ("staleness",),
    "limits": ("growth", "endless"),
    "outages": ("resume", "ledger", "kills", "faults", "switchover"),
    "pairs": ("two_hosts", "drills"),
    "soak": ("soak",),
}
SUITES = {name: module for module, names in MODULES.items() for name in names}
GROUPS = {module: names for module, names in MODULES.items() if module not in SUITES}
GROUPS["headline"] = ("protocols", "session", "writes", "orm", "latency", "logins", "workers")
GROUPS["all"] = tuple(
    name for name in SUITES if name not in ("instructions", "soak", *GROUPS["statements"], *GROUPS["pairs"])
)
# Those that need a machine with nothing else to do.
GROUPS["speed"] = tuple(name for name in GROUPS["all"] if SUITES[name] not in ("staleness", "limits", "outages"))


def expand(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for word in words for name in GROUPS.get(word, [word])))


def load(name: str) -> Callable[[Rig], None]:
    suite: Callable[[Rig], None] = getattr(import_module(f"bench.suites.{SUITES[name]}"), name)
    return suite
