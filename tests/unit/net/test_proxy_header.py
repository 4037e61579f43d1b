"""The PROXY header, held to HAProxy's specification (doc/proxy-protocol.txt, sections 2.1 and 2.2)."""

import socket
import struct
from ipaddress import ip_address, ip_network

import pytest

from greenpool.config import Settings
from greenpool.errors import PgError
from greenpool.net.peer import Peer
from greenpool.net.proxy_protocol import client_of
from greenpool.net.stream import Disconnected, Stream
from tests.support.mutation import FUZZ_SCALE, mutate, seeded

BALANCER = Peer("192.0.2.30", 40000)
SETTINGS = Settings().replace(proxy_protocol_from=(ip_network("192.0.2.24/29"), ip_network("2001:db8::30")))
AFTER = b"\x16\x03\x01 what the client sends\n"
LONG = ":".join(["ffff"] * 8)


def block(command=0x21, transport=0x11, body=b""):
    return b"\r\n\r\n\0\r\nQUIT\n" + struct.pack("!BBH", command, transport, len(body)) + body


def addresses(source, destination, port=5000):
    return ip_address(source).packed + ip_address(destination).packed + struct.pack("!HH", port, 9999)


V4 = addresses("198.51.100.7", "192.0.2.30")
GOOD = {
    b"PROXY TCP4 198.51.100.7 192.0.2.30 5000 9999\r\n": Peer("198.51.100.7", 5000),
    b"PROXY TCP4 255.255.255.255 255.255.255.255 65535 0\r\n": Peer("255.255.255.255", 65535),
    b"PROXY TCP6 2001:DB8:0::7 ::1 5000 9999\r\n": Peer("2001:db8::7", 5000),
    b"PROXY TCP6 ::ffff:198.51.100.7 ::1 5000 9999\r\n": Peer("198.51.100.7", 5000),
    f"PROXY TCP6 {LONG} {LONG} 65535 65535\r\n".encode(): Peer(LONG, 65535),
    b"PROXY UNKNOWN\r\n": BALANCER,
    f"PROXY UNKNOWN {LONG} {LONG} 65535 65535\r\n".encode(): BALANCER,  # 107 bytes, the longest
    block(body=V4): Peer("198.51.100.7", 5000),
    block(body=V4 + b"\x04\x01\x00" + bytes(256)): Peer("198.51.100.7", 5000),  # further fields are skipped
    block(transport=0x21, body=addresses("2001:db8::7", "::1")): Peer("2001:db8::7", 5000),
    block(transport=0x21, body=addresses("::ffff:198.51.100.7", "::1")): Peer("198.51.100.7", 5000),
    block(command=0x20, transport=0): BALANCER,  # a health check
    block(command=0x20, transport=0xFF, body=V4): BALANCER,  # its family is ignored, but not its length
    block(transport=0): BALANCER,
    block(transport=0x12, body=V4): BALANCER,  # UDP
    block(transport=0x31, body=bytes(216)): BALANCER,  # never taken for a client of our own Unix socket
}
BAD = [
    b"PROXY TCP4 198.51.100.007 192.0.2.30 5000 9999\r\n",
    b"PROXY TCP4 198.51.100.7 192.0.2.30 05000 9999\r\n",
    b"PROXY TCP4 198.51.100.7 192.0.2.30 65536 9999\r\n",
    b"PROXY TCP4 198.51.100.7 192.0.2.30 5000 9999\n",
    b"PROXY TCP4 198.51.100.7 192.0.2.30 5000 9999 \r\n",
    b"PROXY TCP4  198.51.100.7 192.0.2.30 5000 9999\r\n",
    b"PROXY TCP4 198.51.100.7 ::1 5000 9999\r\n",
    b"PROXY TCP6 198.51.100.7 192.0.2.30 5000 9999\r\n",
    b"PROXY TCP6 fe80::1%eth0 ::1 5000 9999\r\n",
    b"PROXY UDP4 198.51.100.7 192.0.2.30 5000 9999\r\n",
    b"PROXY UNKNOWNS\r\n",
    b"PROXY UNKNOWN " + b"x" * 92 + b"\r\n",  # 108 bytes
    b"proxy TCP4 198.51.100.7 192.0.2.30 5000 9999\r\n",
    block(command=0x11, body=V4),
    block(command=0x22, body=V4),
    block(transport=0x41, body=V4),
    block(transport=0x13, body=V4),
    block(body=V4[:-1]),
    block(transport=0x21, body=V4),
]


class Wire:
    """A socket on which the bytes arrive `step` at a time."""

    def __init__(self, data, step):
        self.data, self.step = data, step

    def recv(self, count, flags=0):
        chunk = self.data[: min(count, self.step)]
        self.data = self.data if flags & socket.MSG_PEEK else self.data[len(chunk) :]
        return chunk


def read(data, step=1 << 20, peer=BALANCER):
    wire = Wire(data, step)
    return client_of(Stream(wire), peer, SETTINGS), wire.data


@pytest.mark.parametrize("header", GOOD)
def test_a_header_names_the_client_and_nothing_after_it_is_read(header):
    assert {read(header + AFTER, step) for step in (1, 2, 7, 16, 1 << 20)} == {(GOOD[header], AFTER)}
    assert read(header) == (GOOD[header], b""), "it must not wait for more"


@pytest.mark.parametrize("header", BAD)
def test_what_does_not_match_exactly_is_refused(header):
    with pytest.raises(PgError, match="PROXY header") as caught:
        read(header + AFTER)
    assert (caught.value.sqlstate, caught.value.severity) == ("08P01", "FATAL")


def test_a_client_that_sends_no_header_is_told_at_once():
    with pytest.raises(PgError, match="does not begin with a PROXY header"):
        read(struct.pack("!ii", 8, 80877103))  # fewer bytes than any header has


def test_half_a_header_is_a_hang_up():
    for header in GOOD:
        for length in range(len(header)):
            with pytest.raises(Disconnected):
                read(header[:length])


@pytest.mark.parametrize("peer", [Peer("192.0.2.32", 1), Peer("2001:db8::31", 1), Peer()])
def test_nothing_is_read_from_anyone_else(peer):
    assert read(block(body=V4), peer=peer) == (peer, block(body=V4))


def test_a_damaged_header_is_read_alike_however_it_arrives_and_breaks_nothing():
    def outcome(data, step):
        try:
            peer, rest = read(data, step)
        except (PgError, Disconnected):
            return None
        assert peer.ip and 0 <= peer.port < 1 << 16 and data.endswith(rest)
        return peer, rest

    rng, accepted = seeded(), 0
    for _ in range(3000 * FUZZ_SCALE):
        data = mutate(rng, rng.choice(list(GOOD)), [b"\r\n", b"\n", b" ", b"::", b"0"]) + AFTER
        whole = outcome(data, 1 << 20)
        assert whole == outcome(data, rng.randint(1, 20)), data
        accepted += whole is not None
    assert accepted > 100
