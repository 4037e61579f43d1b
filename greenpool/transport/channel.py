"""One transport for plain and TLS sockets, and the loop that serves them all.

A turn of the loop reads every socket that is ready, runs the actors that this concerns, and only then writes,
so each socket costs one read and one write in a turn, and with io_uring each kind is one system call for all.
"""

import posix
import select
from typing import Any

from greenpool.native.buffer import Buffer
from greenpool.native.io_uring import LONGEST_READ, Batch
from greenpool.native.tls import TlsRecords
from greenpool.net.tls_socket import TlsSocket
from greenpool.transport.pacing import Pacer

_IN = select.EPOLLIN
_OUT = select.EPOLLOUT
_PEER_CLOSED = select.EPOLLRDHUP
_HANGUP = select.EPOLLHUP | select.EPOLLERR | select.EPOLLRDHUP
_LONGEST_READ = LONGEST_READ
_HIGH_WATER = 64 * 1024  # a buffer this full stops whatever feeds it


class Actor:
    """Runs, in the hub, whenever one of its channels has news. It must not block."""

    def __init__(self) -> None:
        self._scheduled = False
        self._next_actor: Actor | None = None

    def run(self) -> int:
        return 0

    def crashed(self, error: Exception) -> None:
        raise error


class Channel:
    def __init__(self, loop: "Loop", sock: Any, leftover: bytes = b"") -> None:
        """Takes over a connected socket, or a descriptor. Of a socket only the descriptor is kept."""
        self.loop = loop
        self.tls = TlsRecords(sock.ssl, sock.incoming, sock.outgoing) if isinstance(sock, TlsSocket) else None
        self.fd: int = sock if isinstance(sock, int) else sock.detach()
        self.inbox = Buffer()
        self.outbox = Buffer()
        self.inbox.append(leftover)
        self.actor: Actor | None = None
        self.needed = 0  # lets the inbox pass its bound, for a message that must be seen whole
        self.ended = False  # nothing more will arrive
        self.broken = False  # nothing more can be sent
        self._touched = self._backed_up = False
        self._watched = 0
        self._short_messages = False  # the last read was short
        self._batched = False
        self._next_touched: Channel | None = None
        while len(self.loop._channels) <= self.fd:
            self.loop._channels.append(None)
        self.loop._channels[self.fd] = self
        self._watch(_IN | _PEER_CLOSED)
        if self.tls is not None and (sock.ended or self.tls.received.size):  # read ahead during the login
            self._received(not sock.ended)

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
            self.loop._note(self)
        return 0

    def write(self, data: bytes) -> int:
        self.outbox.append(data)
        return self.touch()

    def _ready(self, events: int) -> int:
        if events & _OUT:
            self.touch()
        if self.ended:
            if events & _HANGUP and self.outbox.size:
                self.touch()
        elif events & _HANGUP:
            self._receive()  # past the bound, too: the kernel holds only so much, and the end lies behind it
        elif events & _IN:
            if self.inbox.size < _HIGH_WATER or self.inbox.size < self.needed:
                self._receive()
            else:
                self.touch()
        return 0

    def _landing(self) -> Buffer:
        """What the socket is read into."""
        return self.inbox if self.tls is None else self.tls.received

    def _receive(self) -> int:
        count = self._landing().receive(self.fd)
        self._short_messages = 0 < count < _LONGEST_READ
        return 0 if count < 0 else self._received(count > 0)

    def _received(self, goes_on: bool) -> int:
        if goes_on and self.tls is not None:
            goes_on = self.tls.decrypt(self.inbox)
            if self.tls.unsent.size:
                self.touch()
        if not goes_on:
            self.ended = True
            self.touch()
        return 0 if self.actor is None else self.loop.schedule(self.actor)

    def _to_send(self) -> Buffer:
        """What the socket is written from."""
        if self.tls is None:
            return self.outbox
        self.tls.settle(self.outbox)
        if self.outbox.size and not self.broken:
            self.broken = not self.tls.encrypt(self.outbox)
        return self.tls.unsent

    def flush(self) -> int:
        """Write what can be written, and watch the socket for what is now wanted of it."""
        if self.fd < 0:
            return 0
        unsent = self._to_send()
        if unsent.size and not self.broken:
            self.broken = not unsent.send(self.fd)
            unsent = self._to_send()
        if self.broken:
            unsent.drop(unsent.size)
            self.outbox.drop(self.outbox.size)
        if self._backed_up and self.outbox.size < _HIGH_WATER:
            self._backed_up = False
            if self.actor is not None:
                self.loop.schedule(self.actor)
        events = _OUT if unsent.size else 0
        if not self.ended:
            events |= _PEER_CLOSED
            if self.inbox.size < _HIGH_WATER or self.inbox.size < self.needed:
                events |= _IN
        return self._watch(events)

    def _watch(self, events: int) -> int:
        if events != self._watched:
            self.loop._poller.watch(self.fd, self._watched, events)
            self._watched = events
        return 0

    def close(self) -> None:
        """Close at once. The actor hears of it as it would of the peer's closing."""
        if self.fd < 0:
            return
        actor = self.actor
        posix.close(self.detach())  # gevent's os.close takes a turn of the hub, for watchers that we do not have
        if actor is not None:
            self.actor = actor
            self.loop.schedule(actor)

    def detach(self) -> int:
        """Give up the descriptor, still open."""
        fd = self.fd
        self._watch(0)  # closing alone would not do it while another process has a copy
        self.loop._channels[fd] = None
        self.fd = -1
        self.tls = self.actor = None
        self.ended = self.broken = True
        self.outbox.drop(self.outbox.size)
        return fd


