"""PCP byte by byte: what later releases of the programs send, and what none should."""

import hashlib
import random
import socket
import struct

import pytest

from greenpool.admin.pcp.server import MAX_STRANGERS
from tests.support.marks import SEED
from tests.support.pcp import HASH, USER, pcp_files


class Raw:
    def __init__(self, instance):
        self.sock = socket.create_connection((instance.host, instance.pcp_port), 30)
        self.reader = self.sock.makefile("rb")

    def ask(self, kind, body=b""):
        self.sock.sendall(kind + struct.pack("!i", len(body) + 4) + body)
        return self.read()

    def read(self):
        """The type and the fields; None at the end."""
        try:
            header = self.reader.read(5)
        except ConnectionResetError:
            return None
        return (header[:1], self.reader.read(int.from_bytes(header[1:]) - 4)) if header else None

    def log_in(self, stored=HASH):
        kind, salt = self.ask(b"M")
        assert (kind, len(salt)) == (b"m", 4)
        inner = hashlib.md5((stored + USER).encode()).hexdigest().encode()
        return self.ask(b"R", f"{USER}\0{hashlib.md5(inner + salt).hexdigest()}\0".encode())


@pytest.fixture
def instance(shared_proxy):
    instance = shared_proxy(memory_cache_enabled=True, authentication_timeout=2, worker_processes=1)
    instance.write("pcp.conf", pcp_files()["pcp.conf"])
    return instance


@pytest.fixture
def dial(instance):
    made = []

    def make(log_in=True):
        made.append(raw := Raw(instance))
        assert not log_in or raw.log_in() == (b"r", b"AuthenticationOK\0")
        return raw

    yield make
    for raw in made:
        raw.reader.close()
        raw.sock.close()


def test_pcp_conf_is_read_at_each_login(instance, dial):
    other = hashlib.md5(b"other").hexdigest()
    assert dial(False).log_in(other)[0] == b"E"
    instance.write("pcp.conf", f"{USER}:{HASH}\nmy plain password\n{USER}:{other}\n")
    assert dial(False).log_in(other)[0] == dial(False).log_in()[0] == b"r"
    assert dial(False).log_in("0" * 32)[0] == b"E"
    assert "pcp.conf:2: is not a user name" in instance.log()
    assert "my plain password" not in instance.log()


@pytest.mark.parametrize("kind", [b"L", b"D", b"T", b"R", b"U", b"Q"])
def test_nothing_is_done_before_a_login(dial, kind):
    raw = dial(log_in=False)
    assert raw.ask(kind, b"1\0")[1].startswith(b"SFATAL\0")
    assert raw.read() is None


def test_both_layouts_of_node_info(instance, dial):
    for layout, count in (("4.4", 13), ("4.3", 12)):
        instance.reload(pcp_node_info_layout=layout)
        raw = dial()
        assert raw.ask(b"I", b"0\0") == (b"i", b"ArraySize\x001\0")
        fields = raw.read()[1].split(b"\0")[1:-1]
        assert len(fields) == count
        assert fields[2:8] == [b"2", b"0", b"up", b"1073741823.500000", b"2", b"primary"]
        assert raw.read() == (b"i", b"CommandComplete\0")


def test_the_requests_that_debians_programs_do_not_send(dial):
    raw = dial()
    raw.sock.sendall(b"F\0\0\0\4")
    for kind, body in ((b"Z", b"c"), (b"G", b""), (b"A", b"client_min_messages\0debug1\0")):
        assert raw.ask(kind, body) == (kind.lower(), b"CommandComplete\0")
    assert b"stderr" in raw.ask(b"V", b"l")[1], "there is no log file to rotate"
    assert raw.ask(b"X") is None


def test_a_bad_request_gets_an_error_and_the_connection_goes_on(dial):
    raw, dice = dial(), random.Random(SEED + 3)
    bodies = [
        b"",
        b"\0",
        b"x\0",
        b"-2\0",
        b"99\0",
        b"9" * 40,
        b"\xff\xfe\0",
        b"[" * 250,
        b'["detach"]',
        b'["detach", "1", 0]',
    ]
    for kind in b"IHPWCDdJjOTtZVAQ":
        for body in [*bodies, b"?" + dice.randbytes(200)]:
            answer = raw.ask(bytes([kind]), body)
            assert answer[1].startswith(b"SERROR\0CXX000\0M"), (chr(kind), body, answer)
    assert raw.ask(b"L") == (b"l", b"CommandComplete\x002\0")


@pytest.mark.parametrize(
    "data", [b"?\0\0\0\4", b"L\0\0\1\4", b"L\0\0\0\0", b"L\xff\xff\xff\xff", b"GET / HTTP/1.0\r\n"]
)
def test_a_bad_frame_ends_the_connection(dial, data):
    raw = dial()
    raw.sock.sendall(data)
    assert raw.read()[1].startswith(b"SFATAL\0")
    assert raw.read() is None


def test_silent_connections_keep_no_operator_out(dial):
    silent = [dial(log_in=False) for _ in range(MAX_STRANGERS + 10)]
    assert dial().ask(b"L")[0] == b"l"
    assert [raw.read() for raw in silent] == [None] * len(silent)
