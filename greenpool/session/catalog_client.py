"""The relation cache as sessions use it: over a server connection, and with one question of a kind at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from gevent.event import Event

from greenpool.catalog.dependencies import Dependencies, Scope
from greenpool.catalog.relation_cache import Catalog
from greenpool.catalog.watch import CatalogWatch
from greenpool.config import Settings
from greenpool.ipc.memory import Shared
from greenpool.pool.internal_query import InternalQuery, Rows, reading
from greenpool.pool.server import Server
from greenpool.sql.facts import Facts

_PATIENCE = 1.0
_PLAN_ONCE = """
SELECT pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true), pg_catalog.set_config('jit', 'off', true)
"""


def query(server: Server, sql: str, values: Sequence[bytes | None], idle: bool) -> Rows:
    """Of the catalog. These take longer to plan than to run, but a client's transaction must keep its own settings."""
    internal = InternalQuery(server).execute_kept(_PLAN_ONCE) if idle else InternalQuery(server)
    return internal.execute_kept(sql, values, binary=False).sync().rows()


def query_each(server: Server, statements: Sequence[str]) -> list[Rows]:
    """Like `query`, for several in one round trip between transactions."""
    internal = InternalQuery(server).execute_kept(_PLAN_ONCE)
    for sql in statements:
        internal.execute_kept(sql, binary=False)
    result = internal.sync()
    if result.error is not None:
        raise result.error
    return result.results[1:]


class CatalogClient:
    def __init__(self, shared: Shared, settings: Settings, worker: int) -> None:
        self.relations = Catalog(shared.relcache, settings)
        self.watch = CatalogWatch(shared.catalog_checks, shared.write_times, worker)
        self._asking: dict[object, Event] = {}

    def fetch(self, server: Server, scope: Scope, facts: Facts, slot: int, generation: int, idle: bool) -> Dependencies:
        """The connection must see names as `scope` says, and have no uncommitted DDL or old snapshot."""

        self.watch.note_fetch(slot, generation)
        with self.turn((scope, facts.all_uses())), reading(server, TypeError):
            return self.relations.fetch(scope, facts, generation, partial(query, server, idle=idle))

    def is_asking(self, question: object) -> bool:
        return question in self._asking

    @contextmanager
    def turn(self, question: object) -> Iterator[None]:
        """Waits a little for a session that is asking the same, whose answer may then be at hand."""
        if other := self._asking.get(question):
            other.wait(_PATIENCE)
        done = self._asking[question] = Event()
        try:
            yield
        finally:
            if self._asking.get(question) is done:
                del self._asking[question]
            done.set()


def union(one: Facts, other: Facts) -> Facts:
    """Just the names of both."""
    fields = ("reads", "writes", "operations", "functions", "operators", "uses")
    return Facts(**{field: getattr(one, field) | getattr(other, field) for field in fields})
