"""Keeps the query cache away from a session's writes: their tables are marked while a commit may be under way."""

from collections.abc import Callable

from greenpool.ipc.write_times import EVERY_DATABASE, WriteTimes
from greenpool.pool.server import Server
from greenpool.querycache.cache import QueryCache
from greenpool.routing.decision import Decision
from greenpool.routing.transaction import Transaction


class CacheWrites:
    def __init__(
        self,
        cache: QueryCache,
        write_times: WriteTimes,
        transaction: Transaction,
        database: int,
        worker: int,
        resume: Callable[[], object],
    ) -> None:
        self._cache, self._write_times, self._transaction = cache, write_times, transaction
        self._database, self._worker = database, worker
        self._resume = resume  # runs the relay again when memcached has answered
        self.marks: set[int] | None = None  # None unless a commit may be under way
        self._everywhere = False  # the transaction may change what is answered in other databases
        self._generation = -1  # of the catalog, at its first write
        self._backend_slot = self._backend_pid = 0
        self._telling = False  # memcached
        self._told_of = 0  # the bytes of reply that were at hand when it was told

    def sending(self, decision: Decision, server: Server, generation: int) -> int:
        """A statement is about to be sent in a transaction that has written, or that it will."""
        transaction, writes = self._transaction, self._cache.worker_writes
        if decision.writes:
            self._everywhere |= decision.ddl if decision.cache is None else decision.cache.everywhere
            self._generation = generation if self._generation < 0 else self._generation
        may_commit = decision.writes and decision.written is None  # as a procedure may
        if transaction.status != ord("I") and not transaction.control and not may_commit:
            return 0
        if self.marks is None:
            self.marks = set()
            self._backend_slot, self._backend_pid = server.slot, server.login.pid
        writes.enter(self._backend_slot, self._databases(), self._backend_pid)
        return writes.mark(self.marks, self._databases(), self._tables())

    def _databases(self) -> int:
        return EVERY_DATABASE if self._everywhere else self._database

    def _tables(self) -> set[int] | None:
        anywhere = self._everywhere or self._transaction.altered or self._transaction.wrote_anywhere
        return None if anywhere else self._transaction.tables_written

    def stamp(self) -> int:
        if 0 <= self._generation != self._write_times.catalog_generation(self._database):
            self._transaction.assume_any_table()  # it may have waited for DDL that gave its table a trigger
        if self._everywhere:
            self._write_times.stamp_everywhere()
        return self._transaction.stamp(self._write_times, self._database, self._worker)

    def memcached_has_heard(self, reply_bytes: int) -> bool:
        """Of every commit that the replies at hand may tell of. If not, the relay is run again when it has."""
        if self._cache.memcached is None:
            return True
        if self._telling:
            return False
        if self._told_of == reply_bytes:
            self._told_of = 0
            return True
        self.stamp()
        self._telling, self._told_of = True, reply_bytes
        self._cache.memcached.tell(self._databases(), self._tables(), self._told)
        return False

    def _told(self) -> None:
        self._telling = False
        self._resume()

    def ready(self, status: int, is_last: bool) -> int:
        """The server has said ReadyForQuery. With `is_last`, nothing else is in flight."""
        if self.marks is not None:
            return self._unmark() if is_last else 0
        if self._transaction.wrote and status == ord("I"):  # as when a portal for COMMIT was bound in an earlier batch
            self.stamp()
            if self._cache.memcached is not None:
                self._cache.memcached.trust.fall_behind()
        return 0

    def _unmark(self) -> int:
        assert self.marks is not None
        self.stamp()
        self._cache.worker_writes.unmark(self.marks)
        self.marks, self._told_of = None, 0
        return self._cache.worker_writes.leave(self._backend_slot, self._backend_pid)

    def abandon(self) -> int:
        """No more replies will be read. A backend that has not answered may commit at any time."""
        if self.marks is None:
            return 0
        self._cache.inflight_writes.doubt(self._databases(), self._backend_pid)
        return self._unmark()

    def end_transaction(self) -> int:
        self.abandon()
        self._everywhere, self._generation = False, -1
        return 0
