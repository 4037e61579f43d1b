"""Members, their shares and an etcd on a simulated clock. The etcd is linearizable, and promises nothing else."""

import heapq
import itertools
import random
from collections import namedtuple

from greenpool.cluster.dcs.etcd.keys import EtcdKeys, EtcdTiming, MemberStatus, Registration, StoredView
from greenpool.cluster.dcs.etcd.member import LocalMember
from greenpool.cluster.dcs.etcd.shares import LiveShare

Entry = namedtuple("Entry", "value revision lease")
Snapshot = namedtuple("Snapshot", "revision entries")

TIMING = EtcdTiming.of(3)
BUDGET = 20


class Failed(Exception):
    pass


class Store:
    def __init__(self):
        self.revision, self.entries, self.leases = 0, {}, {}
        self._numbers = itertools.count(1)

    def expire(self, now):
        for lease in [lease for lease, end in self.leases.items() if end <= now]:
            self.revoke(lease)

    def revoke(self, lease):
        del self.leases[lease]
        self.revision += 1
        self.entries = {key: entry for key, entry in self.entries.items() if entry.lease != lease}

    def renew(self, lease, now):
        lease = lease if lease in self.leases else next(self._numbers)
        self.leases[lease] = now + TIMING.ttl
        return lease

    def apply(self, write, keys, lease):
        now = self.snapshot()
        if write and all(EtcdKeys(now).changed_at(key) == keys.changed_at(key) for key in write.unchanged):
            if write.leased and lease not in self.leases:
                return None
            self.revision += 1
            self.entries |= {key: Entry(value, self.revision, 0) for key, value in write.put.items()}
            self.entries |= {key: Entry(value, self.revision, lease) for key, value in write.leased.items()}
            self.entries = {key: entry for key, entry in self.entries.items() if key not in write.delete}
        return self.snapshot()

    def snapshot(self):
        return Snapshot(self.revision, dict(self.entries))


class Instance:
    """As EtcdDcs and EtcdSession drive a LocalMember, with workers that use every connection that they may."""

    def __init__(self, world, name, priority=1):
        self.world, self.name = world, name
        self.registration = Registration(host=name, priority=priority, promise=TIMING.promise)
        self.serve_until = self.address_until = -1.0  # these two, the view and the connections outlive a restart
        self.serving_by, self.ceiling, self.connections = StoredView(), 0, 0
        self.cut_until = self.frozen_until = 0.0
        self.unfit, self.dead, self.run = "", False, 0
        self.restart()

    def restart(self):
        self.run += 1
        self.member, self.share = LocalMember(self.name, self.registration, TIMING), LiveShare(self.name, BUDGET, self)
        self.member.address_gone = False
        self.share.absent_for = lambda name, now: now - self.world.dropped.get(name, now)
        self.world.start(self, self._converse())

    def set_ceiling(self, most):
        self.ceiling = most

    def fullest(self):
        return self.connections

    def _request(self, action):
        """Either leg can be slow, and a request that has timed out may still be applied."""
        world, result = self.world, []
        lost = world.now < self.cut_until or world.rng.random() < world.loss
        if not lost:
            world.later(world.delay(), lambda: result.append(action()))
        yield min(world.delay() + world.delay(), 1.0) + 0.002
        if not result or result[0] is None or world.rng.random() < world.loss:
            raise Failed
        yield world.delay()
        return result[0]

    def _converse(self):
        member, world, keys = self.member, self.world, None
        while True:
            try:
                member.lease = yield from self._request(lambda: world.store.renew(member.lease, world.now))
                write = None
                for _ in range(8):
                    asked = world.now
                    action = lambda w=write, b=keys, n=member.lease: world.store.apply(w, b, n)  # noqa: E731
                    keys = EtcdKeys((yield from self._request(action)))
                    self._take(keys, asked)
                    if not (write := member.next_write(keys, world.now) or self.share.next_write(keys, world.now)):
                        break
                yield TIMING.beat
            except Failed:
                yield 0.1

    def _take(self, keys, asked):
        member, world = self.member, self.world
        if member.is_newer(keys.view):
            member.view = self.serving_by = keys.view
        member.status = MemberStatus(unfit=self.unfit)
        member.see(keys, asked, world.now)
        self.share.see(keys, member.observer, asked, world.now)
        self.serve_until = max(self.serve_until, member.serve_until)
        member.proposal = None
        if member.resigning and world.rng.random() < 0.5:
            self.address_until, member.address_gone = -1.0, True
        if world.now < member.leads_until:
            self.address_until, member.address_gone = member.leads_until, False
            if keys.view == member.view and not set(member.observer.laggards(world.now)) - {self.name}:
                world.fenced = max(world.fenced, member.view.serial)
                if not member.view.mark or world.rng.random() < world.zeal:
                    member.proposal = StoredView(member.view.serial + 1, f"{world.rng.random()}", {})


class World:
    def __init__(self, seed, count=3):
        self.rng, self.now, self.store = random.Random(seed), 0.0, Store()
        self.loss = self.slowness = 0.0
        self.zeal = 0.2  # how readily a leader changes the view
        self.fenced = 0  # the latest view for which a leader has found that nobody serves by an older one
        self.dropped = {}  # when the servers dropped the connections of each instance that has died
        self._queue, self._order = [], itertools.count()
        self.instances = []
        for _ in range(count):
            self.add()
        self._use_connections()

    def add(self, priority=1):
        self.instances.append(Instance(self, f"i{len(self.instances)}", priority))

    def kill(self, instance):
        def drop():
            instance.connections, self.dropped[instance.name] = 0, self.now

        instance.dead = True
        self.later(self.rng.uniform(0, 15), drop)

    def delay(self):
        return self.rng.uniform(0, 3) if self.rng.random() < self.slowness else 0.001

    def later(self, seconds, action):
        heapq.heappush(self._queue, (self.now + seconds, next(self._order), action))

    def start(self, instance, steps):
        def step(run=instance.run):
            if not instance.dead and run == instance.run:
                self.later(max(0.0, instance.frozen_until - self.now) or next(steps), step)

        self.later(0, step)

    def _use_connections(self):
        for instance in self.living():
            closed = self.rng.randint(0, 1) if self.now >= instance.frozen_until else 0
            instance.connections = max(instance.ceiling, instance.connections - closed)
        self.later(0.11, self._use_connections)

    def living(self):
        return [instance for instance in self.instances if not instance.dead]

    def holders(self):
        return [instance for instance in self.instances if self.now < instance.address_until]

    def run(self, seconds):
        end = self.now + seconds
        while self._queue[0][0] <= end:
            self.now, _, action = heapq.heappop(self._queue)
            self.store.expire(self.now)
            action()
            self.check()
        self.now = end

    def check(self):
        assert len(self.holders()) <= 1, f"two holders at {self.now}"
        for instance in self.living():
            stale = self.now < instance.serve_until and instance.serving_by.serial < self.fenced
            assert not stale, f"{instance.name} serves by a view that was fenced off, at {self.now}"
        assert sum(instance.connections for instance in self.instances) <= BUDGET, f"over the budget at {self.now}"
