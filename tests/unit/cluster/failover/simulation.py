"""Proxies, servers and clients on a simulated clock. The invariants are checked after every event.

They are what docs/failover.md promises, judged from the servers' real WAL and from what clients were told:

- The proxies send their clients to one writable primary at most.
- A server that takes over lacks no more of the acknowledged commits than the settings allow.
- Under synchronous_mode an automatic failover loses none, not even of a client that bypasses the proxies, and the old
  primary can never acknowledge another. Whenever standbys are stored as synchronous, one of them has every such commit.
- A former primary is stored as rewindable only if none of its acknowledged commits is lost.

The DCS is ideal but slow: it has one leader at most, and the other proxies learn of a commit a little later.
"""

import functools
import heapq
import itertools
import random
from dataclasses import dataclass

from greenpool.cluster.failover import actions
from greenpool.cluster.model.cluster_state import ClusterState
from greenpool.config import Settings
from tests.unit.cluster.failover.proxies import TIMEOUT, Proxy
from tests.unit.cluster.failover.servers import RECORD_BYTES, Server, WalRecord, confirmations

# greenpool looks at the primary once a second, and a poll may wait for a node that hangs, before and after the look.
UNSEEN_SECONDS = 1.2 + 2 * TIMEOUT
_ROUTINE = (actions.PollNodes, actions.Wait, actions.ScheduleCheck, actions.ReadSynchrony)


class Violation(AssertionError):
    def __init__(self, kind, text):
        super().__init__(f"{kind}: {text}")
        self.kind = kind


@dataclass(slots=True)
class Transaction:
    server: Server
    starts: int
    index: int  # of its commit record
    record: WalRecord
    proxy: Proxy | None  # None for a client that reached the primary directly
    acknowledged: float = 0.0
    foreseen: bool = False  # a standby that the stored state counted on has confirmed it


@functools.cache
def make_settings(nodes, **values):
    settings = {("backend_port", node): 5432 + node for node in range(nodes)}
    settings |= {("backend_application_name", node): f"n{node}" for node in range(nodes)}
    return Settings(settings).replace(auto_failback=True, auto_failback_interval=2, switchover_timeout=4, **values)


