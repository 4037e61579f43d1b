"""A connection between two instances, which carries JSON arrays over TLS.

Each side first sends "GPFL" and the protocol's version in the clear, so that any two releases can tell why they do not
understand each other. The side that connected is then the TLS *server*. A server shows its certificate first, and so a
stranger who connects to fleet_port gets nothing against which to test guesses of wd_authkey.
"""

import json
import socket
import ssl
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gevent
from gevent.event import Event

from greenpool.cluster.peers.tls import context_for
from greenpool.net.stream import Disconnected, Stream

VERSION = 2  # raise it only for a change that an older release would misread
MAX_MESSAGE = 1 << 20
TIMEOUT = 3.0  # then the connection is given up: TCP's own pauses would outlast a cut by many seconds
BACKLOG = 1024  # messages that may wait for one peer
_MAGIC = b"GPFL"
_UNREADABLE = "it sent a message that this release cannot read"
_OUR_CERTIFICATE_REFUSED = ("TLSV1_ALERT_DECRYPT_ERROR", "TLSV1_ALERT_UNKNOWN_CA")


class Rejected(ConnectionError):
    """The other side is not an instance of this fleet."""


def pack(*fields: Any) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


class PeerConnection:
    """Sending never waits. A peer that does not keep up is disconnected, and so learns that it has missed messages."""

    def __init__(self, sock: socket.socket, tls: ssl.SSLSocket) -> None:
        self._sock, self._stream = sock, Stream(tls)
        self._queue: deque[bytes] = deque()
        self._queued = Event()

    def send(self, message: bytes) -> None:
        if len(self._queue) >= BACKLOG:
            self.disconnect()
            return
        self._queue.append(len(message).to_bytes(4, "big") + message)
        self._queued.set()

    def receive(self) -> list[Any]:
        """Raises OSError."""
        length = int.from_bytes(self._stream.read(4), "big")
        if length > MAX_MESSAGE:
            raise Rejected(f"it announces a message of {length} bytes")
        data = self._stream.read(length)
        with suppress(ValueError, RecursionError):
            if isinstance(message := json.loads(data), list) and message:
                return message
        raise Rejected(_UNREADABLE)

    def disconnect(self) -> None:
        with suppress(OSError):  # not on the SSLSocket, which would hand its reader raw bytes from then on
            self._sock.shutdown(socket.SHUT_RDWR)

    def keep_writing(self) -> None:
        with suppress(OSError):
            while self._queued.wait():
                self._queued.clear()
                messages, self._queue = self._queue, deque()
                self._stream.send(b"".join(messages))
        self.disconnect()


@contextmanager
def authenticated(sock: socket.socket, secret: bytes, outgoing: bool) -> Iterator[PeerConnection]:
    """Gives the connection once the other side has proved that it has the secret. Raises OSError."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.settimeout(TIMEOUT)
    context = context_for(secret, outgoing)
    with context.wrap_socket(sock.dup(), server_side=outgoing, do_handshake_on_connect=False) as tls:
        with gevent.Timeout(TIMEOUT, TimeoutError("timed out")):
            _compare_versions(sock)
            _shake_hands(tls)
        connection = PeerConnection(sock, tls)
        writer = gevent.spawn(connection.keep_writing)
        try:
            yield connection
        except (ValueError, TypeError):  # from taking a message apart
            raise Rejected(_UNREADABLE) from None
        finally:
            writer.kill()


def _compare_versions(sock: socket.socket) -> None:
    ours, theirs = _MAGIC + bytes([VERSION]), b""
    sock.sendall(ours)
    while len(theirs) < len(ours):  # what follows is for TLS to read
        if not (chunk := sock.recv(len(ours) - len(theirs))):
            raise Disconnected
        theirs += chunk
    if not theirs.startswith(_MAGIC):
        raise Rejected("it is not greenpool's fleet_port")
    if theirs != ours:
        versions = f"it speaks version {theirs[-1]} of the protocol, and this release version {VERSION}"
        raise Rejected(f"{versions}; run the same release on every instance")


def _shake_hands(tls: ssl.SSLSocket) -> None:
    try:
        tls.do_handshake()
    except ssl.SSLError as error:
        reason = getattr(error, "reason", None)
        if isinstance(error, ssl.SSLCertVerificationError) or reason in _OUR_CERTIFICATE_REFUSED:
            raise Rejected("it has another wd_authkey or wd_etcd_prefix") from None
        if isinstance(error, ssl.SSLEOFError):
            raise Disconnected from None
        raise Rejected(f"the TLS handshake failed ({reason or error})") from None
