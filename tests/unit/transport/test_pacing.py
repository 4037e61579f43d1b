"""While the relay does the sleeping, gevent's work goes on."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import gevent
import pytest
from gevent.socket import wait_read

from greenpool.transport.channel import Actor, Channel, Loop
from tests.support.marks import LACKS


class Echo(Actor):
    def __init__(self, channel):
        super().__init__()
        self.channel, channel.actor = channel, self

    def run(self):
        self.channel.inbox.move_to(self.channel.outbox, self.channel.inbox.size)
        return self.channel.touch()


def chatter(sock, stop):
    echoes = 0
    while not stop.is_set():
        sock.sendall(b"?")
        echoes += sock.recv(1) == b"?"
    return echoes


def until(condition):
    while not condition():
        gevent.sleep(0.01)


def change_places_twice():
    loop, threads, seen = Loop(), ThreadPoolExecutor(1), []
    if loop.hub_set() is None:
        gevent.get_hub().destroy(destroy_loop=True)
        pytest.skip(LACKS["new gevent"])
    (ours, theirs), (reader, writer) = socket.socketpair(), socket.socketpair()
    channel = Channel(loop, ours)
    Echo(channel)
    theirs.settimeout(30)
    with threads, theirs, reader, writer, gevent.Timeout(30):
        for _ in range(2):
            stop = threading.Event()
            echoes = threads.submit(chatter, theirs, stop)
            try:
                until(lambda: loop.leads)
                gevent.spawn_later(0.01, writer.send, b"!")
                wait_read(reader.fileno())
                seen += [reader.recv(1), gevent.get_hub().threadpool.apply(len, ["abc"])]
            finally:
                stop.set()
            until(echoes.done)
            until(lambda: not loop.leads)
            seen.append(echoes.result() > 0)
    channel.close()
    gevent.get_hub().destroy(destroy_loop=True)
    return seen


def test_timers_sockets_and_threads_are_served_whoever_sleeps():
    with ThreadPoolExecutor(1) as apart:  # for a hub of its own
        assert apart.submit(change_places_twice).result() == [b"!", 3, True] * 2
