"""Prometheus metrics. The workers count in shared memory, and a scrape adds their rows up."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from greenpool import __version__
from greenpool.admin.http.health import Health
from greenpool.admin.http.messages import Response
from greenpool.admin.http.monitor import STATEMENT_KINDS, Monitor, Summary
from greenpool.admin.tables.classes import class_rows
from greenpool.admin.tables.listeners import take_channels
from greenpool.cluster import status
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.entry_clusters import EntryClusters
from greenpool.config.pools import client_limit
from greenpool.ipc import statistics
from greenpool.ipc.counters import LATENCY_BOUNDS
from greenpool.ipc.reports import ChannelReport
from greenpool.pool.limits import limit_of_nodes
from greenpool.querycache.usage import usage
from greenpool.routing import reasons

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_DATABASE_COUNTERS = (  # the metric, the counter, what that is divided by, and the help
    ("queries", "query_count", 1, "Queries answered."),
    ("transactions", "xact_count", 1, "Transactions ended."),
    ("transaction_seconds", "xact_time", 1e9, "Time spent in transactions."),
    ("received_bytes", "received", 1, "Bytes from clients."),
    ("sent_bytes", "sent", 1, "Bytes to clients."),
    ("logins", "logins", 1, "Clients that logged in."),
    ("server_assignments", "server_assignment_count", 1, "Times that a client was given a server connection."),
    ("wait_seconds", "wait_time", 1e9, "Time that clients waited for a server connection."),
    ("wait_timeouts", "wait_timeouts", 1, "Waits that ran into query_wait_timeout."),
)
_CLUSTER_NODES = {
    "up": "1 if the node is attached and answers.",
    "primary": "1 for the primary of a cluster that has several hosts.",
    "lag_bytes": "WAL still to replay.",
    "lag_seconds": "Replay's delay.",
    "connections": "Server connections to the node.",
    "statements": "Statements routed to the node.",
    "reads": "Reads that the node answered.",
}
_CLASS_GAUGES = (  # the metric, the column of SHOW CLASSES, and the help
    ("clients", "clients", "Clients of the class."),
    ("waiting_clients", "waiting", "Those that wait for a connection or for a turn."),
    ("connections", "connections", "Server connections that they hold."),
    ("overloaded", "overloaded", "1 while its statements are being refused for overload."),
)
_CLASS_COUNTERS = {
    "assignments": "Times that a client of the class was given a server connection.",
    "connection_seconds": "Time that they held connections.",
    "wait_seconds": "Time that they waited.",
    "delayed": "Transactions that waited for the class's rate.",
    "refused": "Statements refused for overload or for the class's rate.",
    "timeouts": "Waits for a connection that ran into query_wait_timeout.",
}
_SERVER_STATES = {"active": "sv_active", "idle": "sv_idle", "login": "sv_login", "tested": "sv_tested"}

Rows = Iterable[Sequence[Any]]  # each has the values of the labels, and then the figure


def render(cluster: ClusterContext, others: EntryClusters, monitor: Monitor, health: Health) -> Response:
    summary, fit = monitor.summary(), not health.unfit()
    state = status.describe(cluster)
    families = [
        *_process(cluster, summary, fit),
        *_pools(summary),
        *_listeners(cluster),
        *_classes(cluster),
        *_traffic(cluster),
        *_durations(cluster),
        *_nodes(cluster, state["nodes"], summary),
        *_clusters(others.contexts, others.describe(), summary),
        *_reads(cluster),
        *_cache(cluster),
        *_failover(cluster, state),
        *_watchdog(cluster, state),
    ]
    return Response(200, generate_latest(_Scrape(families)), _CONTENT_TYPE)


class _Scrape(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _gauge(name: str, about: str, labels: str, rows: Rows) -> Metric:
    return _filled(GaugeMetricFamily(f"greenpool_{name}", about, labels=labels.split()), rows)


def _single(name: str, about: str, value: float) -> Metric:
    return _gauge(name, about, "", [[value]])


def _counter(name: str, about: str, labels: str, rows: Rows) -> Metric:
    return _filled(CounterMetricFamily(f"greenpool_{name}", about, labels=labels.split()), rows)


def _histogram(name: str, about: str, bounds: Sequence[int], rows: Iterable[tuple[str, Sequence[int]]]) -> Metric:
    """A row has a database, and the count of each bucket followed by the sum. Times are in nanoseconds."""
    family = HistogramMetricFamily(f"greenpool_{name}_seconds", about, labels=["database"])
    edges = [*(str(bound / 1e9) for bound in bounds), "+Inf"]
    for database, (*counts, total) in rows:
        family.add_metric([_label(database)], list(zip(edges, accumulate(counts), strict=True)), total / 1e9)
    return family


def _filled(family: GaugeMetricFamily | CounterMetricFamily, rows: Rows) -> Metric:
    for *labels, value in rows:
        if value is not None:
            family.add_metric([_label(label) for label in labels], float(value))
    return family


def _label(value: object) -> str:
    """A name need not be UTF-8, and one byte that is not would spoil the whole scrape."""
    return str(value).encode(errors="backslashreplace").decode()


def _process(cluster: ClusterContext, summary: Summary, fit: bool) -> Iterator[Metric]:
    loads, settings = cluster.shared.workers.loads(), cluster.settings
    limit = client_limit(settings)
    retiring = sum(load.retiring for load in loads)
    yield _gauge("info", "The running version.", "version pool_mode", [(__version__, settings.pool_mode, 1)])
    yield _single("healthy", "1 while /health answers 200.", fit)
    yield _gauge("workers", "Worker processes.", "state", [("serving", len(loads) - retiring), ("retiring", retiring)])
    yield _single("workers_answering", "0 if a worker is silent, and the pools' figures are old.", summary.complete)
    yield _gauge("worker_cpu_ratio", "A worker's share of a CPU.", "worker", ((w.index, w.busy) for w in loads))
    yield _single("clients", "Clients connected.", sum(load.clients for load in loads))
    yield _single("clients_queued", "Clients waiting for one of num_init_children.", sum(w.queued for w in loads))
    yield _single("clients_limit", "max_client_conn, or num_init_children in session mode.", limit)
    yield _single("paused", "1 while any database is under PAUSE.", bool(cluster.shared.paused()))


def _pools(summary: Summary) -> Iterator[Metric]:
    pools, labels = summary.pools.items(), "database user"
    rows = [(*key, state, pool.counts[f"cl_{state}"]) for key, pool in pools for state in ("active", "waiting")]
    yield _gauge("pool_clients", "Clients; active includes the idle ones.", f"{labels} state", rows)
    rows = [(*key, state, pool.counts[name]) for key, pool in pools for state, name in _SERVER_STATES.items()]
    yield _gauge("pool_servers", "Server connections, over all nodes.", f"{labels} state", rows)
    pinned = [(*key, pool.pinned) for key, pool in pools]
    yield _gauge("pool_pinned_clients", "Clients that cannot give their server connection up.", labels, pinned)
    longest = [(*key, pool.longest_wait) for key, pool in pools]
    yield _gauge("pool_longest_wait_seconds", "The longest wait that is going on.", labels, longest)


def _listeners(cluster: ClusterContext) -> Iterator[Metric]:
    """By database, since an application may have a channel for each of its users."""
    databases: dict[str, list[ChannelReport]] = {}
    for report in take_channels(cluster.bus):
        databases.setdefault(report.database, []).append(report)
    rows = [(name, len(reports)) for name, reports in databases.items()]
    yield _gauge("listen_channels", "Channels that clients listen to on shared connections.", "database", rows)
    rows = [(name, sum(each.listeners for each in reports)) for name, reports in databases.items()]
    yield _gauge("listen_subscriptions", "Listeners, each once for each of its channels.", "database", rows)
    rows = [(name, sum(each.queued_bytes for each in reports)) for name, reports in databases.items()]
    yield _gauge("listen_queued_bytes", "Listeners' queues, each once for each of its channels.", "database", rows)
    rows = [(name, max(each.longest_queue_bytes for each in reports)) for name, reports in databases.items()]
    yield _gauge("listen_longest_queue_bytes", "The queue that is nearest to listen_queue_size.", "database", rows)


def _classes(cluster: ClusterContext) -> Iterator[Metric]:
    rows = class_rows(cluster.bus, cluster.shared, cluster.config)
    for name, column, about in _CLASS_GAUGES:
        yield _gauge(f"class_{name}", about, "class", ((row["class"], row[column]) for row in rows))
    for name, about in _CLASS_COUNTERS.items():
        yield _counter(f"class_{name}", about, "class", ((row["class"], row[name]) for row in rows))
    limits = cluster.shared.fairness.statement_limits.in_force()
    yield _single("statement_limits", "Statements that are limited or blocked.", len(limits))


def _traffic(cluster: ClusterContext) -> Iterator[Metric]:
    databases = cluster.shared.counters.database_totals().items()
    for name, counter, unit, about in _DATABASE_COUNTERS:
        yield _counter(name, about, "database", ((database, counts[counter] / unit) for database, counts in databases))
    names = [*(f"latency_{bucket}" for bucket in range(len(LATENCY_BOUNDS) + 1)), "query_time"]
    rows = [(database, [counts[name] for name in names]) for database, counts in databases]
    yield _histogram("query_duration", "Time from a query to the end of its answer.", LATENCY_BOUNDS, rows)


def _durations(cluster: ClusterContext) -> Iterator[Metric]:
    databases = cluster.shared.counters.database_entries()
    words = cluster.shared.statistics.histograms(max(databases, default=-1) + 1)
    for name, first, about in (
        ("transaction_duration", statistics.TRANSACTIONS, "Time from a transaction's first statement to its end."),
        ("wait_duration", statistics.WAITS, "Waits of clients that found no server connection free."),
    ):
        rows = [(database, words[entry][first:][: statistics.HISTOGRAM_WORDS]) for entry, database in databases.items()]
        yield _histogram(name, about, statistics.DURATION_BOUNDS, rows)


def _nodes(cluster: ClusterContext, nodes: list[dict[str, Any]], summary: Summary) -> Iterator[Metric]:
    view, settings = cluster.shared.view.read(), cluster.settings
    places = [(node["id"], node["host"], node["port"], node["role"], node["status"], 1) for node in nodes]
    yield _gauge("node_info", "A node's address, role and status.", "node host port role status", places)
    yield _gauge("node_up", "1 if it is attached and answers.", "node", ((n.id, n.usable) for n in view.nodes))
    yield _gauge("node_primary", "1 for the primary.", "node", ((n.id, n.id == view.primary) for n in view.nodes))
    yield _gauge("node_lagging", "1 if lag keeps reads away.", "node", ((n.id, n.lagging) for n in view.nodes))
    for name, about in (("lag_bytes", "WAL still to replay."), ("lag_seconds", "Replay's delay.")):
        yield _gauge(f"node_{name}", about, "node", ((node["id"], node[name]) for node in nodes))
    yield _gauge("node_weight", "backend_weight.", "node", ((node["id"], node["weight"]) for node in nodes))
    used = [(node.id, summary.node_connections.get((cluster.config.cluster, node.id), 0)) for node in view.nodes]
    yield _gauge("node_connections", "Server connections to a node.", "node", used)
    if limit := limit_of_nodes(settings, cluster.shared.budget, [node.id for node in view.nodes]):
        yield _single("node_connections_limit", "The most that one node may have; the lowest, if they differ.", limit)

    totals = [(node.id, cluster.shared.counters.node_totals(node.id)) for node in view.nodes]
    rows = [(node, kind, counts[kind]) for node, counts in totals for kind in STATEMENT_KINDS]
    yield _counter("node_statements", "Statements routed to a node.", "node kind", rows)
    rows = [(node, level, counts[level]) for node, counts in totals for level in ("error", "fatal", "panic")]
    yield _counter("node_errors", "Errors that a node returned.", "node severity", rows)
    retried = [(node, counts["retried"]) for node, counts in totals]
    yield _counter("node_retried_reads", "Reads that were run again on the primary.", "node", retried)


def _clusters(clusters: list[ClusterContext], states: list[dict[str, Any]], summary: Summary) -> Iterator[Metric]:
    """Those that entries' hosts form. They have metrics of their own, so that no alert on a node mistakes them."""
    served = [(state["name"], not state["problem"]) for state in states]
    yield _gauge("cluster_up", "1 if the cluster's primary, or its only server, can be used.", "cluster", served)
    entries = [(state["name"], database, 1) for state in states for database in state["databases"]]
    yield _gauge("cluster_database", "An entry that leads to the cluster.", "cluster database", entries)
    changes = [(cluster.config.cluster, cluster.events.tally["new primary", None]) for cluster in clusters]
    yield _counter("cluster_primary_changes", "Promotions that were followed.", "cluster", changes)
    rows: dict[str, list[Sequence[Any]]] = {name: [] for name in _CLUSTER_NODES}
    for cluster, state in zip(clusters, states, strict=True):
        for node, view in zip(state["nodes"], cluster.shared.view.read().nodes, strict=True):
            figures = {
                "up": view.usable,
                "primary": node["role"] == "primary",
                "lag_bytes": node["lag_bytes"],
                "lag_seconds": node["lag_seconds"],
                "connections": summary.node_connections.get((state["name"], view.id), 0),
                "statements": cluster.shared.counters.node_statements(view.id),
                "reads": sum(cluster.shared.counters.node_reads(view.id)),
            }
            for name, value in figures.items():
                rows[name].append((state["name"], view.id, view.host, view.port, value))
    for name, about in _CLUSTER_NODES.items():
        family = _counter if name in ("statements", "reads") else _gauge
        yield family(f"cluster_node_{name}", about, "cluster node host port", rows[name])


