"""Keeps the latest census of clients and servers, their activity, and ten minutes of samples for the charts."""

import time
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import gevent
import gevent.lock

from greenpool.admin.activity import Activity, take_activity
from greenpool.admin.http.history import Sample, durations
from greenpool.admin.tables.pools import PoolUse, pool_use, waits
from greenpool.admin.tables.reads import ReadHistory
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.tasks import guarded
from greenpool.config.databases import CONSOLE
from greenpool.ipc.bus import BusError
from greenpool.ipc.inflight_writes import HITS
from greenpool.ipc.reports import ClientReport

STATEMENT_KINDS = ("select", "insert", "update", "delete", "ddl", "other")
PERIOD = 2.0
LISTED = 100  # pinned clients, and as many waiting ones
_KEPT = 300
_RECENT_SECONDS = 60
_WORKER_SECONDS = 2.0
_LOCK_SECONDS = 0.5  # a node is asked about its locks once a statement has run there for this long
_REPORTS_A_SECOND = 500  # a census costs the workers time for each connection, so a large one is taken seldom


@dataclass(frozen=True, slots=True)
class Summary:
    complete: bool = False  # False if a worker did not answer, and the figures are from before
    pools: Mapping[tuple[str, str], PoolUse] = field(default_factory=dict)
    node_connections: Mapping[tuple[str, int], int] = field(default_factory=dict)  # by cluster and node
    waiting: list[ClientReport] = field(default_factory=list)  # the longest first
    pinned: list[ClientReport] = field(default_factory=list)
    servers: Mapping[tuple[str, str, str, int, str], int] = field(default_factory=dict)  # by pool, node and state
    longest: Mapping[str, float] = field(default_factory=dict)  # seconds that a client has been in each state

    def total(self, count: str) -> int:
        return sum(pool.counts[count] for pool in self.pools.values())


class Monitor:
    def __init__(self, cluster: ClusterContext) -> None:
        self._cluster = cluster
        self._summary = Summary()
        self._due = 0.0
        self._counting = gevent.lock.Semaphore()
        self._activity, self._activity_due, self._asking = Activity(), 0.0, gevent.lock.Semaphore()
        self._before: tuple[float, Counter[str]] | None = None
        self.history: deque[Sample] = deque(maxlen=_KEPT)
        self.reads = ReadHistory(cluster.shared, kept=round(_RECENT_SECONDS / PERIOD))

    def run(self) -> None:
        while True:
            guarded(self._sample)
            gevent.sleep(PERIOD)

    def summary(self) -> Summary:
        with self._counting:
            if time.monotonic() >= self._due:
                reports = self._count()
                self._due = time.monotonic() + max(reports / _REPORTS_A_SECOND, 0.25)
        return self._summary

    def activity(self) -> Activity:
        """Unlike the census, it is taken only for somebody who looks."""
        with self._asking:
            if time.monotonic() >= self._activity_due:
                self._activity = take_activity(self._cluster.bus, busy_only=True, running_for=_LOCK_SECONDS)
                self._activity_due = time.monotonic() + max(len(self._activity.entries) / _REPORTS_A_SECOND, 0.25)
        return self._activity

    def expire(self) -> None:
        """After an action, whose effect the next look must show."""
        self._due = self._activity_due = 0.0

    def _count(self) -> int:
        bus = self._cluster.bus
        try:
            clients = [client for part in bus.gather("clients", timeout=_WORKER_SECONDS) for client in part]
            servers = [server for part in bus.gather("servers", timeout=_WORKER_SECONDS) for server in part]
        except BusError:
            self._summary = replace(self._summary, complete=False)
            return 5 * _REPORTS_A_SECOND
        waiting = sorted(filter(waits, clients), key=lambda client: -client.waited)
        pinned = sorted((client for client in clients if client.pin), key=lambda client: client.connected)
        nodes = Counter((server.cluster, server.node) for server in servers)
        by_node = Counter((each.database, each.user, each.cluster, each.node, each.state) for each in servers)
        lists = waiting[:LISTED], pinned[:LISTED]
        self._summary = Summary(True, pool_use(clients, servers), nodes, *lists, by_node, _longest(clients))
        return len(clients) + len(servers)

    def _sample(self) -> None:
        shared, summary = self._cluster.shared, self.summary()
        self.reads.sample()
        now, totals = time.monotonic(), Counter[str]()
        for counts in shared.counters.database_totals().values():
            totals.update(counts)
        totals["cache_hits"] = shared.inflight_writes.total(HITS)
        for node in self._cluster.nodes:
            counts = shared.counters.node_totals(node)
            totals[f"node{node}"] = sum(counts[kind] for kind in STATEMENT_KINDS)
        before, self._before = self._before, (now, totals)
        if before is None:
            return
        seconds, growth = now - before[0], totals - before[1]
        sample: Sample = {
            "time": time.time(),
            "queries": growth["query_count"] / seconds,
            "transactions": growth["xact_count"] / seconds,
            "cache_hits": growth["cache_hits"] / seconds,
            **durations(growth),
            "longest_query_ms": 1000 * summary.longest.get("active", 0.0),
            "longest_idle_ms": 1000 * summary.longest.get("idle in transaction", 0.0),
            "longest_wait_ms": 1000 * summary.longest.get("waiting", 0.0),
            "clients": sum(load.clients + load.queued for load in shared.workers.loads()),
            "waiting": summary.total("cl_waiting"),
            "servers_active": summary.total("sv_active"),
            "servers_idle": summary.total("sv_idle"),
            **{f"node{node}": growth[f"node{node}"] / seconds for node in self._cluster.nodes},
        }
        self.history.append({name: value and round(value, 3) for name, value in sample.items()})


def _longest(clients: list[ClientReport]) -> dict[str, float]:
    now, longest = time.time(), dict[str, float]()
    for client in clients:
        if client.replication == "none" and client.database != CONSOLE:
            state, seconds = ("waiting", client.waited) if waits(client) else (client.state, now - client.last_request)
            longest[state] = max(longest.get(state, 0.0), seconds)
    return longest
