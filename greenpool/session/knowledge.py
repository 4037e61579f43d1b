"""The relation cache as sessions use it: with a short memory of names that do not exist, and one look-up at a time."""

from dataclasses import replace

from gevent.event import Event

from greenpool.cache.catalog import Catalog, needs_lookup
from greenpool.cache.reach import Reach, Scope
from greenpool.config import Settings
from greenpool.pool.hidden import Rows, Script, reading
from greenpool.pool.pool import SECOND
from greenpool.pool.server import Server
from greenpool.sql.facts import Facts, Name

_NOTHING = Reach()
_MISSING_FOR = SECOND  # a temporary table is missing for good, but one made behind our back must soon be found
_MAX_MISSING = 4096
_PATIENCE = 1.0


class Knowledge:
    def __init__(self, store: memoryview, settings: Settings) -> None:
        self._catalog = Catalog(store, settings)
        self._missing: dict[tuple[Scope, Name], tuple[int, int]] = {}  # the catalog's generation, and until when
        self._fetching: dict[object, Event] = {}

    def recall(self, scope: Scope, facts: Facts, generation: int, now: int) -> Reach | None:
        if not needs_lookup(facts):
            return _NOTHING
        reach = self._catalog.known(scope, facts, generation)
        if reach is not None or not self._missing:
            return reach
        names = facts.reads | facts.writes | facts.functions | facts.mentions
        absent = {name for name in names if self._is_missing(scope, name, generation, now)}
        reach = self._catalog.known(scope, _without(facts, absent), generation) if absent else None
        return reach and _with_missing(reach, tuple(absent - (facts.mentions - facts.functions)), now)

    def _is_missing(self, scope: Scope, name: Name, generation: int, now: int) -> bool:
        known_in, until = self._missing.get((scope, name), (0, 0))
        return known_in == generation and now < until

    def fetch(self, server: Server, scope: Scope, facts: Facts, generation: int, now: int) -> Reach:
        """The connection must see names as `scope` says, and have no uncommitted DDL or old snapshot."""
        key = scope, facts.reads, facts.writes, facts.functions
        if other := self._fetching.get(key):
            other.wait(_PATIENCE)
        done = self._fetching[key] = Event()

        def run(sql: str, values: object) -> Rows:
            return Script(server).execute_kept(sql, values, binary=False).sync().rows()  # type: ignore[arg-type]

        try:
            with reading(server, TypeError):
                reach = self._catalog.fetch(scope, facts, generation, run)
        finally:
            self._fetching.pop(key, None)
            done.set()
        if len(self._missing) > _MAX_MISSING:
            self._missing.clear()
        self._missing.update({(scope, name): (generation, now + _MISSING_FOR) for name in reach.missing})
        return _with_missing(reach, reach.missing, now)


def union(one: Facts, other: Facts) -> Facts:
    """Just the names of both."""
    fields = ("reads", "writes", "operations", "functions", "operators", "mentions")
    return Facts(**{field: getattr(one, field) | getattr(other, field) for field in fields})


def _without(facts: Facts, names: set[Name]) -> Facts:
    return Facts(
        reads=facts.reads - names,
        writes=facts.writes - names,
        operations=frozenset(item for item in facts.operations if item[0] not in names),
        functions=facts.functions - names,
        operators=facts.operators,
        mentions=facts.mentions - names,
    )


def _with_missing(reach: Reach, missing: tuple[Name, ...], now: int) -> Reach:
    if not missing:
        return reach
    until = now + _MISSING_FOR
    return replace(reach, missing=missing, uses_sequences=True, expires=min(until, reach.expires or until))
