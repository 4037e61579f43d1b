"""Keeps the latest census of clients and servers, and ten minutes of samples for the charts."""

import time
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import gevent
import gevent.lock

from greenpool.admin.tables.pools import PoolUse, pool_use, waits
from greenpool.admin.tables.reads import ReadHistory
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.tasks import guarded
from greenpool.ipc.bus import BusError
from greenpool.ipc.inflight_writes import HITS
from greenpool.ipc.reports import ClientReport

STATEMENT_KINDS = ("select", "insert", "update", "delete", "ddl", "other")
PERIOD = 2.0
LISTED = 100  # pinned clients, and as many waiting ones
_KEPT = 300
_RECENT_SECONDS = 60
_WORKER_SECONDS = 2.0
_REPORTS_A_SECOND = 500  # a census costs the workers time for each connection, so a large one is taken seldom


@dataclass(frozen=True, slots=True)
class Summary:
    complete: bool = False  # False if a worker did not answer, and the figures are from before
    pools: Mapping[tuple[str, str], PoolUse] = field(default_factory=dict)
    node_connections: Mapping[tuple[str, int], int] = field(default_factory=dict)  # by cluster and node
    waiting: list[ClientReport] = field(default_factory=list)  # the longest first
    pinned: list[ClientReport] = field(default_factory=list)

    def total(self, count: str) -> int:
        return sum(pool.counts[count] for pool in self.pools.values())


class Monitor:
    def __init__(self, cluster: ClusterContext) -> None:
        self._cluster = cluster
        self._summary = Summary()
        self._due = 0.0
        self._counting = gevent.lock.Semaphore()
        self._before: tuple[float, Counter[str]] | None = None
        self.history: deque[dict[str, float]] = deque(maxlen=_KEPT)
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
        self._summary = Summary(True, pool_use(clients, servers), nodes, waiting[:LISTED], pinned[:LISTED])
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
        sample = {
            "time": time.time(),
            "queries": growth["query_count"] / seconds,
            "transactions": growth["xact_count"] / seconds,
            "cache_hits": growth["cache_hits"] / seconds,
            "query_ms": growth["query_time"] / 1e6 / max(growth["query_count"], 1),
            "wait_ms": growth["wait_time"] / 1e6 / max(growth["server_assignment_count"], 1),
            "clients": sum(load.clients + load.queued for load in shared.workers.loads()),
            "waiting": summary.total("cl_waiting"),
            "servers_active": summary.total("sv_active"),
            "servers_idle": summary.total("sv_idle"),
            **{f"node{node}": growth[f"node{node}"] / seconds for node in self._cluster.nodes},
        }
        self.history.append({name: round(value, 3) for name, value in sample.items()})
