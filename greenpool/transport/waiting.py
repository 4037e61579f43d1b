"""How a greenlet waits on a channel."""

import select
from collections.abc import Iterator
from contextlib import contextmanager

import gevent
from gevent.hub import Waiter
from gevent.monkey import get_original

from greenpool.transport.channel import Actor, Channel, Loop


class Sleeper(Actor):
    """Stands in as a channel's actor, and wakes the greenlet that waits there."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._waiter: Waiter[None] | None = None

    def run(self) -> int:
        if self._waiter is not None:
            self._loop.yield_soon = True
            self._waiter.switch(None)
        return 0

    def sleep(self) -> None:
        self._waiter = Waiter()
        try:
            self._waiter.get()
        finally:
            self._waiter = None


@contextmanager
def listening(channel: Channel) -> Iterator[Sleeper]:
    before, sleeper = channel.actor, Sleeper(channel.loop)
    channel.actor = sleeper
    try:
        yield sleeper
    finally:
        channel.actor = before
        if before is not None and (channel.inbox.size or channel.ended):
            channel.loop.schedule(before)


def at_most(seconds: float) -> gevent.Timeout:
    """Leaves its block, without an exception, when the time is up."""
    return gevent.Timeout(seconds, False)  # type: ignore[arg-type, unused-ignore]


def wait_for_end(channel: Channel, seconds: float) -> None:
    """Discard what arrives until the peer closes, or the time is up."""
    with listening(channel) as sleeper, at_most(seconds):
        while not channel.ended:
            channel.inbox.drop(channel.inbox.size)
            channel.touch()
            sleeper.sleep()


def has_hung_up(fd: int) -> bool:
    """Whether the peer has closed, even behind bytes that have not been read."""
    poll = get_original("select", "poll")()
    poll.register(fd, select.POLLRDHUP)
    return bool(poll.poll(0))


def close_gently(channel: Channel, seconds: float = 2.0) -> None:
    """Close once the last words are out, or the time is up."""
    channel.actor = None
    channel.flush()
    for _ in range(int(seconds * 50)):
        if not channel.outbox.size:
            break
        gevent.sleep(0.02)
    channel.close()
