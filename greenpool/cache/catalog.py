"""The relation cache: what each name reaches, fetched once for all workers and kept until the catalog changes."""

import pickle
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import NamedTuple, Protocol

from greenpool.cache.catalog_query import QUERY, Node, Wanted, parameters, read_graph
from greenpool.cache.catalog_rules import UNKNOWN, Judge, merge
from greenpool.cache.catalog_store import STORE_BYTES, Memory, Store
from greenpool.cache.reach import Reach, Scope
from greenpool.sql.builtins import OPERATORS
from greenpool.sql.facts import Facts

__all__ = ["STORE_BYTES", "Catalog", "needs_lookup"]

Run = Callable[[str, Sequence[bytes | None]], Sequence[Sequence[bytes | None]]]

# Shared memory outlives an online restart, and the next version must not read this one's entries if they differ.
_FORMAT = zlib.crc32(f"{QUERY}{[field.name for field in fields(Reach)]}".encode())


class CatalogSettings(Protocol):
    @property
    def enable_shared_relcache(self) -> bool: ...
    @property
    def relcache_size(self) -> int: ...
    @property
    def relcache_expire(self) -> int: ...


class _Entry(NamedTuple):
    generation: int
    reach: Reach


def needs_lookup(facts: Facts) -> bool:
    """False for a text that names no relation, no function and no operator but PostgreSQL's own."""
    return bool(facts.reads or facts.writes or facts.functions or facts.mentions) or any(
        name.schema not in (None, "pg_catalog") or name.name not in OPERATORS for name in facts.operators
    )


def _boot_time() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


class Catalog:
    def __init__(self, store: Memory | None, settings: CatalogSettings, now: Callable[[], int] = _boot_time) -> None:
        self._shared = Store(store) if store is not None and settings.enable_shared_relcache else None
        self._size = settings.relcache_size
        self._lifetime = settings.relcache_expire * 1_000_000_000
        self._now = now
        # This process's own: relcache_size names for each use of a name, the least recently used first.
        self._recent: dict[str, OrderedDict[tuple[Scope, Wanted], _Entry]] = {kind: OrderedDict() for kind in "riudtfo"}

    def known(self, scope: Scope, facts: Facts, generation: int) -> Reach | None:
        """The statement's reach, if each of its names was fetched in this generation of the catalog."""
        parts, unknown = self._recall_all(scope, facts, generation)
        return None if unknown else merge(parts)

    def fetch(self, scope: Scope, facts: Facts, generation: int, run: Run, *, keep: bool = True) -> Reach:
        """Ask for the names that are not known, in one call of run.

        Read the generation before calling. Pass keep=False if run sees DDL that is not committed, or an old snapshot.
        """
        parts, unknown = self._recall_all(scope, facts, generation) if keep else ([], _wanted(facts))
        if not unknown:
            return merge(parts)
        expires = self._now() + self._lifetime if self._lifetime else 0
        graph = read_graph(run(QUERY, parameters(unknown, every_schema=scope.search_path is None)))
        judge = Judge(graph)
        missing = []
        for place, wanted in enumerate(unknown, start=1):
            root = Node("n", place)
            reach = None
            if root in graph.edges or wanted.kind == "o" or not graph.complete:
                reach = replace(judge.reach(root) if graph.complete else UNKNOWN, expires=expires)
                parts.append(reach)
            elif _must_exist(wanted, facts):
                missing.append(wanted.name)
            if keep and reach is not None and graph.complete:  # else we cannot tell which name is to blame
                self._keep(scope, wanted, _Entry(generation, reach))
        return replace(merge(parts), missing=tuple(dict.fromkeys(missing)))

    def _recall_all(self, scope: Scope, facts: Facts, generation: int) -> tuple[list[Reach], list[Wanted]]:
        parts, unknown = [], []
        for wanted in _wanted(facts):
            reach = self._recall(scope, wanted, generation)
            if reach is None:
                unknown.append(wanted)
            else:
                parts.append(reach)
        return parts, unknown

    def _recall(self, scope: Scope, wanted: Wanted, generation: int) -> Reach | None:
        entry = self._recent[wanted.kind].get((scope, wanted))
        if not self._is_current(entry, generation) and self._shared is not None:
            stored = self._shared.get(_key(scope, wanted))
            entry = pickle.loads(stored) if stored else None
        if entry is None or not self._is_current(entry, generation):
            return None
        self._keep_locally(scope, wanted, entry)
        return entry.reach

    def _is_current(self, entry: _Entry | None, generation: int) -> bool:
        if entry is None or entry.generation != generation:
            return False
        return not entry.reach.expires or self._now() < entry.reach.expires

    def _keep(self, scope: Scope, wanted: Wanted, entry: _Entry) -> None:
        self._keep_locally(scope, wanted, entry)
        if self._shared is not None:
            self._shared.put(_key(scope, wanted), pickle.dumps(entry))

    def _keep_locally(self, scope: Scope, wanted: Wanted, entry: _Entry) -> None:
        recent = self._recent[wanted.kind]
        recent[scope, wanted] = entry
        recent.move_to_end((scope, wanted))
        if len(recent) > self._size:
            recent.popitem(last=False)


def _key(scope: Scope, wanted: Wanted) -> bytes:
    return ascii((_FORMAT, *scope, wanted.kind, *wanted.name)).encode()


def _wanted(facts: Facts) -> list[Wanted]:
    if not needs_lookup(facts):
        return []
    described = {name for name, _ in facts.operations}
    wanted = {Wanted(operation, name) for name, operation in facts.operations}
    wanted |= {Wanted(operation, name) for name in facts.writes - described for operation in "iudt"}
    wanted |= {Wanted("r", name) for name in facts.reads}
    wanted |= {Wanted("f", name) for name in facts.functions | facts.mentions}
    wanted |= {Wanted("o", name) for name in facts.operators}
    return sorted(wanted, key=lambda item: (item.kind, item.name.name, item.name.schema or ""))


def _must_exist(wanted: Wanted, facts: Facts) -> bool:
    return wanted.kind != "f" or wanted.name in facts.functions
