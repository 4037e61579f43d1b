"""Messages and framing."""

from contextlib import suppress

import pytest

from greenpool.errors import PgError
from greenpool.net import Peer
from greenpool.net.stream import Disconnected, Stream
from greenpool.wire import backend, frontend
from greenpool.wire.codec import decode
from tests.support.mutation import FUZZ_SCALE, mutate, seeded


class Trickle:
    """A socket that gives out a few bytes at a time."""

    def __init__(self, data, size):
        self.data, self.size = data, size

    def recv(self, count):
        count = min(count, self.size)
        chunk, self.data = self.data[:count], self.data[count:]
        return chunk


def test_text_cannot_add_fields():
    with pytest.raises(PgError):
        frontend.startup({"user": "ann\0options\0-c role=admin"})
    error = backend.read_error(backend.error_response(PgError("28000", "ann\0C00000"))[5:])
    assert (error.sqlstate, error.message) == ("28000", "annC00000")


def test_names_that_are_not_utf8_come_back_unchanged():
    assert backend.parameter_status("a", decode(b"caf\xe9"))[5:] == b"a\0caf\xe9\0"


@pytest.mark.parametrize("size", [1, 3, 7, 10_000])
def test_read_boundaries_do_not_matter(size):
    sock = Trickle(frontend.query("x" * 9000) + frontend.SYNC + b"rest", size)
    stream = Stream(sock)
    assert [stream.read_message(), stream.read_message()] == [(b"Q", b"x" * 9000 + b"\0"), (b"S", b"")]
    assert stream.leftover() + sock.data == b"rest"
    assert stream.leftover() == b""


@pytest.mark.parametrize("length", [0, 3, 105, 2**31, 2**32 - 1])
def test_a_bad_length_is_refused_before_its_body_comes(length):
    with pytest.raises(PgError, match="invalid message length"):
        Stream(Trickle(b"p" + length.to_bytes(4), 5)).read_message(100)


def test_fuzzed_frames_give_messages_or_a_clean_error():
    rng = seeded()
    readers = {
        b"T": backend.read_row_description,
        b"D": backend.read_data_row,
        b"E": backend.read_error,
        b"S": backend.read_parameter_status,
    }
    clean = backend.row_description(["a", "b"]) + backend.data_row(["x", None])
    clean += backend.error_response(PgError("42601", "no", "why")) + backend.parameter_status("a", "b")
    for _ in range(5000 * FUZZ_SCALE):
        data = mutate(rng, clean)
        stream, seen = Stream(Trickle(data, rng.randint(1, 50))), b""
        with suppress(PgError, Disconnected):
            while True:
                kind, body = stream.read_message(1000)
                seen += kind + (len(body) + 4).to_bytes(4) + body
                readers.get(kind, bytes)(body)
        assert data.startswith(seen)


def test_peers():
    assert Peer.accepted(("::ffff:10.0.0.1", 5, 0, 0)) == Peer("10.0.0.1", 5)
    assert str(Peer.accepted(("fe80::1%lo", 5, 0, 1)).ip) == "fe80::1"
    assert Peer.accepted("").is_local
