"""A session's use of the query cache: who it is there, the look-up of a request, and the storing of its reply."""

from collections.abc import Callable
from typing import Any

from greenpool.ipc.inflight_writes import HITS, MISSES, STORES
from greenpool.ipc.write_times import WriteTimes
from greenpool.native.buffer import Buffer
from greenpool.querycache import cacheable, policy
from greenpool.querycache.cache import QueryCache
from greenpool.relay.parts.cache_writes import CacheWrites
from greenpool.routing.decision import Decision
from greenpool.sql.shape import Shaper

# Whether the transaction may use the cache
_OUTSIDE, _MAY_USE, _MAY_NOT = range(3)

_KEEPS_USE, _AS_DEFAULT, _READ_COMMITTED = policy.KEEPS_USE, policy.BEGINS_AS_DEFAULT, policy.BEGINS_READ_COMMITTED
_HITS, _MISSES, _STORES = HITS, MISSES, STORES


class Fill:
    """A request that has missed, and its reply so far."""

    def __init__(self, key: bytes, text: bytes, tables: tuple[int, ...] | None, seal: bytes | None) -> None:
        self.key = key
        self.text = text  # the key that all results of its text share
        self.tables = tables
        self.seal = seal  # memcached's tokens
        self.as_of = 0  # once it is sent: it sees all that was committed before this time
        self.reply = Buffer()


