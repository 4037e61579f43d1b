"""The part of a pool that every transaction passes through: its idle connections, and whose turn it is."""

import weakref
from typing import Any

from greenpool.ipc.budget import Account, Budget, Claim
from greenpool.ipc.limits import MAX_NODES
from greenpool.ipc.usage import FADING, OVERDUE, RESERVED, Standing
from greenpool.native.atomic_array import AtomicArray
from greenpool.native.clock import Clock
from greenpool.pool.claims import Claims
from greenpool.pool.gate import ClassGate
from greenpool.pool.server import Server
from greenpool.pool.share import NO_GROUP, Group, Share, Waiters
from greenpool.pool.share_table import ShareTable
from greenpool.transport.channel import Actor

# A client that sends one statement after another is never in the queue when its own connection comes free, and would
# wait anew each time. So if it has had under half of what the next group has, the connection is kept for it this long.
KEEP_FOR = _KEEP_FOR = 3_000_000
_KEEP_LEAD = FADING * 7 // 10
_KEEP_BEHIND = 10_000_000  # unless waits are shorter than this anyway

# A group that has got nothing for this long goes first once, though it may hold more than its share. Such turns are
# given one at a time, so that long statements cannot take the whole pool through them.
_OVERDUE_AFTER = 5_000_000_000
_OVERDUE_PAUSE, _LONGEST_OVERDUE_PAUSE = 1_000_000_000, 30_000_000_000

_CHARGE_EVERY, _CHARGE_FOR_OTHERS = 2_000_000, 20_000_000
_OVERDUE, _RESERVED = OVERDUE, RESERVED


