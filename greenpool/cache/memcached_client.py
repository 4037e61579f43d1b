"""pymemcache, as greenpool uses it."""

import socket
from types import SimpleNamespace
from typing import Any

import gevent.socket
from gevent import get_hub, getcurrent
from pymemcache.client.base import Client
from pymemcache.exceptions import MemcacheError

from greenpool.config import Settings
from greenpool.transport.channel import Actor, Channel, Loop

TIMEOUT = 0.25
FAILURES = (OSError, MemcacheError, ValueError, KeyError)  # the last two when the peer is not memcached


class _Client(Client):  # type: ignore[misc]
    def check_key(self, key: bytes, *_: object, **__: object) -> bytes:
        """Ours are prefixes and digits, and checking them would take a third of a look-up."""
        return key


def address_of(settings: Settings) -> tuple[str, int] | str:
    host = settings.memqcache_memcached_host
    return host if host.startswith("/") else (host, settings.memqcache_memcached_port)


def connect(settings: Settings) -> Any:
    """It connects at the first call, and again after any that fails."""
    return _Client(
        address_of(settings),
        connect_timeout=TIMEOUT,
        timeout=TIMEOUT,
        no_delay=not isinstance(address_of(settings), str),
        socket_module=gevent.socket,
        default_noreply=False,
    )


def reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or "it closed the connection"


class Line(Actor):
    """A connection for one greenlet, on the relay's own loop.

    The greenlet runs inside a turn of that loop, so the look-ups of all the sessions that were served in the turn go
    out in one write, and their answers reach the clients in the turn in which they arrive.
    """

    def __init__(self, loop: Loop, settings: Settings) -> None:
        super().__init__()
        self._loop, self._address = loop, address_of(settings)
        self._hub: Any = get_hub()
        self._channel: Channel | None = None
        self._sleeper: Any = None
        self._replies = self._replies_checked = 0
        self._awaits_reply = self._overdue = False
        self._watch: Any = self._hub.loop.timer(TIMEOUT, TIMEOUT, ref=False)  # cheaper than one for each request
        # pymemcache gets its socket from a module that it is given. With a path for a server, it looks up no name.
        self.client = _Client(
            "/", socket_module=SimpleNamespace(socket=lambda *_: self, AF_UNIX=0, SOCK_STREAM=0), default_noreply=False
        )

    def rest(self) -> None:
        """Wait until this is scheduled."""
        self._sleeper = getcurrent()
        try:
            self._hub.switch()
        finally:
            self._sleeper = None

    def run(self) -> int:
        if self._sleeper is not None:
            self._sleeper.switch()
        return 0

    def _check(self) -> None:
        if not self._awaits_reply:
            self._watch.stop()
        elif self._replies == self._replies_checked:
            self._overdue = True
            self._loop.schedule(self)
        self._replies_checked = self._replies

    # What pymemcache asks of a socket

    def settimeout(self, _seconds: float | None) -> None:
        pass

    def connect(self, _address: object) -> None:
        with gevent.Timeout(TIMEOUT, TimeoutError("timed out")):
            if isinstance(self._address, str):
                with gevent.socket.socket(socket.AF_UNIX) as sock:
                    sock.connect(self._address)
                    self._channel = Channel(self._loop, sock)
            else:
                with gevent.socket.create_connection(self._address) as sock:
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._channel = Channel(self._loop, sock)
        self._channel.actor = self

    def sendall(self, data: bytes) -> None:
        assert self._channel is not None
        self._channel.write(data)

    @property
    def backlog(self) -> int:
        return self._channel.outbox.size if self._channel is not None else 0

    def recv(self, _size: int) -> bytes:
        channel = self._channel
        assert channel is not None
        inbox = channel.inbox
        self._awaits_reply, self._overdue = True, False
        if not self._watch.active:
            self._replies_checked = -1
            self._watch.start(self._check, update=True)
        while not (inbox.size or channel.ended or self._overdue):
            self.rest()
        self._awaits_reply = False
        self._replies += 1
        if not (size := inbox.size) and not channel.ended:
            raise TimeoutError("timed out")
        data = inbox.peek(0, size)
        inbox.drop(size)
        if size > 32 * 1024:
            channel.touch()  # it may have stopped reading
        return data

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.actor = None
            channel.close()