class ListeningChannel(Channel):
    """A listening socket. Its actor runs while someone waits there."""

    def _ready(self, events: int) -> int:
        return 0 if self.actor is None else self.loop.schedule(self.actor)

    def listen(self, on: bool) -> None:
        self._watch(_IN if on else 0)


class Loop(Pacer):
    def __init__(self) -> None:
        self.batch: Batch | None = None
        self._channels: list[Channel | None] = []
        # Two queues, linked through their members: a list would be allocated anew in every turn.
        self._first_actor: Actor | None = None
        self._last_actor: Actor | None = None
        self._first_touched: Channel | None = None
        self._last_touched: Channel | None = None
        self._awake = False
        Pacer.__init__(self)

    def schedule(self, actor: Actor) -> int:
        if actor._scheduled:
            return 0
        actor._scheduled = True
        if self._last_actor is None:
            self._first_actor = actor
        else:
            self._last_actor._next_actor = actor
        self._last_actor = actor
        return self._wake()

    def _note(self, channel: Channel) -> int:
        if self._last_touched is None:
            self._first_touched = channel
        else:
            self._last_touched._next_touched = channel
        self._last_touched = channel
        return self._wake()

    def _wake(self) -> int:
        if not self._awake:
            self._awake = True
            self._hub_loop.run_callback(self._turn)
        return 0

    def _serve(self, count: int) -> int:
        self._awake = True
        if self.batch is not None and count > 2:
            self._read_together(self.batch, count)
        for index in range(count):
            channel = self._channel_at(index)
            if channel is None:
                self.yield_soon = True
                continue
            size = channel._landing().size if channel._batched else 0
            channel._batched = False
            if size:
                channel._received(True)
            if not 0 < size < _LONGEST_READ:
                channel._ready(self._poller.events_at(index))
        return self._turn()

    def _channel_at(self, index: int) -> Channel | None:
        fd = self._poller.fd_at(index)
        return self._channels[fd] if fd < len(self._channels) else None

    def _read_together(self, batch: Batch, count: int) -> int:
        """Where this brings nothing, or perhaps not everything, the channel goes on to read by itself."""
        for index in range(count):
            channel = self._channel_at(index)
            if channel is None or not channel._short_messages or channel.inbox.size:
                continue
            if self._poller.events_at(index) == _IN:
                channel._batched = True
                batch.add_read(channel.fd, channel._landing())
        return batch.read()

    def _turn(self) -> int:
        self._awake = True
        while self._first_actor is not None or self._first_touched is not None:
            self._run_actors()
            self._flush_touched()
        self._awake = False
        return 0

    def _run_actors(self) -> int:
        while self._first_actor is not None:
            actor = self._first_actor
            self._first_actor = actor._next_actor
            if self._first_actor is None:
                self._last_actor = None
            actor._next_actor, actor._scheduled = None, False
            try:
                actor.run()
            except Exception as error:
                actor.crashed(error)
        return 0

    def _flush_touched(self) -> int:
        channel = self._first_touched
        if self.batch is not None:
            while channel is not None:
                unsent = channel._to_send()
                if unsent.size and not channel.broken:
                    self.batch.add(channel.fd, unsent)
                channel = channel._next_touched
            self.batch.send()
        while self._first_touched is not None:
            channel = self._first_touched
            self._first_touched = channel._next_touched
            if self._first_touched is None:
                self._last_touched = None
            channel._next_touched, channel._touched = None, False
            channel.flush()
        return 0
