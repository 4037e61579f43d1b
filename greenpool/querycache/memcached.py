"""A worker's results in memcached. Only `forget` blocks its caller: other answers come by callback."""

import logging
import os
from collections.abc import Callable, Iterable
from hashlib import blake2b
from typing import Any

import gevent
from gevent.event import Event

from greenpool.config import Settings
from greenpool.errors import UserError
from greenpool.ipc.memory import Shared
from greenpool.ipc.write_times import EVERY_DATABASE
from greenpool.querycache.memcached_client import FAILURES, TIMEOUT, address_of, connect, open_socket, reason
from greenpool.querycache.memcached_get import TOKEN_BYTES, Answer, Lookups, Question, Tokens
from greenpool.querycache.memcached_trust import PREFIX, SECOND, Trust, any_table_token, database_token, table_token
from greenpool.transport.channel import Channel, Loop

log = logging.getLogger(__name__)

_FILL_PAUSE = 0.02  # after each write of results, so that a busy worker stores many in one
_MAX_UNSENT = 8 << 20
_MAX_LIFETIME = 30 * 24 * 3600  # memcached takes a greater number for a date
_ITEM_OVERHEAD = 512
_REMEMBERED = 4096
_RECENT = SECOND // 10
_SHORT_PAUSE, _LONG_PAUSE = SECOND // 4, 16 * SECOND


