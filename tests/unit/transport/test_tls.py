"""TLS connections in the relay's loop, against Python's own ssl sockets."""

import os
import random
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import gevent
import pytest

from greenpool.native.io_uring import Batch
from greenpool.net.stream import Stream
from greenpool.transport.channel import Actor, Channel, Loop
from tests.support.pki import AUTHORITY, TLS, TLS_FILES


class Echo(Actor):
    def __init__(self, channel):
        super().__init__()
        self.channel, channel.actor = channel, self
        channel.loop.schedule(self)

    def run(self):
        if not self.channel.full():
            self.channel.inbox.move_to(self.channel.outbox, self.channel.inbox.size)
        return self.channel.touch()


def until(condition):
    with gevent.Timeout(60):
        while not condition():
            gevent.sleep(0.005)


@pytest.fixture(params=[False, True], ids=["alone", "batched"])
def loop(request):
    loop = Loop()
    with suppress(OSError):  # a kernel may forbid io_uring
        loop.batch = Batch() if request.param else None
    yield loop
    gevent.get_hub().destroy(destroy_loop=True)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as threads:
        yield threads


@pytest.fixture
def pair(tmp_path, threads):
    """Makes our side of a connection, as a login has it, and the client's."""
    for name, text in TLS_FILES.items():
        (tmp_path / name).write_text(text)
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    server.load_cert_chain(tmp_path / TLS["ssl_cert"], tmp_path / TLS["ssl_key"])
    client.load_verify_locations(cadata=AUTHORITY.cert)
    made = []

    def make():
        ours, theirs = socket.socketpair()
        theirs.settimeout(60)
        shaking = threads.submit(client.wrap_socket, theirs, server_hostname="localhost")
        stream = Stream(ours)
        stream.start_tls(server)
        made.extend([stream, shaking.result()])
        return made[-2:]

    yield make
    for each in made:
        each.close()


def converse(sock, seed):
    draw = random.Random(seed)
    for _ in range(40):
        sent, heard = draw.randbytes(draw.choice((1, 50, 1066, 1067, 16_384, 16_385, 150_000))), b""
        sock.sendall(sent)
        while len(heard) < len(sent):
            heard += sock.recv(1 << 16)
        assert heard == sent


def test_messages_of_every_size_come_back_whole(loop, pair, threads):
    pairs = [pair() for _ in range(6)]
    channels = [Echo(Channel(loop, stream.sock)).channel for stream, _ in pairs]
    talks = [threads.submit(converse, theirs, seed) for seed, (_, theirs) in enumerate(pairs)]
    until(lambda: all(talk.done() for talk in talks))
    assert [talk.exception() for talk in talks] == [None] * 6
    for channel in channels:
        channel.close()


def test_what_a_login_has_read_ahead_is_not_lost(loop, pair):
    stream, theirs = pair()
    for part in (b"login", b"query", b"x" * 16_384):  # the first read ends inside the last record
        theirs.sendall(part)
    assert stream.read(5) == b"login"
    channel = Channel(loop, stream.sock, stream.leftover())
    until(lambda: channel.inbox.size == 5 + 16_384)
    assert channel.inbox.peek(0, 6) == b"queryx"
    channel.close()


def test_the_outbox_is_empty_only_when_all_is_sent(loop, pair, threads):
    stream, theirs = pair()
    channel = Channel(loop, stream.sock)
    channel.write(bytes(4_000_000))
    reading = threads.submit(theirs.makefile("rb").read)
    until(lambda: not channel.outbox.size)
    channel.close()
    assert len(reading.result()) == 4_000_000


def test_a_record_that_was_tampered_with_ends_the_connection(loop, pair):
    stream, theirs = pair()
    channel = Channel(loop, stream.sock)
    theirs.sendall(b"good")
    os.write(theirs.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
    until(lambda: channel.ended)
    assert channel.inbox.peek(0, channel.inbox.size) == b"good"
    channel.close()
