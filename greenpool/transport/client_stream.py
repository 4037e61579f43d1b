"""A client's connection while it logs in. It is a channel from the start, so a login costs no socket of gevent's."""

import socket
from collections.abc import Callable

from greenpool.net.stream import Stream
from greenpool.transport.channel import Channel, Loop
from greenpool.transport.waiting import Sleeper

_PEEK = int(socket.MSG_PEEK)


class ChannelSocket(Sleeper):
    """It has those of a blocking socket's methods that a login needs."""

    def __init__(self, loop: Loop, fd: int, family: int) -> None:
        Sleeper.__init__(self, loop)
        self.family = family
        self.begin: Callable[[], None] | None = None  # called at the first news
        self.channel = Channel(loop, fd)
        self.channel.actor = self

    def run(self) -> int:
        if self.begin is None:
            return Sleeper.run(self)
        begin, self.begin = self.begin, None
        self._loop.yield_soon = True
        begin()
        return 0

    def recv(self, size: int, flags: int = 0) -> bytes:
        channel = self.channel
        while not (held := channel.inbox.size):
            if channel.ended:
                return b""
            self.sleep()
        data = channel.inbox.peek(0, min(size, held))
        if flags != _PEEK:
            channel.inbox.drop(len(data))
            channel.touch()
        return data

    def sendall(self, data: bytes) -> None:
        channel = self.channel
        channel.outbox.append(data)
        channel.flush()  # at once, since the loop's turn may hold other clients' handshakes
        while channel.full() and not channel.broken:
            self.sleep()

    def getsockopt(self, level: int, option: int, size: int) -> bytes:
        sock = socket.SocketType(self.family, socket.SOCK_STREAM, 0, self.channel.fd)
        try:
            return sock.getsockopt(level, option, size)
        finally:
            sock.detach()

    def fileno(self) -> int:
        return self.channel.fd

    def detach(self) -> int:
        return self.channel.detach()

    def close(self) -> None:
        self.channel.actor = None
        self.channel.close()


class ClientStream(Stream):
    __slots__ = ("raw",)

    def __init__(self, raw: ChannelSocket) -> None:
        Stream.__init__(self, raw)
        self.raw = raw  # beneath TLS, if there is that

    def hand_over(self) -> Channel:
        """The channel for what follows the login, with all that has yet to be read or sent. It has no actor."""
        channel, ahead = self.raw.channel, self.leftover()
        channel.actor = None
        if not self.tls and not ahead:
            return channel
        unread = channel.inbox.peek(0, channel.inbox.size)
        channel.inbox.drop(len(unread))
        if not self.tls:
            channel.inbox.append(ahead + unread)
            return channel
        self.sock.take_back(unread, channel.outbox.peek(0, channel.outbox.size))
        return Channel(channel.loop, self.sock, ahead)
