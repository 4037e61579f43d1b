"""The query cache's hold on reads: a request that has been answered before gets the same bytes, and takes no server.

A request is a Query, or a pipeline that runs one statement: an optional unnamed Parse, then Bind, Describe, Execute and
Sync. Its key holds who asks, under which settings, and every byte of it but a prepared statement's name.
"""

from typing import Any

from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.ipc.inflight_writes import HITS, MISSES, STORES
from greenpool.native.buffer import Buffer
from greenpool.pool.server import Server
from greenpool.querycache import policy
from greenpool.querycache.cache import QueryCache
from greenpool.relay import cacheable
from greenpool.relay.pending_reply import Statement
from greenpool.relay.writing import Writing
from greenpool.routing.decision import Decision

# What a look-up comes to
MISS, HIT, WAIT = _MISS, _HIT, _WAIT = range(3)
# Caching.course: whether the transaction may use the cache
_OUTSIDE, _MAY_USE, _MAY_NOT = range(3)

_KEEPS_USE, _AS_DEFAULT, _READ_COMMITTED = policy.KEEPS_USE, policy.BEGINS_AS_DEFAULT, policy.BEGINS_READ_COMMITTED
_HITS, _MISSES, _STORES = HITS, MISSES, STORES
_RECEIVED, _SENT = DATABASE_COUNTERS.index("received"), DATABASE_COUNTERS.index("sent")


class Fill:
    """A request that has missed, and its reply so far."""

    def __init__(self, key: bytes, text: bytes, tables: tuple[int, ...] | None, seal: bytes | None) -> None:
        self.key = key
        self.text = text  # the key that all results of its text share
        self.tables = tables
        self.seal = seal  # memcached's tokens
        self.as_of = 0  # once it is sent: it sees all that was committed before this time
        self.reply = Buffer()


