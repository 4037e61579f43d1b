"""A worker's part in KILL, KILL_CLIENT and WAIT_CLOSE."""

import time
from collections.abc import Callable

import gevent

from greenpool.config.databases import CONSOLE
from greenpool.session.context import WorkerContext
from greenpool.session.identity import Identity
from greenpool.session.session import Clients
from greenpool.session.work import close

_CLOSING_SECONDS = 3.0
_POLL = 0.01


def kill_database(clients: Clients, database: str | None) -> None:
    """The database is paused already, so no connection takes the place of those that close."""

    def is_meant(identity: Identity) -> bool:
        return identity.database != CONSOLE and database in (None, identity.database)

    _end_clients(clients, is_meant)
    deadline = time.monotonic() + _CLOSING_SECONDS
    while any(pool.servers or pool.closing for pool in clients.context.pools_of(database)):
        if time.monotonic() > deadline:  # a server does not answer
            return
        gevent.sleep(_POLL)


def kill_client(clients: Clients, client_id: int) -> bool:
    """Whether it was a client of this worker."""
    return bool(_end_clients(clients, lambda identity: identity.pid == client_id))


def _end_clients(clients: Clients, is_meant: Callable[[Identity], bool]) -> int:
    queued = [place for place in clients.context.client_limits.queue if is_meant(place.identity)]
    sessions = [session for session in clients.sessions.values() if is_meant(session.identity)]
    links = [link for link in clients.replication.values() if is_meant(link.identity)]
    for place in queued:
        place.refuse(close.SHUTTING_DOWN)
    for session in sessions:
        close.end(session, close.SHUTTING_DOWN)
    for link in links:
        link.close()
    return len(queued) + len(sessions) + len(links)


def yet_to_close(context: WorkerContext, database: str | None) -> int:
    """How many server connections are marked to close, or are closing."""
    pools = context.pools_of(database)
    pooled = sum(pool.closing + sum(server.close_needed for server in pool.servers) for pool in pools)
    return pooled + (0 if context.shared.paused() else context.feeds.stale(database))