def _reads(cluster: ClusterContext) -> Iterator[Metric]:
    nodes = {node.id: cluster.shared.counters.node_reads(node.id) for node in cluster.shared.view.read().nodes}
    yield _counter("node_reads", "Reads that a node answered.", "node", ((n, sum(each)) for n, each in nodes.items()))
    rows = [
        (reason.name, sum(each[number] for each in nodes.values()))
        for number, reason in enumerate(reasons.ALL)
        if number != reasons.NONE
    ]
    yield _counter("primary_reads", "Reads that went to the primary, by the reason.", "reason", rows)


def _cache(cluster: ClusterContext) -> Iterator[Metric]:
    use = usage(cluster.shared, cluster.settings)
    yield _counter("cache_hits", "Reads that the query cache answered.", "", [[use.hits]])
    yield _counter("cache_misses", "Reads that it could have answered, but lacked.", "", [[use.misses]])
    yield _counter("cache_stores", "Results put into it.", "", [[use.stores]])
    yield _single("cache_entries", "Valid results in shared memory.", use.entries)
    sizes = [("used", use.used_bytes), ("free", use.free_bytes), ("dead", use.dead_bytes)]
    yield _gauge("cache_bytes", "The cache's shared memory.", "state", sizes)


def _failover(cluster: ClusterContext, state: dict[str, Any]) -> Iterator[Metric]:
    tally = cluster.events.tally
    if cluster.nodes or not cluster.config.clusters:
        yield _single("has_primary", "1 if there is a node that takes writes.", state["primary"] is not None)
    yield _single("epoch", "Rises with each change of the primary or of a node's state.", state["epoch"])
    yield _single("failover_in_progress", "1 during a failover or a switchover.", bool(state["in_progress"]))
    about = "1 while greenpool is to keep a standby synchronous, and none is."
    yield _single("lacks_synchronous_standby", about, state["synchronous_mode"] != "off" and not state["synchronous"])
    at_risk = {risk["slot"] for risk in state.get("slots_at_risk", ())}
    yield _single("slots_at_risk", "Replication slots that some standby could not take over.", len(at_risk))
    yield _counter("primary_changes", "Failovers and switchovers.", "", [[tally["new primary", None]]])
    detached = [(node, tally["detached", node]) for node in cluster.nodes]
    yield _counter("node_detachments", "Times that a node was taken out of service.", "node", detached)


def _watchdog(cluster: ClusterContext, state: dict[str, Any]) -> Iterator[Metric]:
    info = state["watchdog"]
    if info is None and not state["watchdog_problem"]:
        return
    yield _single("watchdog_up", "1 while this member's watchdog answers.", info is not None)
    if info is None:
        return
    yield _single("watchdog_leader", "1 on the leader.", cluster.dcs.leads)
    yield _single("watchdog_quorum", "1 while there is a quorum and a leader.", info["QuorumStatus"] >= 0)
    holds = bool(cluster.settings.delegate_ip and info["Escalated"])
    yield _single("watchdog_holds_address", "1 on the member that has the virtual IP.", holds)
    yield _single("watchdog_members", "Members configured, witnesses included.", info["NodeCount"])
    yield _single("watchdog_members_alive", "Members in touch, this one included.", info["AliveNodeCount"] + 1)
