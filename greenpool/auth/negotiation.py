"""A client's first packets, up to and including the one that says who it is."""

import logging
import socket
import ssl
from functools import lru_cache

from greenpool.auth.tls import ALPN, ClientTls, describe_failure
from greenpool.errors import PgError
from greenpool.net.stream import Stream
from greenpool.wire import backend
from greenpool.wire.codec import violation
from greenpool.wire.frontend import CANCEL_CODE, GSSENC_CODE, PROTOCOL_3_0, SSL_CODE
from greenpool.wire.startup import MAX_STARTUP_BYTES, CancelRequest, Startup, read_cancel, read_startup

__all__ = ["CancelRequest", "Startup", "negotiate"]

log = logging.getLogger(__name__)

_TLS_HANDSHAKE = b"\x16"
_USUAL_BYTES = 512
_read_usual_startup = lru_cache(maxsize=256)(read_startup)  # a program sends the same packet each time


def negotiate(stream: Stream, tls: ClientTls | None) -> Startup | CancelRequest | None:
    """None if the client went away, as port probes do. With TLS, `stream.sock` is a new object afterwards."""
    try:
        return _negotiate(stream, tls)
    except ssl.SSLError as error:
        if not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
            log.info("could not accept a TLS connection: %s", describe_failure(error))
    except OSError:
        pass
    return None


def _negotiate(stream: Stream, tls: ClientTls | None) -> Startup | CancelRequest:
    may_ask = {SSL_CODE, GSSENC_CODE}  # each once, and neither inside TLS
    if tls is not None and stream.sock.family == socket.AF_UNIX:  # where PostgreSQL has no TLS either
        tls = None
    if tls is not None and not stream.buffered and stream.sock.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE:
        # Without ALPN, a client of some other protocol could be steered here.
        if tls.accept(stream).selected_alpn_protocol() != ALPN:
            raise violation("received direct SSL connection request without ALPN protocol negotiation extension")
        may_ask.clear()
    while True:
        code, body = _read_packet(stream)
        if code == CANCEL_CODE:
            return read_cancel(body)
        if code not in may_ask:
            return _startup(stream, code, body)
        may_ask.remove(code)
        if stream.buffered:
            # Anyone on the path could have added them, and they would pass for the client's own.
            raise violation("received unencrypted data after an encryption request")
        if code == SSL_CODE and tls is not None:
            stream.send(b"S")
            tls.accept(stream)
            may_ask.clear()
        else:
            stream.send(b"N")


def _read_packet(stream: Stream) -> tuple[int, bytes]:
    word = stream.read(4)
    length = int.from_bytes(word, "big") - 4
    if not 4 <= length <= MAX_STARTUP_BYTES:
        if word.startswith(_TLS_HANDSHAKE):
            raise violation("invalid length of startup packet", "It looks like a TLS handshake, but ssl is off.")
        raise violation(
            "invalid length of startup packet", f"It claims {length} bytes, of at most {MAX_STARTUP_BYTES}."
        )
    packet = stream.read(length)
    return int.from_bytes(packet[:4], "big"), packet[4:]


def _startup(stream: Stream, version: int, body: bytes) -> Startup:
    major, minor = divmod(version, 1 << 16)
    if major != 3:
        text = f"unsupported frontend protocol {major}.{minor}: server supports 3.0 to 3.0"
        raise PgError("0A000", text, severity="FATAL")
    startup = _read_usual_startup(body) if len(body) <= _USUAL_BYTES else read_startup(body)
    if minor or startup.extensions:
        stream.send(backend.negotiate_protocol_version(PROTOCOL_3_0, startup.extensions))
    return startup
