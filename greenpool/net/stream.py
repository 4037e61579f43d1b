"""Whole messages over a blocking (gevent) socket, for logins and for our own queries.

A stream has no timers of its own: the caller puts one deadline around the whole conversation.
"""

import ssl
from typing import Any

from greenpool.net.tls_socket import TlsSocket
from greenpool.wire.codec import HEADER, violation

DEFAULT_LIMIT = 1 << 20
_READ_SIZE = 16_384
_LARGEST_READ = 1 << 18


class Disconnected(ConnectionError):
    """The other side closed the connection."""

    def __init__(self, text: str = "the connection was closed by the other side") -> None:
        super().__init__(text)


class Stream:
    __slots__ = ("_buffer", "_position", "channel_binding", "sock", "tls")

    def __init__(self, sock: Any, ahead: bytes = b"") -> None:
        self.sock = sock
        self.tls = False  # if so, `sock` is a TlsSocket
        self.channel_binding: bytes | None = None  # the hash of the certificate that the TLS server showed
        self._buffer = ahead
        self._position = 0

    def start_tls(self, context: ssl.SSLContext, server_hostname: str | None = None) -> ssl.SSLObject:
        """Shakes hands: as the client of `server_hostname`, or without that as the server."""
        sock = self.sock = TlsSocket(self.sock, context, server_hostname)
        self.tls = True
        sock.do_handshake()
        return sock.ssl

    @property
    def buffered(self) -> int:
        """How many bytes were read ahead."""
        return len(self._buffer) - self._position

    def read(self, count: int) -> bytes:
        """Exactly that many bytes."""
        if self._position + count > len(self._buffer):
            self._fill(count)
        start = self._position
        self._position += count
        return self._buffer[start : self._position]

    def read_message(self, limit: int = DEFAULT_LIMIT) -> tuple[bytes, bytes]:
        """The next message's kind and body. A body above the limit is refused before it is read."""
        kind, length = HEADER.unpack(self.read(HEADER.size))
        if not 0 <= length - 4 <= limit:
            raise violation("invalid message length", f"The message claims {length} bytes; the limit is {limit}.")
        return kind, self.read(length - 4)

    def _fill(self, count: int) -> None:
        """Memory follows what arrives, not what a header claims."""
        if self._position == len(self._buffer):  # usually one read brings it all
            self._buffer, self._position = self.sock.recv(_READ_SIZE), 0
            if not self._buffer:
                raise Disconnected
            if len(self._buffer) >= count:
                return
        data = bytearray(self.leftover())
        try:
            while len(data) < count:
                chunk = self.sock.recv(min(max(count - len(data), _READ_SIZE), _LARGEST_READ))
                if not chunk:
                    raise Disconnected
                data += chunk
        finally:
            self._buffer = bytes(data)

    def send(self, data: bytes) -> None:
        self.sock.sendall(data)

    def leftover(self) -> bytes:
        """Takes the bytes that were read ahead, for whoever reads the socket next."""
        data = self._buffer[self._position :]
        self._buffer, self._position = b"", 0
        return data

    def close(self) -> None:
        self.sock.close()
