"""This worker's clients and server connections, for SHOW commands and the status page."""

import os
import socket
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import gevent

from greenpool.config.databases import CONSOLE
from greenpool.ipc.reports import ClientReport, ServerReport, application_text
from greenpool.listen.link import APPLICATION
from greenpool.pool.connect import endpoints
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.server import Server
from greenpool.relay.relay import Relay
from greenpool.routing.transaction import IDLE
from greenpool.session.activity import AT_A_TIME, seconds_waited, state_of
from greenpool.session.context import WorkerContext
from greenpool.session.identity import Identity
from greenpool.session.session import Clients, Session, session_of
from greenpool.transport.channel import Channel


def client_reports(clients: Clients) -> list[ClientReport]:
    context = clients.context
    now = context.clock.now()
    offset = time.time() - now / SECOND
    reports = []
    for count, session in enumerate(list(clients.sessions.values()), start=1):
        if not session.relay.closed:
            reports.append(_session(session, now, offset))
        if count % AT_A_TIME == 0:
            gevent.sleep(0.001)
            now = context.clock.now()
    for place in context.client_limits.queue:
        application = application_text(place.identity.startup.text("application_name"))  # no server has cleaned it
        wait = {"waited": (now - place.since) / SECOND, "wait_reason": "num_init_children"}
        reports.append(_client(context, place.identity, None, application, "queued", **wait))
    for link in clients.replication.values():
        application = application_text(link.application)
        reports.append(_client(context, link.identity, link.channel, application, "active", replication=link.kind))
    return reports


def _session(session: Session, now: int, offset: float) -> ClientReport:
    state, reason = state_of(session)
    return _client(
        *(session.context, session.identity, session.client, session.application, state),
        last_request=offset + session.timer.active / SECOND,
        waited=seconds_waited(session, now) if reason else 0.0,
        wait_reason=reason,
        pin=session.slot.pin_reason,
        server=None if session.server is None else _server_id(session.server),
        read_node=session.routes.drawn,
        prepared_statements=len(session.prepared.named),
    )


def _client(
    context: WorkerContext, identity: Identity, channel: Channel | None, application: str, state: str, **known: object
) -> ClientReport:
    local = "unix", 0
    if channel is not None and identity.peer.host:
        with suppress(OSError), socket.socket(fileno=os.dup(channel.fd)) as twin:
            local = endpoints(twin)[2:]
    values = {"replication": "none", "last_request": identity.connected, "waited": 0.0, "wait_reason": "", "pin": ""}
    values |= {"server": None, "read_node": None, "prepared_statements": 0, **known}
    return ClientReport(
        *(identity.pid, context.index, identity.user, identity.database, application),
        *(identity.peer.host or "unix", identity.peer.port, *local, identity.tls),
        pool_mode="statement" if identity.database == CONSOLE else identity.pool_mode,
        pool_user=_pool_user(identity),
        buffered=(channel.inbox.size, channel.outbox.size) if channel else (0, 0),
        state=state,
        connected=identity.connected,
        **values,  # type: ignore[arg-type]
    )


def _pool_user(identity: Identity) -> str:
    """PgBouncer shows all of the console's clients in one pool."""
    return CONSOLE if identity.database == CONSOLE else identity.target.user


def headcount(clients: Clients, logins: int) -> tuple[dict[tuple[str, str, str], int], dict[tuple[str, str], int], int]:
    """Clients by database, user and pool's user; servers by database and user; and the clients that are logging in."""
    context, queue = clients.context, clients.context.client_limits.queue
    identities = (
        *(session.identity for session in clients.sessions.values()),
        *(link.identity for link in clients.replication.values()),
        *(place.identity for place in queue),
    )
    servers: Counter[tuple[str, str]] = Counter()
    for pool in context.active_pools():
        servers[pool.key.target.alias, pool.key.target.user] += len(pool.servers) + len(pool.opening)
    servers.update((link.pool.key.target.alias, link.pool.key.target.user) for link in context.feeds.links())
    by_name = Counter((identity.database, identity.user, _pool_user(identity)) for identity in identities)
    return dict(by_name), dict(+servers), logins - len(queue)


def _server_id(server: Server) -> int:
    return (server.pool.account.node + 1) << 32 | server.login.pid  # type: ignore[no-any-return]


def server_reports(context: WorkerContext) -> list[ServerReport]:
    offset = time.time() - context.clock.now() / SECOND
    pools = context.active_pools()
    opening = [_opening(context, pool) for pool in pools for _ in pool.opening]
    listening = [
        replace(_server(context, link.pool, link.server, offset), state="active", application_name=APPLICATION)
        for link in context.feeds.links()
    ]
    return [_server(context, pool, server, offset) for pool in pools for server in pool.servers] + opening + listening


def _opening(context: WorkerContext, pool: Pool) -> ServerReport:
    target, now = pool.key.target, time.time()
    return ServerReport(
        *(0, context.index, pool.node, target.user, target.alias, "", "", 0, "", 0, "", pool.mode, "new", now, now),
        close_needed=False,
        backend_pid=0,
        client=None,
        uses=0,
        prepared_statements=0,
        cluster=target.cluster,
    )


def _server(context: WorkerContext, pool: Pool, server: Server, offset: float) -> ServerReport:
    holder = session_of(server.client)
    state = "being_canceled" if server.cancels else "active" if holder else "tested" if server.client else "idle"
    application = server.reported.get(b"application_name", b"").decode("utf-8", "replace")
    return ServerReport(
        *(_server_id(server), context.index, pool.node, pool.key.target.user, pool.key.target.alias, application),
        *server.login.ends,
        tls=server.login.tls,
        pool_mode=pool.mode,
        state=state,
        connected=offset + server.connected / SECOND,
        last_request=offset + (holder.timer.active if holder else server.used) / SECOND,
        close_needed=server.close_needed,
        backend_pid=server.login.pid,
        client=holder.identity.pid if holder else None,
        uses=server.uses,
        prepared_statements=sum(name != identity for name, identity in server.prepared.items()),
        cluster=pool.key.target.cluster,
        buffered=(server.inbox.size, server.outbox.size),
    )


def open_transactions(context: WorkerContext) -> int:
    """On the primary. A statement in flight counts, and so does our own work."""
    cluster = context.default_cluster
    cluster.catch_up()
    servers = (server for pool in cluster.pools.active if pool.node == cluster.view.primary for server in pool.servers)
    working = sum(_has_work(server.client, server) for server in servers if isinstance(server.client, Relay))
    return working + context.feeds.renewing()


def _has_work(relay: Relay, server: Server) -> bool:
    if relay.closed:  # its connection is being cleaned
        return True
    if relay.slot.server is not server:  # a spare of a session whose transaction may itself wait for the switchover
        return False
    if relay.listener is not None and relay.listener.server is server:  # its channels have yet to go back to the feed
        return True
    if relay.transaction.on_standby and not relay.parked:
        return False
    return relay.transaction.status != IDLE or relay.pipeline.is_busy() or relay.session.concluding
