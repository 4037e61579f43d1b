"""SHOW CLASSES and SHOW STATEMENT_LIMITS. The status page, the metrics and `greenpool top` use the same rows."""

from collections.abc import Iterable, Mapping
from typing import Any

from greenpool.admin.tables.cells import INT4, INT8, NUMERIC, TEXT, NullableRow, local_time, nullable_row
from greenpool.config import Config
from greenpool.ipc import statement_totals
from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared
from greenpool.sql.statement_shape import format_id

CLASSES = {
    "class": TEXT,
    **dict.fromkeys(("weight", "reserved_connections", "max_connections"), INT4),
    "rate": NUMERIC,
    **dict.fromkeys(("clients", "waiting", "connections"), INT4),
    "overloaded": TEXT,
    "assignments": INT8,
    **dict.fromkeys(("connection_seconds", "wait_seconds"), NUMERIC),
    **dict.fromkeys(("delayed", "refused", "timeouts"), INT8),
}
STATEMENT_LIMITS = {
    "id": TEXT,
    "blocked": TEXT,
    "rate": NUMERIC,
    "concurrency": INT4,
    "running": INT4,
    "delayed": INT8,
    "refused": INT8,
    "since": TEXT,
    "statement": TEXT,
}
_WORKER_SECONDS = 2.0


def class_rows(bus: Bus, shared: Shared, config: Config) -> list[dict[str, Any]]:
    """The present figures leave out a worker that does not answer."""
    censuses = bus.gather_some("class_census", timeout=_WORKER_SECONDS)[0].values()
    rows = []
    for each in config.classes:
        totals = shared.fairness.classes.totals(each.name)
        present = {
            figure: sum(census[figure].get(each.name, 0) for census in censuses)
            for figure in ("clients", "waiting", "connections", "overloaded")
        }
        rows.append(
            {
                "class": each.name,
                **{key: getattr(each, key) for key in ("weight", "reserved_connections", "max_connections", "rate")},
                **present,
                "overloaded": bool(present["overloaded"]),
                "assignments": totals["assignments"],
                "connection_seconds": round(totals["connection_time"] / 1e9, 3),
                "wait_seconds": round(totals["wait_time"] / 1e9, 3),
                **{key: totals[key] for key in ("delayed", "refused", "timeouts")},
            }
        )
    return rows


def limit_rows(shared: Shared) -> list[dict[str, Any]]:
    """`statement` is None if the statistics do not have it."""
    limits = shared.fairness.statement_limits
    return [
        {
            "id": format_id(limit.shape),
            "blocked": limit.blocked,
            "rate": limit.rate,
            "concurrency": limit.concurrency,
            **limits.figures(limit),
            "since": limit.since,
            "statement": statement_totals.text_of(shared.statistics, format_id(limit.shape)),
        }
        for limit in sorted(limits.in_force(), key=lambda limit: limit.since)
    ]


def as_table(rows: Iterable[Mapping[str, Any]], columns: Iterable[str]) -> list[NullableRow]:
    return [nullable_row(*(_cell(name, row[name]) for name in columns)) for row in rows]


def _cell(name: str, value: Any) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return local_time(value) if name == "since" else f"{value:.15g}" if isinstance(value, float) else value
