"""Asks the primary, on a session's connection, about writes that bypassed greenpool, and invalidates their results."""

import logging

from gevent.event import Event

from greenpool.catalog.watch import CatalogCheck
from greenpool.errors import PgError
from greenpool.ipc.invalidations import Invalidations
from greenpool.ipc.write_times import MAX_AGE, table_slot
from greenpool.pool.internal_query import CANCELLED
from greenpool.pool.server import Server
from greenpool.querycache.cache import QueryCache
from greenpool.querycache.direct_writes import SECOND, WriteCoverage
from greenpool.querycache.table_statistics import QUERIES, read_statistics
from greenpool.session.catalog_client import query_each
from greenpool.session.session import Session

log = logging.getLogger(__name__)


def check_writes(session: Session, server: Server, check: CatalogCheck, began: int) -> None:
    """Call this before a check of the catalog is recorded, since that lets hits be served for another MAX_AGE."""
    cache, settings, clock = session.context.query_cache, session.settings, session.context.clock
    bound = settings.memqcache_max_staleness * SECOND
    if cache is None or not bound or not settings.memqcache_auto_cache_invalidation:
        return
    shared, slot = session.cluster.direct_writes, session.routes.database
    database = session.decisions.table.scope.scope.database
    last = shared.coverage(database)
    others_store = cache.memcached is not None and cache.memcached.trust.has_company()
    if last.covered and not shared.may_have_results(slot) and not others_store:
        return
    coverage = last.covering(session.catalog_generation())
    tables: set[int] | None = set()
    if not session.server_is_standby():  # whose statistics do not count what it replays
        coverage = coverage.with_snapshot(check.snapshot, began, clock.now())
        if began > max(coverage.covered, coverage.next_reading) and not session.in_transaction:
            coverage, tables = _read(session, server, coverage)
    if tables is None or coverage.covered < check.as_of + MAX_AGE - bound:
        coverage, tables = coverage.covering(clock.now()), None
    if tables is None or tables:
        _invalidate(session, cache, tables)
    if not last.covered:  # or the database's first result would be older than the stamp, and not be stored
        session.timer.begin(clock.now(), False)
    shared.keep(database, coverage)
    _log_change(database, last.trouble, coverage.trouble)


def _read(session: Session, server: Server, coverage: WriteCoverage) -> tuple[WriteCoverage, set[int] | None]:
    clock = session.context.clock
    began = clock.now()
    try:
        statistics = read_statistics(query_each(server, QUERIES))
    except PgError as error:
        if error.severity != "ERROR":
            raise
        if error.sqlstate == CANCELLED:  # by this client's own request or timeout
            return coverage, set()
        return coverage.with_trouble(f"its statistics cannot be read: {error.message}", began), set()
    if statistics.why_useless:
        return coverage.with_trouble(statistics.why_useless, began), set()
    if statistics.transactions:
        session.cluster.note_backends(clock.now())
        for pid in session.cluster.direct_writes.own_backends(server.pool.account.node, clock.now()):
            statistics.transactions.pop(pid, None)
    return coverage.with_statistics(statistics, began, clock.now())


def _invalidate(session: Session, cache: QueryCache, tables: set[int] | None) -> None:
    """The other instances are not told, since each looks for itself."""
    database = session.routes.database
    slots = None if tables is None else [table_slot(database, oid) for oid in tables]
    if slots is None:
        session.cluster.write_times.take_in(Invalidations(False, [], [database], [], []))
    else:
        session.cluster.write_times.take_in(Invalidations(False, [], [], [database], slots))
    if cache.memcached is not None:
        told = Event()
        cache.memcached.tell(database, slots, told.set)
        told.wait()


def _log_change(database: str, before: str, trouble: str) -> None:
    if trouble and trouble != before:
        detail = "All its cached results are invalidated often enough to keep to memqcache_max_staleness."
        message = 'the query cache cannot tell which tables of database "%s" are written directly, because %s'
        log.warning(message, database, trouble, extra={"detail": detail})
    elif before and not trouble:
        log.info('the query cache uses the table statistics of database "%s" again', database)
