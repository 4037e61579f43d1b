"""What SHOW can show."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from greenpool import __version__
from greenpool.admin.activity import views
from greenpool.admin.sql.activity import ShowActivity
from greenpool.admin.tables import (
    classes,
    databases,
    listeners,
    nodes,
    parameters,
    pools,
    processes,
    reads,
    statements,
    traffic,
)
from greenpool.admin.tables.cells import INT4, INT8, NUMERIC, TEXT, NullableRow, Row
from greenpool.admin.tables.census import all_clients, all_servers, take_census, take_headcount
from greenpool.config import Config
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.ipc.bus import CONTROL, Bus
from greenpool.ipc.memory import Shared
from greenpool.querycache.usage import usage
from greenpool.session.console import PGBOUNCER_VERSION, Caller, Column

_PEER_POOLS = ("peer_id", "cl_active_cancel_req", "cl_waiting_cancel_req", "sv_active_cancel", "sv_login")


@dataclass(frozen=True, slots=True)
class Sources:
    bus: Bus
    shared: Shared
    config: Config
    averages: traffic.Averages
    read_history: reads.ReadHistory
    caller: Caller
    activity: ShowActivity


@dataclass(frozen=True, slots=True)
class ShowCommand:
    about: str
    columns: Sequence[Column]
    rows: Callable[[Sources], Sequence[NullableRow]]
    for_admins: bool = False  # and stats_users: it shows other users' sessions, or the configuration


def text_columns(names: Sequence[str]) -> list[Column]:
    return [Column(name) for name in names]


def _typed_columns(types: Mapping[str, int]) -> list[Column]:
    """PgBouncer's monitors do arithmetic on what the driver gives them, so the types must be its types."""
    return [Column(name, type_oid) for name, type_oid in types.items()]


def _figure_columns(names: Sequence[str]) -> list[Column]:
    return [Column(names[0]), *(Column(name, NUMERIC) for name in names[1:])]


def _dns_hosts(sources: Sources) -> list[Row]:
    clusters = (DEFAULT_CLUSTER, *sources.config.clusters)
    return databases.dns_hosts([sources.shared.for_cluster(name).view.read() for name in clusters])


