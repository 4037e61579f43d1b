"""Messages and framing."""

import socket
from contextlib import suppress

import pytest

from greenpool.errors import PgError
from greenpool.net import Peer
from greenpool.net.stream import Disconnected, Stream
from greenpool.wire import backend, frontend
from greenpool.wire.codec import decode, split_messages
from tests.fuzz.mutation import FUZZ_SCALE, mutate, seeded
from tests.support.client import Client, kinds


class Trickle:
    """A socket that gives out a few bytes at a time."""

    def __init__(self, data, size):
        self.data, self.size = data, size

    def recv(self, count):
        count = min(count, self.size)
        chunk, self.data = self.data[:count], self.data[count:]
        return chunk


def test_postgresql_takes_our_messages_and_we_build_its_replies(cluster):
    with Client(cluster.primary) as client:
        replies = client.exchange(
            frontend.parse("s", "SELECT $1 AS a, $2::int4 AS b", [25]),
            frontend.describe("S", "s"),
            frontend.bind("p", "s", [None, b"\0\0\0\7"], [0, 1], [0, 1]),
            frontend.describe("P", "p"),
            frontend.execute("p"),
            frontend.close("S", "s"),
            frontend.SYNC,
        )
    ours = [
        backend.PARSE_COMPLETE,
        backend.parameter_description([25, 23]),
        backend.row_description(["a", ("b", 23)]),
        backend.BIND_COMPLETE,
        backend.row_description(["a", ("b", 23)], [0, 1]),
        backend.data_row([None, b"\0\0\0\7"]),
        backend.command_complete("SELECT 1"),
        backend.CLOSE_COMPLETE,
        backend.ready_for_query(),
    ]
    assert kinds(replies) == "1tT2TDC3Z"
    assert [reply.body for reply in replies] == [body for _, body in split_messages(b"".join(ours))]
    assert backend.read_data_row(replies[5].body) == [None, b"\0\0\0\7"]
    assert backend.read_row_description(replies[2].body) == [("a", 25), ("b", 23)]


def test_a_servers_error_keeps_every_field_on_its_way_through(cluster):
    with Client(cluster.primary) as client:
        original = client.exchange(frontend.query("SELECT lower(1)"))[0].body
    assert backend.error_response(backend.read_error(original))[5:] == original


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
    with socket.socket() as sock:
        assert Peer.accepted(sock, ("::ffff:10.0.0.1", 5, 0, 0)) == Peer("10.0.0.1", 5)
        assert str(Peer.accepted(sock, ("fe80::1%lo", 5, 0, 1)).ip) == "fe80::1"
        assert Peer.accepted(sock, "").is_local
