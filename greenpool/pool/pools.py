"""All the pools of one worker in one cluster."""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from greenpool.config import Config
from greenpool.ipc.bus import Bus
from greenpool.ipc.inbox import close_all
from greenpool.ipc.memory import Shared
from greenpool.ipc.view import ClusterView
from greenpool.pool import alignment
from greenpool.pool.budget_queue import BudgetQueue
from greenpool.pool.connect import PoolKey
from greenpool.pool.context import PoolContext
from greenpool.pool.login_cache import AcceptedLogin, LoginCache
from greenpool.pool.login_pool import LoginPool
from greenpool.pool.pool import Pool
from greenpool.pool.server import Server
from greenpool.pool.trimming import trim
from greenpool.transport.channel import Loop


class Pools(PoolContext):
    active: set[Pool]

    def __init__(
        self,
        config: Config,
        shared: Shared,
        bus: Bus,
        index: int,
        loop: Loop,
        budget_queue: BudgetQueue,
        check_versions: Callable[[Server], None],
    ) -> None:
        super().__init__(config, shared, bus, index, loop, budget_queue, check_versions)
        self._pools: WeakValueDictionary[PoolKey, Pool] = WeakValueDictionary()
        self.login_cache = LoginCache(shared, bus, self._renew)

    def get(self, key: PoolKey) -> Pool:
        pool = self._pools.get(key)
        if pool is None:
            pool = Pool(self, key) if key.baseline else LoginPool(self, key, self.login_cache, self.get)
            self._pools[key] = pool
        return pool

    def find(self, key: PoolKey) -> Pool | None:
        return self._pools.get(key)

    def of(self, database: str | None) -> list[Pool]:
        """The pools of one database, or all."""
        return [pool for pool in self._pools.values() if database in (None, pool.key.target.alias)]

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
        if (before.primary, before.settings) != (after.primary, after.settings):
            self._follow_settings(before, after)

    def _follow_settings(self, before: ClusterView, after: ClusterView) -> None:
        old, new = dict(before.settings.digests), dict(after.settings.digests)
        for pool in self.of(None):
            if pool.node != after.primary and pool.node in old and old[pool.node] != new.get(pool.node):
                pool.recycle()
            else:
                pool.drop_misaligned(list(pool.servers))

    def primary_values(self, key: PoolKey) -> alignment.Values:
        view = self.shared.view.read()
        if key.node == view.primary:
            return {}
        logins = [(-1, key.baseline)] if key.baseline else []
        if view.primary is not None and (last := self.login_cache.get(key._replace(node=view.primary, baseline=None))):
            logins.append((last.logged_in, last.baseline))
        own = {name.lower() for name, _ in (*key.startup_only, *(key.baseline.defaults if key.baseline else ()))}
        return alignment.primary_values(view.settings, logins, own)

    def doubt(self, view: ClusterView) -> None:
        """Someone waits for a primary that is known not to answer. Nobody connects to it, so report it here."""
        primary = view.node(view.primary)
        if primary is not None and not primary.reachable:
            self.report(primary.id, "connect", "it does not answer")

    def tidy(self, now: int) -> None:
        for pool in list(self.active):
            trim(pool, now)
            pool.shares.tidy(now)
            pool.forget_last_share()
            if not (pool.servers or pool.waiters or pool.opening or pool.closing):
                self.active.remove(pool)

    def holds_connections(self, database: str | None) -> bool:
        return any(pool.servers or pool.opening or pool.closing for pool in self.of(database))

    def _renew(self, key: PoolKey, accepted: AcceptedLogin) -> None:
        """An older connection may have a role that the user has lost. Its holder keeps it for as long as it must."""
        for pool in self.of(None):
            if (pool.key.target.user, pool.key.baseline) == (key.target.user, accepted.baseline):
                pool.stale_before = max(pool.stale_before, accepted.logged_in)
                trim(pool, self.shared.clock.now())

    def receive_server(self, sender: int, key: PoolKey, state: dict[str, Any], fds: list[int]) -> None:
        slot = state["slot"]
        if not self.shared.budget.receive(slot, sender, self.index):
            close_all(fds)
        elif not fds:
            self.shared.budget.free(slot)
        else:
            pool = self.get(key)
            server = Server(self.loop, fds[0], b"", pool)
            server.unpack(state)
            pool.adopt(server)
            pool.drop_misaligned([server])
            pool.release(server, arrived=True)
