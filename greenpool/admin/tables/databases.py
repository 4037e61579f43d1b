"""Databases and users with their limits and their use, in PgBouncer's columns."""

from collections import Counter

from greenpool.admin.tables.cells import INT4, INT8, TEXT, NullableRow, Row, nullable_row, row
from greenpool.admin.tables.census import Headcount
from greenpool.auth.credentials import current_passwords
from greenpool.config import Config
from greenpool.config.databases import ANY, CONSOLE, DatabaseEntry
from greenpool.ipc.counters import OTHER_DATABASES
from greenpool.ipc.memory import Shared
from greenpool.ipc.view import ClusterView

DATABASES = {
    "name": TEXT,
    "host": TEXT,
    "port": INT4,
    "database": TEXT,
    "force_user": TEXT,
    **dict.fromkeys(("pool_size", "min_pool_size", "reserve_pool_size", "server_lifetime"), INT4),
    "pool_mode": TEXT,
    "load_balance_hosts": TEXT,
    "max_connections": INT4,
    "current_connections": INT4,
    **dict.fromkeys(("max_client_connections", "current_client_connections", "paused", "disabled"), INT4),
}
USERS = {
    **dict.fromkeys(("name", "pool_size", "reserve_pool_size", "pool_mode"), TEXT),
    **dict.fromkeys(("max_user_connections", "current_connections"), INT4),
    **dict.fromkeys(("max_user_client_connections", "current_client_connections"), INT4),
}
LISTS = {"list": TEXT, "items": INT4}
STATE = {"key": TEXT, "value": TEXT}
DNS_HOSTS = {"hostname": TEXT, "ttl": INT8, "addrs": TEXT}


def database_names(config: Config, shared: Shared) -> list[str]:
    """The entries, and the other names that clients or admin commands have used."""
    names = {*config.databases, *shared.counters.database_names(), *shared.paused(), *shared.disabled()}
    names -= {ANY, OTHER_DATABASES}
    return sorted({CONSOLE, *(name for name in names if name and config.entry(name))})


def user_names(config: Config, count: Headcount) -> list[str]:
    names = {*current_passwords(config).entries, *(user for _, user in config.pools), CONSOLE}
    names.update(user for _, user in (*count.clients, *count.servers))
    return sorted(names - {ANY})


def databases(config: Config, shared: Shared, count: Headcount) -> list[NullableRow]:
    clients, servers = _summed(count.clients, 0), _summed(count.servers, 0)
    paused, disabled, view = shared.paused(), shared.disabled(), shared.view.read()
    rows = []
    for name in database_names(config, shared):
        entry = config.entry(name)
        if entry is None or name == CONSOLE:
            ends = (name, None, config.settings.port, name, name)
            rows.append(nullable_row(*ends, 2, 0, 0, 0, "statement", None, 0, 0, 0, clients[name], 0, 0))
            continue
        options = config.pool_options(name, ANY)
        own_mode = config.pools.get((name, ANY), {}).get("pool_mode", entry.pool_mode)
        rows.append(
            nullable_row(
                *(name, *_host_and_port(entry, view), entry.dbname or name, entry.user),
                *(options.size, options.min_pool_size, options.reserve_pool_size, int(options.server_lifetime)),
                *(own_mode, host_balancing(config, name), options.max_db_connections, servers[name]),
                *(options.max_db_client_connections, clients[name], int(name in paused), int(name in disabled)),
            )
        )
    return rows


def host_balancing(config: Config, database: str) -> str | None:
    entry = None if database == CONSOLE else config.entry(database)
    return entry.load_balance_hosts if entry and len(entry.hosts) > 1 else None


def _host_and_port(entry: DatabaseEntry, view: ClusterView) -> tuple[str | None, int]:
    """For the nodes of pgpool.conf, the primary's."""
    if entry.hosts:
        return ",".join(host.name for host in entry.hosts), entry.hosts[0].port
    primary = view.node(view.primary)
    return (primary.host, primary.port) if primary else (None, 0)


def users(config: Config, count: Headcount) -> list[NullableRow]:
    """Sizes and the mode are given only where they are the user's own."""
    clients, servers = _summed(count.clients, 1), _summed(count.servers, 1)
    rows = []
    for name in user_names(config, count):
        own, options = config.pools.get((ANY, name), {}), config.pool_options(ANY, name)
        rows.append(
            nullable_row(
                *(name, own.get("pool_size", ""), own.get("reserve_pool_size", ""), own.get("pool_mode")),
                *(options.max_user_connections, servers[name], options.max_user_client_connections, clients[name]),
            )
        )
    return rows


def lists(config: Config, shared: Shared, count: Headcount, dns_names: int) -> list[Row]:
    """PgBouncer's free clients and servers are memory that it has set aside, which greenpool does not do."""
    items = {
        "databases": len(database_names(config, shared)),
        "users": len(user_names(config, count)),
        "peers": 0,
        "pools": len(count.pools),
        "peer_pools": 0,
        "free_clients": 0,
        "used_clients": count.clients.total() + count.logging_in,
        "login_clients": count.logging_in,
        "free_servers": 0,
        "used_servers": count.servers.total(),
        "dns_names": dns_names,
        **dict.fromkeys(("dns_zones", "dns_queries", "dns_pending"), 0),
    }
    return [row(*item) for item in items.items()]


def state(shared: Shared) -> list[Row]:
    paused = None in shared.paused()
    return [("active", "no" if paused else "yes"), ("paused", "yes" if paused else "no"), ("suspended", "no")]


def dns_hosts(views: list[ClusterView]) -> list[Row]:
    found = {node.host: node.address for view in views for node in view.nodes if node.address not in (None, node.host)}
    return [row(host, 0, address) for host, address in sorted(found.items())]


def _summed(counts: Counter[tuple[str, str]], part: int) -> Counter[str]:
    """By database (0) or by user (1)."""
    sums: Counter[str] = Counter()
    for key, count in counts.items():
        sums[key[part]] += count
    return sums
