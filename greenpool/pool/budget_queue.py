"""One worker's pools that wait for the connection budget, and the slots that other workers pass to them."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import gevent

from greenpool.ipc.budget import WANTS_EACH, Account, Budget, Claim
from greenpool.ipc.bus import Bus, BusError
from greenpool.pool.queue import Waiter

_TICK = 0.01


class WaitingPool(Protocol):
    account: Account
    waiters: deque[Waiter]
    entry: int
    blocked: int

    def has_connections(self) -> bool: ...
    def is_halted(self) -> bool: ...
    def publish(self) -> int: ...
    def demand(self) -> None: ...
    def fill(self, slot: int) -> None: ...


class BudgetQueue:
    """A holder looks at the queue whenever a transaction ends. Only one whose connections lie idle must be woken."""

    def __init__(self, budget: Budget, bus: Bus, worker: int, offer_idle: Callable[[], None]) -> None:
        self._bus = bus
        self._offer_idle = offer_idle
        self._budget = budget
        self._me = worker
        self._queued: dict[WaitingPool, None] = {}
        self._free_entries = list(reversed(range(WANTS_EACH)))
        self._timer = gevent.get_hub().loop.timer(_TICK, _TICK)
        bus.handle("slot", self._receive_slot)

    def join(self, pool: WaitingPool) -> None:
        if not self._queued:
            self._budget.set_waiting(self._me, True)
            self._timer.start(self.look_for_room)
        self._queued[pool] = None
        if pool.entry < 0 and self._free_entries:
            pool.entry = self._free_entries.pop()
        if pool.entry < 0:
            return  # it gets an entry when another pool is done with one
        self._budget.want(self._me, pool.entry, pool.account, pool.blocked, pool.has_connections())
        pool.publish()
        for holder in self._budget.idle_holders(pool.account, pool.blocked):
            if holder == self._me:
                gevent.spawn_raw(self._offer_idle)
            else:
                with suppress(BusError):
                    self._bus.cast(holder, "offer")

    def leave(self, pool: WaitingPool) -> None:
        if pool not in self._queued:
            return
        del self._queued[pool]
        if pool.entry >= 0:
            self._budget.advance(self._me, pool.entry, 0, 0)
            self._free_entries.append(pool.entry)
            pool.entry = -1
        if not self._queued:
            self._budget.set_waiting(self._me, False)
            self._timer.stop()

    def look_for_room(self) -> None:
        for pool in sorted(self._queued, key=lambda pool: pool.waiters[0].since if pool.waiters else 0):
            if pool.is_halted():
                self.leave(pool)
            else:
                pool.demand()

    def pass_slot(self, slot: int, claim: Claim) -> None:
        try:
            self._bus.cast(claim.worker, "slot", self._me, slot, claim.pool)
        except BusError:
            if self._budget.receive(slot, self._me, claim.worker):
                self._budget.free(slot)

    def _receive_slot(self, sender: int, slot: int, wanted_by: int) -> None:
        if not self._budget.receive(slot, sender, self._me):
            return
        pool = next((pool for pool in self._queued if pool.account.pool == wanted_by), None)
        if pool is None:
            self._budget.free(slot)
        elif self._budget.retag(slot, pool.account):
            pool.fill(slot)
            pool.demand()
