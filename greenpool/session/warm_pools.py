"""min_pool_size: opens server connections before any client waits for them."""

import logging

import gevent

from greenpool.auth.credentials import Credentials
from greenpool.config.databases import ANY
from greenpool.errors import PgError
from greenpool.pool.connect import PoolKey
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.session_settings import DEFAULTS
from greenpool.pool.target import Target
from greenpool.session.login.server_check import ServerCheck
from greenpool.session.session import Clients

log = logging.getLogger(__name__)

_EVERY = SECOND
_AS_THE_ENTRYS_ROLE = Credentials(checked=True)  # the pool has that role's password


class WarmPools:
    """A pool is filled while there is someone to log in as: one of its clients, or the role that its entry forces."""

    def __init__(self, clients: Clients) -> None:
        self._clients, self._context = clients, clients.context
        self._due = 0
        self._clientless: list[Pool] = []  # kept, since an empty pool would be forgotten with its last failure
        self._login_due: dict[Target, float] = {}

    def tick(self, now: int) -> None:
        context = self._context
        if now < self._due or context.stopping or context.retiring or not context.config.sets_anywhere("min_pool_size"):
            return
        self._due = now + _EVERY
        for pool, session in {each.slot.primary: each for each in self._clients.sessions.values()}.items():
            if not isinstance(pool, Pool) or pool.key.baseline is None:
                continue
            # An idle session learns that its database has moved only at its next statement.
            if not context.clusters.is_outdated(pool.key.target, session.identity.user):
                pool.fill_to_minimum(session.relay.credentials)
        first = min((load.index for load in context.shared.workers.loads() if not load.retiring), default=None)
        targets = self._forced_targets() if context.index == first else []
        self._clientless = [found for target in targets if (found := self._pool_of(target, now))]
        for pool in self._clientless:
            pool.fill_to_minimum(_AS_THE_ENTRYS_ROLE)

    def _forced_targets(self) -> list[Target]:
        config = self._context.config
        return [
            Target(cluster, entry.dbname or name, entry.user, name)
            for name, entry in config.databases.items()
            if entry.user and name != ANY and config.pool_options(name, entry.user).min_pool_size
            for cluster in entry.cluster_names
        ]

    def _pool_of(self, target: Target, now: int) -> Pool | None:
        """None until a login has shown the role's baseline."""
        cluster = self._context.cluster_of(target)
        primary = cluster.view.node(cluster.view.primary)
        if primary is None or not primary.usable or cluster.pools.is_paused(target.alias):
            return None
        key = PoolKey(primary.id, target)
        if (known := cluster.pools.login_cache.get(key)) and not known.refused:
            return cluster.pools.get(key._replace(baseline=known.baseline))
        if now >= self._login_due.get(target, 0):
            self._login_due[target] = float("inf")
            gevent.spawn(self._log_in, target)
        return None

    def _log_in(self, target: Target) -> None:
        context = self._context
        try:
            ServerCheck(context, target, (), "", lambda: None).verify(_AS_THE_ENTRYS_ROLE, DEFAULTS)
        except PgError as error:
            who = {"user": target.user, "database": target.alias}
            log.warning('min_pool_size cannot be kept for "%s": %s', target.alias, error, extra=who)
        finally:
            self._login_due[target] = context.clock.now() + context.settings.server_login_retry * SECOND
