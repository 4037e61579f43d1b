"""Bytes carried both ways unread, for replication connections."""

from collections.abc import Callable

from greenpool.transport.channel import Actor, Channel


class Tunnel(Actor):
    def __init__(
        self, one: Channel, other: Channel, allowed: Callable[[], bool], finished: Callable[[], object]
    ) -> None:
        self._allowed = allowed
        self._one = one
        self._other = other
        self._finished = finished
        one.actor = other.actor = self
        one.loop.schedule(self)

    def run(self) -> int:
        if not self._allowed() or self._carry(self._one, self._other) | self._carry(self._other, self._one):
            self._finished()
        return 0

    def _carry(self, source: Channel, sink: Channel) -> bool:
        """Returns whether the source has ended and all that it sent has been passed on."""
        if source.inbox.size and not sink.full():
            source.inbox.move_to(sink.outbox, source.inbox.size)
            source.touch()
            sink.touch()
        return source.ended and not source.inbox.size
