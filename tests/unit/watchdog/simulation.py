"""Members on a simulated network, each with its own clock, disk, kernel and proxy.

The invariants are checked before and after every event, against the true time that no member knows.
"""

import heapq
import itertools
import json
import math
import random
from contextlib import suppress
from dataclasses import replace

from greenpool_watchdog.core.machine import Machine
from greenpool_watchdog.core.messages import PersistentState, View
from greenpool_watchdog.core.reconfiguration import list_in
from greenpool_watchdog.core.rules import MemberRules, Timing
from greenpool_watchdog.core.succession import NoSuccessor

TIMING = Timing.of(deadtime=3, keepalive=1)
DRIFT = 0.01  # of each clock, either way
KERNEL_LATENESS = 0.5
DEVICE_LATENESS = 0.2  # from a request to the fence device until the power is off
FENCED_PAIR = {"members": 2, "fence_timeout": 2, "nodes": tuple((node % 2, node) for node in range(99))}


class Violation(AssertionError):
    def __init__(self, kind, text):
        super().__init__(f"{kind}: {text}")
        self.kind = kind


class Host:
    """One member: the daemon's shell and the control process, as small as they can be."""

    def __init__(self, world, rules):
        self.world, self.rules, self.id = world, rules, rules.me
        self.rate = 1 + world.random.choice([-DRIFT, DRIFT, world.random.uniform(-DRIFT, DRIFT)])
        self.offset = world.random.uniform(0, 1e5)
        self.disk = PersistentState()
        self.machine = None
        self.backlog = None  # while frozen: the events that will run when it thaws
        self.wake = math.inf
        self.proxy_works = True
        self.unreachable = set()  # nodes
        self.address_until = -math.inf  # in true time, like the next
        self.serves_until = -math.inf
        self.primary = None  # in the view that the proxy has applied
        self.applying = self.promoting = None
        self.order = None  # that fence_command was last started for
        self.fence_takes = 0.5  # until its request leaves
        self.fence_works = True
        self.fencing_until = -math.inf  # until when its command, or a request of it, can act
        self.fenced_by = None  # while it is off through that member's fence

    @property
    def serves(self):
        return self.proxy_works and self.id not in self.rules.witnesses

    def clock(self):
        return self.offset + self.world.now * self.rate

    def true_time(self, local):
        return (local - self.offset) / self.rate

    def soon(self, delay, action):
        """Run it in this run of the daemon, once that is not frozen."""
        machine = self.machine
        self.world.after(delay, lambda: self.run(lambda: self.machine is machine and action()))

    def run(self, action):
        if self.backlog is not None:
            self.backlog.append(action)
        elif self.machine:
            action()
            self.step()

    def start(self):
        self.address_until = -math.inf  # the daemon removes a leftover address before it says anything
        self.machine = Machine(self.rules, self.disk, self.world.random.getrandbits(60), self.world.now, self.clock())
        self.applying = self.promoting = None
        self.wake = math.inf
        self.fenced_by = None
        self.step()

    def kill(self):
        """Only the daemon dies: the kernel keeps the address, and the proxy its lease."""
        self.machine = self.backlog = None
        self.follow_order(None)

    def reboot(self):
        self.kill()
        self.address_until = self.serves_until = -math.inf
        self.offset = -self.world.now * self.rate
        self.disk = replace(self.disk, both_votes=False)

    def stop(self):
        self.run(lambda: setattr(self.machine, "leaving", True))

    def edit(self, listed, reload=True):
        """The operator puts that list of members into its file."""
        self.rules = replace(self.rules, members=listed.members, witnesses=listed.witnesses)
        if reload:
            self.run(lambda: self.machine.configure(self.rules))

    def hand_over(self, successor=None):
        def ask():
            with suppress(NoSuccessor):
                self.machine.hand_over(successor, self.clock())

        self.run(ask)

    def freeze(self):
        if self.machine and self.backlog is None:
            self.backlog = []

    def thaw(self):
        backlog, self.backlog = self.backlog or [], None
        for action in backlog:
            self.run(action)

    def step(self):
        machine, now = self.machine, self.clock()
        if self.proxy_works:
            machine.proxy_answered(now)
        machine.down = dict.fromkeys(self.unreachable, 1)
        machine.impaired = self.primary in self.unreachable
        machine.fencing.primary_host = next((host for host, node in self.rules.nodes if node == self.primary), None)
        step = machine.step(now)
        said_goodbye = machine.leaving and not machine.holding and (machine.retired or not self.serves)
        self.disk = step.store or self.disk
        for note in step.notes:
            self.world.trace(f"{self.id}: {note}")
        for envelope in step.send:
            self.world.send(envelope)
        self.follow_order(machine.fencing.order)
        self.world.note_commit(machine)
        self.keep_address(now)
        if self.serves:
            self.control(now)
        if said_goodbye:
            self.kill()
        elif (wake := self.true_time(step.wake) + 1e-6) < self.wake or self.wake <= self.world.now:
            self.wake = wake
            self.soon(wake - self.world.now, lambda: None)

    def follow_order(self, order):
        """The command runs on while the daemon is frozen, and ends when it dies."""
        world = self.world
        if order is self.order:
            return
        self.order = order
        self.fencing_until = min(self.fencing_until, world.now + DEVICE_LATENESS)
        if order is None:
            return
        until, works, results = self.true_time(order.until), self.fence_works, []
        self.fencing_until = until + DEVICE_LATENESS

        def end(succeeded):
            if self.order is order and not results:
                results.append(succeeded)
                self.run(lambda: self.machine.fencing.ended(order, succeeded))

        def request():
            if self.order is order and works:
                world.after(world.random.uniform(0, DEVICE_LATENESS), power_off)
            else:
                end(False)

        def power_off():
            world.fence(world.hosts[order.member], self)
            if world.now + (verifying := world.random.uniform(0, 0.3)) < until:
                world.after(verifying, lambda: end(True))

        if world.now + self.fence_takes < until:
            world.after(self.fence_takes, request)
        world.after(until - world.now, lambda: end(False))

    def keep_address(self, now):
        machine = self.machine
        if machine.leads:
            machine.holding = True
            if lifetime := self.rules.timing.address_lifetime(machine.election.lease_end - now):
                self.address_until = self.true_time(now + lifetime) + self.world.random.uniform(0, KERNEL_LATENESS)
        elif machine.holding:
            self.soon(self.world.random.uniform(0, 0.05), self.drop_address)

    def drop_address(self):
        if not self.machine.leads:
            self.address_until, self.machine.holding = -math.inf, False

    def control(self, now):
        machine, view = self.machine, self.machine.view
        if machine.leaving:
            self.serves_until, machine.retired = -math.inf, True
        elif machine.views.serving_by is not None:
            self.serves_until = self.true_time(machine.views.serve_until)
        if self.applying != view.version:
            self.applying = view.version
            self.soon(self.world.random.uniform(0, 0.02), lambda: self.apply(view))
        if not machine.governs:
            return
        record = json.loads(view.record or '{"primary": null, "pending": 0}')
        if record["primary"] in machine.agreed_down():
            self.propose(primary=None, pending=record["primary"] + 1)
        elif record["primary"] is None and self.promoting != view.version and machine.is_settled(now):
            self.promoting = view.version
            self.world.promote(self, record["pending"])
            self.soon(self.world.random.uniform(0, 1.5), lambda: self.finish(view, record["pending"]))

    def apply(self, view):
        if view.version >= (self.machine.views.serving_by or view.version):
            self.primary = json.loads(view.record)["primary"] if view.record else None
            self.machine.took(view.version)

    def finish(self, view, node):
        if self.machine.governs and self.machine.view == view:
            self.propose(primary=node, pending=None)

    def recommit(self):
        if self.machine.view.record:
            self.propose(**json.loads(self.machine.view.record))

    def propose(self, **record):
        text = json.dumps(record | {"serial": len(self.world.parents)})
        self.world.parents[text] = self.machine.view.record
        self.machine.propose(text, self.clock())
        self.soon(0, lambda: None)


