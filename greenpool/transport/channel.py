"""One transport for plain and TLS sockets, and the loop that serves them all.

A turn of the loop reads every socket that is ready, runs the actors that this concerns, and only then writes,
so each socket costs at most one read and one write in a turn.
"""

import posix
import select
import ssl
from typing import Any

from gevent import get_hub

from greenpool.native.batch import Batch
from greenpool.native.buffer import Buffer
from greenpool.native.poller import Poller

_IN = select.EPOLLIN
_OUT = select.EPOLLOUT
_PEER_CLOSED = select.EPOLLRDHUP
_HANGUP = select.EPOLLHUP | select.EPOLLERR | select.EPOLLRDHUP
_HIGH_WATER = 64 * 1024  # a buffer this full stops whatever feeds it
_ROUNDS = 8  # turns in a row before gevent's other work gets its own


class Actor:
    """Runs, in the hub, whenever one of its channels has news. It must not block."""

    def __init__(self) -> None:
        self._scheduled = False

    def run(self) -> int:
        return 0

    def crashed(self, error: Exception) -> None:
        raise error


class Channel:
    def __init__(self, loop: "Loop", sock: Any, leftover: bytes = b"") -> None:
        """Takes over a connected socket, or a descriptor. Of a plain socket only the descriptor is kept."""
        self.loop = loop
        self.tls = getattr(sock, "_sslobj", None)
        self.sock = sock if self.tls is not None else None
        self.fd: int = sock if isinstance(sock, int) else sock.detach() if self.tls is None else sock.fileno()
        self.inbox = Buffer()
        self.outbox = Buffer()
        self.inbox.append(leftover)
        self.actor: Actor | None = None
        self.needed = 0  # lets the inbox pass its bound, for a message that must be seen whole
        self.ended = False  # nothing more will arrive
        self.broken = False  # nothing more can be sent
        self._touched = self._read_wants_write = self._write_wants_read = self._backed_up = False
        self._watched = 0
        self.loop._channels.extend([None] * (self.fd + 1 - len(self.loop._channels)))
        self.loop._channels[self.fd] = self
        self._watch(_IN | _PEER_CLOSED)

    def full(self) -> bool:
        """Whether to stop writing here. If so, the actor runs again once the peer has taken some."""
        if self.outbox.size < _HIGH_WATER:
            return False
        self._backed_up = True
        return True

    def touch(self) -> int:
        """Say that the outbox has grown or the inbox has shrunk."""
        if not self._touched:
            self._touched = True
            self.loop._touched.append(self)
            self.loop._wake()
        return 0

    def write(self, data: bytes) -> int:
        self.outbox.append(data)
        return self.touch()

    def _ready(self, events: int) -> int:
        if events & _OUT or self._write_wants_read:
            self.touch()
        if self.ended:
            if events & _HANGUP and self.outbox.size:
                self.touch()
        elif events & _HANGUP or self._read_wants_write:
            self._receive()  # past the bound, too: the kernel holds only so much, and the end lies behind it
        elif events & _IN:
            if self.inbox.size < _HIGH_WATER or self.inbox.size < self.needed:
                self._receive()
            else:
                self.touch()
        return 0

    def _receive(self) -> int:
        if self.tls is None:
            count = self.inbox.receive(self.fd)
        else:
            self._read_wants_write = False
            try:
                count = self.inbox.receive_tls(self.tls)
            except ssl.SSLWantReadError:
                count = -1
            except ssl.SSLWantWriteError:
                count = -1
                self._read_wants_write = True
                self.touch()
            except OSError:
                count = 0
        if count == 0:
            self.ended = True
            self.touch()
        if count >= 0 and self.actor is not None:
            self.loop.schedule(self.actor)
        return 0

    def flush(self) -> int:
        """Write what can be written, and watch the socket for what is now wanted of it."""
        if self.fd < 0:
            return 0
        if self.outbox.size:
            self._send()
        if self._backed_up and self.outbox.size < _HIGH_WATER:
            self._backed_up = False
            if self.actor is not None:
                self.loop.schedule(self.actor)
        events = _OUT if (self.outbox.size and not self._write_wants_read) or self._read_wants_write else 0
        if not self.ended:
            events |= _PEER_CLOSED
            if self.inbox.size < _HIGH_WATER or self.inbox.size < self.needed or self._write_wants_read:
                events |= _IN
        return self._watch(events)

    def _send(self) -> int:
        if self.broken:
            pass
        elif self.tls is None:
            self.broken = not self.outbox.send(self.fd)
        else:
            self._write_wants_read = False
            try:
                self.outbox.send_tls(self.tls)
            except ssl.SSLWantWriteError:
                pass
            except ssl.SSLWantReadError:
                self._write_wants_read = True
            except OSError:
                self.broken = True
        if self.broken:
            self.outbox.drop(self.outbox.size)
        return 0

    def _watch(self, events: int) -> int:
        if events != self._watched:
            self.loop._poller.watch(self.fd, self._watched, events)
            self._watched = events
        return 0

    def close(self) -> None:
        """Close at once. The actor hears of it as it would of the peer's closing."""
        if self.fd < 0:
            return
        sock, actor = self.sock, self.actor
        fd = self.detach()
        if sock is None:
            posix.close(fd)  # gevent's os.close takes a turn of the hub, for watchers that we do not have
        else:
            sock.close()
        if actor is not None:
            self.actor = actor
            self.loop.schedule(actor)

    def detach(self) -> int:
        """Give up the descriptor, still open."""
        fd = self.fd
        self._watch(0)  # closing alone would not do it while another process has a copy
        self.loop._channels[fd] = None
        self.fd = -1
        self.sock = self.tls = self.actor = None
        self.ended = self.broken = True
        self.outbox.drop(self.outbox.size)
        return fd


class Loop:
    def __init__(self) -> None:
        self._poller = Poller()
        self.batch: Batch | None = None
        self._channels: list[Channel | None] = []
        self._actors: list[Actor] = []
        self._touched: list[Channel] = []
        self._awake = False
        self.yield_soon = False  # a greenlet has been given work
        self._hub_loop: Any = get_hub().loop
        self._watcher = self._hub_loop.io(self._poller.fd, 1)
        self._watcher.start(self._poll)

    def schedule(self, actor: Actor) -> int:
        if not actor._scheduled:
            actor._scheduled = True
            self._actors.append(actor)
            self._wake()
        return 0

    def _wake(self) -> int:
        if not self._awake:
            self._awake = True
            self._hub_loop.run_callback(self._turn)
        return 0

    def _poll(self) -> int:
        self.yield_soon = False
        for _round in range(_ROUNDS):
            count = self._poller.wait(0)
            if count == 0:
                break
            self._awake = True
            for index in range(count):
                channel = self._channels[self._poller.fd_at(index)]
                if channel is not None:
                    channel._ready(self._poller.events_at(index))
            self._turn()
            if self.yield_soon:
                break
        return 0

    def _turn(self) -> int:
        self._awake = True
        while self._actors or self._touched:
            index = 0
            while index < len(self._actors):
                actor = self._actors[index]
                index += 1
                actor._scheduled = False
                try:
                    actor.run()
                except Exception as error:
                    actor.crashed(error)
            del self._actors[:]
            if self.batch is not None and len(self._touched) > 2:
                for channel in self._touched:
                    if channel.outbox.size and channel.tls is None and not channel.broken:
                        self.batch.add(channel.fd, channel.outbox)
                self.batch.send()
            for channel in self._touched:
                channel._touched = False
                channel.flush()
            del self._touched[:]
        self._awake = False
        return 0
