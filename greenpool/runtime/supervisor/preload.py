"""What the supervisor imports for its children, so that they start sooner and share the memory.

gevent patches each child after the fork. So nothing that is imported here may start a hub, keep a function or a class
that the patching replaces, or take a value at import that must differ between processes.
"""

import functools
import importlib
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import greenpool
from greenpool.config import Config
from greenpool.errors import UserError
from greenpool.runtime.supervisor import heap
from greenpool.runtime.supervisor.kept_sources import KeptSources

CONTROL_MODULE = "greenpool.runtime.control"
WORKER_MODULE = "greenpool.runtime.worker.main"
# What the patching itself imports.
_PATCHES = ("os", "queue", "select", "selectors", "signal", "socket", "subprocess", "thread", "threading", "time")


def preload(config: Config) -> None:
    """A part that only some configurations use is left to the child that needs it, unless all workers do."""
    import_children()
    with suppress(UserError):  # the children will say so
        importlib.import_module("greenpool.auth.tls").validate(config)  # OpenSSL builds 2 MB of tables at its first use
    if any(rule.client_name == "DN" for rule in config.hba):
        importlib.import_module("cryptography.x509")
    sys.meta_path.insert(0, KeptSources(Path(greenpool.__file__).parent, leave_out=("cli", "lab")))
    heap.prepare_for_forks()


@functools.cache
def import_children() -> None:
    import gevent.events
    import gevent.monkey

    # Or it would read every installed package's metadata two dozen times, looking for plugins that we do not want.
    gevent.events.notify_and_call_entry_points = lambda event: None  # type: ignore[attr-defined]
    gevent.monkey.patch_ssl()  # it must precede the first import of ssl, and the supervisor itself speaks no TLS
    _import_parser()
    for name in (*(f"gevent.{name}" for name in _PATCHES), "_threading_local", WORKER_MODULE, CONTROL_MODULE):
        importlib.import_module(name)
    with suppress(ImportError):  # only later releases of gevent have it
        importlib.import_module(f"gevent.monkey._patch_thread_{'gte' if sys.version_info >= (3, 13) else 'lt'}313")


def _import_parser() -> None:
    finder = _WithoutNodeClasses()
    sys.meta_path.insert(0, finder)
    try:
        importlib.import_module("pglast.parser")
    finally:
        sys.meta_path.remove(finder)


class _WithoutNodeClasses:
    """pglast has a class for each kind of node, which take 2 MB. We read its trees as JSON, so these stay empty."""

    def find_spec(self, name: str, _path: object = None, _target: ModuleType | None = None, /) -> ModuleSpec | None:
        return ModuleSpec(name, None, is_package=True) if name in ("pglast.ast", "pglast.enums") else None
