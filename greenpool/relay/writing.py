"""The query cache's hold on writes: their tables are marked for as long as a commit may be under way."""

from greenpool.ipc.write_times import EVERY_DATABASE
from greenpool.pool.server import Server
from greenpool.querycache.cache import QueryCache
from greenpool.relay.router import Router
from greenpool.routing.decision import Decision


class Writing(Router):
    results: QueryCache | None  # None with the cache off
    marks: set[int] | None  # None unless a commit may be under way
    everywhere: bool  # the transaction may change what is answered in other databases
    written_under: int  # the catalog's generation at its first write, plus 1
    telling: bool  # memcached
    told_of: int  # the bytes of reply that were at hand when it was told

    def _writing(self, found: Decision) -> int:
        """A statement is about to be sent in a transaction that has written, or that it will."""
        assert self.results is not None and self.server is not None
        if found.writes:
            self.everywhere |= found.ddl if found.cache is None else found.cache.everywhere
            self.written_under = self.written_under or self.table.generation + 1
        if self.status != ord("I") and not self.control and not (found.writes and found.written is None):
            return 0
        if self.marks is None:
            self.marks = set()
            self.writer_slot, self.writer_pid = self.server.slot, self.server.login.pid
        marker, database = self.results.worker_writes, EVERY_DATABASE if self.everywhere else self.database_slot
        marker.enter(self.writer_slot, database, self.writer_pid)
        anywhere = self.everywhere or self.altered or self.wrote_anywhere
        return marker.mark(self.marks, database, None if anywhere else self.tables_written)

    def stamp(self) -> int:
        clock = self.context.write_times
        if not self.context.stamps_tables:  # an online restart may have brought workers that do want to know
            self.wrote_anywhere = True
        elif self.written_under and self.written_under != clock.catalog_generation(self.database_slot) + 1:
            self.wrote_anywhere = True  # it may have waited for DDL that gave its table a trigger
        if self.everywhere:
            clock.stamp_everywhere()
        return Router.stamp(self)

    def _relay_replies(self) -> int:
        if self.marks is not None and not self._memcached_has_heard(self.server):
            return 0
        return Router._relay_replies(self)

    def _memcached_has_heard(self, server: Server | None) -> bool:
        """Of every commit that the replies at hand may tell of. If not, the relay is run again when it has."""
        assert self.results is not None
        if self.results.memcached is None or server is None or not server.inbox.size:
            return True
        if self.telling:
            return False
        if self.told_of == server.inbox.size:
            self.told_of = 0
            return True
        self.stamp()
        self.telling, self.told_of = True, server.inbox.size
        anywhere = self.everywhere or self.altered or self.wrote_anywhere
        database = EVERY_DATABASE if self.everywhere else self.database_slot
        self.results.memcached.tell(database, None if anywhere else self.tables_written, self._told)
        return False

    def _told(self) -> None:
        self.telling = False
        self.context.loop.schedule(self)

    def _unmark(self) -> int:
        assert self.results is not None and self.marks is not None
        self.stamp()
        self.results.worker_writes.unmark(self.marks)
        self.marks, self.told_of = None, 0
        return self.results.worker_writes.leave(self.writer_slot, self.writer_pid)

    def _ended_unannounced(self) -> int:
        """No statement in flight could commit, as when a portal for COMMIT was bound in an earlier pipeline."""
        assert self.results is not None
        self.stamp()
        if self.results.memcached is not None:
            self.results.memcached.trust.fall_behind()
        return 0

    def abandon_writes(self) -> int:
        """No more replies will be read. A backend that has not answered may commit at any time."""
        if self.marks is None:
            return 0
        assert self.results is not None
        self.results.inflight_writes.doubt(EVERY_DATABASE if self.everywhere else self.database_slot, self.writer_pid)
        return self._unmark()
