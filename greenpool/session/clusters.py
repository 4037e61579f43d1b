"""All the clusters of one worker, and which of them a database's name leads to."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

import gevent

from greenpool.config import Config, DatabaseEntry
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.errors import PgError
from greenpool.ipc.bus import Bus
from greenpool.ipc.limits import MAX_NODES
from greenpool.ipc.memory import Shared
from greenpool.pool.budget_queue import BudgetQueue
from greenpool.pool.connect import NodeDown, PoolKey, cancel
from greenpool.pool.login_cache import AcceptedLogin
from greenpool.pool.target import Target
from greenpool.session.cluster import WorkerCluster
from greenpool.transport.channel import Loop

_shared_target = lru_cache(maxsize=1024)(Target)  # so that thousands of like sessions hold one copy


def no_such_database(name: str) -> PgError:
    return PgError("3D000", f"no such database: {name}", severity="FATAL")


class WorkerClusters:
    """A cluster is set up when this worker first needs it."""

    def __init__(self, config: Config, shared: Shared, bus: Bus, index: int, loop: Loop) -> None:
        self._config, self._shared, self._bus, self._index, self._loop = config, shared, bus, index, loop
        self._by_name: dict[str, WorkerCluster] = {}
        self._turns: dict[str, int] = {}  # for each entry whose hosts take turns, which is next
        self._budget_queue = BudgetQueue(shared.budget, bus, index, self._offer_idle)
        bus.handle("offer", self._offer_idle)
        bus.handle("server", self._receive_server)
        bus.handle("accepted_login", self._accepted_login)
        bus.handle("login_accepted", self._learn_login)

    def __iter__(self) -> Iterator[WorkerCluster]:
        return iter(list(self._by_name.values()))

    def get(self, name: str) -> WorkerCluster:
        cluster = self._by_name.get(name)
        if cluster is None:
            own = self._config.for_cluster(name), self._shared.for_cluster(name)
            cluster = self._by_name[name] = WorkerCluster(*own, self._bus, self._index, self._loop, self._budget_queue)
        return cluster

    # Where a name leads

    def resolve(self, database: str, user: str) -> Target:
        """For a new login, or for a session that must move."""
        entry = self._config.entry(database)
        if entry is None:
            raise no_such_database(database)
        return _shared_target(self._choose(entry), entry.dbname or database, entry.user or user, database)

    def _choose(self, entry: DatabaseEntry) -> str:
        names = entry.cluster_names
        if len(names) == 1:
            return names[0]
        if entry.load_balance_hosts == "disable":
            return self._steadiest(names)
        first = self._turns.get(entry.name, 0)
        order = [(first + step) % len(names) for step in range(len(names))]
        chosen = next((turn for turn in order if self._is_usable(names[turn])), order[0])
        self._turns[entry.name] = chosen + 1
        return names[chosen]

    def _steadiest(self, names: tuple[str, ...]) -> str:
        """The first of the hosts that have been up longest. So every worker takes the same, until that one fails."""
        areas, usable = self._shared.cluster_areas, list(filter(self._is_usable, names))
        for name in set(names).difference(usable) if usable else ():
            areas.note_down(name)
        return min(usable or names, key=areas.last_down)

    def _is_usable(self, name: str) -> bool:
        """So is one that has yet to be asked."""
        return all(node.usable for node in self._shared.for_cluster(name).view.read().nodes)

    def is_outdated(self, target: Target, user: str) -> bool:
        """Whether a reload has changed where this user's login leads, or its host is down and another can serve."""
        entry = self._config.entry(target.alias)
        if entry is None or (entry.dbname or target.alias, entry.user or user) != (target.dbname, target.user):
            return True
        names = entry.cluster_names
        if target.cluster not in names:
            return True
        if len(names) > 1 and entry.load_balance_hosts == "disable":
            return self._steadiest(names) != target.cluster
        return len(names) > 1 and not self._is_usable(target.cluster) and any(map(self._is_usable, names))

    # Reloads and housekeeping

    def reconfigure(self, config: Config) -> None:
        """A cluster that has left the configuration keeps its settings, for the transactions that still run there."""
        old, self._config = self._config, config
        self._turns = {name: turn for name, turn in self._turns.items() if name in config.databases}
        for name, cluster in self._by_name.items():
            if name == DEFAULT_CLUSTER or name in config.clusters:
                cluster.reconfigure(config.for_cluster(name))
            for pool in cluster.pools.of(None):
                before, after = (each.entry(pool.key.target.alias) for each in (old, config))
                if (before and before.connection) != (after and after.connection):
                    pool.recycle()
                    pool.refuse_all(NodeDown("its entry has changed"))
            cluster.reroute()

    def forget_unused(self, in_use: Collection[str]) -> None:
        """Before a reload, so that a login which began before the last one has long ended."""
        for name, cluster in list(self._by_name.items()):
            wanted = name == DEFAULT_CLUSTER or name in self._config.clusters or name in in_use
            if not wanted and not cluster.pools.active:
                self._by_name.pop(name).read_index_client.close()

    def adopt_orphans(self) -> None:
        for orphan in self._shared.budget.adopt_orphans(self._index):
            gevent.spawn(self._cancel_orphan, *orphan)

    def _cancel_orphan(self, slot: int, number: int, pid: int, secret: bytes) -> None:
        """Stop what a dead worker's backend is running, so that it notices and exits; then free its slot."""
        try:
            node = self._shared.area(number // MAX_NODES).view.read().node(number % MAX_NODES) if pid else None
            if node is not None and node.usable:
                cancel(self._config, node.address or node.host, node.port, pid, secret)
                gevent.sleep(0.1)  # nothing tells us when the backend has gone
        finally:
            self._shared.budget.free(slot)

    # Messages from other workers

    def _offer_idle(self) -> None:
        for cluster in self:
            cluster.pools.offer_idle()

    def _receive_server(self, sender: int, key: PoolKey, state: dict[str, Any], fds: list[int]) -> None:
        self.get(key.target.cluster).pools.receive_server(sender, key, state, fds)

    def _accepted_login(self, key: PoolKey) -> AcceptedLogin | None:
        return self.get(key.target.cluster).pools.login_cache.newest(key)

    def _learn_login(self, key: PoolKey, accepted: AcceptedLogin, renew: bool) -> None:
        self.get(key.target.cluster).pools.login_cache.learn(key, accepted, renew)