def _help(_sources: Sources) -> list[Row]:
    return [
        *((f"SHOW {name.upper()}", report.about) for name, report in REPORTS.items()),
        ("PGPOOL SHOW {name | ALL}", "parameters, with their units"),
        ("PGPOOL SET name = value", "change a parameter for this session"),
        ("PGPOOL RESET {name | ALL}", "undo PGPOOL SET"),
        ("PGPOOL EXPLAIN statement", "where a statement would go, and why"),
        ("PGPOOL LIMIT STATEMENT 'id' [RATE n] [CONCURRENCY n]", "let n begin each second, or run at once"),
        ("PGPOOL BLOCK STATEMENT 'id'", "refuse one of the statements of SHOW STATEMENTS"),
        ("PGPOOL ALLOW STATEMENT {'id' | ALL}", "lift a limit or a block"),
        ("PAUSE [database] [TIMEOUT seconds]", "hold clients, and close the server connections"),
        ("RESUME [database]", "end a pause"),
        ("RECONNECT [database]", "replace each server connection when it is next free"),
        ("RELOAD", "read the configuration files again"),
        ("RESET STATEMENTS", "empty SHOW STATEMENTS"),
        ("WAIT_CLOSE [database]", "wait until the connections that are to be replaced have closed"),
        ("DISABLE database", "refuse new clients"),
        ("ENABLE database", "take them again"),
        ("KILL [database]", "end its clients and server connections at once, and pause it"),
        ("KILL_CLIENT id", "end one client"),
        ("SET name = value", "change a parameter for everyone, until the next reload"),
        (
            "SHUTDOWN [WAIT_FOR_SERVERS | WAIT_FOR_CLIENTS]",
            "stop at once, after the transactions, or after the clients",
        ),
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
        _typed_columns(pools.with_types(pools.POOLS)),
        lambda s: pools.pools(take_census(s.bus, s.shared), s.config),
        for_admins=True,
    ),
    "clients": ShowCommand(
        "each client, and what pins it",
        _typed_columns(pools.with_types(pools.CLIENTS)),
        lambda s: pools.clients(all_clients(s.bus)),
        for_admins=True,
    ),
    "activity": ShowCommand(
        "what each client is doing, what it waits for, and who blocks it",
        _typed_columns(views.COLUMNS),
        lambda s: s.activity.rows(s.caller),
    ),
    "servers": ShowCommand(
        "each server connection",
        _typed_columns(pools.with_types(pools.SERVERS)),
        lambda s: pools.servers(all_servers(s.bus)),
        for_admins=True,
    ),
    "listeners": ShowCommand(
        "each shared channel, its listeners and their queues",
        _typed_columns(listeners.LISTENERS),
        lambda s: listeners.listeners(s.bus),
        for_admins=True,
    ),
    "stats": ShowCommand(
        "traffic for each database",
        _figure_columns(traffic.STATS),
        lambda s: traffic.stats(s.shared.counters.database_totals(), s.averages),
    ),
    "statements": ShowCommand(
        "calls, times, rows and errors for each statement, the costliest first",
        _typed_columns(statements.STATEMENTS),
        lambda s: statements.statements(s.shared, None if s.caller.may_monitor else (s.caller.database, s.caller.user)),
    ),
    "classes": ShowCommand(
        "each class's limits, clients and connections",
        _typed_columns(classes.CLASSES),
        lambda s: classes.as_table(classes.class_rows(s.bus, s.shared, s.config), classes.CLASSES),
        for_admins=True,
    ),
    "statement_limits": ShowCommand(
        "the statements that are limited or blocked",
        _typed_columns(classes.STATEMENT_LIMITS),
        lambda s: classes.as_table(classes.limit_rows(s.shared), classes.STATEMENT_LIMITS),
        for_admins=True,
    ),
    "stats_totals": ShowCommand(
        "the totals of SHOW STATS",
        _figure_columns(traffic.STATS_HALF),
        lambda s: traffic.stats_totals(s.shared.counters.database_totals()),
    ),
    "stats_averages": ShowCommand(
        "the averages of SHOW STATS",
        _figure_columns(traffic.STATS_HALF),
        lambda s: traffic.stats_averages(s.shared.counters.database_totals(), s.averages),
    ),
    "totals": ShowCommand(
        "traffic over all databases",
        _figure_columns(("name", "value")),
        lambda s: traffic.grand_totals(s.shared.counters.database_totals(), s.averages),
    ),
    "databases": ShowCommand(
        "each database's server, limits and connections",
        _typed_columns(databases.DATABASES),
        lambda s: databases.databases(s.config, s.shared, take_headcount(s.bus)),
        for_admins=True,
    ),
    "users": ShowCommand(
        "each user's limits and connections",
        _typed_columns(databases.USERS),
        lambda s: databases.users(s.config, take_headcount(s.bus)),
        for_admins=True,
    ),
    "lists": ShowCommand(
        "how many databases, users, pools, clients and servers there are",
        _typed_columns(databases.LISTS),
        lambda s: databases.lists(s.config, s.shared, take_headcount(s.bus), len(_dns_hosts(s))),
        for_admins=True,
    ),
    "config": ShowCommand(
        "parameters, under PgBouncer's names",
        text_columns(parameters.CONFIG),
        lambda s: parameters.pgbouncer_keys(s.config),
        for_admins=True,
    ),
    "state": ShowCommand(
        "whether all databases are paused", _typed_columns(databases.STATE), lambda s: databases.state(s.shared)
    ),
    "mem": ShowCommand(
        "each worker's memory",
        _typed_columns(processes.MEM),
        lambda s: processes.memory(s.shared.workers.loads()),
        for_admins=True,
    ),
    "sockets": ShowCommand(
        "clients and server connections, with the bytes in their buffers",
        _typed_columns(pools.with_types(pools.SOCKETS)),
        lambda s: pools.sockets(take_census(s.bus, s.shared), only_active=False),
        for_admins=True,
    ),
    "active_sockets": ShowCommand(
        "those whose buffers are not empty",
        _typed_columns(pools.with_types(pools.SOCKETS)),
        lambda s: pools.sockets(take_census(s.bus, s.shared), only_active=True),
        for_admins=True,
    ),
    "dns_hosts": ShowCommand(
        "the address of each server's host name", _typed_columns(databases.DNS_HOSTS), _dns_hosts, for_admins=True
    ),
    "dns_zones": ShowCommand(
        "no rows, since no zone is watched",
        _typed_columns({"zonename": TEXT, "serial": INT8, "count": INT4}),
        lambda _: [],
    ),
    "peers": ShowCommand(
        "no rows, since the workers need no peering",
        _typed_columns({"peer_id": INT4, "host": TEXT, "port": INT4, "pool_size": INT4}),
        lambda _: [],
    ),
    "peer_pools": ShowCommand("no rows, likewise", _typed_columns(dict.fromkeys(_PEER_POOLS, INT4)), lambda _: []),
    "version": ShowCommand(
        "the PgBouncer whose columns these are, and greenpool's version",
        [Column("version")],
        lambda _: [(f"PgBouncer {PGBOUNCER_VERSION} (greenpool {__version__})",)],
    ),
    "help": ShowCommand("this list", text_columns(("command", "purpose")), _help),
}