class Caching(Writing):
    # Set by on_cache_identity. The first is empty while the session cannot share results.
    cache_identity: bytes
    cache_owner: bytes
    cache_settings: Any  # the settings that they were worked out for
    reads_committed: bool
    defaults: tuple[bytes, ...]  # of the settings that matter, as the session's last server had them
    fill: Fill | None
    answer: tuple[bytes, int, bytes | None, bytes | None] | None  # memcached's: the key, when asked, result and seal
    vintage: tuple[bytes, int] | None
    course: int
    asking: bool  # memcached
    unsettled: bool  # the transaction may have changed a setting

    # Looking up

    def _look_up_query(self, found: Decision, text: bytes, total: int) -> int:
        if not self._may_look_up(found):
            return _MISS
        outcome = self._look_up(found, text, self.cache_identity + b"Q" + text, total)
        if outcome == _HIT:
            self.unnamed = self.parsed_unnamed = None
        return outcome

    def _look_up_parse(self, found: Decision, statement: Statement, unnamed: bool, total: int) -> int:
        statement.vintage = self._vintage()
        return self._look_up_pipeline(found, statement, total) if unnamed else _MISS

    def _look_up_pipeline(self, found: Decision, statement: Statement, at: int) -> int:
        """`at` is where the Bind should be: 0, or the size of the Parse that made the statement."""
        inbox = self.client.inbox
        if statement.vintage is None or not self._may_look_up(found):
            return _MISS
        size = cacheable.pipeline_size(inbox, at, self.status != ord("I"))
        end = at + 1 + inbox.int32(at + 1) if size else 0  # of the Bind
        start = inbox.find_nul(at + 5, end) + 1  # of its statement's name
        stop = inbox.find_nul(start, end) if start else -1
        # In a transaction the portal would outlast the Sync, and a client that names one means to come back to it.
        if stop < 0 or (at and stop != start) or (self.status != ord("I") and start != at + 6):
            return _MISS
        parts = [self.cache_identity, b"P" if at else b"B", statement.text, b"\0", statement.types]
        parts += [inbox.peek(at + 5, start), inbox.peek(stop + 1, size), b" %d %d" % (len(statement.types), end - stop)]
        if statement.vintage != self._vintage():  # its constants, types and columns were fixed under other rules
            parts[1] = b"V%d %b%b" % (statement.vintage[1], statement.vintage[0], parts[1])
        outcome = self._look_up(found, statement.text, b"".join(parts), size)
        if outcome == _HIT and at:
            self.unnamed = self.parsed_unnamed = statement
        elif self.fill is not None and cacheable.binds_a_time(inbox, stop + 1, end):
            self.fill = None
        return outcome

    def _may_look_up(self, found: Decision) -> bool:
        if self.open or self.owes() or found.noted or found.writes or found.cache is None or found.cache.why_not:
            return False
        if self.course != _OUTSIDE if self.status == ord("I") else not self.transaction_may_use_cache():
            return False
        return self._identified() and self.context.lease.holds(self.active)

    def transaction_may_use_cache(self) -> bool:
        return self.course == _MAY_USE and self.status == ord("T")

    def _identified(self) -> bool:
        if self.pinned or self.unverified or self.read_back or self.unsettled:
            return False
        if self.cache_settings is not self.session_settings:
            self.on_cache_identity()
            self.vintage = None
        return bool(self.cache_identity)

    def _vintage(self) -> tuple[bytes, int] | None:
        """What decides the meaning of a statement that is parsed now."""
        if not self._identified():
            return None
        if self.vintage is None or self.vintage[1] != self.table.generation:
            self.vintage = self.cache_identity, self.table.generation
        return self.vintage

    def _look_up(self, found: Decision, text: bytes, request: bytes, size: int) -> int:
        results, clock = self.results, self.context.write_times
        assert results is not None
        tables = found.cache.tables
        if results.inflight_writes.busy(self.database_slot, tables):
            return _MISS
        written = clock.written(self.database_slot, tables)
        if clock.catalog_generation(self.database_slot) != self.table.generation:  # so `tables` may be wrong
            return _MISS
        if results.memcached is not None:
            return self._ask_memcached(tables, text, request, size, written)
        if results.ring is None:
            return _MISS
        key = self.context.shaper.exact(request)
        result = results.ring.get(key, written, self.active - results.lifetime if results.lifetime else 0)
        if result is not None:
            return self._serve(result, text, size)
        self.fill = Fill(key, self.context.shaper.exact(self.cache_owner + text), tables, None)
        return _MISS

    def _ask_memcached(self, tables: Any, text: bytes, request: bytes, size: int, written: int) -> int:
        results = self.results
        assert results is not None
        if self.asking:
            return _WAIT
        if self.answer is not None and self.answer[0] == request:
            _, asked, result, seal = self.answer
            if result is not None and asked > written:
                return self._serve(result, text, size)
        elif results.memcached.usable(self.database_slot, self.table.generation, self.active):
            tokens = results.memcached.tokens(self.database_slot, tables)
            seal = results.memcached.recent_seal(tokens, written, self.active)
            if seal is None or self._may_be_stored(results, request, written):
                self.answer, self.asking = (request, self.active, None, None), True
                results.memcached.ask(request, self.cache_owner + text, tokens, self.active, self._answered)
                return _WAIT
        else:
            return _MISS
        if seal is not None:
            self.fill = Fill(request, b"", tables, seal)
        return _MISS

    def _may_be_stored(self, results: QueryCache, request: bytes, written: int) -> bool:
        """An instance that has memcached to itself knows what is there, and saves a miss the round trip."""
        if results.ring is None or results.memcached.trust.has_company():
            return True
        return results.ring.get(self.context.shaper.exact(b"stored " + request), written, 0) is not None

    def _answered(self, result: bytes | None, seal: bytes | None) -> None:
        self.asking = False
        if self.answer is not None:
            self.answer = self.answer[0], self.answer[1], result, seal
        self.context.loop.schedule(self)

    def _serve(self, result: bytes, text: bytes, size: int) -> int:
        assert self.results is not None
        if self.tracing:
            self.on_cache_hit(text)
        self.client.inbox.drop(size)
        self.client.outbox.append(result)
        self.prepared = self.just_granted = False
        self.stats.tally(_RECEIVED, size)
        self.stats.tally(_SENT, len(result))
        self.results.counters.tally(_HITS, 1)
        self.conclude()
        return _HIT

    # Following what is sent

    def _sending(self, found: Decision) -> int:
        """A statement is about to go to the server, and the transaction's state has taken it in."""
        assert self.results is not None and self.server is not None
        if self.server.login.defaults != self.defaults:  # so its key was wrong, and its names may mean other tables
            self.fill = None
            self.wrote_anywhere |= found.writes
            self.take_defaults(self.server)
        rule = found.cache
        course = 0 if rule is None or found.noted or found.writes else rule.course
        self.unsettled |= found.noted
        self.answer = None
        if course == _KEEPS_USE:
            self.results.counters.tally(_MISSES, 1)
        elif self.course == _OUTSIDE and self.status == ord("I") and course == _READ_COMMITTED:
            self.course = _MAY_USE
        elif self.course == _OUTSIDE and self.status == ord("I") and course == _AS_DEFAULT:
            self.course = _MAY_USE if self._identified() and self.reads_committed else _MAY_NOT
        else:
            self.course = _MAY_NOT
        if self.fill is not None and not self.fill.as_of:
            self._begin_fill(self.fill, self.server)
        return self._writing(found) if self.wrote else 0

    def take_defaults(self, server: Server) -> int:
        """A role's or a database's default settings may change while a session goes from one connection to the next."""
        self.defaults, self.cache_settings, self.version = server.login.defaults, None, -1
        return 0

    def _begin_fill(self, fill: Fill, server: Server) -> int:
        fill.as_of, floor = self.began, 0
        if server.pool is not self.primary:
            fill.as_of = min(fill.as_of, self.context.write_times.fresh(server.pool.node))
            floor = 0 if fill.seal is None else self.results.memcached.sealed_since(fill.seal)  # type: ignore[union-attr]
        if fill.as_of <= floor:
            self.fill = None
        return 0

    def _at_boundary(self) -> bool:
        if self.results is not None and not self.owes():
            self.fill = None
        return Writing._at_boundary(self)

    def _pass_on(self, inbox: Buffer, count: int) -> int:
        if self.fill is not None:
            if self.fill.reply.size + count > self.results.largest:  # type: ignore[union-attr]
                self.fill = None
            else:
                inbox.copy_to(self.fill.reply, count)
        return Writing._pass_on(self, inbox, count)

    def _error(self, server: Server, total: int) -> int:
        self.fill = None
        return Writing._error(self, server, total)

    def _ready(self, server: Server, status: int) -> int:
        if self.results is not None and self.owes():
            head = self._head()
            assert head is not None
            if head.request == ord("Q") or head.request == ord("S"):
                if self.fill is not None and not head.hidden:
                    self._store(self.fill, server)
                if self.marks is not None and self.owed_head + 1 == len(self.owed) and not self.open:
                    self._unmark()
                elif self.marks is None and self.wrote and status == ord("I"):
                    self._ended_unannounced()
        return Writing._ready(self, server, status)

    def _store(self, fill: Fill, server: Server) -> int:
        results, clock, reply = self.results, self.context.write_times, fill.reply
        assert results is not None
        self.fill = None
        if self.refused_by_standby or self.read_back or server.reported_changed or not cacheable.is_whole_result(reply):
            return 0
        if results.inflight_writes.busy(self.database_slot, fill.tables):
            return 0
        if fill.as_of <= clock.written(self.database_slot, fill.tables):
            return 0
        result = reply.peek(0, reply.size)
        if fill.seal is not None:
            if not results.memcached.put(fill.key, fill.seal, result):
                return 0
            fill.key = fill.text = self.context.shaper.exact(b"stored " + fill.key)
            result = b""
        stored = results.ring is None or results.ring.put(
            fill.key, fill.text, result, fill.as_of, self.began, self.database_slot, fill.tables
        )
        return results.counters.tally(_STORES, stored)

    def conclude(self) -> int:
        if self.results is not None:
            self.fill = self.answer = None
            if self.marks is not None:
                self.abandon_writes()
        return Writing.conclude(self)

    def end_transaction(self) -> int:
        if self.results is not None:
            if self.marks is not None:
                self.abandon_writes()
            self.course, self.written_under = _OUTSIDE, 0
            self.unsettled = self.everywhere = False
        return Writing.end_transaction(self)

    # What the session provides

    def on_cache_identity(self) -> None:
        raise NotImplementedError

    def on_cache_hit(self, text: bytes) -> None:
        raise NotImplementedError
