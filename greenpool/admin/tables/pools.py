"""Pools, clients and servers in PgBouncer's columns."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from greenpool.admin.tables.cells import Row, local_time, row
from greenpool.admin.tables.census import Census
from greenpool.ipc.reports import ClientReport, ServerReport

_POOL_COUNTS = (
    *("cl_active", "cl_waiting", "cl_active_cancel_req", "cl_waiting_cancel_req", "sv_active", "sv_active_cancel"),
    *("sv_being_canceled", "sv_idle", "sv_used", "sv_tested", "sv_login"),
)
POOLS = ("database", "user", *_POOL_COUNTS, "maxwait", "maxwait_us", "pool_mode", "load_balance_hosts")
SERVERS = (
    *("type", "user", "database", "replication", "state", "addr", "port", "local_addr", "local_port", "connect_time"),
    *("request_time", "wait", "wait_us", "close_needed", "ptr", "link", "remote_pid", "tls", "application_name"),
    *("prepared_statements", "id"),
)
CLIENTS = (*SERVERS, "pin")
INTEGER_COLUMNS = frozenset(
    (
        *_POOL_COUNTS,
        *("maxwait", "maxwait_us", "port", "local_port", "wait", "wait_us", "close_needed", "remote_pid"),
        "prepared_statements",
    )
)


@dataclass(slots=True)
class PoolUse:
    mode: str = ""
    counts: Counter[str] = field(default_factory=Counter)  # by PgBouncer's names for them
    pinned: int = 0
    longest_wait: float = 0.0


def pool_use(clients: Iterable[ClientReport], servers: Iterable[ServerReport]) -> dict[tuple[str, str], PoolUse]:
    """By database and user, in their order."""
    use: defaultdict[tuple[str, str], PoolUse] = defaultdict(PoolUse)
    for server in servers:
        pool = use[server.database, server.user]
        pool.mode = server.pool_mode
        pool.counts["sv_login" if server.state == "new" else f"sv_{server.state}"] += 1
    for client in clients:
        pool = use[client.database, client.user]
        pool.mode = client.pool_mode
        pool.counts["cl_waiting" if waits(client) else "cl_active"] += 1
        pool.pinned += bool(client.pin)
        pool.longest_wait = max(pool.longest_wait, client.waited if waits(client) else 0.0)
    return {key: use[key] for key in sorted(use)}


def pools(census: Census) -> list[Row]:
    return [
        row(*key, *(pool.counts[name] for name in _POOL_COUNTS), *_split(pool.longest_wait), pool.mode, None)
        for key, pool in pool_use(census.clients, census.servers).items()
    ]


def clients(reports: list[ClientReport]) -> list[Row]:
    return [
        row(
            *("C", client.user, client.database, client.replication, _client_state(client), *_ends(client)),
            *(*_split(client.waited), 0, _pointer("c", client.worker, client.id)),
            *(_pointer("s", client.worker, client.server), 0, client.tls, client.application_name),
            *(client.prepared_statements, client.id, client.pin),
        )
        for client in reports
    ]


def servers(reports: list[ServerReport]) -> list[Row]:
    return [
        row(
            *("S", server.user, server.database, "none", server.state, *_ends(server)),
            *(0, 0, int(server.close_needed), _pointer("s", server.worker, server.id)),
            *(_pointer("c", server.worker, server.client), server.backend_pid, server.tls, server.application_name),
            *(server.prepared_statements, server.id),
        )
        for server in reports
    ]


def waits(client: ClientReport) -> bool:
    return client.state in ("waiting", "queued")


def _client_state(client: ClientReport) -> str:
    return "waiting" if waits(client) else "idle" if client.state == "idle" else "active"


def _ends(report: ClientReport | ServerReport) -> Row:
    times = (local_time(moment, zone=True) for moment in (report.connected, report.last_request))
    return row(report.address, report.port, report.local_address, report.local_port, *times)


def _split(seconds: float) -> tuple[int, int]:
    return divmod(round(seconds * 1e6), 1_000_000)


def _pointer(side: str, worker: int, number: int | None) -> str:
    """Stands where PgBouncer prints an address: all that matters is that one row's link is another's ptr."""
    return "" if number is None else f"{side}{worker}-{number:x}"