class World:
    """Nodes are numbered in the order in which they become primary: after node 3 fails, node 4 is promoted."""

    def __init__(self, seed, members=3, timing=TIMING, priorities=(), **rules):
        self.seed, self.random = seed, random.Random(seed)
        self.now, self.events, self.order, self.log = 0.0, [], itertools.count(), []
        self.cuts, self.loss, self.delay, self.replays = set(), 0.0, 0.001, 0.0
        self.promoted, self.promotions = -1, []
        self.checks = {"holders", "leaders", "primaries", "fences", "commits"}
        self.parents, self.committed = {}, View()  # each record -> the one that it replaced
        self.fences, self.boot_takes = [], None  # None: a fenced host stays off
        common = MemberRules(0, tuple(range(members)), timing, **rules)
        self.listed = common  # has the list of members that the operator wants
        priority = dict(enumerate(priorities))
        self.hosts = [Host(self, replace(common, me=n, priority=priority.get(n, 1))) for n in range(members)]

    def start(self, *members):
        for member in members or self.listed.members:
            self.after(self.random.uniform(0, 0.3), self.hosts[member].start)
        return self

    def relist(self, members, witnesses=()):
        """The operator decides on a new list. A member that is new to it gets a fresh host, which is not started."""
        before, self.listed = (
            self.listed,
            replace(self.listed, members=tuple(sorted(members)), witnesses=frozenset(witnesses)),
        )
        self.trace(f"-- the list is to be {self.listed.members}, with the witnesses {set(witnesses)}")
        for member in set(members) - set(before.members):
            if member == len(self.hosts):
                self.hosts.append(Host(self, replace(self.listed, me=member)))
            host = self.hosts[member]
            host.reboot()
            host.disk = PersistentState()
            host.edit(self.listed)

    def has_changed_list(self):
        wanted, hosts = list_in(self.listed), [self.hosts[member] for member in self.listed.members]
        return all(list_in(host.rules) == host.disk.member_list == wanted and not host.disk.change for host in hosts)

    def trace(self, text):
        self.log.append(f"{self.now:9.3f} {text}")

    def after(self, delay, action):
        heapq.heappush(self.events, (self.now + delay, next(self.order), action))

    def send(self, envelope):
        if (envelope.sender, envelope.recipient) in self.cuts or self.random.random() < self.loss:
            return
        host = self.hosts[envelope.recipient]

        def deliver():
            host.run(lambda: host.machine.receive(envelope, host.clock()))

        self.after(self.random.uniform(0, self.delay), deliver)
        if self.random.random() < self.replays:
            self.after(self.random.uniform(0, 12), deliver)

    def cut(self, one, other):
        self.cuts |= {(one, other), (other, one)}

    def isolate(self, member):
        for other in range(len(self.hosts)):
            self.cut(member, other)

    def heal(self):
        self.cuts, self.loss, self.delay = set(), 0.0, 0.001

    def fail_primary(self, *seen_by):
        for member in seen_by or range(len(self.hosts)):
            self.hosts[member].unreachable.add(self.promoted)

    def promote(self, host, node):
        self.trace(f"{host.id}: promotes node {node}")
        self.promotions.append((host.id, node))
        self.promoted = max(self.promoted, node)

    def fence(self, host, by):
        self.trace(f"-- host {host.id} is powered off by the fence")
        self.fences.append(host.id)
        host.reboot()
        host.fenced_by = by
        if self.boot_takes is not None:
            self.after(self.boot_takes, lambda: host.machine or host.start())

    def note_commit(self, machine):
        """Committed views must form one line of descent."""
        if machine.view == self.committed or not machine.is_committed():
            return
        older, newer = sorted([self.committed, machine.view], key=lambda view: view.version)
        self.committed, record = newer, newer.record
        while record and record != older.record:
            record = self.parents.get(record, "")
        if "commits" in self.checks and record != older.record:
            self.violated("commits", f"{newer} does not descend from {older}")

    def run(self, seconds, until=lambda: False):
        """Returns the time that passed."""
        began, end = self.now, self.now + seconds
        self.after(seconds, lambda: None)
        while self.events and self.events[0][0] <= end:
            self.now, _, action = heapq.heappop(self.events)
            action()
            self.check()
            if until():
                break
        return self.now - began

    def holders(self):
        return [host.id for host in self.hosts if host.address_until > self.now]

    def leaders(self):
        running = [host for host in self.hosts if host.machine]
        return [host.id for host in running if host.machine.election.lease_end > host.clock()]

    def writers(self):
        """Member -> the node to which it admits writes."""
        return {h.id: h.primary for h in self.hosts if h.serves_until > self.now and h.primary is not None}

    def check(self):
        if "holders" in self.checks and len(self.holders()) > 1:
            self.violated("holders", self.holders())
        if "leaders" in self.checks and len(self.leaders()) > 1:
            self.violated("leaders", self.leaders())
        if "primaries" in self.checks and any(node != self.promoted for node in self.writers().values()):
            self.violated("primaries", f"writes go to {self.writers()} after node {self.promoted} was promoted")
        if "fences" in self.checks and self.hosts[0].rules.fence_timeout:
            if sum(host.fencing_until > self.now for host in self.hosts) > 1:
                self.violated("fences", "each member is fencing the other")
            if any(host.fenced_by and host.fenced_by.fenced_by is host for host in self.hosts):
                self.violated("fences", "each member has fenced the other")

    def violated(self, kind, what):
        raise Violation(kind, f"{what} at {self.now:.3f} with seed {self.seed}\n" + "\n".join(self.log[-40:]))

    def is_healthy(self):
        proxies = [member for member in self.listed.members if member not in self.listed.witnesses]
        return len(self.holders()) == 1 and sorted(self.writers()) == proxies
