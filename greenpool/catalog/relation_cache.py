"""The relation cache: what each name reaches, fetched once for all workers and kept until the catalog changes."""

import time
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from greenpool.catalog.dependencies import Dependencies, Scope
from greenpool.catalog.extensions import stateless
from greenpool.catalog.graph import QUERY, Graph, Root, parameters
from greenpool.catalog.quoting import array
from greenpool.catalog.rules import TOO_MUCH, CatalogRules, merge
from greenpool.catalog.store import CatalogStore, Memory
from greenpool.ipc import plain
from greenpool.sql.facts import Facts, Use

Run = Callable[[str, Sequence[bytes | None]], Sequence[Sequence[bytes | None]]]

# Shared memory outlives an online restart, and the next version must not read this one's entries if its query differs.
_FORMAT = zlib.crc32(QUERY.encode())
_MUST_EXIST = "riudtf"  # kinds of use
_FIELDS_EACH = 8  # columns far outnumber tables


class CatalogSettings(Protocol):
    @property
    def enable_shared_relcache(self) -> bool: ...
    @property
    def relcache_size(self) -> int: ...
    @property
    def relcache_expire(self) -> int: ...
    @property
    def stateless_extensions(self) -> Sequence[str]: ...


class _Entry(NamedTuple):
    generation: int
    dependencies: Dependencies


def _boot_time() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


class Catalog:
    def __init__(self, store: Memory | None, settings: CatalogSettings, now: Callable[[], int] = _boot_time) -> None:
        self._shared = CatalogStore(store) if store is not None and settings.enable_shared_relcache else None
        self._size = settings.relcache_size
        self._lifetime = settings.relcache_expire * 1_000_000_000
        self._now = now
        self.stateless = stateless(settings.stateless_extensions)
        self._format = zlib.crc32(array(sorted(self.stateless)), _FORMAT)
        # This process's own: relcache_size names for each use of a name, the least recently used first.
        self._recent: dict[str, OrderedDict[tuple[Scope, Use], _Entry]] = defaultdict(OrderedDict)

    def known(self, scope: Scope, facts: Facts, generation: int) -> Dependencies | None:
        """The statement's dependencies, if each of its names was fetched in this generation of the catalog."""
        parts, unknown = self._recall_all(scope, _uses(facts), generation)
        if unknown:
            return None
        dependencies = _merged(parts, facts)
        return self.known(scope.widened(), facts, generation) if _leaves(scope, facts, dependencies) else dependencies

    def fetch(self, scope: Scope, facts: Facts, generation: int, run: Run) -> Dependencies:
        """Ask for the names that are not known: in one call of run, and one more for each level of functions' bodies.

        Read the generation before calling. Run must not see DDL that is not committed, or an old snapshot.
        """
        parts, unknown = self._recall_all(scope, _uses(facts), generation)
        expires = self._now() + self._lifetime if self._lifetime else 0
        roots = [Root(use, anywhere=scope.search_path is None) for use in unknown]
        graph = Graph()
        rules, asked = CatalogRules(graph, self.stateless), roots
        while asked and graph.complete:
            graph.add(asked, run(QUERY, parameters(asked, array(self.stateless))))
            asked = rules.unasked(roots)
        if not graph.complete:
            return replace(TOO_MUCH, expires=expires)
        for root in roots:
            absent = root.use.kind in _MUST_EXIST and graph.roots[root] not in graph.edges
            parts[root.use] = replace(rules.dependencies(root), expires=expires, missing=(root.use.name,) * absent)
            self._keep(scope, root.use, _Entry(generation, parts[root.use]))
        dependencies = _merged(parts, facts)
        return (
            self.fetch(scope.widened(), facts, generation, run) if _leaves(scope, facts, dependencies) else dependencies
        )

    def _recall_all(
        self, scope: Scope, uses: Collection[Use], generation: int
    ) -> tuple[dict[Use, Dependencies], list[Use]]:
        parts, unknown = {}, []
        for use in uses:
            dependencies = self._recall(scope, use, generation)
            if dependencies is None:
                unknown.append(use)
            else:
                parts[use] = dependencies
        return parts, unknown

    def _recall(self, scope: Scope, use: Use, generation: int) -> Dependencies | None:
        entry = self._recent[use.kind].get((scope, use))
        if not self._is_current(entry, generation) and self._shared is not None:
            stored = self._shared.get(self._key(scope, use))
            entry = _Entry(*plain.loads(stored)) if stored else None
        if entry is None or not self._is_current(entry, generation):
            return None
        self._keep_locally(scope, use, entry)
        return entry.dependencies

    def _is_current(self, entry: _Entry | None, generation: int) -> bool:
        if entry is None or entry.generation != generation:
            return False
        return not entry.dependencies.expires or self._now() < entry.dependencies.expires

    def _keep(self, scope: Scope, use: Use, entry: _Entry) -> None:
        self._keep_locally(scope, use, entry)
        if self._shared is not None:
            self._shared.put(self._key(scope, use), plain.dumps(tuple(entry)))

    def _keep_locally(self, scope: Scope, use: Use, entry: _Entry) -> None:
        recent = self._recent[use.kind]
        recent[scope, use] = entry
        recent.move_to_end((scope, use))
        if len(recent) > self._size * (_FIELDS_EACH if use.kind in "ce" else 1):
            recent.popitem(last=False)

    def _key(self, scope: Scope, use: Use) -> bytes:
        return ascii((self._format, *scope, use.kind, *use.name)).encode()


def _uses(facts: Facts) -> list[Use]:
    return sorted(facts.all_uses(), key=lambda use: (use.kind, use.name.name, use.name.schema or ""))


def _merged(parts: dict[Use, Dependencies], facts: Facts) -> Dependencies:
    """A name that is missing may be made at any moment, and then stand for anything."""
    dependencies = merge(parts.values())
    if not dependencies.missing:
        return dependencies
    needed = replace(facts, uses=frozenset()).all_uses()
    missing = tuple(dict.fromkeys(use.name for use, part in parts.items() if part.missing and use in needed))
    return replace(dependencies, missing=missing, uses_sequences=True, runs_code=True)


def _leaves(scope: Scope, facts: Facts, dependencies: Dependencies) -> bool:
    """Whether one part of the statement may change what a name means to another."""
    return scope.search_path is not None and (dependencies.rescopes or facts.rescopes)