class Waiter:
    """Whoever can hold a server connection."""

    def __init__(self) -> None:
        self.actor: Actor | None = None  # runs when the connection has news
        self.id = 0
        self.group = NO_GROUP
        self.since = 0  # when it asked for a connection; 0 if it has not looked at the clock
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
    def __init__(
        self, account: Account, budget: Budget, shares: ShareTable, clock: Clock, counters: AtomicArray, worker: int
    ) -> None:
        self._idle_watcher = _IdleWatcher(self)
        self.account = account
        self.node = account.node % MAX_NODES
        self.budget = budget
        self.clock = clock
        self.counters = counters
        self.worker = worker
        self.servers: set[Server] = set()  # all that this worker has, idle or not
        self.idle: list[Server] = []
        self.kept: list[Server] = []  # for a moment, each for the group that has just used it
        self.waiters = Waiters()
        self.shares = shares
        self.gate: ClassGate | None = None
        self.listed = False  # it stands in the shared queue, since the budget is spent
        self.most_wanted = 1 << 30  # connections that it asks other workers for
        self.paused = False
        self.stale_before = 0  # connections older than this close when they come back
        self.optional_checks_from = 0  # see pool/catalog_recheck.py
        self._by_group, self._usage = shares.by_group, shares.usage
        self._last_group: Group | None = None
        self._last_share: Share
        self._claims = Claims(budget, shares.usage, account, worker)
        self._overdue_from = 0
        self._overdue_server: Server | None = None

    # Asking

    def take(self, waiter: Waiter) -> Server | None:
        """A connection that the waiter can have at once."""
        if self.kept:
            server = self._take_kept(waiter)
            if server is not None:
                return server
        if not self.idle:
            return None
        share = self._share_of(waiter.group)
        if self.gate is not None and self.waiters.of_class(share.service_class):
            return None
        return self._take_idle(waiter, share, waiter.since or self.clock.now())

    def _take_idle(self, waiter: Waiter, share: Share, now: int) -> Server | None:
        """For choice the waiter's last connection, or else the latest used that has its settings."""
        best = len(self.idle) - 1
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
            return self._take_idle(waiter, share, now) if self.idle else None
        if self.gate is not None and not self._admits(server, share, now):
            return None
        if best == len(self.idle) - 1:
            self.idle.pop()  # which compiles to much less
        else:
            self.idle.pop(best)
        self.budget.set_idle(server.slot, False)
        self._begin_hold(server, share, now)
        self._lend(server, share, waiter)
        return server

    def _take_kept(self, waiter: Waiter) -> Server | None:
        share = self._share_of(waiter.group)
        for index in range(len(self.kept) - 1, -1, -1):
            server = self.kept[index]
            if server.share is share and not (server.ended or server.inbox.size or server.close_needed):
                self.kept.pop(index)
                self._lend(server, share, waiter)
                return server
        return None

    def _share_of(self, group: Group) -> Share:
        if group is not self._last_group:
            share = self._by_group.get(group)
            self._last_share = self.shares.add(group, self.clock.now()) if share is None else share
            self._last_group = group
        return self._last_share

    def forget_last_share(self) -> None:
        """Its group may have another by now."""
        self._last_group = None

    def enqueue(self, waiter: Waiter) -> int:
        share = self._share_of(waiter.group)
        waiter.since = self.clock.now()
        share.eager = waiter.since - share.released < _KEEP_FOR
        self.waiters.add(share, waiter)
        self.publish(share)
        if not (self.listed and self.servers) or (
            self.gate is not None and self.waiters.of_class(share.service_class) == 1
        ):
            self.demand()
        return 0

    def withdraw(self, waiter: Waiter) -> bool:
        share = self.waiters.share_with(waiter)
        if share is None:
            return False
        self.waiters.remove(share, waiter)
        share.wait_time += self.clock.now() - waiter.since
        self.publish(share)
        return True

    def regroup(self) -> None:
        """Put each waiter into the queue of its present class, in order of arrival."""
        waiting = list(self.waiters)
        for share in list(self.waiters.shares):
            while share.count:
                self.waiters.pop(share)
            self.publish(share)
        for waiter in waiting:
            share = self._share_of(waiter.group)
            self.waiters.add(share, waiter)
            self.publish(share)

    def publish(self, share: Share) -> int:
        """Take note of a change in the share's queue, and tell the other workers."""
        share.since = 0
        if share.count:
            first = share.queue[0]
            share.since = first.since
        if share.entry < 0:
            return 0
        return self.budget.advance(self.worker, share.entry, share.since, min(share.count, self.most_wanted))

    # Whose turn it is

    def _next_share(self, now: int) -> Share | None:
        """The waiting group that comes first, of those that the classes' rules let through."""
        best, several = None, len(self.waiters.shares) > 1
        if self.gate is not None:
            self.gate.count(-1)
        for share in self.waiters.shares:
            overdue = now - max(share.since, share.served) > _OVERDUE_AFTER and now >= self._overdue_from
            share.urgency, share.gated = _OVERDUE if overdue else 0, 0
            if several:
                share.charge(now, _CHARGE_EVERY)
            if self.gate is not None and not self._has_room(share, share.since, now):
                continue
            if best is None or self._usage.precedes(share, best, now):
                best = share
        return best

    def _has_room(self, share: Share, since: int, now: int) -> bool:
        gate, ahead = self.gate, 0
        assert gate is not None
        if gate.rule(share.service_class).most and self.budget.anyone_waits():
            share.charge(now, _CHARGE_EVERY)
            ahead = self._claims.ahead_of(share, since, now)
        share.room = gate.room(share.service_class, ahead, 0)
        share.gated = 0 if share.room else gate.limit
        if gate.reserved:
            share.urgency = _RESERVED
        return share.room > 0

    def _admits(self, server: Server, share: Share, now: int) -> bool:
        """It marks the slot first and counts afterwards, so two workers can never both take a class's last."""
        assert self.gate is not None
        self.budget.set_holder(server.slot, share.service_class)
        self.gate.count(server.slot)
        if not share.count:
            share.urgency = 0
        if self._has_room(share, share.since or now, now):
            return True
        self.budget.set_holder(server.slot, 0)
        return False

    def survey(self) -> list[Share]:
        """The waiting groups, each with its urgency and its room as they are now."""
        self._next_share(self.clock.now())
        return list(self.waiters.shares)

    def gated(self, waiter: Waiter) -> int:
        """The limit by which the classes' rules last held the waiter's group back, or 0."""
        return self._share_of(waiter.group).gated

    def serve_from_idle(self) -> int:
        """Connections lie idle beside waiters only while the classes' rules hold those back."""
        while self.idle and self.waiters.count:
            now = self.clock.now()
            share = self._next_share(now)
            server = None if share is None else self._take_idle(share.queue[0], share, now)
            if share is None or server is None:
                break
            self._grant(server, share, now)
        return 0

    # Giving back

    def release(self, server: Server, arrived: bool = False) -> int:
        """Take back a connection that is between transactions and owes no reply.

        One that has just `arrived`, opened or sent for our waiters, serves one of them before it can go on.
        """
        server.client = server.actor = None
        if server.cancels:
            return 0  # whoever sends the cancel releases it again
        if server.pinned:
            self.set_pinned(server, False)
        now = self.clock.now()
        took, server.used = now - server.used, now
        last = self._end_hold(server, now)
        if self.gate is not None:
            self.budget.set_holder(server.slot, 0)
        if (
            server.close_needed
            or self.paused
            or server.ended
            or server.inbox.size
            or (server.uses and (now >= server.expires or server.connected < self.stale_before))
        ):
            self.retire(server)
            return 0
        if self.waiters.count or self.budget.anyone_waits():
            return self._pass_on(server, last, arrived, took, now)
        return self._rest(server)

    def _pass_on(self, server: Server, last: Share | None, arrived: bool, took: int, now: int) -> int:
        share, claim = self._next_share(now), None
        if self.budget.anyone_waits() and (
            share is None or (not arrived and (self.gate is not None or self._claims.is_look_due(took, now)))
        ):
            if last is not None:
                last.charge(now, _CHARGE_FOR_OTHERS)
            claim = self._claims.find(share, self.gate, server.tls is None, 0, now)
        if last is not None and last.eager and not last.count:  # noqa: SIM102
            if self._keep(server, last, share, claim, now):
                return 0
        if claim is not None:
            self._claims.pay_for(claim, server.tls is None, took, now)
            self.hand_over(server, claim)
            return 0
        if share is None:
            self._rest(server)
        elif server.unchecked and not server.ran_unknown and share.queue[0].id != server.ran_by:
            self.set_aside(server)
        elif self.gate is not None and not self._admits(server, share, now):
            self._rest(server)
        else:
            self._begin_hold(server, share, now)
            self._lend(server, share, share.queue[0])
            self._grant(server, share, now)
        if self.gate is not None and last is not None and server.share is not last:
            workers = self._claims.workers_let_through(self.gate)
            if workers:
                self.wake(workers)
        return 0

    def _keep(self, server: Server, last: Share, share: Share | None, claim: Claim | None, now: int) -> bool:
        rival: Standing | None = share
        if claim is not None:
            rival = self._claims.best
        if rival is None or now - rival.since < _KEEP_BEHIND:
            return False
        last.urgency = 0
        last.charge(now, _CHARGE_EVERY)
        if self._usage.lead(last, rival, now) < _KEEP_LEAD:
            return False
        if self.gate is not None and not self._admits(server, last, now):
            return False
        self._begin_hold(server, last, now)
        self.kept.append(server)
        self.watch_kept()
        return True

    def _rest(self, server: Server) -> int:
        server.actor = self._idle_watcher
        self.idle.append(server)
        return self.budget.set_idle(server.slot, True)

    def begin_turn(self, server: Server) -> None:
        self._claims.begin_turn(server.tls is None, self.clock.now())

    def offer(self, server: Server, now: int) -> None:
        """Hand an idle connection over, if a waiter of another worker or pool can use it."""
        claim = self._claims.find(self._next_share(now), self.gate, server.tls is None, now - server.used, now)
        if claim is not None:
            self._claims.pay_for(claim, server.tls is None, now - server.used, now)
            self.hand_over(server, claim)

    # Lending

    def set_holder(self, server: Server, waiter: Waiter | None) -> None:
        """For a connection that changes hands outside the queue. A pinned one takes nothing from the pool's others."""
        now, share = self.clock.now(), None if waiter is None else self._share_of(waiter.group)
        self._end_hold(server, now)
        if share is not None and not server.pinned:
            self._begin_hold(server, share, now)
        self.budget.set_holder(server.slot, 0 if share is None or self.gate is None else share.service_class)

    def _begin_hold(self, server: Server, share: Share, now: int) -> int:
        """The connection's time is the group's from now on."""
        server.share = share
        return share.hold(1, now)

    def _end_hold(self, server: Server, now: int) -> Share | None:
        """Returns whose it was."""
        share: Share | None = server.share
        if share is not None:
            server.share, share.released = None, now
            share.hold(-1, now)
            if server is self._overdue_server:
                self._overdue_server, self._overdue_from = None, now + _OVERDUE_PAUSE
        return share

    def _lend(self, server: Server, share: Share, waiter: Waiter) -> int:
        server.client, server.actor = waiter, waiter.actor
        server.last_client = waiter.id
        server.uses += 1
        share.assignments += 1
        return 0

    def _grant(self, server: Server, share: Share, now: int) -> int:
        """To the share's first waiter."""
        waiter: Waiter = self.waiters.pop(share)
        share.served = now
        share.wait_time += now - waiter.since
        if share.urgency == _OVERDUE:
            self._overdue_server, self._overdue_from = server, now + _LONGEST_OVERDUE_PAUSE
        self.publish(share)
        return waiter.granted(server)

    # What pool.py adds

    def wake(self, workers: int) -> None:
        raise NotImplementedError

    def watch_kept(self) -> None:
        raise NotImplementedError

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
