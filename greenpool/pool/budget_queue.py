"""One worker's pools that wait for the connection budget, and the slots that other workers pass to them."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cmp_to_key
from typing import Protocol

import gevent

from greenpool.ipc.budget import WANTS_EACH, Account, Budget, Claim
from greenpool.ipc.bus import Bus, BusError
from greenpool.native.clock import Clock
from greenpool.pool.server import Server
from greenpool.pool.share import Share, Waiters
from greenpool.pool.share_table import ShareTable

_TICK = 0.01
_LISTED = 8  # groups of one pool and class that the other workers are told of


class WaitingPool(Protocol):
    account: Account
    clock: Clock
    waiters: Waiters
    shares: ShareTable
    idle: list[Server]
    listed: bool
    blocked: int

    def has_connections(self) -> bool: ...
    def is_halted(self) -> bool: ...
    def survey(self) -> list[Share]: ...
    def publish(self, share: Share) -> int: ...
    def demand(self) -> None: ...
    def fill(self, slot: int) -> None: ...


class BudgetQueue:
    """A holder looks at the queue whenever a transaction ends. Only one whose connections lie idle must be woken."""

    def __init__(self, budget: Budget, bus: Bus, worker: int, offer_idle: Callable[[], None]) -> None:
        self._bus = bus
        self._offer_idle = offer_idle
        self._budget = budget
        self._me = worker
        self._queued: dict[WaitingPool, list[Share]] = {}
        self._free_entries = list(reversed(range(WANTS_EACH)))
        self._timer = gevent.get_hub().loop.timer(_TICK, _TICK)
        bus.handle("slot", self._receive_slot)
        bus.handle("class_has_room", self.look_for_room)

    def join(self, pool: WaitingPool) -> None:
        if not self._queued:
            self._budget.set_waiting(self._me, True)
            self._timer.start(self.look_for_room)
        shares = _foremost(pool)
        self._unlist([share for share in self._queued.get(pool, ()) if share not in shares])
        self._queued[pool], pool.listed = shares, True
        for share in shares:
            self._list(pool, share)
        if all(share.gated or share.entry < 0 for share in shares):
            return
        for holder in self._budget.idle_holders(pool.account, pool.blocked):
            self._tell(holder, "offer", self._offer_idle)

    def _list(self, pool: WaitingPool, share: Share) -> None:
        if share.entry < 0 and self._free_entries:
            share.entry = self._free_entries.pop()
        if share.entry < 0:
            return  # it gets an entry when another group is done with one
        share.charge(pool.clock.now(), int(_TICK * 1e9) // 2)
        self._budget.want(self._me, share.entry, pool.account, share.gated or pool.blocked, pool.has_connections())
        self._budget.describe(self._me, share.entry, share, bool(share.gated), bool(pool.idle))
        pool.publish(share)

    def update(self, pool: WaitingPool) -> None:
        """Tell the other workers what connections the pool now has. By the next tick all might have sent it theirs."""
        for share in self._queued.get(pool, ()):
            self._list(pool, share)

    def _unlist(self, shares: list[Share]) -> None:
        for share in shares:
            if share.entry >= 0:
                self._budget.advance(self._me, share.entry, 0, 0)
                self._free_entries.append(share.entry)
                share.entry = -1

    def leave(self, pool: WaitingPool) -> None:
        if pool not in self._queued:
            return
        self._unlist(self._queued.pop(pool))
        pool.listed = False
        if not self._queued:
            self._budget.set_waiting(self._me, False)
            self._timer.stop()

    def look_for_room(self) -> None:
        for pool in sorted(self._queued, key=lambda pool: pool.waiters.since):
            if pool.is_halted():
                self.leave(pool)
            else:
                pool.demand()

    def wake(self, workers: int) -> None:
        """Have the workers with these bits look for room now."""
        for worker in range(workers.bit_length()):
            if workers >> worker & 1:
                self._tell(worker, "class_has_room", self.look_for_room)

    def _tell(self, worker: int, message: str, at_home: Callable[[], None]) -> None:
        if worker == self._me:
            gevent.spawn_raw(at_home)
        else:
            with suppress(BusError):
                self._bus.cast(worker, message)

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


def _foremost(pool: WaitingPool) -> list[Share]:
    """The waiting groups that are next in each class."""
    shares = pool.survey()
    if len(shares) <= _LISTED:
        return shares
    usage, now, seen, chosen = pool.shares.usage, pool.clock.now(), Counter[int](), []

    def compare(one: Share, other: Share) -> int:
        return -usage.lead(one, other, now) or one.since - other.since

    for share in sorted(shares, key=cmp_to_key(compare)):
        seen[share.service_class] += 1
        if seen[share.service_class] <= _LISTED:
            chosen.append(share)
    return chosen
