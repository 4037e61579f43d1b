"""What `greenpool top` is told."""

import time
from dataclasses import asdict
from typing import Any

from greenpool.admin import activity
from greenpool.admin.tables.classes import class_rows
from greenpool.cluster.context import ClusterContext
from greenpool.errors import UserError
from greenpool.ipc import statement_totals, statistics

FORMAT = 1
_MAX_STATEMENTS = 500
_ORDERS = {
    "time": statistics.TIME,
    "calls": statistics.CALLS,
    "wait": statistics.WAITED,
    "errors": statistics.ERRORS,
    "rows": statistics.ROWS,
}


def describe(cluster: ClusterContext, order: str, limit: int) -> dict[str, Any]:
    if order not in _ORDERS or not 1 <= limit <= _MAX_STATEMENTS:
        raise UserError(f"ask for 1 to {_MAX_STATEMENTS} statements, by one of {', '.join(_ORDERS)}")
    shared = cluster.shared
    return {
        "format": FORMAT,
        "time": time.time(),
        "clients": sum(load.clients + load.queued for load in shared.workers.loads()),
        "activity": activity.describe(activity.take_activity(cluster.bus, busy_only=True), with_text=True),
        "order": order,
        "statement_statistics": cluster.settings.statement_statistics,
        "statements_since": shared.statistics.since,
        "statements": [asdict(row) for row in statement_totals.read(shared.statistics, limit, order=_ORDERS[order])],
        "classes": class_rows(cluster.bus, shared, cluster.config),
    }