class Memcached:
    def __init__(self, loop: Loop, shared: Shared, settings: Settings, worker: int) -> None:
        self.trust = Trust(shared)
        self.trust.note_reporter(worker, address_of(settings))
        self._loop, self._write_times, self._settings, self._worker = loop, shared.write_times, settings, worker
        self._lifetime = min(settings.memqcache_expire, _MAX_LIFETIME)
        self._lookups = Lookups(self)
        self._tokens: dict[tuple[int, tuple[int, ...] | None], Tokens] = {}
        self._first_seen: dict[bytes, int] = {}
        self._writes: list[tuple[list[bytes], int, int, Callable[[], object]]] = []  # as `tell` makes them
        self._tokenless: list[Question] = []
        self._paused_until, self._pause, self._unsent_bytes = 0, _SHORT_PAUSE, 0
        self._connecting = self._watching = False
        self._watch: Any = gevent.get_hub().loop.timer(TIMEOUT / 4, TIMEOUT / 4, ref=False)
        self._fills_due, self._writes_due = Event(), Event()
        gevent.spawn(self._fill)
        gevent.spawn(self._write)  # on a connection of its own, so that no commit waits behind a large result

    def _key(self, material: bytes) -> bytes:
        """Other instances must come to the same key, so this hash has no secret, and is a strong one."""
        return PREFIX + blake2b(material, digest_size=16, salt=self.trust.namespace).hexdigest().encode()

    # Looking up

    def usable(self, database: int, generation: int, now: int) -> bool:
        return now >= self._paused_until and self.trust.may_read(database, generation, now)

    def tokens(self, database: int, tables: tuple[int, ...] | None) -> Tokens:
        if (database, tables) not in self._tokens:
            if len(self._tokens) >= _REMEMBERED:
                self._tokens.clear()
            names = [database_token(EVERY_DATABASE), database_token(database)]
            names += [any_table_token(database)] if tables is None else [table_token(table) for table in tables]
            self._tokens[database, tables] = Tokens(names)
        return self._tokens[database, tables]

    def recent_seal(self, tokens: Tokens, written: int, now: int) -> bytes | None:
        """Any seal from before a query is safe to store its result under. This one is likely to be current, too."""
        return tokens.seal if tokens.read > max(written, now - _RECENT) else None

    def ask(self, request: bytes, text: bytes, tokens: Tokens, now: int, answer: Answer) -> int:
        """`text` is what `forget` would be given."""
        if self._lookups.channel is None and not self._connecting:
            self._connecting = True
            gevent.spawn(self._connect)
        if not self._watching:  # cheaper than a timer for each question
            self._watching = True
            self._watch.start(self._check, update=True)
        return self._lookups.ask(Question(self._key(request), self._key(text), tokens, now, answer))

    def _connect(self) -> None:
        try:
            with open_socket(self._settings) as sock:
                self._lookups.use(Channel(self._loop, sock))
        except FAILURES as error:
            self.failed(reason(error))
        finally:
            self._connecting = False

    def _check(self) -> None:
        if not self._lookups.waiting:
            self._watch.stop()
            self._watching, self._pause = False, _SHORT_PAUSE if self._lookups.channel else self._pause
        elif self._write_times.now() - self._lookups.waiting[0].asked > TIMEOUT * SECOND:
            self.failed("timed out")

    def failed(self, why: str) -> None:
        log.debug("memcached did not answer a look-up: %s", why)
        self._paused_until, self._pause = self._write_times.now() + self._pause, min(2 * self._pause, _LONG_PAUSE)
        self._lookups.give_up()

    def make_tokens(self, question: Question) -> None:
        self._tokenless.append(question)
        self._writes_due.set()

    def _make_tokens(self, client: Any, questions: list[Question]) -> None:
        """They must be in place before the query is sent, or a write's deletion could come first and be lost."""
        names = {name for question in questions for name in question.tokens.names if name not in question.found}
        try:
            for name in names:
                client.add(name, os.urandom(TOKEN_BYTES), noreply=True)  # another worker may be doing the same
            made = client.get_many(list(names))
        except FAILURES as error:
            self.failed(reason(error))
            made = {}
        for question in questions:
            question.found.update(made)
            if not question.settle({}):
                question.answer(None, None)

    # Storing

    def sealed_since(self, seal: bytes) -> int:
        """A time after every write that these tokens have outlived. A standby must be fresher, to fill under them."""
        tokens = seal[TOKEN_BYTES:]
        if tokens not in self._first_seen:
            if len(self._first_seen) >= _REMEMBERED:
                self._first_seen.clear()
            self._first_seen[tokens] = now = self._write_times.now()
            self._write_times.note_write(self._worker, now)  # so that the standbys are sampled again
        return self._first_seen[tokens]

    def put(self, request: bytes, seal: bytes, result: bytes) -> bool:
        size = len(seal) + len(result) + _ITEM_OVERHEAD
        if size > self.trust.item_bytes or self._unsent_bytes > _MAX_UNSENT:
            return False
        if not self._unsent_bytes:
            self._fills_due.set()
        self._lookups.unsent[self._key(request)] = seal + result
        self._unsent_bytes += size
        return True

    def _fill(self) -> None:
        client = connect(self._settings)
        while True:
            self._fills_due.wait()
            self._fills_due.clear()
            fills, self._lookups.unsent, self._unsent_bytes = self._lookups.unsent, {}, 0
            try:
                client.set_many(fills, self._lifetime, noreply=True)
            except FAILURES as error:
                log.debug("memcached did not take some results: %s", reason(error))
            gevent.sleep(_FILL_PAUSE)

    # Voiding

    def tell(self, database: int, tables: Iterable[int] | None, done: Callable[[], object]) -> None:
        """Of a write that has been stamped. When `done` is called, no instance will serve what it has changed."""
        if tables is not None:
            self._writes.append(([any_table_token(database), *map(table_token, tables)], database, 0, done))
        else:
            every = database == EVERY_DATABASE
            generation = self._write_times.emptied() if every else self._write_times.catalog_generation(database)
            self._writes.append(([database_token(database)], database, generation, done))
        self._writes_due.set()

    def _write(self) -> None:
        client = connect(self._settings)
        while True:
            self._writes_due.wait()
            self._writes_due.clear()
            writes, self._writes = self._writes, []
            if (
                writes
                and self.trust.behind <= 0
                and self._delete(client, {name for each in writes for name in each[0]})
            ):
                for _, database, generation, _ in writes:
                    self.trust.note_mirrored(database, generation)
            elif writes:
                while self.trust.others_may_be_misled():
                    gevent.sleep(0.02)
            for write in writes:
                write[3]()
            questions, self._tokenless = self._tokenless, []
            if questions:
                self._make_tokens(client, questions)

    def _delete(self, client: Any, tokens: set[bytes]) -> bool:
        for _ in range(2):  # a restart may have closed the connection long ago
            try:
                client.delete_many(list(tokens))
            except TimeoutError:
                break
            except FAILURES:
                continue
            return True
        self.trust.fall_behind()
        return False

    def forget(self, request: bytes, text: bytes) -> bool:
        """Void every result of a text, and say whether this request had one."""
        client, key = connect(self._settings), self._key(request)
        lifetime = self._lifetime and min(self._lifetime + 2, _MAX_LIFETIME)
        try:
            unsent = self._lookups.unsent.pop(key, None)
            client.set(self._key(text), os.urandom(TOKEN_BYTES), lifetime)
            return bool(client.delete(key)) or unsent is not None
        except FAILURES as error:
            raise UserError(f"memcached does not answer: {reason(error)}") from None
        finally:
            client.close()
