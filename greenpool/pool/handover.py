"""How connections and slots get from the worker that has them to the one that waits."""

import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import gevent

from greenpool.ipc.budget import WANTS_EACH, Claim
from greenpool.ipc.bus import BusError
from greenpool.ipc.inbox import close_all
from greenpool.pool.connect import PoolKey, cancel
from greenpool.pool.pool import Pool
from greenpool.pool.server import Server

if TYPE_CHECKING:
    from greenpool.pool.pools import Pools

log = logging.getLogger(__name__)

_TICK = 0.01


class Handover:
    """A holder looks at the queue whenever a transaction ends. Only one whose connections lie idle must be woken."""

    def __init__(self, pools: "Pools") -> None:
        self._pools = pools
        self._budget = pools.shared.budget
        self._me = pools.index
        self._queued: dict[Pool, None] = {}
        self._free_entries = list(reversed(range(WANTS_EACH)))
        self._timer = gevent.get_hub().loop.timer(_TICK, _TICK)
        pools.bus.handle("server", self._receive_server)
        pools.bus.handle("slot", self._receive_slot)
        pools.bus.handle("offer", self.offer_idle)

    def stand_in_queue(self, pool: Pool) -> None:
        if not self._queued:
            self._budget.set_waiting(self._me, True)
            self._timer.start(self.look_for_room)
        self._queued[pool] = None
        if pool.entry < 0 and self._free_entries:
            pool.entry = self._free_entries.pop()
        if pool.entry < 0:
            return  # it gets an entry when another pool is done with one
        self._budget.want(self._me, pool.entry, pool.account, pool.blocked, bool(pool.servers or pool.opening))
        pool.publish()
        for holder in self._budget.idle_holders(pool.account, pool.blocked):
            if holder == self._me:
                gevent.spawn_raw(self.offer_idle)
            else:
                with suppress(BusError):
                    self._pools.bus.cast(holder, "offer")

    def leave_queue(self, pool: Pool) -> None:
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
                self.leave_queue(pool)
            else:
                pool.demand()

    def offer_idle(self) -> None:
        now = self._pools.shared.clock.now()
        idle = [server for pool in self._pools.active for server in pool.idle]
        for server in sorted(idle, key=lambda server: server.used):
            claim = server.pool.claim_on(server, now)
            if claim is not None:
                server.pool.hand_over(server, claim)

    def pass_slot(self, slot: int, claim: Claim) -> None:
        try:
            self._pools.bus.cast(claim.worker, "slot", self._me, slot, claim.pool)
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

    def _receive_server(self, sender: int, key: PoolKey, state: list[Any], fds: list[int]) -> None:
        slot = state[1]
        if not self._budget.receive(slot, sender, self._me):
            close_all(fds)
        elif not fds:
            self._budget.free(slot)
        else:
            pool = self._pools.get(key)
            server = Server(self._pools.loop, fds[0], b"", pool)
            server.unpack(state)
            pool.adopt(server)
            pool.release(server, arrived=True)

    def adopt_orphans(self) -> None:
        """Stop what a dead worker's backends are running, so that they notice and go; then free their slots."""
        for orphan in self._budget.adopt_orphans(self._me):
            gevent.spawn(self._bury, *orphan)

    def _bury(self, slot: int, node_id: int, pid: int, secret: bytes) -> None:
        try:
            node = self._pools.shared.view.read().node(node_id)
            if pid and node is not None and node.usable:
                cancel(self._pools.config, node.address or node.host, node.port, pid, secret)
                gevent.sleep(0.1)  # nothing tells us when the backend has gone
        finally:
            self._budget.free(slot)
