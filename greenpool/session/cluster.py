"""A cluster as one worker's sessions reach it: the view of its nodes, and the pools of connections to them."""

from gevent.event import Event

from greenpool.config import Config
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.errors import PgError
from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared
from greenpool.ipc.view import ClusterView
from greenpool.pool import catalog_recheck
from greenpool.pool.budget_queue import BudgetQueue
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.pools import Pools
from greenpool.querycache.direct_writes import DirectWrites
from greenpool.relay.context import RelayCluster
from greenpool.routing import balancer, routes
from greenpool.session.catalog_client import CatalogClient
from greenpool.session.read_index_client import ReadIndexClient
from greenpool.transport.channel import Loop

_AVOIDED_FOR = 2 * SECOND


class WorkerCluster(RelayCluster):
    def __init__(
        self, config: Config, shared: Shared, bus: Bus, index: int, loop: Loop, budget_queue: BudgetQueue
    ) -> None:
        super().__init__(shared)
        self.shared, self._config, self.settings = shared, config, config.settings
        self.pools = Pools(config, shared, bus, index, loop, budget_queue, catalog_recheck.set_aside)
        self.catalog = CatalogClient(shared, config.settings, index)
        self.direct_writes = DirectWrites(shared.direct_writes)
        self.view = ClusterView()
        self.read_index_client: ReadIndexClient = ReadIndexClient(config, shared, loop, self.read_index, self.reroute)
        self.draws = 0  # rises when sessions must draw their read node again
        self.avoided: dict[Pool, int] = {}  # standbys' pools that could not be used, and until when they are left alone
        self.waiting: set[Event] = set()  # of the sessions that a change of routes may concern
        self.catch_up()

    @property
    def has_standbys(self) -> bool:
        """Or may get some. A lone host of an entry is shown to clients as whatever it is."""
        return self._config.cluster == DEFAULT_CLUSTER or len(self.settings.backends) > 1

    def reconfigure(self, config: Config) -> None:
        self._config, self.settings = config, config.settings
        self.pools.reconfigure(config)
        self.read_index_client.reset(config, self.view)
        self._choose_marking()
        self.draws += 1
        self.reroute()

    def follow_view(self) -> None:
        before, self.view = self.view, self.shared.view.read()
        self.pools.follow(before, self.view)
        self._choose_marking()
        if _servers(before) != _servers(self.view):
            self.read_index_client.reset(self._config, self.view)
            self.reroute()
        if _usable(before) != _usable(self.view):
            self.draws += 1
        if self._routes(before) != self._routes(self.view):
            self.reroute()

    def _choose_marking(self) -> None:
        physical = self.settings.backend_clustering_mode == "streaming_replication"
        nodes = sum(node.status != "unused" for node in self.view.nodes)
        self.marks_commits = self.settings.resolve_commits and physical and nodes > 1 and self.view.shows_wal

    def _routes(self, view: ClusterView) -> object:
        """The parts of a view that sessions' routes depend on."""
        by_delay = self.settings.prefer_lower_delay_standby and any(node.lagging for node in view.nodes)
        lags = [(node.lagging, by_delay and node.delay) for node in view.nodes]
        return _usable(view), view.held, view.settings.read_at, lags

    def reroute(self) -> None:
        self.routes_version += 1
        for event in list(self.waiting):
            event.set()

    def draw(self, user: str, database: str, application: str) -> int | None:
        return balancer.draw(self.view, self.settings, user, database, application)

    def standby_for(self, drawn: int | None) -> int | None:
        return balancer.standby_for(self.view, self.settings, drawn, self.read_index_client.late)

    def other_read_nodes(self, drawn: int | None, user: str, database: str, application: str) -> list[int]:
        nodes = balancer.interchangeable(self.view, self.settings, user, database, application)
        return [node for node in nodes if node != drawn and node not in self.read_index_client.late]

    def why_no_standby(self, drawn: int | None) -> int:
        return balancer.why_no_standby(self.view, self.settings, drawn)

    def has_catalog(self, node: int, database: int) -> bool:
        """Whether a standby has a database's catalog as this instance last changed it."""
        generation = self.write_times.catalog_generation(database)
        never_changed = not generation and routes.read_your_writes(self.settings) < routes.EVERYBODY
        return never_changed or self.write_times.fresh(node) > generation

    def avoid(self, pool: Pool) -> None:
        self.avoided[pool] = self.shared.clock.now() + _AVOIDED_FOR
        self.routes_version += 1

    def tidy(self, now: int) -> None:
        for pool in [pool for pool, until in self.avoided.items() if until < now]:
            del self.avoided[pool]
            self.routes_version += 1
        self.pools.tidy(now)
        self.read_index_client.tidy(now)
        if self.settings.memory_cache_enabled and self.settings.memqcache_max_staleness:
            self.note_backends(now)

    def note_backends(self, now: int) -> None:
        """Tell the other workers which of the primary's backends are ours."""
        primary = self.view.primary
        pids = [server.login.pid for pool in self.pools.active if pool.node == primary for server in pool.servers]
        if primary is not None and pids:
            self.direct_writes.note_backends(self.pools.index, self.shared.first_node + primary, pids, now)

    def no_primary(self, trouble: str) -> PgError:
        if not self.lease.holds_now():
            trouble = "this member is out of touch with a majority of the cluster, and may not serve"
        limit = self.settings.failover_wait_timeout
        message = f"no primary could be reached within failover_wait_timeout ({limit:g} s)"
        hint = "Try again. SHOW POOL_NODES gives the nodes' states."
        if self._config.cluster != DEFAULT_CLUSTER:
            message, hint = f"{message}, in the cluster {self._config.cluster}", "Try again, or see `greenpool status`."
        return PgError("57P03", message, self.view.problem or trouble, hint)


def _servers(view: ClusterView) -> object:
    return view.primary, [(node.id, node.usable, node.generation, node.host, node.port) for node in view.nodes]


def _usable(view: ClusterView) -> object:
    return view.primary, view.balancing, [node.id for node in view.nodes if node.usable]
