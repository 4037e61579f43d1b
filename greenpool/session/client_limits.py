"""The limits on clients: max_client_conn, num_init_children with its queue, and those for each user and database."""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from gevent.event import Event

from greenpool.config import Config
from greenpool.config.databases import CONSOLE
from greenpool.errors import PgError
from greenpool.ipc.bus import Bus, BusError
from greenpool.ipc.client_counts import Name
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
    error: PgError | None = None  # it is to give up

    def refuse(self, error: PgError) -> None:
        self.error = error
        self.turn.set()


class ClientLimits:
    def __init__(self, config: Config, shared: Shared, bus: Bus, index: int) -> None:
        self.config = config
        self._counts = shared.client_counts
        self._workers, self._clock, self._bus, self._index = shared.workers, shared.clock, bus, index
        self._logged = 0
        self.queue: deque[Queued] = deque()

    def take(self, identity: Identity, check: Callable[[], None]) -> None:
        """Count a client in, waiting if Pgpool would. `check` raises when it is no longer worth waiting."""
        options, counted = self.config.pool_options(identity.database, identity.user), []
        limits = {
            ("database", identity.database): ("max_db_client_connections", options.max_db_client_connections),
            ("user", identity.user): ("max_user_client_connections", options.max_user_client_connections),
        }
        try:
            # First, so that a user who is at its own limit gets no place in the queue.
            for name, (parameter, limit) in limits.items():
                if fits := self._counts.add(self._index, name):
                    counted.append(name)
                if limit and (not fits or self._counts.total(name) > limit):
                    raise _too_many(f'{parameter} of the {name[0]} "{name[1]}"', limit)
            self._take_place(identity, check)
        except BaseException:
            self._uncount(counted)
            raise

    def _take_place(self, identity: Identity, check: Callable[[], None]) -> None:
        settings, workers = self.config.settings, self._workers
        if not identity.takes_child:
            if not workers.admit(self._index, False, settings.max_client_conn):
                raise _too_many("max_client_conn", settings.max_client_conn)
            return
        limit = settings.num_init_children - settings.reserved_connections
        if workers.first_in_queue() is None and workers.admit(self._index, True, limit):
            return
        if settings.reserved_connections:
            raise _too_many("num_init_children less reserved_connections", limit)
        self._wait(Queued(identity, self._clock.now()), limit, check)

    def force(self, identity: Identity) -> None:
        """Count in a client that no limit applies to, or that another worker had counted."""
        self._workers.admit(self._index, identity.takes_child, None)
        for name in _names(identity):
            self._counts.add(self._index, name)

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
                if place.error is not None:
                    raise place.error
                check()
        finally:
            self.queue.remove(place)
            self._publish()
            self._call_next()

    def _publish(self) -> None:
        self._workers.queue(self._index, len(self.queue), self.queue[0].since if self.queue else 0)

    def leave(self, identity: Identity) -> None:
        self._workers.dismiss(self._index, identity.takes_child)
        self._uncount(_names(identity))
        if identity.takes_child:
            self._call_next()

    def _uncount(self, names: list[Name]) -> None:
        for name in names:
            self._counts.remove(name)

    def _call_next(self) -> None:
        if (first := self._workers.first_in_queue()) is not None:
            with suppress(BusError):
                self._bus.cast(first, "client_left")

    def wake_first(self) -> None:
        if self.queue:
            self.queue[0].turn.set()


def _names(identity: Identity) -> list[Name]:
    """An administrator must get in however many clients that user has."""
    database = "database", identity.database
    return [database] if identity.database == CONSOLE else [database, ("user", identity.user)]


def _too_many(name: str, limit: int) -> PgError:
    text = f"sorry, too many clients already: {name} is {limit}"
    return PgError("53300", text, hint="Close clients that are not needed, or raise the limit.", severity="FATAL")
