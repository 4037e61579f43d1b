"""The limits on clients: max_client_conn, and num_init_children with its queue."""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from gevent.event import Event

from greenpool.config import Settings
from greenpool.errors import PgError
from greenpool.ipc.bus import Bus, BusError
from greenpool.ipc.memory import Shared
from greenpool.session.identity import Identity

log = logging.getLogger(__name__)

_LOOK_AGAIN = 0.5
_LOG_EVERY = 10_000_000_000


@dataclass(eq=False, slots=True)
class Queued:
    identity: Identity
    since: int
    turn: Event = field(default_factory=Event)


class ClientLimits:
    def __init__(self, settings: Settings, shared: Shared, bus: Bus, index: int) -> None:
        self.settings = settings
        self._workers, self._clock, self._bus, self._index = shared.workers, shared.clock, bus, index
        self._logged = 0
        self.queue: deque[Queued] = deque()

    def take(self, identity: Identity, check: Callable[[], None]) -> None:
        """Count a client in, waiting if Pgpool would. `check` raises when it is no longer worth waiting."""
        settings, workers = self.settings, self._workers
        if not identity.session_mode:
            if not workers.admit(self._index, False, settings.max_client_conn):
                raise _too_many("max_client_conn", settings.max_client_conn)
            return
        limit = settings.num_init_children - settings.reserved_connections
        if workers.first_in_queue() is None and workers.admit(self._index, True, limit):
            return
        if settings.reserved_connections:
            raise _too_many("num_init_children less reserved_connections", limit)
        self._wait(Queued(identity, self._clock.now()), limit, check)

    def force(self, session_mode: bool) -> None:
        """Count in a client that no limit applies to, or that another worker had counted."""
        self._workers.admit(self._index, session_mode, None)

    def _wait(self, place: Queued, limit: int, check: Callable[[], None]) -> None:
        index = self._index
        if place.since - self._logged > _LOG_EVERY:
            self._logged = place.since
            hint = "Raise it, or use pool_mode = transaction."
            log.warning("clients are waiting, since all %d of num_init_children are taken", limit, extra={"hint": hint})
        self.queue.append(place)
        try:
            self._publish()
            while True:
                first = self.queue[0] is place and self._workers.first_in_queue() == index
                if first and self._workers.admit(index, True, limit):
                    return
                place.turn.wait(_LOOK_AGAIN)
                place.turn.clear()
                check()
        finally:
            self.queue.remove(place)
            self._publish()
            self._call_next()

    def _publish(self) -> None:
        self._workers.queue(self._index, len(self.queue), self.queue[0].since if self.queue else 0)

    def leave(self, session_mode: bool) -> None:
        self._workers.dismiss(self._index, session_mode)
        if session_mode:
            self._call_next()

    def _call_next(self) -> None:
        if (first := self._workers.first_in_queue()) is not None:
            with suppress(BusError):
                self._bus.cast(first, "client_left")

    def wake_first(self) -> None:
        if self.queue:
            self.queue[0].turn.set()


def _too_many(name: str, limit: int) -> PgError:
    text = f"sorry, too many clients already: {name} is {limit}"
    return PgError("53300", text, hint="Close clients that are not needed, or raise the limit.", severity="FATAL")