class CacheClient:
    def __init__(
        self,
        cache: QueryCache,
        write_times: WriteTimes,
        shaper: Shaper,
        database: int,
        writes: CacheWrites,
        resume: Callable[[], object],
    ) -> None:
        self._cache, self._write_times, self._shaper, self._database = cache, write_times, shaper, database
        self._resume = resume  # runs the relay again when memcached has answered
        self.writes = writes
        self.identity = b""  # sessions share results only if this is equal; empty while it can share none
        self.owner = b""  # the user and the database
        self.session_settings: Any = None  # those that the identity was worked out for
        self.unsettled = False  # the transaction may have changed a setting
        self.asking = False  # memcached
        self._reads_committed = False
        self._vintage: tuple[bytes, int] | None = None
        self._use = _OUTSIDE
        self._fill: Fill | None = None
        self._answer: tuple[bytes, int, bytes | None, bytes | None] | None = None  # the key, when asked, result, seal

    def identify(self, identity: bytes, owner: bytes, session_settings: Any, reads_committed: bool) -> None:
        self.identity, self.owner, self.session_settings = identity, owner, session_settings
        self._reads_committed, self._vintage = reads_committed, None

    def forget_identity(self) -> None:
        self.session_settings = None

    def vintage(self, generation: int) -> tuple[bytes, int]:
        """What decides the meaning of a statement that is parsed now."""
        if self._vintage is None or self._vintage[1] != generation:
            self._vintage = self.identity, generation
        return self._vintage

    def is_usable(self, status: int) -> bool:
        """Outside a transaction, or in a READ COMMITTED one that has done nothing but read."""
        return self._use == _OUTSIDE if status == ord("I") else self._use == _MAY_USE and status == ord("T")

    # Looking up

    def find(self, decision: Decision, text: bytes, request: bytes, generation: int, now: int) -> bytes | None:
        """The stored reply. If there is none and `asking` is set, the answer is still to come."""
        cache, tables = self._cache, decision.cache.tables
        if cache.inflight_writes.busy(self._database, tables):
            return None
        written = self._write_times.written(self._database, tables)
        if self._write_times.catalog_generation(self._database) != generation:  # so `tables` may be wrong
            return None
        if cache.memcached is not None:
            result = self._ask_memcached(tables, text, request, generation, written, now)
        elif cache.ring is not None:
            key = self._shaper.exact(request)
            result = cache.ring.get(key, written, now - cache.lifetime if cache.lifetime else 0)
            if result is None:
                self._fill = Fill(key, self._shaper.exact(self.owner + text), tables, None)
        else:
            return None
        if result is not None:
            cache.counters.tally(_HITS, 1)
        return result

    def _ask_memcached(
        self, tables: Any, text: bytes, request: bytes, generation: int, written: int, now: int
    ) -> bytes | None:
        memcached = self._cache.memcached
        if self.asking:
            return None
        if self._answer is not None and self._answer[0] == request:
            _, asked, result, seal = self._answer
            if result is not None and asked > written:
                return result
        elif memcached.usable(self._database, generation, now):
            tokens = memcached.tokens(self._database, tables)
            seal = memcached.recent_seal(tokens, written, now)
            if seal is None or self._may_be_stored(request, written):
                self._answer, self.asking = (request, now, None, None), True
                memcached.ask(request, self.owner + text, tokens, now, self._answered)
                return None
        else:
            return None
        if seal is not None:
            self._fill = Fill(request, b"", tables, seal)
        return None

    def _may_be_stored(self, request: bytes, written: int) -> bool:
        """An instance that has memcached to itself knows what is there, and saves a miss the round trip."""
        if self._cache.ring is None or self._cache.memcached.trust.has_company():
            return True
        return self._cache.ring.get(self._shaper.exact(b"stored " + request), written, 0) is not None

    def _answered(self, result: bytes | None, seal: bytes | None) -> None:
        self.asking = False
        if self._answer is not None:
            self._answer = self._answer[0], self._answer[1], result, seal
        self._resume()

    # Following what is sent

    def sending(self, decision: Decision, status: int, identified: bool) -> int:
        rule = decision.cache
        course = 0 if rule is None or decision.noted or decision.writes else rule.course
        begins = self._use == _OUTSIDE and status == ord("I")
        self.unsettled |= decision.noted
        self._answer = None
        if course == _KEEPS_USE:
            self._cache.counters.tally(_MISSES, 1)
        elif begins and (course == _READ_COMMITTED or (course == _AS_DEFAULT and identified and self._reads_committed)):
            self._use = _MAY_USE
        else:
            self._use = _MAY_NOT
        return 0

    def is_filling(self) -> bool:
        return self._fill is not None

    def begin_fill(self, began: int, standby: int) -> int:
        """The request that has missed goes to a standby, or with -1 to the primary."""
        fill, floor = self._fill, 0
        if fill is None or fill.as_of:
            return 0
        fill.as_of = began
        if standby >= 0:
            fill.as_of = min(began, self._write_times.fresh(standby))
            floor = 0 if fill.seal is None else self._cache.memcached.sealed_since(fill.seal)
        return self.drop_fill() if fill.as_of <= floor else 0

    def add_to_fill(self, inbox: Buffer, count: int) -> int:
        if self._fill is None or self._fill.reply.size + count > self._cache.largest:
            return self.drop_fill()
        return inbox.copy_to(self._fill.reply, count)

    def drop_fill(self) -> int:
        self._fill = None
        return 0

    def store_fill(self, began: int) -> int:
        cache, fill, self._fill = self._cache, self._fill, None
        if fill is None or not cacheable.is_whole_result(fill.reply):
            return 0
        if cache.inflight_writes.busy(self._database, fill.tables):
            return 0
        if fill.as_of <= self._write_times.written(self._database, fill.tables):
            return 0
        result = fill.reply.peek(0, fill.reply.size)
        if fill.seal is not None:
            if not cache.memcached.put(fill.key, fill.seal, result):
                return 0
            fill.key = fill.text = self._shaper.exact(b"stored " + fill.key)
            result = b""
        stored = cache.ring is None or cache.ring.put(
            fill.key, fill.text, result, fill.as_of, began, self._database, fill.tables
        )
        return cache.counters.tally(_STORES, stored)

    def end_batch(self) -> int:
        self._fill = self._answer = None
        return self.writes.abandon()

    def end_transaction(self) -> int:
        self._use, self.unsettled = _OUTSIDE, False
        return self.writes.end_transaction()
