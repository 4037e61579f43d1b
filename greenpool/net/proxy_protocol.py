"""HAProxy's PROXY protocol, versions 1 and 2: a load balancer names the client before the client's first byte."""

import re
import socket
import struct
from ipaddress import IPv4Address, IPv6Address

from greenpool.config import Settings
from greenpool.errors import PgError
from greenpool.net.peer import Peer
from greenpool.net.stream import Disconnected, Stream
from greenpool.wire.codec import violation

_V1 = b"PROXY "
_V1_SHORTEST, _V1_LONGEST = 15, 107
_V1_LINE = re.compile(rb"PROXY TCP([46]) ([0-9A-Fa-f:.]+) ([0-9A-Fa-f:.]+) (0|[1-9][0-9]*) (0|[1-9][0-9]*)\r\n")
_V2 = b"\r\n\r\n\0\r\nQUIT\n"
_V2_FIXED = struct.Struct("!12sBBH")
_LOCAL, _PROXY = 0x20, 0x21
_TCP = {0x11: struct.Struct("!4s4xH2x"), 0x21: struct.Struct("!16s16xH2x")}  # the source's address and port


def client_of(stream: Stream, peer: Peer, settings: Settings) -> Peer:
    """The client behind `peer`, if that is a trusted balancer. Raises PgError for a bad header, or OSError.

    Nothing past the header is read, since a TLS handshake may follow, which reads the socket for itself.
    """
    if peer.is_local or not any(peer.ip in network for network in settings.proxy_protocol_from):
        return peer
    header = b""
    while missing := bytes_missing(header):
        if len(header) >= _V1_SHORTEST and header.startswith(_V1):  # a line: look ahead for its end
            ahead = stream.sock.recv(_V1_LONGEST - len(header), socket.MSG_PEEK)
            missing = ahead.find(b"\n") + 1 or max(len(ahead), 1)
        if not (chunk := stream.sock.recv(missing)):
            raise Disconnected
        header += chunk
    return read_header(header) or peer


def bytes_missing(start: bytes) -> int:
    """How many more bytes certainly belong to the header that begins so; 0 once it is whole."""
    if _V1.startswith(start[: len(_V1)]):
        if b"\n" in start:
            return 0
        if len(start) >= _V1_LONGEST:
            raise _invalid(f"Its line does not end within {_V1_LONGEST} bytes.")
        return max(_V1_SHORTEST - len(start), 1)
    if not _V2.startswith(start[: len(_V2)]):
        raise PgError(
            "08P01",
            "the connection does not begin with a PROXY header",
            "It comes from an address in proxy_protocol_from.",
            "Have the load balancer send the header (send-proxy in HAProxy), or connect from another address.",
            severity="FATAL",
        )
    length = _V2_FIXED.unpack_from(start)[3] if len(start) >= _V2_FIXED.size else 0
    return _V2_FIXED.size + length - len(start)


def read_header(header: bytes) -> Peer | None:
    """None if the balancer names no TCP client, as in its own health checks."""
    return _read_line(header) if header.startswith(_V1) else _read_block(header)


def _read_line(line: bytes) -> Peer | None:
    if line.startswith((b"PROXY UNKNOWN ", b"PROXY UNKNOWN\r")) and line.endswith(b"\r\n"):
        return None
    if found := _V1_LINE.fullmatch(line):
        kind = IPv4Address if found[1] == b"4" else IPv6Address
        try:
            source, _ = kind(found[2].decode()), kind(found[3].decode())
        except ValueError:
            raise _invalid(f"Its addresses are not IPv{found[1].decode()} addresses.") from None
        if max(int(found[4]), int(found[5])) < 1 << 16:
            return _peer(source, int(found[4]))
    raise _invalid("Its line is not of the form of version 1.")


def _read_block(block: bytes) -> Peer | None:
    _, command, transport, length = _V2_FIXED.unpack_from(block)
    if command == _LOCAL:
        return None
    if command != _PROXY:
        raise _invalid(f"It has version {command >> 4} and command {command & 15}.")
    if transport >> 4 > 3 or transport & 15 > 2:
        raise _invalid(f"It has address family {transport >> 4} and transport {transport & 15}.")
    # A client of the balancer's Unix socket is not a client of ours, and must not meet pool_hba.conf's local rules.
    if (addresses := _TCP.get(transport)) is None:
        return None
    if length < addresses.size:
        raise _invalid(f"Its addresses take {addresses.size} bytes, and it has {length}.")
    source, port = addresses.unpack_from(block, _V2_FIXED.size)
    return _peer(IPv4Address(source) if len(source) == 4 else IPv6Address(source), port)


def _peer(address: IPv4Address | IPv6Address, port: int) -> Peer:
    """An IPv4 client of a dual-stack balancer must still meet the IPv4 rules."""
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return Peer(str(mapped or address), port)


def _invalid(detail: str) -> PgError:
    return violation("invalid PROXY header", detail)
