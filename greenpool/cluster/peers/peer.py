"""The two ends of the standing connection that each instance opens to each other one.

The end that dials sends requests and pings. The other sends replies, and its own news. Since both share one ordered
stream, the reply to a ping shows that all the news from before that ping has arrived.
"""

import logging
import math
import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, Protocol

import gevent
from gevent.event import AsyncResult, Event

from greenpool.cluster.peers.base import Json
from greenpool.cluster.peers.channel import MAX_MESSAGE, Channel, Rejected, pack
from greenpool.cluster.tasks import guarded
from greenpool.config.table.fleet import join_place
from greenpool.errors import UserError

log = logging.getLogger(__name__)

PING = 0.2
PATIENCE = 3.0  # then the connection is given up: TCP's own pauses would outlast a cut by many seconds
_BACKLOG = 1024  # messages that may wait for one peer


class Home(Protocol):
    name: str

    @property
    def secret(self) -> bytes: ...
    def now(self) -> float: ...
    def answer(self, name: str, *args: Json) -> Json: ...
    def reply_to(self, request: list[Json]) -> tuple[str, Json]: ...
    def missed_news(self) -> None: ...


class Outbox:
    """Sending never waits. A peer that does not keep up loses its connection, and so learns that it missed news."""

    def __init__(self, sock: socket.socket, channel: Channel) -> None:
        self._sock, self._channel = sock, channel
        self._waiting: deque[bytes] = deque()
        self._wanted = Event()

    def put(self, message: bytes) -> None:
        if len(self._waiting) >= _BACKLOG:
            self.hang_up()
            return
        self._waiting.append(message)
        self._wanted.set()

    def hang_up(self) -> None:
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)

    def run(self) -> None:
        with suppress(OSError):
            while self._wanted.wait():
                self._wanted.clear()
                messages, self._waiting = self._waiting, deque()
                self._channel.send(*messages)
        self.hang_up()


@contextmanager
def _conversation(sock: socket.socket, home: Home, dialled: bool) -> Iterator[tuple[str, Channel, Outbox]]:
    """Gives the other side's name once it has proved itself."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.settimeout(PATIENCE)
    with gevent.Timeout(PATIENCE, TimeoutError("timed out")):
        channel = Channel(sock, home.secret, dialled)
        if dialled:  # the listener proves nothing to a stranger
            channel.send(pack(home.name))
        name = str(channel.receive()[0])
        if not dialled:
            channel.send(pack(home.name))
    outbox = Outbox(sock, channel)
    writer = gevent.spawn(outbox.run)
    try:
        yield name, channel, outbox
    except (ValueError, TypeError):
        raise Rejected("it sent a message that this release cannot read") from None
    finally:
        writer.kill()


def serve(sock: socket.socket, home: Home, admit: Callable[[Outbox], None]) -> None:
    """Answer one peer until it goes. Raises OSError then."""
    with _conversation(sock, home, dialled=False) as (_, channel, outbox):
        admit(outbox)
        while True:
            kind, number, *request = channel.receive()
            if kind == "ping":
                outbox.put(pack("pong", number))
            elif kind == "call":
                gevent.spawn(_reply, home, outbox, number, request)


def _reply(home: Home, outbox: Outbox, number: int, request: list[Json]) -> None:
    kind, value = home.reply_to(request)
    if len(reply := pack(kind, number, value)) > MAX_MESSAGE:
        reply = pack("error", number, "the answer is too large to pass between instances")
    outbox.put(reply)


class Peer:
    """Our connection to one other instance, opened again for as long as `run` runs."""

    def __init__(self, host: str, port: int, home: Home) -> None:
        self._place, self._home = (host, port), home
        self.address = join_place(host, port)
        self.name = ""  # its own, while it is connected
        self.is_us = False
        self.heard = home.now()  # we have all of its news from before this time
        self.parted = -math.inf  # when the last connection ended
        self.refuses = False  # its host says that nothing listens there
        self.problem = ""
        self._outbox: Outbox | None = None
        self._numbers = count()
        self._replies: dict[int, AsyncResult[Any]] = {}

    def run(self) -> None:
        while not self.is_us:
            try:
                with socket.create_connection(self._place, 1.0) as sock:
                    self.refuses = False
                    self._converse(sock)
            except (OSError, UnicodeError) as error:
                self.refuses = isinstance(error, ConnectionRefusedError)
                self._complain(str(getattr(error, "strerror", None) or error))
                gevent.sleep(PING)

    def _complain(self, problem: str) -> None:
        if problem == "the connection was closed by the other side" and not self.problem and self.parted == -math.inf:
            problem += "; is wd_authkey the same there?"
        if not self.problem:
            self.problem = problem
            log.log(logging.INFO if self.refuses else logging.WARNING, "%s", self.trouble)

    @property
    def trouble(self) -> str:
        return self.problem and f"the instance at {self.address} is out of touch: {self.problem}"

    def _converse(self, sock: socket.socket) -> None:
        with _conversation(sock, self._home, dialled=True) as (name, channel, outbox):
            if name == self._home.name:
                self.is_us, self.problem = True, ""
                return
            log.info("the instance at %s is in touch", self.address)
            self.name, self.problem, self._outbox = name, "", outbox
            self._home.missed_news()
            pinger = gevent.spawn(self._ping, outbox)
            try:
                while True:
                    self._take(*channel.receive())
            finally:
                pinger.kill(block=False)
                self.name, self._outbox, self.parted = "", None, self._home.now()
                for reply in self._replies.values():
                    if not reply.ready():
                        text = f"the instance at {self.address} went away; it may or may not have acted"
                        reply.set_exception(UserError(text))

    def _ping(self, outbox: Outbox) -> None:
        while True:
            outbox.put(pack("ping", self._home.now()))
            gevent.sleep(PING)

    def _take(self, kind: str, key: Any, *values: Json) -> None:
        if kind == "pong":
            self.heard = max(self.heard, key)
        elif kind == "news":
            guarded(self._home.answer, key, *values)
        elif (reply := self._replies.get(key)) is not None:
            (value,) = values
            if kind == "result":
                reply.set(value)
            else:
                reply.set_exception(UserError(value))

    def call(self, name: str, *args: Json) -> Json:
        """However long it takes, while the peer answers its pings. Raises UserError."""
        if self._outbox is None:
            raise UserError(f"the instance at {self.address} is out of touch")
        number = next(self._numbers)
        reply = self._replies[number] = AsyncResult()
        try:
            self._outbox.put(pack("call", number, name, *args))
            return reply.get()
        finally:
            del self._replies[number]
