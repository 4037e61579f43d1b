"""A server connection that does nothing but listen, and take the few commands that this needs."""

import re
from collections import deque
from collections.abc import Callable, Iterable

import gevent
from gevent.event import Event

from greenpool.errors import PgError
from greenpool.listen.notifications import Notification
from greenpool.pool.connect import disconnect
from greenpool.pool.internal_query import InternalResult, Rows
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.server import Server
from greenpool.transport.channel import Actor
from greenpool.wire import frontend
from greenpool.wire.backend import read_data_row, read_error

APPLICATION = "greenpool listener"
_PINGS = 5  # in the time that it may stay silent
_RESET = "RESET ALL; RESET SESSION AUTHORIZATION;"  # it may have been a client's
# With SQL_ASCII, all text comes and goes in the database's own encoding.
_SET_UP = f"""
SET search_path TO pg_catalog, pg_temp; SET client_encoding TO 'SQL_ASCII';
SET default_transaction_isolation TO 'read committed'; SET application_name TO '{APPLICATION}'; DEALLOCATE ALL
"""
# With the first version of PostgreSQL that has each
_TIMEOUTS = {"statement_timeout": 0, "lock_timeout": 0, "idle_session_timeout": 14, "transaction_timeout": 17}


class Gap(PgError):
    """Notifications may have been missed. The reason is a clause."""

    def __init__(self, reason: str) -> None:
        hint = "Connect again, run LISTEN, and then look for what has changed."
        text = "terminating connection because notifications may have been lost"
        super().__init__("08006", text, f"{reason[0].upper()}{reason[1:]}.", hint, "FATAL")
        self.reason = reason


def command(verb: bytes, channel: bytes) -> bytes:
    return b'%b "%b"' % (verb, channel.replace(b'"', b'""'))


def _set_up(server: Server) -> bytes:
    major = re.match(rb"\d+", server.reported.get(b"server_version", b""))
    timeouts = [name for name, since in _TIMEOUTS.items() if since <= int(major[0] if major else 0)]
    return (_RESET + "".join(f"SET {name} TO 0;" for name in timeouts) + _SET_UP).encode()


