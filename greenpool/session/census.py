"""This worker's clients and server connections, for SHOW commands and the status page."""

import os
import socket
import time
from contextlib import suppress

import gevent

from greenpool.ipc.reports import ClientReport, ServerReport
from greenpool.pool.connect import endpoints
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.server import Server
from greenpool.session.context import WorkerContext
from greenpool.session.state import IDLE, Identity, State
from greenpool.transport.channel import Channel

_AT_A_TIME = 100  # clients reported on before the relay has its turn


def clients(host: WorkerContext) -> list[ClientReport]:
    now = host.clock.now()
    offset = time.time() - now / SECOND
    reports = []
    for count, session in enumerate(list(host.sessions.values()), start=1):
        if not session.closed:
            reports.append(_session(session, now, offset))
        if count % _AT_A_TIME == 0:
            gevent.sleep(0.001)
            now = host.clock.now()
    for place in host.seats.queue:
        waited, application = (now - place.since) / SECOND, place.identity.startup.text("application_name")
        reports.append(
            _client(host, place.identity, None, application, "queued", waited=waited, wait_reason="num_init_children")
        )
    for link in host.replications.values():
        reports.append(
            _client(host, link.identity, link.channels[0], link.application, "active", replication=link.kind)
        )
    return reports


def _session(session: State, now: int, offset: float) -> ClientReport:
    pool, reason = session.queued_at, session.waiting_for
    if isinstance(pool, Pool):
        reason = "PAUSE" if pool.paused else "a new connection" if pool.opening else pool.limit_reached()[0]
    quiet = not (session.parked or session.owes() or session.open)
    state = (
        "waiting" if reason else "active" if not quiet else "idle" if session.status == IDLE else "idle in transaction"
    )
    return _client(
        *(session.host, session.identity, session.client, session.application, state),
        last_request=offset + session.active / SECOND,
        waited=(now - (session.since if pool else session.began)) / SECOND if reason else 0.0,
        wait_reason=reason,
        pin=session.pin,
        server=None if session.server is None else _server_id(session.server),
        read_node=session.drawn,
        prepared_statements=len(session.statements),
    )


def _client(
    host: WorkerContext, identity: Identity, channel: Channel | None, application: str, state: str, **known: object
) -> ClientReport:
    local = "unix", 0
    if channel is not None and identity.peer.host:
        with suppress(OSError), socket.socket(fileno=os.dup(channel.fd)) as twin:
            local = endpoints(twin)[2:]
    values = {"replication": "none", "last_request": identity.connected, "waited": 0.0, "wait_reason": "", "pin": ""}
    values |= {"server": None, "read_node": None, "prepared_statements": 0, **known}
    return ClientReport(
        *(identity.pid, host.index, identity.user, identity.database, application),
        *(identity.peer.host or "unix", identity.peer.port, *local, identity.tls),
        pool_mode="session" if identity.seated else "transaction",
        state=state,
        connected=identity.connected,
        **values,  # type: ignore[arg-type]
    )


def _server_id(server: Server) -> int:
    return (server.pool.node + 1) << 32 | server.login.pid  # type: ignore[no-any-return]


def servers(host: WorkerContext) -> list[ServerReport]:
    offset = time.time() - host.clock.now() / SECOND
    return [_server(host, pool, server, offset) for pool in host.pools.active for server in pool.servers]


def _server(host: WorkerContext, pool: Pool, server: Server, offset: float) -> ServerReport:
    holder = server.client if isinstance(server.client, State) and not server.client.closed else None
    state = "being_canceled" if server.cancels else "active" if holder else "tested" if server.client else "idle"
    application = server.reported.get(b"application_name", b"").decode("utf-8", "replace")
    return ServerReport(
        *(_server_id(server), host.index, pool.node, pool.key.user, pool.key.database, application),
        *server.login.ends,
        tls=server.login.tls,
        pool_mode=pool.mode,
        state=state,
        connected=offset + server.connected / SECOND,
        last_request=offset + (holder.active if holder else server.used) / SECOND,
        close_needed=server.close_needed,
        backend_pid=server.login.pid,
        client=holder.identity.pid if holder else None,
        uses=server.uses,
        prepared_statements=sum(name != identity for name, identity in server.prepared.items()),
    )


def open_transactions(host: WorkerContext) -> int:
    """On the primary. A statement in flight counts, and so does our own work."""
    host.catch_up()
    holders = (s.client for pool in host.pools.active if pool.node == host.view.primary for s in pool.servers)
    return sum(
        holder.closed or holder.status != IDLE or holder.owes() or holder.open or holder.concluding
        for holder in holders
        if isinstance(holder, State) and (holder.closed or not holder.standby_transaction or holder.parked)
    )
