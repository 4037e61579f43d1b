"""Workers and their connections, in Pgpool-II's columns.

There, a process has one client. Here it has many, so a worker's pid appears once for each.
"""

import mmap
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from greenpool.admin.tables.cells import INT4, TEXT, Row, local_time, row
from greenpool.admin.tables.census import Census
from greenpool.ipc.reports import ClientReport, ServerReport
from greenpool.ipc.workers import WorkerLoad

_PROCESS = ("pool_pid", "start_time", "client_connection_count")
POOL_PROCESSES = (*_PROCESS, "database", "username", "backend_connection_time", "pool_counter", "status")
POOL_POOLS = (
    *_PROCESS,
    *("pool_id", "backend_id", "database", "username", "backend_connection_time", "client_connection_time"),
    *("client_disconnection_time", "client_idle_duration", "majorversion", "minorversion", "pool_counter"),
    *("pool_backendpid", "pool_connected", "status", "load_balance_node", "client_host", "client_port", "statement"),
)
MEM = {"name": TEXT, **dict.fromkeys(("size", "used", "free", "memtotal"), INT4)}

_NO_CLIENT = "Wait for connection"
_STATUS = {"idle": "Idle", "idle in transaction": "Idle in transaction", "queued": "Connecting"}


def pool_processes(census: Census) -> list[Row]:
    """A row for each client, and one for each worker that has none."""
    servers = {(server.worker, server.id): server for server in census.servers}
    rows = []
    for worker in census.workers:
        process = _process(worker)
        clients = [client for client in census.clients if client.worker == worker.index]
        for client in clients:
            server = None if client.server is None else servers.get((client.worker, client.server))
            since, uses = (local_time(server.connected), server.uses) if server else (None, None)
            rows.append(row(*process, client.database, client.user, since, uses, _status(client)))
        if not clients:
            rows.append(row(*process, None, None, None, None, _NO_CLIENT))
    return rows


def pool_pools(census: Census, cluster: str, node_ids: Iterable[int], now: float) -> list[Row]:
    """A row for each server connection, and an empty slot where a worker has none to a node."""
    clients = {(client.worker, client.id): client for client in census.clients}
    slots: dict[tuple[int, int], list[ServerReport]] = {}
    for server in census.servers:
        if server.cluster == cluster and server.state != "new":
            slots.setdefault((server.worker, server.node), []).append(server)
    rows = []
    for worker, node in ((worker, node) for node in node_ids for worker in census.workers):
        servers = slots.get((worker.index, node), [])
        for slot, server in enumerate(servers):
            client = None if server.client is None else clients.get((server.worker, server.client))
            rows.append(row(*_process(worker), slot, node, *_connection(server, client, now)))
        if not servers:
            rows.append(row(*_process(worker), 0, node, *[None] * 5, *[0] * 6, _NO_CLIENT, 0, *[None] * 3))
    return sorted(rows, key=lambda cells: (int(cells[0]), int(cells[3]), int(cells[4])))


def memory(workers: Iterable[WorkerLoad]) -> list[Row]:
    """In the columns of PgBouncer's SHOW MEM: the pages that each worker has in memory."""
    rows = []
    for worker in workers:
        with suppress(OSError):  # it has just ended
            pages = int(Path(f"/proc/{worker.pid}/statm").read_text().split()[1])
            rows.append(row(f"worker_{worker.index}", mmap.PAGESIZE, pages, 0, min(pages * mmap.PAGESIZE, 2**31 - 1)))
    return rows


def _process(worker: WorkerLoad) -> Row:
    return row(worker.pid, local_time(worker.started), worker.served)


def _status(client: ClientReport) -> str:
    return _STATUS.get(client.state, "Execute command")


def _connection(server: ServerReport, client: ClientReport | None, now: float) -> Row:
    who = (server.database, server.user, local_time(server.connected))
    backend = (3, 0, server.uses, server.backend_pid)  # the protocol's version comes first
    if client is None:
        return row(*who, None, local_time(server.last_request), 0, *backend, 0, _NO_CLIENT, 0, None, None, None)
    idle = max(int(now - client.last_request), 0) if client.state.startswith("idle") else 0
    peer = ("[local]", None) if client.address == "unix" else (client.address, client.port)
    reads_here = int(client.read_node == server.node)
    return row(*who, local_time(client.connected), None, idle, *backend, 1, _status(client), reads_here, *peer, None)
