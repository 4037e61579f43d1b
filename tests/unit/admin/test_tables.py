"""The rows of reports, for states that are hard to bring about in a running proxy."""

from greenpool.admin.tables import nodes, traffic
from greenpool.config import Settings
from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.ipc.memory import Shared
from greenpool.ipc.reports import HealthReport
from greenpool.ipc.view import ClusterView, NodeView

VIEW = ClusterView(
    nodes=(NodeView(0, "a", 5432, role="primary"), NodeView(2, "b", 5433, delay=2_500_000, delay_is_time=True))
)


def named(columns, rows):
    return [dict(zip(columns, row, strict=True)) for row in rows]


def test_a_gap_in_the_ids_is_an_unused_node():
    settings = Settings().replace(backend_port0=5432, backend_port2=5433, backend_weight0=1, backend_weight2=3)
    rows = named(nodes.POOL_NODES, nodes.pool_nodes(settings, VIEW, Shared().counters, read_node=2))
    assert [(r["status"], r["lb_weight"], r["load_balance_node"], r["replication_delay"]) for r in rows] == [
        ("up", "0.250000", "false", "0"),
        ("unused", "0.000000", "false", "0"),
        ("up", "0.750000", "true", "2.500000 seconds"),
    ]


def test_health_averages_leave_skipped_checks_out():
    report = HealthReport(2, total=6, successes=3, failures=1, skips=2, retries=2, total_duration=10)
    unchecked, _, row = named(nodes.POOL_HEALTH_CHECK_STATS, nodes.pool_health_check_stats(VIEW, [report]))
    assert (row["average_retry_count"], row["average_duration"]) == ("0.500000", "2.500000")
    assert (unchecked["total_count"], unchecked["last_health_check"]) == ("0", "")


def test_averages_cover_the_last_whole_period():
    def totals(queries, nanoseconds):
        return {"shop": dict.fromkeys(DATABASE_COUNTERS, 0) | {"query_count": queries, "query_time": nanoseconds}}

    averages = traffic.Averages({}, 0)
    averages.sample(totals(50, 10**9), 60)
    averages.sample(totals(650, 4 * 10**9), 120)
    (row,) = named(traffic.STATS, traffic.stats(totals(700, 5 * 10**9), averages))
    assert (row["total_query_count"], row["total_query_time"]) == ("700", "5000000")
    assert (row["avg_query_count"], row["avg_query_time"], row["avg_xact_time"]) == ("10", "5000", "0")
