"""Tables with a row for each node, in Pgpool-II's columns."""

from collections.abc import Iterable

from greenpool.admin.tables.cells import Row, local_time, row
from greenpool.config import Settings
from greenpool.ipc.counters import Counters
from greenpool.ipc.reports import HealthReport
from greenpool.ipc.view import ClusterView, NodeView

_NODE = ("node_id", "hostname", "port", "status")
_COUNTED = ("select", "insert", "update", "delete", "ddl", "other", "panic", "fatal", "error")
POOL_NODES = (
    *_NODE,
    *("pg_status", "lb_weight", "role", "pg_role", "select_cnt", "load_balance_node", "replication_delay"),
    *("replication_state", "replication_sync_state", "last_status_change"),
)
POOL_BACKEND_STATS = (*_NODE, "role", *(f"{name}_cnt" for name in _COUNTED))
POOL_HEALTH_CHECK_STATS = (
    *_NODE,
    *("role", "last_status_change", "total_count", "success_count", "fail_count", "skip_count", "retry_count"),
    *("average_retry_count", "max_retry_count", "max_duration", "min_duration", "average_duration"),
    *("last_health_check", "last_successful_health_check", "last_skip_health_check", "last_failed_health_check"),
)


def all_nodes(view: ClusterView) -> list[NodeView]:
    """Every id up to the highest, gaps included: scripts find a node by the position of its row."""
    count = max((node.id + 1 for node in view.nodes), default=0)
    return [view.node(number) or NodeView(number, "", 0, status="unused") for number in range(count)]


def weight_share(settings: Settings, node_id: int) -> float:
    total = sum(backend.weight for backend in settings.backends.values())
    return settings.backends[node_id].weight / total if total and node_id in settings.backends else 0.0


def delay_text(node: NodeView) -> str:
    if not node.delay_is_time or node.role != "standby":
        return str(node.delay)
    seconds = node.delay / 1e6
    return f"{seconds:.6f} {'seconds' if seconds >= 2 else 'second'}"


def pool_nodes(settings: Settings, view: ClusterView, counters: Counters, read_node: int | None = None) -> list[Row]:
    return [
        row(
            *(node.id, node.host, node.port, node.status, node.pg_status, f"{weight_share(settings, node.id):.6f}"),
            *(node.role, node.pg_role, counters.node_totals(node.id)["select"], str(node.id == read_node).lower()),
            *(delay_text(node), node.replication_state, node.replication_sync_state),
            local_time(node.last_status_change),
        )
        for node in all_nodes(view)
    ]


def pool_backend_stats(view: ClusterView, counters: Counters) -> list[Row]:
    rows = []
    for node in all_nodes(view):
        totals = counters.node_totals(node.id)
        rows.append(row(node.id, node.host, node.port, node.status, node.role, *(totals[name] for name in _COUNTED)))
    return rows


def pool_health_check_stats(view: ClusterView, reports: Iterable[HealthReport]) -> list[Row]:
    by_node = {report.node: report for report in reports}
    return [_health_row(node, by_node.get(node.id) or HealthReport(node.id)) for node in all_nodes(view)]


def _health_row(node: NodeView, report: HealthReport) -> Row:
    made = max(report.total - report.skips, 1)
    return row(
        *(node.id, node.host, node.port, node.status, node.role, local_time(node.last_status_change)),
        *(report.total, report.successes, report.failures, report.skips),
        *(report.retries, f"{report.retries / made:.6f}", report.max_retries),
        *(round(report.max_duration), round(report.min_duration), f"{report.total_duration / made:.6f}"),
        *map(local_time, (report.last_check, report.last_success, report.last_skip, report.last_failure)),
    )
