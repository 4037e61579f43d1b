"""Pools, clients and servers in PgBouncer's columns."""

from collections import Counter, defaultdict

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


def pools(census: Census) -> list[Row]:
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    longest: defaultdict[tuple[str, str], float] = defaultdict(float)
    modes = {}
    for server in census.servers:
        pool = server.database, server.user
        counts[pool]["sv_login" if server.state == "new" else f"sv_{server.state}"] += 1
        modes[pool] = server.pool_mode
    for client in census.clients:
        pool = client.database, client.user
        counts[pool]["cl_waiting" if _waits(client) else "cl_active"] += 1
        longest[pool] = max(longest[pool], client.waited if _waits(client) else 0.0)
        modes[pool] = client.pool_mode
    return [
        row(*pool, *(counts[pool][name] for name in _POOL_COUNTS), *_split(longest[pool]), modes[pool], None)
        for pool in sorted(counts)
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


def _waits(client: ClientReport) -> bool:
    return client.state in ("waiting", "queued")


def _client_state(client: ClientReport) -> str:
    return "waiting" if _waits(client) else "idle" if client.state == "idle" else "active"


def _ends(report: ClientReport | ServerReport) -> Row:
    times = (local_time(moment, zone=True) for moment in (report.connected, report.last_request))
    return row(report.address, report.port, report.local_address, report.local_port, *times)


def _split(seconds: float) -> tuple[int, int]:
    return divmod(round(seconds * 1e6), 1_000_000)


def _pointer(side: str, worker: int, number: int | None) -> str:
    """Stands where PgBouncer prints an address: all that matters is that one row's link is another's ptr."""
    return "" if number is None else f"{side}{worker}-{number:x}"
