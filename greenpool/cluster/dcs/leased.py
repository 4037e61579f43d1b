"""What the watchdog and etcd have in common as a DCS: each member serves writes only under a lease."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import gevent
from gevent.event import Event

from greenpool.cluster.dcs.base import Dcs
from greenpool.config import Config
from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared

log = logging.getLogger(__name__)

SECOND = 1_000_000_000


class LeasedDcs(Dcs):
    def __init__(self, config: Config, shared: Shared, bus: Bus) -> None:
        self._settings, self._shared, self._bus = config.settings, shared, bus
        self._tasks: list[gevent.Greenlet[..., None]] = []
        self._updated = Event()
        self._serving = False  # as last logged

    def _now(self) -> float:
        return self._shared.clock.now() / SECOND

    def _wake_waiters(self) -> None:
        updated, self._updated = self._updated, Event()
        updated.set()

    def _log_serving_lease(self, why_lost: str) -> None:
        before, self._serving = self._serving, self._shared.lease.holds_now()
        if self._serving and not before:
            log.info("this member has a serving lease")
        elif before and not self._serving:
            detail = f"{why_lost}. Statements for the primary wait."
            log.warning("this member's serving lease has run out", extra={"detail": detail})


@contextmanager
def logged_if_slow() -> Iterator[None]:
    """Around the wait until no member serves by an older state."""
    notice = gevent.spawn_later(0.5, log.info, "waiting for the serving lease of an absent member to run out")
    try:
        yield
    finally:
        notice.kill(block=False)