class World:
    def __init__(
        self, seed, nodes=3, proxies=1, standby_names="", retries=0, max_lag=8, method="builtin", mode="off", **values
    ):
        """`max_lag` is failover_max_lag in WAL records, and `standby_names` is an operator's setting."""
        values["synchronous_mode"] = mode
        self.managed = mode != "off" and method == "builtin" and not standby_names
        self.late_changes = 0.0  # the share of changes to a setting that arrive late
        self.random, self.now, self.log = random.Random(seed), 0.0, [f"seed {seed}"]
        self._events, self._order = [], itertools.count()
        if method == "command":
            values["failover_command"] = "promote %m"
        self.settings = make_settings(nodes, failover_method=method, failover_max_lag=max_lag * RECORD_BYTES, **values)
        self.standby_names, self.confirmations, self.retries = standby_names, confirmations(standby_names), retries
        first = WalRecord(1, -100.0)
        self.servers = [Server(self, node, first) for node in range(nodes)]
        self.proxies = [Proxy(self, number) for number in range(proxies)]
        self.leader, self.stored = None, ClusterState()
        self.primary = self.servers[0]  # the server that clients were last sent to
        self._primary_starts = 0
        self._waiting, self.acknowledged = [], []
        self.takeovers = 0
        self.direct_clients = False
        self.triggers = []  # (a class of action, what happens soon after the next one)
        for proxy in self.proxies:
            proxy.start()
        self._write()

    def trace(self, text):
        if not self.log[-1].endswith(text):
            self.log.append(f"{self.now:7.3f} {text}")

    def after(self, delay, callback):
        heapq.heappush(self._events, (self.now + delay, next(self._order), callback))

    def run(self, seconds, until=None):
        """Returns whether `until` came true."""
        end = self.now + seconds
        while self._events[0][0] <= end:
            self.now, _, callback = heapq.heappop(self._events)
            callback()
            self._check()
            if until and until():
                return True
        self.now = end
        return False

    def stream(self):
        for server in self.servers:
            server.stream()

    def acted(self, proxy, action):
        if not isinstance(action, _ROUTINE):
            self.trace(f"proxy {proxy.id}: {type(action).__name__} {getattr(action, 'node', '')}: {action.reason}")
        for trigger in [each for each in self.triggers if isinstance(action, each[0])]:
            self.triggers.remove(trigger)
            self.after(self.random.choice([0, 0.01, 0.05, 0.3]), functools.partial(trigger[1], action))

    # The DCS

    def joined(self, proxy):
        if len(self.proxies) == 1:
            self.stored = proxy.state
        elif self.stored.epoch:
            proxy.adopt(self.stored)
        self.after(0, self.elect)

    def elect(self):
        if self.leader is None and (running := [proxy for proxy in self.proxies if proxy.serving]):
            self.leader = leader = self.random.choice(running)
            self.trace(f"proxy {leader.id} leads")
            if len(self.proxies) > 1 and self.stored.epoch:
                leader.adopt(self.stored)
            leader.spawn(leader.lead())

    def store(self, leader, state, fence):
        """Returns how long the commit takes."""
        self.stored = state = ClusterState.from_json(state.to_json())
        leader.adopt(state)
        delay = self.random.choice([0.005, 0.02, 0.9]) if len(self.proxies) > 1 else 0
        for proxy in self.proxies:
            if proxy is not leader:
                self.after(delay, lambda p=proxy: p.serving and not p.leads and p.adopt(self.stored))
        return delay + 0.001 if fence else 0.001

    # The servers

    def is_unchanged(self, server, expected):
        return server.setting == expected

    def promoting(self, server):
        plan = server.promoted_by
        if self.managed and plan and not plan.planned and not plan.lossless:
            self.servers[plan.old].deposed = True
        elif self.managed:
            self.acknowledged = [each for each in self.acknowledged if each.proxy]

    # The operator's script

    def run_failover_command(self, command, node):
        """It outlives the proxy, promotes the node that it is offered, and repoints the standbys."""

        def work():
            if command.status is None:
                command.status = int(node is None or not self.servers[node].answers)
                if command.status == 0:
                    self.promote_by_hand(self.servers[node])

        self.after(self.random.uniform(0.05, 1.0), work)
        return command

    def promote_by_hand(self, server):
        self.stream()
        server.promote()
        for other in self.servers:
            if other is not server and other.answers and not other.is_primary:
                other.upstream = server.id

    # Clients

    def _write(self):
        """Clients that bypass the proxies write too, and `_promises_directly` says when that counts."""
        self.after(self.random.uniform(0.02, 0.5), self._write)
        proxy = self.random.choice(self.proxies)
        if (server := proxy.target()) and not proxy.paused:
            self._commit(server, proxy)
        elif (server := self.primary).up and server.is_primary and not server.read_only and self.direct_clients:
            pending = self.stored.pending
            chosen = pending and (pending.started or pending.candidate is not None)
            if self._promises_directly(server) and (self.managed or not chosen):
                self._commit(server, None)
            else:
                server.write()
        self.stream()
        self._waiting = [each for each in self._waiting if self._is_open(each) and not self._acknowledge(each)]

    def _promises_directly(self, server):
        if not self.managed:
            return not any(proxy.run_id for proxy in self.proxies)
        state, plan = self.stored, self.stored.pending
        by_operator = plan and (plan.planned or plan.lossless)
        return not by_operator and server.id == (state.last_primary if state.primary is None else state.primary)

    def _commit(self, server, proxy):
        server.write()
        self._waiting.append(Transaction(server, server.starts, len(server.wal) - 1, server.wal[-1], proxy))

    def _is_open(self, transaction):
        server, proxy = transaction.server, transaction.proxy
        if not server.up or server.starts != transaction.starts:
            return False
        if proxy is None:
            return self._promises_directly(server)
        return proxy.serving and proxy.state.primary == server.id and server.answers

    def _acknowledge(self, transaction):
        if needed := confirmations(transaction.server.acting):
            listed = transaction.server.confirmers()
            holders = {server.id for server in listed if server.holds(transaction.record, transaction.index)}
            if len(holders) < needed:
                return False
            transaction.foreseen = len(holders & self.stored.synchronous) >= max(self.stored.confirmations, 1)
        transaction.acknowledged = self.now
        self.acknowledged.append(transaction)
        return True

    def open_transactions(self):
        return sum(transaction.proxy is not None for transaction in self._waiting)

    # The invariants

    def _check(self):
        targets = {proxy.target() for proxy in self.proxies} - {None}
        if len(targets) > 1:
            self.fail("two primaries", f"clients are sent to nodes {sorted(server.id for server in targets)}")
        for old in self.servers:
            if old.deposed and old.can_acknowledge and any(o.can_acknowledge for o in self.servers if o is not old):
                self.fail("two that acknowledge", f"node {old.id} has been replaced, and can acknowledge commits")
        if self.managed and self.stored.confirmations and self.acknowledged:
            last, claimed = self.acknowledged[-1], sorted(self.stored.synchronous)
            if not any(self.servers[node].holds(last.record, last.index) for node in claimed):
                self.fail("managed loss", f"none of the synchronous standbys {claimed} has the last commit")
        for server in targets:
            if server is not self.primary or server.starts != self._primary_starts:
                self._check_loss(server)
                self.takeovers += server is not self.primary
                self.primary, self._primary_starts = server, server.starts

    def _check_loss(self, server):
        self.trace(f"clients are sent to node {server.id}")
        lost = [each for each in self.acknowledged if not server.holds(each.record, each.index)]
        if not lost:
            return
        self.acknowledged = [each for each in self.acknowledged if server.holds(each.record, each.index)]
        text = f"node {server.id} lacks {len(lost)} acknowledged commits"
        if server.wal[-1].timeline < lost[-1].record.timeline:
            self.fail("old primary", text)
        promotion = server.promoted_by
        if promotion and promotion.planned and any(each.proxy for each in lost):
            self.fail("switchover loss", text)
        if self.settings.failover_method != "builtin":
            return
        if self.managed and promotion and not promotion.planned and not promotion.lossless:
            self.fail("managed loss", text)
        if any(each.proxy and each.server.id in self.stored.rewindable for each in lost) and not self.confirmations:
            self.fail("wrongly rewindable", text)
        seen = [each for each in lost if not each.proxy or each.acknowledged < lost[-1].acknowledged - UNSEEN_SECONDS]
        if self.confirmations and self.settings.failover_require_synchronous:
            if seen or any(each.foreseen for each in lost):
                self.fail("synchronous loss", text)
        elif promotion and promotion.lossless and promotion.candidate == server.id and seen:
            self.fail("loss without consent", text)
        elif 0 < self.settings.failover_max_lag < len(seen) * RECORD_BYTES:
            self.fail("loss past failover_max_lag", text)

    def fail(self, kind, text):
        raise Violation(kind, "\n".join([text, *self.log]))