class ListeningLink(Actor):
    """Its methods that wait raise Gap once the connection has failed."""

    def __init__(self, server: Server) -> None:
        """Takes over a connection that its pool has detached."""
        Actor.__init__(self)
        self.server = server
        self.pool: Pool = server.pool
        self.node = self.pool.node
        self.channels: set[bytes] = set()  # as they are when all that was sent has run
        self.backlog: list[Notification] = []  # what comes until someone sets `on_notification`
        self.on_notification: Callable[[Notification], None] = self.backlog.append
        self.on_inherited: Callable[[bytes], None] | None = None  # what comes in its last client's encoding
        self.on_failure: Callable[[], None] | None = None
        self.failure = ""
        self._owed: deque[Callable[[InternalResult], object] | None] = deque()
        self._result, self._rows = InternalResult(), Rows()
        self._silence, self._checked = 0, self.pool.clock.now()
        server.actor = self
        self.send(_set_up(server))
        server.loop.schedule(self)

    # Commands

    @property
    def is_busy(self) -> bool:
        return bool(self._owed)

    def send(self, sql: bytes) -> None:
        """If it fails, so does the link."""
        self._request(frontend.query(sql), None)

    def query(self, sql: bytes) -> Rows:
        """Raises the server's error."""
        return self._await(frontend.query(sql)).rows()

    def listen(self, channels: Iterable[bytes]) -> None:
        self._change(b"LISTEN", set(channels) - self.channels)

    def unlisten(self, channels: Iterable[bytes]) -> None:
        self._change(b"UNLISTEN", self.channels.intersection(channels))

    def _change(self, verb: bytes, channels: set[bytes]) -> None:
        if channels:
            self.channels ^= channels
            self.send(b";".join(command(verb, channel) for channel in channels))

    def sync(self) -> None:
        """Wait for the commands so far, and for every notification whose commit has been acknowledged.

        A backend signals the listeners before it reports its commit, and a listener that has been signalled sends
        its notifications ahead of its next ReadyForQuery.
        """
        self._await(frontend.SYNC)

    def after_sync(self, callback: Callable[[], object]) -> None:
        """Like `sync`, with no waiting. The callback also runs if the link fails."""
        self._request(frontend.SYNC, lambda _: callback())

    def _await(self, data: bytes) -> InternalResult:
        results, done = list[InternalResult](), Event()

        def take(result: InternalResult) -> None:
            results.append(result)
            self.server.loop.yield_soon = True
            done.set()

        self._request(data, take)
        done.wait()
        if self.failure:
            raise Gap(self.failure)
        return results[0]

    def _request(self, data: bytes, callback: Callable[[InternalResult], object] | None) -> None:
        if not self.failure:
            self._silence = self._silence if self._owed else 0
            self._owed.append(callback)
            self.server.write(data)
        elif callback is not None:
            callback(InternalResult())

    # Replies

    def run(self) -> int:
        server, inbox, now = self.server, self.server.inbox, self.pool.clock.now()
        while not self.failure and inbox.size >= 5 and inbox.size > (length := inbox.int32(1)):
            data = inbox.peek(0, max(length, 4) + 1)
            inbox.drop(len(data))
            self._silence = 0
            if data[0] != ord("A"):
                self._take(data[:1], data[5:], now)
            elif self.on_inherited is not None:
                self.on_inherited(data)
            else:
                self.on_notification(Notification(data, now))
        if server.ended:
            self.fail(f"the listening connection to node {self.node} was lost")
        elif not self.failure:
            server.touch()
        return 0

    def _take(self, kind: bytes, body: bytes, now: int) -> None:
        if kind == b"C":
            self.on_inherited = None
            self._result.results.append(self._rows)
            self._rows = []
        elif kind == b"D":
            self._rows.append(read_data_row(body))
        elif kind == b"E":
            error = self._result.error = read_error(body)
            if error.severity != "ERROR" or not self._owed or self._owed[0] is None:
                self.server.fatal_error = error
                self.fail(f"the listening connection to node {self.node} failed: {error.message}")
        elif kind == b"Z":
            result, self._result, self._rows = self._result, InternalResult(), []
            self.server.used = now
            if (callback := self._owed.popleft()) is not None:
                callback(result)

    def crashed(self, error: Exception) -> None:
        self.fail(f"the listening connection to node {self.node} met an internal error")
        if not isinstance(error, ValueError | LookupError | PgError):  # the signs of a malformed reply
            gevent.get_hub().handle_error(self, type(error), error, error.__traceback__)

    # Its end

    def check(self, now: int, limit: float) -> None:
        """A few times a second. Time in which this process stood still is not held against the server."""
        self._silence += min(now - self._checked, SECOND // 2)
        self._checked = now
        if not self._owed and self._silence > limit * SECOND / _PINGS:
            self._request(frontend.SYNC, None)
        elif self._owed and self._silence > limit * SECOND:
            self.fail(f"node {self.node} has not answered the listening connection within listen_timeout ({limit:g} s)")

    def fail(self, reason: str) -> None:
        if self.failure:
            return
        self.failure, self.server.actor = reason, None
        gevent.spawn_raw(self._disconnect)
        self.server.loop.yield_soon = True
        if self.on_failure is not None:
            self.on_failure()
        while self._owed:
            if (callback := self._owed.popleft()) is not None:
                callback(InternalResult())

    def close(self) -> None:
        self.on_failure = None
        self.fail("the listening connection was closed")

    def _disconnect(self) -> None:
        context = self.pool.context
        try:
            disconnect(context.config, self.server, busy=False)
        finally:
            self.pool.budget.free(self.server.slot)
            context.budget_queue.look_for_room()
