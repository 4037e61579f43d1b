"""What the sessions of one worker share."""

import logging
from typing import TYPE_CHECKING

from greenpool.auth.credentials import Credentials
from greenpool.auth.gate import Gate
from greenpool.config import Config
from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared
from greenpool.ipc.view import ClusterView
from greenpool.native.atomic_array import AtomicArray
from greenpool.native.batch import Batch
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.pools import Pools
from greenpool.querycache.cache import QueryCache
from greenpool.relay.context import READ_YOUR_WRITES, RelayContext
from greenpool.routing.tables import Tables
from greenpool.session import version_check
from greenpool.session.console import Console
from greenpool.session.knowledge import Knowledge
from greenpool.session.login.client_limits import Seats

if TYPE_CHECKING:
    from greenpool.session.login.replication import Replication
    from greenpool.session.state import Identity, State

log = logging.getLogger(__name__)

_SHUNNED_FOR = 2 * SECOND
_COUNTED_DATABASES = 1024


class WorkerContext(RelayContext):
    def __init__(self, config: Config, shared: Shared, bus: Bus, index: int, console: Console) -> None:
        super().__init__(shared, index)
        self.config = config
        self.settings = config.settings
        self.shared = shared
        self.bus = bus
        self.console = console
        self.gate = Gate(config)
        self.pools = Pools(config, shared, bus, index, self.loop, version_check.set_aside)
        self.tables = Tables()
        self.knowledge = Knowledge(shared, config.settings, index)
        cached = config.settings.memory_cache_enabled
        self.results = QueryCache(self.loop, shared, config.settings, index) if cached else None
        self.seats = Seats(self)
        self.view = ClusterView()
        self.draws = 0  # rises when sessions must draw their read node again
        self.sessions: dict[bytes, State] = {}  # by cancel key
        self.replications: dict[bytes, Replication] = {}
        self.sleepers: set[State] = set()
        self.holding: set[State] = set()  # those that may be keeping a connection for its sequences' values
        self.timed: set[State] = set()  # those with a client_idle_limit of their own
        self.shunned: dict[Pool, int] = {}  # standbys' pools that could not be used, and until when they are left alone
        # By a role's name and oid: its newest credentials, so that old sessions outlive a new password.
        self.credentials: dict[tuple[str, int], Credentials] = {}
        self.proved: dict[tuple[str, int], int] = {}  # and when a client last logged in with them
        # Of shared statements, by user, database and name: the catalog's generation, the time, parameters and columns.
        self.descriptions: dict[tuple[str, str, bytes], tuple[int, int, bytes | None, bytes]] = {}
        self.logins_changed = 0  # connections from before this say nothing about who may log in
        self.stopping = self.retiring = False
        self.bound_for: int | None = None  # the worker that diverted sessions go to
        self.overloaded = False  # and whether that is why
        self._stats: dict[str, AtomicArray] = {}
        self._apply_settings()
        self.catch_up()
        bus.handle("credentials", self._keep_credentials)

    def reconfigure(self, config: Config) -> None:
        self.config, self.settings = config, config.settings
        self.gate.reload(config)
        self.logins_changed = self.clock.now()  # a role may have joined a group that pg_hba.conf treats otherwise
        self.pools.reconfigure(config)
        self.tables.forget_all()
        self._apply_settings()
        self.draws += 1
        self.reroute()

    def _apply_settings(self) -> None:
        settings = self.settings
        # Slony gives no position that a replica's progress could be judged by.
        slony = settings.backend_clustering_mode == "slony"
        self.read_your_writes = READ_YOUR_WRITES["off" if slony else settings.read_your_writes]
        self.stamps_tables = settings.read_your_writes == "all" or settings.memory_cache_enabled
        self.draws_each_time = settings.statement_level_load_balance
        try:
            self.loop.batch = (self.loop.batch or Batch()) if settings.io_uring else None
        except OSError as error:
            if not self.index:
                log.info("io_uring has no effect, since it cannot be used here: %s", error)
        self.primary_patterns = settings.primary_routing_query_pattern_list or None

    def view_changed(self) -> None:
        self.view_version = self.shared.view.version
        before, self.view = self.view, self.shared.view.read()
        self.pools.follow(before, self.view)
        if _usable(before) != _usable(self.view):
            self.draws += 1
        if self._routes(before) != self._routes(self.view):
            self.reroute()

    def _routes(self, view: ClusterView) -> object:
        """The parts of a view that sessions' routes depend on."""
        by_delay = self.settings.prefer_lower_delay_standby and any(node.lagging for node in view.nodes)
        return _usable(view), view.held, [(node.lagging, by_delay and node.delay) for node in view.nodes]

    def reroute(self) -> None:
        self.version += 1
        for session in list(self.sleepers):
            session.wake()

    def has_catalog(self, node: int, database: int) -> bool:
        """Whether a standby has a database's catalog as this instance last changed it."""
        generation = self.write_times.catalog_generation(database)
        return self.write_times.fresh(node) > generation or (not generation and self.read_your_writes != 2)

    def shun(self, pool: Pool) -> None:
        self.shunned[pool] = self.clock.now() + _SHUNNED_FOR
        self.version += 1

    def forgive(self, now: int) -> None:
        for pool in [pool for pool, until in self.shunned.items() if until < now]:
            del self.shunned[pool]
            self.version += 1

    def learn_credentials(self, identity: "Identity", credentials: Credentials, proved: int) -> None:
        useful = credentials.password or credentials.md5 or credentials.scram
        role = identity.user, identity.role_oid
        if useful and credentials.checked and identity.baseline and self._keep_credentials(role, credentials, proved):
            self.bus.broadcast("credentials", role, credentials, proved)

    def _keep_credentials(self, role: tuple[str, int], credentials: Credentials, proved: int) -> bool:
        """Returns whether they are new."""
        if proved <= self.proved.get(role, 0):
            return False
        self.proved[role] = proved
        if self.credentials.get(role) == credentials:
            return False
        self.credentials[role] = credentials
        self.version += 1
        return True

    def stats_of(self, database: str) -> AtomicArray:
        stats = self._stats.get(database)
        if stats is None:
            if len(self._stats) >= _COUNTED_DATABASES:
                self._stats.clear()
            stats = self._stats[database] = self.shared.counters.database_row(self.index, database)
        return stats


def _usable(view: ClusterView) -> object:
    return view.primary, view.balancing, [node.id for node in view.nodes if node.usable]
