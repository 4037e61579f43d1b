"""The connection between instances: only those with the key get a word in, and only once."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from greenpool.cluster.peers.channel import Channel, Rejected, pack
from tests.support.mutation import FUZZ_SCALE, mutate, seeded


class Tape:
    """A socket whose input is `heard`, and whose output gathers in `said`."""

    def __init__(self, heard=b""):
        self.heard, self.said = heard, b""

    def sendall(self, data):
        self.said += data

    def recv(self, count):
        chunk, self.heard = self.heard[:count], self.heard[count:]
        return chunk


def pair(dialler_key=b"key", listener_key=b"key"):
    """Both ends after the greetings, each on a tape from then on."""
    left, right = socket.socketpair()
    with left, right, ThreadPoolExecutor(1) as pool:
        dialled = pool.submit(Channel, left, dialler_key, True)
        ends = (Channel(right, listener_key, False), dialled.result())[::-1]
    for end in ends:
        end._stream.sock = Tape()
    return ends


def said(end, *messages):
    end._stream.sock.said = b""
    end.send(*(pack(*message) for message in messages))
    return end._stream.sock.said


def hear(end, data):
    end._stream.sock.heard += data
    return end.receive()


def test_messages_pass_both_ways_and_cannot_be_read_on_the_way():
    dialler, listener = pair()
    assert hear(listener, sent := said(dialler, ["cancel", "c0ffee42"], ["é", None])) == ["cancel", "c0ffee42"]
    assert listener.receive() == ["é", None] and b"c0ffee42" not in sent
    assert hear(dialler, said(listener, [1])) == [1]


def test_another_key_is_refused():
    dialler, listener = pair(b"another")
    with pytest.raises(Rejected, match="wd_authkey"):
        hear(listener, said(dialler, ["hello"]))


def test_nothing_is_replayed_reflected_skipped_or_carried_to_another_connection():
    for attack in ("replay", "reflect", "skip", "carry"):
        dialler, listener = pair()
        first, second = said(dialler, [1]), said(dialler, [2])
        if attack == "replay":
            hear(listener, first)
        victim = {"reflect": dialler, "carry": pair()[1]}.get(attack, listener)
        with pytest.raises(Rejected):
            hear(victim, second if attack == "skip" else first)


@pytest.mark.parametrize(
    ("greeting", "complaint"), [(b"GET / HTTP/1.1\r\n", "not greenpool's"), (b"GPFL\x02" + bytes(32), "version 2")]
)
def test_another_protocol_is_named(greeting, complaint):
    with pytest.raises(Rejected, match=complaint):
        Channel(Tape(greeting), b"key", False)


def test_a_stranger_cannot_make_us_wait_for_a_large_message():
    with pytest.raises(Rejected, match="announces a message of 65536 bytes"):
        hear(pair()[1], (65536).to_bytes(4, "big"))


def test_a_damaged_message_never_passes():
    rng = seeded()
    for _ in range(200 * FUZZ_SCALE):
        dialler, listener = pair()
        sent = said(dialler, ["call", 1, "stop", "fast"])
        if not (damaged := mutate(rng, sent)).startswith(sent):
            with pytest.raises(OSError):
                hear(listener, damaged)
