"""The suites, in the order in which they run. Each is a function of the rig, and its docstring is its help."""

from collections.abc import Callable
from importlib import import_module

from bench.rig import Rig

# By module, which also names a group of suites. They are imported late, since some need libraries that others do not.
MODULES = {
    "queries": ("protocols", "balanced", "writes", "logins", "workers", "crowd", "session", "tls"),
    "limits": ("growth", "endless"),
    "cache": ("cache_cold", "cache_warm"),
}
SUITES = {name: module for module, names in MODULES.items() for name in names}
GROUPS = {module: names for module, names in MODULES.items() if module not in SUITES}
GROUPS["all"] = tuple(SUITES)


def load(name: str) -> Callable[[Rig], None]:
    suite: Callable[[Rig], None] = getattr(import_module(f"bench.suites.{SUITES[name]}"), name)
    return suite
