"""Crowds of listeners, and what each has heard."""

import select
from itertools import count

from tests.support import messages as m
from tests.support.client import END, TIMEOUT, Client, checked

_AT_ONCE = 50


def parts(notification):
    """The sender's process id, the channel and the payload."""
    channel, payload, _ = notification.body[4:].split(b"\0")
    return int.from_bytes(notification.body[:4]), channel, payload


def payloads(replies):
    return [parts(reply)[2].decode() for reply in replies if reply.kind == "A"]


class Crowd:
    """Clients that each listen to one of the channels c0, c1 and so on, where the payloads count up from 0."""

    def __init__(self, target, database, size, channels, **startup):
        self.clients, self.channels = [], channels
        for start in range(0, size, _AT_ONCE):
            self.clients += [Client(target, database, **startup) for _ in range(min(_AT_ONCE, size - start))]
            for number in range(start, len(self.clients)):
                self.clients[number].send(m.query(f"LISTEN c{number % channels}"))
            for client in self.clients[start:]:
                checked(client.until())
        self.heard = [0] * size
        self._numbers = {client.sock.fileno(): number for number, client in enumerate(self.clients)}
        self._poller = select.epoll()
        for descriptor in self._numbers:
            self._poller.register(descriptor, select.EPOLLIN)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._poller.close()
        for client in self.clients:
            client.close()

    def notifying(self, payload):
        """The statement that tells every channel."""
        return f"SELECT pg_notify('c' || n, '{payload}') FROM generate_series(0, {self.channels - 1}) n"

    def read(self, wait):
        """Take in what has come, and fail unless each client's is its next. Returns whether there was any."""
        ready = self._poller.poll(wait)
        for descriptor, _ in ready:
            number = self._numbers[descriptor]
            client = self.clients[number]
            while True:
                reply = client.receive()
                assert reply.kind == "A", f"listener {number} got {reply.fields if reply.kind != END else END}"
                expected = b"c%d" % (number % self.channels), b"%d" % self.heard[number]
                assert parts(reply)[1:] == expected, f"listener {number} got {reply}, and not {expected}"
                self.heard[number] += 1
                if not client.has_buffered():
                    break
        return bool(ready)

    def await_all(self, total):
        while min(self.heard) < total:
            assert self.read(TIMEOUT), f"some listener has heard only {min(self.heard)} of {total}"
        assert max(self.heard) == total

    def notify_during(self, sender, is_over, ahead=3):
        """Commit notifications without a pause until `is_over()`, and then wait until all have heard them."""
        for payload in count(max(self.heard)):
            finished = is_over()
            sender.query(self.notifying(payload))
            while min(self.heard) + ahead <= payload:
                assert self.read(TIMEOUT), f"some listener has heard only {min(self.heard)} of {payload + 1}"
            if finished:
                self.await_all(payload + 1)
                return
