"""The part of a pool that every transaction passes through: its idle connections and its waiters."""

import weakref
from collections import deque
from typing import Any

from greenpool.ipc.budget import Account, Budget, Claim
from greenpool.ipc.limits import MAX_NODES
from greenpool.native.atomic_array import AtomicArray
from greenpool.native.clock import Clock
from greenpool.pool.server import Server
from greenpool.transport.channel import Actor

# Serving all workers' waiters in strict order would move a connection at every other transaction. So each move is
# charged this many nanoseconds. While the charges run half of _BURST ahead of the clock, another worker's waiter goes
# first only if it has waited clearly longer than ours; past _BURST, only if that worker has no connection at all.
_MOVE_COST = 25_000_000
_RECONNECT_COST = 400_000_000
_BURST = 2_000_000_000
_UNUSED = 10_000_000  # a connection that has been idle this long goes to whoever wants it


class Waiter:
    """Whoever can hold a server connection."""

    def __init__(self) -> None:
        self.actor: Actor | None = None  # runs when the connection has news
        self.id = 0
        self.since = 0
        self.session_settings: Any = None
        self.credentials: Any = None  # to open a connection with
        self.wants_last_server = False

    def granted(self, server: Server) -> int:
        raise NotImplementedError

    def refused(self, error: Exception) -> None:
        raise NotImplementedError


class _IdleWatcher(Actor):
    """An idle connection speaks only to say goodbye."""

    def __init__(self, pool: "PoolQueue") -> None:
        Actor.__init__(self)
        self._pool = weakref.ref(pool)  # a pool lasts only while it has connections or sessions

    def run(self) -> int:
        pool = self._pool()
        for server in [] if pool is None else list(pool.idle):
            if server.ended or server.inbox.size:
                server.pool.lost_while_idle(server)
        return 0


class PoolQueue:
    def __init__(self, account: Account, budget: Budget, clock: Clock, counters: AtomicArray, worker: int) -> None:
        self._idle_watcher = _IdleWatcher(self)
        self.account = account
        self.node = account.node % MAX_NODES
        self.budget = budget
        self.clock = clock
        self.counters = counters
        self.worker = worker
        self.servers: set[Server] = set()  # all that this worker has, idle or not
        self.idle: list[Server] = []
        self.waiters: deque[Waiter] = deque()
        self.entry = -1  # its place in the shared queue, while the budget is spent
        self.paused = False
        self.stale_before = 0  # connections older than this close when they come back
        self.optional_checks_from = 0  # see pool/catalog_recheck.py
        self._in_order_until = 0

    def take(self, waiter: Waiter) -> Server | None:
        """An idle connection: for choice the waiter's last, or else the latest used that has its settings."""
        best = len(self.idle) - 1
        if best < 0:
            return None
        server = self.idle[best]
        if (
            waiter.wants_last_server
            or server.session_settings is not waiter.session_settings
            or server.private_to
            or server.ran_by
        ):
            for index in range(len(self.idle)):
                server = self.idle[index]
                if server.last_client == waiter.id:
                    best = index
                    break
                if server.session_settings is waiter.session_settings and not server.private_to and not server.ran_by:
                    best = index
        server = self.idle[best]
        if server.ended or server.inbox.size:  # in this very turn of the loop, so the watcher has yet to see it
            server.pool.lost_while_idle(server)
            return self.take(waiter)
        self.idle.pop(best)
        self.budget.set_idle(server.slot, False)
        self._lend(server, waiter)
        return server

    def enqueue(self, waiter: Waiter) -> int:
        waiter.since = self.clock.now()
        self.waiters.append(waiter)
        if self.entry >= 0 and self.servers:
            return self.publish()
        self.demand()
        return 0

    def release(self, server: Server, arrived: bool = False) -> int:
        """Take back a connection that is between transactions and owes no reply.

        One that has just `arrived`, opened or sent for our waiters, serves one of them before it can go on.
        """
        server.client = server.actor = None
        if server.cancels:
            return 0  # whoever sends the cancel releases it again
        if server.pinned:
            self.set_pinned(server, False)
        now = server.used = self.clock.now()
        if (
            server.close_needed
            or self.paused
            or server.ended
            or server.inbox.size
            or (server.uses and (now >= server.expires or server.connected < self.stale_before))
        ):
            self.retire(server)
            return 0
        claim = None
        if self.budget.anyone_waits() and not (arrived and self.waiters):
            claim = self.claim_on(server, now)
        if claim is not None:
            self.hand_over(server, claim)
        elif server.unchecked and self.waiters and not server.ran_unknown and self.waiters[0].id != server.ran_by:
            self.set_aside(server)
        elif self.waiters:
            waiter = self.waiters.popleft()
            self.publish()
            self._lend(server, waiter)
            waiter.granted(server)
        else:
            server.actor = self._idle_watcher
            self.idle.append(server)
            self.budget.set_idle(server.slot, True)
        return 0

    def claim_on(self, server: Server, now: int) -> Claim | None:
        """A waiter of another worker or pool that comes before our own."""
        movable, before, most = server.tls is None, now + 1, 1 << 30
        cost = _MOVE_COST if movable else _RECONNECT_COST
        needy = self._in_order_until > now + _BURST and now - server.used < _UNUSED
        if self.waiters:
            first = self.waiters[0]
            before, most = first.since, 2
            if self._in_order_until > now + _BURST // 2:
                before -= (now - first.since) // 4 + cost // 8
        claim = self.budget.oldest_claim(self.worker, self.account, movable, needy, now, before, most)
        if claim is not None:
            self._in_order_until = min(max(self._in_order_until, now), now + _BURST)
            self._in_order_until += cost if claim.same_pool else _RECONNECT_COST
        return claim

    def publish(self) -> int:
        if self.entry < 0:
            return 0
        if not self.waiters:
            return self.budget.advance(self.worker, self.entry, 0, 0)
        first = self.waiters[0]
        return self.budget.advance(self.worker, self.entry, first.since, len(self.waiters))

    def _lend(self, server: Server, waiter: Waiter) -> int:
        server.client, server.actor = waiter, waiter.actor
        server.last_client = waiter.id
        server.uses += 1
        return 0

    def demand(self) -> None:
        raise NotImplementedError

    def set_pinned(self, server: Server, pinned: bool) -> None:
        raise NotImplementedError

    def set_aside(self, server: Server) -> None:
        raise NotImplementedError

    def retire(self, server: Server) -> None:
        raise NotImplementedError

    def hand_over(self, server: Server, claim: Claim) -> None:
        raise NotImplementedError

    def lost_while_idle(self, server: Server) -> None:
        raise NotImplementedError
