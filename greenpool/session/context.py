"""What the sessions of one worker share."""

import logging
import os
from contextlib import suppress

from greenpool.auth.credentials import Credentials
from greenpool.auth.gate import Gate
from greenpool.config import Config
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.ipc.bus import CONTROL, Bus, BusError
from greenpool.ipc.memory import Shared
from greenpool.ipc.reports import application_text
from greenpool.ipc.statement_table import StatementOwner
from greenpool.listen.feeds import Feeds
from greenpool.native.atomic_array import AtomicArray
from greenpool.native.io_uring import Batch
from greenpool.pool.borrower import Borrower
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.target import Target
from greenpool.querycache.cache import QueryCache
from greenpool.relay.context import RelayContext
from greenpool.routing.decision_tables import DecisionTables
from greenpool.session.classes import WorkerClasses
from greenpool.session.client_limits import ClientLimits
from greenpool.session.cluster import WorkerCluster
from greenpool.session.clusters import WorkerClusters
from greenpool.session.console import CommandRunner
from greenpool.session.holder_search import HolderSearch
from greenpool.session.identity import Identity, RoleKey
from greenpool.transport.address_hold import AddressHold

log = logging.getLogger(__name__)

_COUNTED_DATABASES = 1024
_KEPT_OWNERS = 1024


class WorkerContext(RelayContext):
    def __init__(self, config: Config, shared: Shared, bus: Bus, index: int, console: CommandRunner) -> None:
        super().__init__(shared, index)
        self.config = config
        self.settings = config.settings
        self.shared = shared
        self.bus = bus
        self.console = console
        self.pid = os.getpid()
        self.gate = Gate(config)
        self.clusters = WorkerClusters(config, shared, bus, index, self.loop)
        self.default_cluster = self.clusters.get(DEFAULT_CLUSTER)
        self.feeds = Feeds(shared.key)
        self.tables = DecisionTables()
        cached = config.settings.memory_cache_enabled
        self.query_cache = QueryCache(self.loop, shared, config.settings, index) if cached else None
        self.classes = WorkerClasses(config.classes, shared.fairness, index, self.limited_shapes)
        self.client_limits = ClientLimits(config, shared, bus, index)
        # For each role: its newest credentials, so that old sessions outlive a new password.
        self.credentials: dict[RoleKey, Credentials] = {}
        self.proved: dict[RoleKey, int] = {}  # and when a client last logged in with them
        # Of shared statements, by user, database and name: the catalog's generation, the time, parameters and columns.
        self.descriptions: dict[tuple[str, str, bytes], tuple[int, int, bytes | None, bytes]] = {}
        self.logins_changed = 0  # connections from before this say nothing about who may log in
        self.waiting_logins: dict[Borrower, tuple[Identity, str, Pool]] = {}  # the text is the application's name
        self.holders = HolderSearch(self.bus)
        self.stopping = self.retiring = False
        self.address_hold = AddressHold()
        self.bound_for: int | None = None  # the worker that diverted sessions go to
        self.overloaded = False  # and whether that is why
        self._told_failed_login = 0
        self._stats: dict[str, AtomicArray] = {}
        self._histograms: dict[str, AtomicArray] = {}
        self._owners: dict[tuple[str, str, str], StatementOwner] = {}
        self._apply_settings()
        bus.handle("credentials", self._keep_credentials)

    def resolve(self, database: str, user: str) -> Target:
        """Where a login with these names leads."""
        return self.clusters.resolve(database, user)

    def cluster_of(self, target: Target) -> WorkerCluster:
        return self.clusters.get(target.cluster)

    def active_pools(self) -> list[Pool]:
        """Those that have connections or waiters, in all clusters."""
        return [pool for cluster in self.clusters for pool in cluster.pools.active]

    def pools_of(self, database: str | None) -> list[Pool]:
        """`database` is the name that clients give. None stands for all."""
        return [pool for cluster in self.clusters for pool in cluster.pools.of(database)]

    def reconfigure(self, config: Config) -> None:
        self.config, self.settings = config, config.settings
        self.client_limits.config = config
        self.classes.reconfigure(config.classes)
        self.gate.reload(config)
        self.logins_changed = self.clock.now()  # a role may have joined a group that pg_hba.conf treats otherwise
        self.tables.forget_all()
        self._apply_settings()
        self.clusters.reconfigure(config)

    def _apply_settings(self) -> None:
        settings = self.settings
        self.stamps_tables = settings.read_your_writes != "off" or settings.memory_cache_enabled
        self.draws_each_time = settings.statement_level_load_balance
        self.refuses_simple_queries = settings.disable_pqexec
        self.recorder.configure(
            settings.statement_statistics, settings.statement_statistics_max, settings.log_min_duration_statement
        )
        try:
            self.loop.batch = (self.loop.batch or Batch()) if settings.io_uring else None
        except OSError as error:
            if not self.index:
                log.info("io_uring has no effect, since it cannot be used here: %s", error)

    def reroute(self) -> None:
        """Have every session work out its routes again."""
        for cluster in self.clusters:
            cluster.reroute()

    def follow_statement_limits(self) -> None:
        if self.classes.follow_limits():
            self.reroute()  # which wakes the statements that wait under the old ones

    def learn_credentials(self, identity: Identity, credentials: Credentials, proved: int) -> None:
        useful = credentials.password or credentials.md5 or credentials.scram
        role = identity.role
        if useful and credentials.checked and identity.baseline and self._keep_credentials(role, credentials, proved):
            self.bus.broadcast("credentials", role, credentials, proved)

    def _keep_credentials(self, role: RoleKey, credentials: Credentials, proved: int) -> bool:
        """Returns whether they are new."""
        if proved <= self.proved.get(role, 0):
            return False
        self.proved[role] = proved
        if self.credentials.get(role) == credentials:
            return False
        self.credentials[role] = credentials
        self.reroute()
        return True

    def tell_failed_login(self, peer: str) -> None:
        """For the events. At most one a second is told, so that a flood does not reach the control process."""
        if (now := self.clock.now()) > self._told_failed_login + SECOND:
            self._told_failed_login = now
            with suppress(BusError):
                self.bus.cast(CONTROL, "failed_login", peer)

    def stats_of(self, database: str) -> AtomicArray:
        stats = self._stats.get(database)
        if stats is None:
            if len(self._stats) >= _COUNTED_DATABASES:
                self._stats.clear()
            stats = self._stats[database] = self.shared.counters.database_row(self.index, database)
        return stats

    def owner_of(self, identity: Identity, application: str) -> StatementOwner:
        """Whom a session's statements are counted for. An address in the name would give each client its own rows."""
        if self.settings.application_name_add_host and application.startswith(f"{identity.application or 'app'} - "):
            application = identity.application
        names = identity.database, identity.user, application
        owner = self._owners.get(names)
        if owner is None:
            if len(self._owners) >= _KEPT_OWNERS:
                self._owners.clear()
                self._histograms.clear()
            if identity.database not in self._histograms:
                entry = self.shared.counters.entry_for(identity.database)
                self._histograms[identity.database] = self.recorder.table.part.histograms(entry)
            histograms = self._histograms[identity.database]
            shown = identity.database, identity.user, application_text(application)
            owner = self._owners[names] = StatementOwner(self.shared.statistics, shown, histograms)
        return owner
