"""TLS over a blocking socket, for logins.

OpenSSL is given memory to read and write, and never the descriptor. The relay can then take the connection over, and
read and write it together with the plain ones (native/tls.pyx).
"""

import socket
import ssl
from contextlib import suppress
from typing import Any

RECORD = 16_384  # the most that one record carries


class TlsSocket:
    """It has those of a socket's methods that a login needs."""

    __slots__ = ("_sock", "ended", "family", "incoming", "outgoing", "ssl")

    def __init__(self, sock: socket.socket, context: ssl.SSLContext, server_hostname: str | None = None) -> None:
        """Without `server_hostname`, this is the server's side."""
        self._sock, self.family = sock, sock.family
        self.ended = False  # the peer has ended TLS, or broken it, though its socket may stay open
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.ssl = context.wrap_bio(self.incoming, self.outgoing, server_hostname is None, server_hostname)

    def do_handshake(self) -> None:
        while True:
            try:
                self.ssl.do_handshake()
            except ssl.SSLWantReadError:
                self._flush()
                self._receive()
            except ssl.SSLError:
                with suppress(OSError):
                    self._flush()  # the alert that says why
                raise
            else:
                return self._flush()

    def recv(self, _size: int) -> bytes:
        """All that has arrived in whole records, so that nothing stays where a poll cannot see it. Empty at the end."""
        data = b""
        while not (data or self.ended):
            if not self.incoming.pending and not self._receive():
                break
            try:
                while self.incoming.pending:
                    if not (record := self.ssl.read(RECORD)):
                        self.ended = True
                        break
                    data += record
            except ssl.SSLWantReadError:
                self._flush()
            except ssl.SSLError:
                self.ended = True
                if not data:  # which may say why
                    raise
        return data

    def sendall(self, data: bytes) -> None:
        for start in range(0, len(data), RECORD):
            self.ssl.write(data[start : start + RECORD])
            self._flush()

    def take_back(self, unread: bytes, unsent: bytes) -> None:
        """Records that the socket beneath has buffered. Whoever takes the connection over then finds them here."""
        if unread:
            self.incoming.write(unread)
        self.outgoing.write(unsent + self.outgoing.read())

    def _receive(self) -> bool:
        if data := self._sock.recv(RECORD):
            self.incoming.write(data)
        else:
            self.incoming.write_eof()
        return bool(data)

    def _flush(self) -> None:
        if self.outgoing.pending:
            self._sock.sendall(self.outgoing.read())

    def getsockname(self) -> Any:
        return self._sock.getsockname()

    def getpeername(self) -> Any:
        return self._sock.getpeername()

    def fileno(self) -> int:
        return self._sock.fileno()

    def detach(self) -> int:
        return self._sock.detach()

    def close(self) -> None:
        self._sock.close()
