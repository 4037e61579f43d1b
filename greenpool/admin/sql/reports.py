"""What SHOW can show."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from greenpool import __version__
from greenpool.admin.tables import nodes, parameters, pools, processes, reads, traffic
from greenpool.admin.tables.cells import Row
from greenpool.admin.tables.census import all_clients, all_servers, take_census
from greenpool.ipc.bus import CONTROL, Bus
from greenpool.ipc.memory import Shared
from greenpool.querycache.usage import usage
from greenpool.session.console import Caller, Column

_INT8, _INT4, _TEXT, _NUMERIC = 20, 23, 25, 1700


@dataclass(frozen=True, slots=True)
class Sources:
    bus: Bus
    shared: Shared
    averages: traffic.Averages
    read_history: reads.ReadHistory
    caller: Caller


@dataclass(frozen=True, slots=True)
class ShowCommand:
    about: str
    columns: Sequence[Column]
    rows: Callable[[Sources], list[Row]]
    for_admins: bool = False  # it shows other users' sessions


def text_columns(names: Sequence[str]) -> list[Column]:
    return [Column(name) for name in names]


def _typed_columns(names: Sequence[str]) -> list[Column]:
    """PgBouncer's monitors do arithmetic on what the driver gives them, so the types must be its types."""
    types = dict.fromkeys(pools.INTEGER_COLUMNS, _INT4) | dict.fromkeys(traffic.STATS[1:], _NUMERIC) | {"id": _INT8}
    return [Column(name, types.get(name, _TEXT)) for name in names]


def _help(_sources: Sources) -> list[Row]:
    return [
        *((f"SHOW {name.upper()}", report.about) for name, report in REPORTS.items()),
        ("PGPOOL SHOW {name | ALL}", "parameters, with their units"),
        ("PGPOOL SET name = value", "change a parameter for this session"),
        ("PGPOOL RESET {name | ALL}", "undo PGPOOL SET"),
        ("PGPOOL EXPLAIN statement", "where a statement would go, and why"),
        ("PAUSE [database] [TIMEOUT seconds]", "hold clients, and close the server connections"),
        ("RESUME [database]", "end a pause"),
        ("RECONNECT [database]", "replace each server connection when it is next free"),
        ("RELOAD", "read the configuration files again"),
    ]


REPORTS: dict[str, ShowCommand] = {
    "pool_nodes": ShowCommand(
        "each node's state, role, weight and lag",
        text_columns(nodes.POOL_NODES),
        lambda s: nodes.pool_nodes(s.caller.settings, s.shared.view.read(), s.shared.counters, s.caller.read_node),
    ),
    "pool_backend_stats": ShowCommand(
        "statements and errors on each node",
        text_columns(nodes.POOL_BACKEND_STATS),
        lambda s: nodes.pool_backend_stats(s.shared.view.read(), s.shared.counters),
    ),
    "pool_reads": ShowCommand(
        "each node's share of the reads, and why reads went to the primary",
        text_columns(reads.POOL_READS),
        lambda s: reads.pool_reads(s.read_history),
    ),
    "pool_health_check_stats": ShowCommand(
        "how each node's health checks went",
        text_columns(nodes.POOL_HEALTH_CHECK_STATS),
        lambda s: nodes.pool_health_check_stats(
            s.shared.view.read(), s.bus.call(CONTROL, "health_stats", s.caller.cluster)
        ),
    ),
    "pool_processes": ShowCommand(
        "the workers and their clients",
        text_columns(processes.POOL_PROCESSES),
        lambda s: processes.pool_processes(take_census(s.bus, s.shared)),
        for_admins=True,
    ),
    "pool_pools": ShowCommand(
        "the workers' server connections",
        text_columns(processes.POOL_POOLS),
        lambda s: processes.pool_pools(
            take_census(s.bus, s.shared), s.caller.cluster, s.caller.settings.backends, time.time()
        ),
        for_admins=True,
    ),
    "pool_status": ShowCommand(
        "parameters, as plain numbers",
        text_columns(parameters.ITEMS),
        lambda s: parameters.pool_status(s.caller.settings, s.shared, s.caller.is_admin),
    ),
    "pool_cache": ShowCommand(
        "use of the query cache",
        text_columns(traffic.POOL_CACHE),
        lambda s: traffic.pool_cache(usage(s.shared, s.caller.settings)),
    ),
    "pool_version": ShowCommand("the version", [Column("pool_version")], lambda _: [(f"{__version__} (greenpool)",)]),
    "pools": ShowCommand(
        "clients and servers counted by database and user",
        _typed_columns(pools.POOLS),
        lambda s: pools.pools(take_census(s.bus, s.shared)),
        for_admins=True,
    ),
    "clients": ShowCommand(
        "each client, and what pins it",
        _typed_columns(pools.CLIENTS),
        lambda s: pools.clients(all_clients(s.bus)),
        for_admins=True,
    ),
    "servers": ShowCommand(
        "each server connection",
        _typed_columns(pools.SERVERS),
        lambda s: pools.servers(all_servers(s.bus)),
        for_admins=True,
    ),
    "stats": ShowCommand(
        "traffic for each database",
        _typed_columns(traffic.STATS),
        lambda s: traffic.stats(s.shared.counters.database_totals(), s.averages),
    ),
    "help": ShowCommand("this list", text_columns(("command", "purpose")), _help),
}
