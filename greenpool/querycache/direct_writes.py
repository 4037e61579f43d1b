"""Decides which results to invalidate for writes that did not pass through greenpool. No I/O.

Each database has a time up to which every commit is *covered*: the results that it changed have been invalidated. The
primary's table statistics move that time on. Where they cannot, and it falls too far behind, all the database's results
are invalidated, which covers everything so far.
"""

from collections.abc import Iterable
from typing import NamedTuple

from greenpool.catalog.store import CatalogStore
from greenpool.ipc import plain
from greenpool.ipc.limits import MAX_WORKERS
from greenpool.ipc.plain import record
from greenpool.ipc.write_times import DATABASE_SLOTS
from greenpool.native.atomic_array import AtomicArray
from greenpool.querycache.table_statistics import TableStatistics, changed_tables

SECOND = 1_000_000_000
# A backend flushes its counts when it goes idle outside a transaction. If it has done so in the last second
# (PGSTAT_MIN_INTERVAL), it waits another 10 s (PGSTAT_IDLE_INTERVAL).
FLUSH_DELAY = 11 * SECOND
_BETWEEN_READINGS = SECOND // 2
_AFTER_FAILURE = 60 * SECOND
_PIDS_BELIEVED = 3 * SECOND
_PIDS_BYTES = 1024 * 1024


@record("busy_backend")
class BusyBackend(NamedTuple):
    """Somebody else's backend that was in a transaction, where it flushes nothing."""

    transaction: bytes
    tables: tuple[int, ...]  # that it was writing
    since: int  # the transaction began before this
    idle: int  # when the backend was last seen outside any
    flushed: int  # its commits before this time are in the counters


@record("write_coverage")
class WriteCoverage(NamedTuple):
    covered: int = 0
    snapshot: bytes = b""  # the primary's
    quiet_since: int = 0  # no transaction that wrote has ended between this time and the last sight of that snapshot
    next_reading: int = 0
    trouble: str = ""  # why the statistics cannot be used
    # Of the last reading:
    read: int = 0  # when it began
    server_time: int = 0
    epoch: bytes = b""
    counters: bytes = b""
    busy: tuple[tuple[int, BusyBackend], ...] = ()  # by pid

    def covering(self, time: int) -> "WriteCoverage":
        return self._replace(covered=max(self.covered, time))

    def with_snapshot(self, snapshot: bytes, began: int, ended: int) -> "WriteCoverage":
        """The primary had this snapshot between the two times. While it stays the same, nothing commits."""
        if snapshot != self.snapshot:
            return self._replace(snapshot=snapshot, quiet_since=ended)
        return self.covering(began) if self.covered >= self.quiet_since else self

    def with_trouble(self, trouble: str, now: int) -> "WriteCoverage":
        return WriteCoverage(self.covered, self.snapshot, self.quiet_since, now + _AFTER_FAILURE, trouble)

    def with_statistics(
        self, statistics: TableStatistics, began: int, ended: int
    ) -> tuple["WriteCoverage", set[int] | None]:
        """Also returns the oids of the tables to invalidate, or None for all. Leave our own backends out first."""
        before = dict(self.busy)
        busy = {pid: self._follow(before.get(pid), *seen, ended) for pid, seen in statistics.transactions.items()}
        # One whose transaction began before the covered time has committed nothing since.
        flushed = [backend.flushed for backend in busy.values() if backend.since > self.covered]
        after = self.covering(min([began - FLUSH_DELAY, *flushed]))._replace(
            next_reading=began + _BETWEEN_READINGS,
            trouble="",
            read=began,
            server_time=statistics.server_time,
            epoch=statistics.epoch,
            counters=statistics.counters,
            busy=tuple(busy.items()),
        )
        # Between two reloads, track_counts may have been off.
        if statistics.epoch != self.epoch or statistics.reloaded > self.server_time:
            return after, None
        tables = changed_tables(self.counters, statistics.counters)
        for pid, backend in before.items():
            if pid not in busy or busy[pid].transaction != backend.transaction:
                tables.update(backend.tables)
        return after, tables

    def _follow(self, last: BusyBackend | None, transaction: bytes, tables: tuple[int, ...], now: int) -> BusyBackend:
        if last is None:
            return BusyBackend(transaction, tables, now, self.read, self.read - FLUSH_DELAY)
        if last.transaction == transaction:
            return last._replace(tables=tables)
        # It may be a procedure that commits in a loop and never goes idle. Far more often it is a busy client, so its
        # commits from before it was last seen idle are taken as flushed. If they are not, they count FLUSH_DELAY late.
        return BusyBackend(transaction, tables, now, last.idle, min(last.idle, self.read - FLUSH_DELAY))


class DirectWrites:
    """What all workers know. A coverage that the store has lost covers nothing."""

    def __init__(self, memory: memoryview) -> None:
        self._in_use = AtomicArray(memory[: 8 * DATABASE_SLOTS])
        rest = memory[8 * DATABASE_SLOTS :]
        self._pids, self._store = CatalogStore(rest[:_PIDS_BYTES]), CatalogStore(rest[_PIDS_BYTES:])

    def note_cacheable(self, slot: int) -> None:
        """Call this before a result of the database can be stored."""
        self._in_use.put(slot, 1)

    def may_have_results(self, slot: int) -> bool:
        return self._in_use.get(slot) != 0

    def coverage(self, database: str) -> WriteCoverage:
        stored = self._store.get(ascii(database).encode())
        return plain.loads(stored) if stored else WriteCoverage()

    def keep(self, database: str, coverage: WriteCoverage) -> None:
        """Invalidate first. Then it does no harm if two workers check at once, and the older coverage stays."""
        self._store.put(ascii(database).encode(), plain.dumps(coverage))

    def note_backends(self, worker: int, node: int, pids: Iterable[int], now: int) -> None:
        """A worker's connections to the primary, whose writes are known without statistics."""
        self._pids.put(b"%d %d" % (worker, node), plain.dumps((now, list(pids))))

    def own_backends(self, node: int, now: int) -> set[int]:
        notes = [plain.loads(note) for row in range(MAX_WORKERS) if (note := self._pids.get(b"%d %d" % (row, node)))]
        return {pid for time, pids in notes if now < time + _PIDS_BELIEVED for pid in pids}
