"""A worker's results in memcached. Nothing here blocks its caller: answers come by callback."""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import gevent

from greenpool.cache import trust
from greenpool.cache.memcached_client import FAILURES, Line, address_of, connect, reason
from greenpool.cache.trust import PREFIX, SECOND, Trust
from greenpool.config import Settings
from greenpool.errors import UserError
from greenpool.ipc.clock import EVERY_DATABASE
from greenpool.ipc.memory import Shared
from greenpool.transport.channel import Loop

log = logging.getLogger(__name__)

_TOKEN_BYTES = 12
_NO_TOKEN = bytes(_TOKEN_BYTES)
_FILL_DELAY = 0.001  # in which a look-up may take the fills along
_MAX_BACKLOG = 4 << 20
_MAX_LIFETIME = 30 * 24 * 3600  # memcached takes a greater number for a date
_ITEM_OVERHEAD = 512
_REMEMBERED = 4096
_SHORT_PAUSE, _LONG_PAUSE = SECOND // 4, 16 * SECOND

Answer = Callable[[bytes | None, bytes | None], object]  # the result, or else the seal to store one under, or neither


@dataclass(slots=True)
class _Write:
    tokens: list[bytes]
    database: int
    generation: int
    done: Callable[[], object]


class Memcached:
    def __init__(self, loop: Loop, shared: Shared, settings: Settings, worker: int) -> None:
        self.trust = Trust(shared)
        self.trust.note_reporter(worker, address_of(settings))
        self._loop, self._clock, self._settings, self._worker = loop, shared.clock, settings, worker
        self._lifetime = min(settings.memqcache_expire, _MAX_LIFETIME)
        self._reader, self._writer = Line(loop, settings), Line(loop, settings)  # no commit waits behind a large result
        self._asked: list[tuple[bytes, bytes, list[bytes], Answer]] = []
        self._fills: dict[bytes, bytes] = {}
        self._fill_timer: Any = gevent.get_hub().loop.timer(_FILL_DELAY, ref=False)
        self._writes: list[_Write] = []
        self._tokens: dict[tuple[int, tuple[int, ...] | None], list[bytes]] = {}
        self._first_seen: dict[bytes, int] = {}
        self._paused_until, self._pause = 0, _SHORT_PAUSE
        gevent.spawn(self._read)
        gevent.spawn(self._write)

    def _key(self, material: bytes) -> bytes:
        """Other instances must come to the same key, so this hash has no secret, and is a strong one."""
        return PREFIX + blake2b(b"%x %b" % (self.trust.namespace, material), digest_size=20).hexdigest().encode()

    def ask(
        self,
        request: bytes,
        text: bytes,
        database: int,
        tables: tuple[int, ...] | None,
        generation: int,
        answer: Answer,
    ) -> bool:
        """False if memcached is not to be asked now. `text` is what `forget` would be given."""
        now = self._clock.now()
        if now < self._paused_until or not self.trust.may_read(database, generation, now):
            return False
        tokens = self._tokens.get((database, tables)) or self._tokens_of(database, tables)
        self._asked.append((self._key(request), self._key(text), tokens, answer))
        self._loop.schedule(self._reader)
        return True

    def _tokens_of(self, database: int, tables: tuple[int, ...] | None) -> list[bytes]:
        if len(self._tokens) >= _REMEMBERED:
            self._tokens.clear()
        tokens = [trust.database_token(EVERY_DATABASE), trust.database_token(database)]
        tokens += [trust.any_table_token(database)] if tables is None else map(trust.table_token, tables)
        return self._tokens.setdefault((database, tables), tokens)

    def sealed_since(self, seal: bytes) -> int:
        """A time after every write that these tokens have outlived. A standby must be fresher, to fill under them."""
        tokens = seal[_TOKEN_BYTES:]
        if tokens not in self._first_seen:
            if len(self._first_seen) >= _REMEMBERED:
                self._first_seen.clear()
            self._first_seen[tokens] = now = self._clock.now()
            self._clock.note_write(self._worker, now)  # so that the standbys are sampled again
        return self._first_seen[tokens]

    def put(self, request: bytes, seal: bytes, result: bytes) -> bool:
        if len(seal) + len(result) + _ITEM_OVERHEAD > self.trust.item_bytes or self._reader.backlog > _MAX_BACKLOG:
            return False
        self._fills[self._key(request)] = seal + result
        if not self._fill_timer.active:
            self._fill_timer.start(self._loop.schedule, self._reader)
        return True

    def _read(self) -> None:
        while True:
            while not (self._asked or self._fills):
                self._reader.rest()
            asked, self._asked, fills, self._fills = self._asked, [], self._fills, {}
            try:
                if fills:
                    self._reader.client.set_many(fills, self._lifetime, noreply=True)
                found = self._fetch(asked) if asked else {}
            except FAILURES as error:
                log.debug("memcached did not answer a look-up: %s", reason(error))
                self._paused_until, self._pause = self._clock.now() + self._pause, min(2 * self._pause, _LONG_PAUSE)
                asked, self._asked, self._fills = asked + self._asked, [], {}
                for *_, answer in asked:
                    answer(None, None)
                continue
            for key, text, tokens, answer in asked:
                # The count keeps the seal of fewer tables from matching the start of a longer one.
                seal = b"".join([found.get(text, _NO_TOKEN), b"%d" % len(tokens), *[found[name] for name in tokens]])
                entry = found.get(key)
                if entry is not None and entry.startswith(seal):
                    answer(entry[len(seal) :], None)
                else:
                    answer(None, seal)

    def _fetch(self, asked: list[tuple[bytes, bytes, list[bytes], Answer]]) -> dict[bytes, bytes]:
        keys, tokens = set(), set()
        for key, text, names, _ in asked:
            keys.add(key)
            keys.add(text)
            tokens.update(names)
        found: dict[bytes, bytes] = self._reader.client.get_many([*tokens, *keys])
        if missing := tokens - found.keys():
            # They must be in place before the query is sent, or a write's deletion could come first and be lost.
            made = {name: os.urandom(_TOKEN_BYTES) for name in missing}
            self._reader.client.set_many(made)
            found |= made
        self._pause = _SHORT_PAUSE
        return found

    def tell(self, database: int, tables: Iterable[int] | None, done: Callable[[], object]) -> None:
        """Of a write that has been stamped. When `done` is called, no instance will serve what it has changed."""
        if tables is None:
            tokens = [trust.database_token(database)]
        else:
            tokens = [trust.any_table_token(database), *map(trust.table_token, tables)]
        generation = 0
        if tables is None:
            every = database == EVERY_DATABASE
            generation = self._clock.emptied() if every else self._clock.catalog_generation(database)
        self._writes.append(_Write(tokens, database, generation, done))
        self._loop.schedule(self._writer)

    def _write(self) -> None:
        while True:
            while not self._writes:
                self._writer.rest()
            writes, self._writes = self._writes, []
            if self.trust.behind <= 0 and self._delete({token for write in writes for token in write.tokens}):
                for write in writes:
                    self.trust.note_mirrored(write.database, write.generation)
            else:
                while self.trust.others_may_be_misled():
                    gevent.sleep(0.02)
            for write in writes:
                write.done()

    def _delete(self, tokens: set[bytes]) -> bool:
        for _ in range(2):  # a restart may have closed the connection long ago
            try:
                self._writer.client.delete_many(list(tokens))
            except TimeoutError:
                break
            except FAILURES:
                continue
            return True
        self.trust.fall_behind()
        return False

    def forget(self, request: bytes, text: bytes) -> bool:
        """Void every result of a text, and say whether this request had one. This one does block."""
        client, key, text = connect(self._settings), self._key(request), self._key(text)
        try:
            client.set(text, os.urandom(_TOKEN_BYTES), self._lifetime and min(self._lifetime + 2, _MAX_LIFETIME))
            return bool(client.delete(key)) | (self._fills.pop(key, None) is not None)
        except FAILURES as error:
            raise UserError(f"memcached does not answer: {reason(error)}") from None
        finally:
            client.close()
