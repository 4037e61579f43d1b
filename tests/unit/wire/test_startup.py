"""Start-up packets, read by us and by PostgreSQL."""

from contextlib import suppress

import pytest

from greenpool.auth.negotiation import CancelRequest, Startup, negotiate
from greenpool.errors import PgError
from greenpool.net.stream import Stream
from greenpool.wire import frontend
from greenpool.wire.startup import read_startup
from tests.support.mutation import FUZZ_SCALE, mutate, seeded

HELLO = frontend.startup({"user": "ann"})


class Caller:
    """A socket on which each packet arrives by itself."""

    def __init__(self, *packets):
        self.packets, self.heard = list(packets), b""

    def recv(self, count):
        return self.packets.pop(0) if self.packets else b""

    def sendall(self, data):
        self.heard += data


def read(**parameters):
    return read_startup(frontend.startup({"user": "postgres", **parameters})[8:])


def test_names_are_cut_and_defaulted_as_the_server_does():
    startup = read(user="u" * 70, database="")
    assert startup.user == startup.database == "u" * 63


@pytest.mark.parametrize(("word", "meaning"), [("ON", "true"), ("y", "true"), ("0", None), ("database", "database")])
def test_replication_has_one_spelling(word, meaning):
    assert read(replication=word).replication == meaning


def test_encryption_is_declined_once_of_each_kind():
    caller = Caller(frontend.GSSENC_REQUEST, frontend.SSL_REQUEST, HELLO)
    assert (negotiate(Stream(caller), None).user, caller.heard) == ("ann", b"NN")
    with pytest.raises(PgError, match="unsupported frontend protocol"):
        negotiate(Stream(Caller(frontend.SSL_REQUEST, frontend.SSL_REQUEST)), None)


def test_a_newer_protocol_is_negotiated_down():
    caller = Caller(frontend.startup({"user": "ann", "_pq_.new": "1"}, frontend.PROTOCOL_3_0 + 2))
    startup = negotiate(Stream(caller), None)
    assert (startup.parameters, startup.settings) == ({"user": "ann"}, {})
    assert caller.heard == b"v\0\0\0\x15\0\3\0\0\0\0\0\1_pq_.new\0"


def test_a_cancel_and_a_caller_that_leaves():
    assert negotiate(Stream(Caller(frontend.cancel_request(7, b"abcd"))), None) == CancelRequest(7, b"abcd")
    assert negotiate(Stream(Caller(HELLO[:-1])), None) is None


@pytest.mark.parametrize("packet", [b"GET / HTTP/1.1\r\n", b"\0\0\0\4", frontend.startup({"user": "u" * 10_000})])
def test_a_bad_length_is_refused_at_once(packet):
    with pytest.raises(PgError, match="invalid length"):
        negotiate(Stream(Caller(packet[:4])), None)


def test_fuzzed_packets_give_a_greeting_or_a_clean_error():
    rng = seeded()
    clean = frontend.startup({"user": "ann", "database": "d", "options": r"-c a=b\ c --d-e=f", "replication": "on"})
    greeted = 0
    for _ in range(5000 * FUZZ_SCALE):
        body = mutate(rng, clean[4:], [b"\\", b" ", b"-", b"=", b"_pq_."])
        with suppress(PgError):
            greeting = negotiate(Stream(Caller((len(body) + 4).to_bytes(4) + body)), None)
            if isinstance(greeting, Startup):
                greeted += 1
                assert greeting.user and read_startup(frontend.startup(greeting.parameters)[8:]).user == greeting.user
    assert greeted > 100
