"""Under etcd: has the watchdog hold the virtual IP for as long as this member's lease as leader lasts."""

import time
from collections.abc import Callable

import gevent
from gevent.event import Event

from greenpool.cluster.dcs.watchdog.connection import NOT_RUNNING, Message, WatchdogConnection
from greenpool.config import Settings


class VipClient:
    """`changed` is called when `unfit` or `holding` changes. Times are CLOCK_BOOTTIME, in seconds."""

    def __init__(self, settings: Settings, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._connection = WatchdogConnection(settings, self._receive, self._lost)
        self._task: gevent.Greenlet[..., None] | None = None
        self._state: Message | None = None
        self._updated = Event()
        self._number = 0  # of our last order
        self._until = 0.0
        self._has_left = False  # the watchdog's last message was that it stops, and holds nothing

    @property
    def unfit(self) -> str:
        """Why this member must not lead; empty if it may."""
        return NOT_RUNNING if self._state is None else str(self._state["unfit"])

    @property
    def holding(self) -> bool:
        return self._state is not None and bool(self._state["holding"])

    def start(self) -> None:
        self._task = gevent.spawn(self._connection.run)

    def stop(self) -> None:
        if self._task is not None:
            self._task.kill()

    def lead_until(self, deadline: float) -> None:
        """At each renewal. The deadline must be counted from before the renewal was asked for."""
        self._number += 1
        self._until = deadline
        self._connection.send("lead", number=self._number, until=deadline)

    def resign(self, timeout: float) -> bool:
        """True once the address is gone. If not, the lease must be left to run out."""
        self.lead_until(0.0)
        deadline = time.monotonic() + timeout
        while not self._is_clear():
            self._updated.clear()
            if not self._updated.wait(max(0.0, deadline - time.monotonic())):
                return False
        return True

    def _is_clear(self) -> bool:
        state = self._state
        return self._has_left or (state is not None and state["number"] == self._number and not state["claims"])

    def _receive(self, state: Message) -> None:
        before, self._state = self._state, state
        if before is None and self._number:  # a new watchdog
            self._connection.send("lead", number=self._number, until=self._until)
        self._has_left = bool(state["leaving"] and not state["claims"])
        self._updated.set()
        if before is None or any(before[key] != state[key] for key in ("unfit", "holding")):
            self._changed()

    def _lost(self) -> None:
        self._state = None
        self._changed()
