"""Pools, clients and servers in PgBouncer's columns."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from greenpool.admin.tables.cells import INT4, INT8, TEXT, NullableRow, Row, local_time, nullable_row, row
from greenpool.admin.tables.census import Census
from greenpool.admin.tables.databases import host_balancing
from greenpool.config import Config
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
CLIENTS = (*SERVERS, "pin", "activity")
_BUFFERS = ("recv_pos", "pkt_pos", "pkt_remain", "send_pos", "send_remain", "pkt_avail", "send_avail")
SOCKETS = (*SERVERS, *_BUFFERS)
_INTEGERS = frozenset(
    (
        *_POOL_COUNTS,
        *("maxwait", "maxwait_us", "port", "local_port", "wait", "wait_us", "close_needed", "remote_pid"),
        *("prepared_statements", *_BUFFERS),
    )
)


def with_types(names: Iterable[str]) -> dict[str, int]:
    return {name: INT8 if name == "id" else INT4 if name in _INTEGERS else TEXT for name in names}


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
        pool.counts[_counted_as(server)] += 1
    for client in clients:
        pool = use[client.database, client.pool_user]
        pool.mode = client.pool_mode
        pool.counts[_counted_as(client)] += 1
        pool.pinned += bool(client.pin)
        pool.longest_wait = max(pool.longest_wait, client.waited if waits(client) else 0.0)
    return {key: use[key] for key in sorted(use)}


def pools(census: Census, config: Config) -> list[NullableRow]:
    return [
        nullable_row(
            *(*key, *(pool.counts[name] for name in _POOL_COUNTS), *_split(pool.longest_wait)),
            *(pool.mode, host_balancing(config, key[0])),
        )
        for key, pool in pool_use(census.clients, census.servers).items()
    ]


def clients(reports: list[ClientReport]) -> list[Row]:
    return [
        row(
            *("C", client.user, client.database, client.replication, _client_state(client), *_ends(client)),
            *(*_split(client.waited), 0, _pointer("c", client.worker, client.id)),
            *(_pointer("s", client.worker, client.server), 0, client.tls, client.application_name),
            *(client.prepared_statements, client.id, client.pin, client.state),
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


def sockets(census: Census, only_active: bool) -> list[Row]:
    """The active ones are those whose buffers hold bytes."""
    state = SERVERS.index("state")
    reports: list[ClientReport | ServerReport] = [*census.clients, *census.servers]
    rows = []
    for report, cells in zip(reports, clients(census.clients) + servers(census.servers), strict=True):
        unread, unsent = report.buffered
        if unread or unsent or not only_active:
            buffers = row(unread, 0, 0, 0, unsent, unread, unsent)
            rows.append((*cells[:state], _counted_as(report), *cells[state + 1 : len(SERVERS)], *buffers))
    return rows


def _counted_as(report: ClientReport | ServerReport) -> str:
    if isinstance(report, ClientReport):
        return "cl_waiting" if waits(report) else "cl_active"
    return "sv_login" if report.state == "new" else f"sv_{report.state}"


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
