"""All the pools of one worker."""

from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from greenpool.config import Config
from greenpool.ipc.bus import CONTROL, Bus, BusError
from greenpool.ipc.memory import Shared
from greenpool.ipc.view import ClusterView
from greenpool.pool.connect import PoolKey
from greenpool.pool.greetings import Greetings
from greenpool.pool.handover import Handover
from greenpool.pool.login_pool import LoginPool
from greenpool.pool.pool import Pool
from greenpool.pool.server import Server
from greenpool.transport.channel import Loop

_REPORT_INTERVAL = 200_000_000  # nanoseconds between reports of the same trouble with a node


class Pools:
    def __init__(
        self, config: Config, shared: Shared, bus: Bus, index: int, loop: Loop, check_versions: Callable[[Server], None]
    ) -> None:
        self.config = config
        self.shared = shared
        self.bus = bus
        self.index = index
        self.loop = loop
        self.check_versions = check_versions  # takes a connection, and releases it again once that is done
        self.paused = shared.paused()
        self.stale_before = 0
        self.warned: dict[str, int] = {}  # when each kind of refusal by a server was last logged
        self.active: set[Pool] = set()  # those with connections or waiters; the others last while a session has them
        self._pools: WeakValueDictionary[PoolKey, Pool] = WeakValueDictionary()
        self._reported: dict[tuple[int, str], int] = {}
        self.handover = Handover(self)
        self.greetings = Greetings(self)

    @property
    def has_physical_standbys(self) -> bool:
        return self.config.settings.backend_clustering_mode not in ("logical_replication", "slony")

    def get(self, key: PoolKey) -> Pool:
        pool = self._pools.get(key)
        if pool is None:
            pool = self._pools[key] = (Pool if key.baseline else LoginPool)(self, key)
        return pool

    def find(self, key: PoolKey) -> Pool | None:
        return self._pools.get(key)

    def of(self, database: str | None) -> list[Pool]:
        """The pools of one database, or all."""
        return [pool for pool in self._pools.values() if database in (None, pool.key.database)]

    def is_paused(self, database: str) -> bool:
        return None in self.paused or database in self.paused

    def reconfigure(self, config: Config) -> None:
        self.config = config
        for pool in self.of(None):
            pool.configure()
            if pool.paused:
                pool.recycle()
            if pool.waiters:
                pool.demand()

    def set_paused(self, databases: frozenset[str | None]) -> None:
        self.paused = databases
        self.reconfigure(self.config)

    def follow(self, before: ClusterView, after: ClusterView) -> None:
        """Let go of connections that the new view of the cluster has no use for."""
        for pool in self.of(None):
            old, new = before.node(pool.node), after.node(pool.node)
            if old is None or not old.usable:
                continue
            if new is None or not new.reachable:
                pool.abandon("it does not answer" if new else "it was removed")
            elif before.primary == pool.node != after.primary:
                pool.abandon("it is no longer the primary")
            elif not new.usable or new.generation != old.generation:
                pool.recycle()

    def report(self, node: int, kind: str, text: str) -> None:
        """Tell the control process, which checks the node before it acts."""
        if kind != "connect" and self.config.settings.memory_cache_enabled and node == self.shared.view.read().primary:
            self.shared.clock.stamp_everything()  # if it has crashed, it comes back without its asynchronous commits
        now = self.shared.clock.now()
        if now - self._reported.get((node, kind), 0) > _REPORT_INTERVAL:
            self._reported[node, kind] = now
            with suppress(BusError):
                self.bus.cast(CONTROL, "node_error", node, kind, text)

    def doubt(self, view: ClusterView) -> None:
        """Someone waits for a primary that is known not to answer. Nobody dials it, so nobody else would complain."""
        primary = view.node(view.primary)
        if primary is not None and not primary.reachable:
            self.report(primary.id, "connect", "it does not answer")

    def tidy(self, now: int) -> None:
        for pool in list(self.active):
            pool.trim(now)
            if not (pool.servers or pool.waiters or pool.opening or pool.closing):
                self.active.remove(pool)
        self.handover.adopt_orphans()

    def holds_connections(self, database: str | None) -> bool:
        return any(pool.servers or pool.opening or pool.closing for pool in self.of(database))
