"""Cancel requests: the keys that clients are given, and a request's way to the server."""

import itertools
import os
from contextlib import suppress

from greenpool.config.table.fleet import has_peers
from greenpool.ipc.bus import CONTROL, BusError
from greenpool.pool import connect
from greenpool.session.context import WorkerContext
from greenpool.session.session import Clients, Interrupted, Session
from greenpool.session.work import listening, runner, sync_commit
from greenpool.wire.codec import UINT32
from greenpool.wire.startup import CancelRequest

# A client's process id is beyond any that Linux gives out, and holds the number of its worker.
_OURS, _WORKER_SHIFT = 1 << 30, 23
_serial = itertools.count()
_PEERS_SECONDS = 5


def new_key(context: WorkerContext) -> bytes:
    serial = (context.pid * 7919 + next(_serial)) % (1 << _WORKER_SHIFT)  # unlike those of the worker's predecessor
    return UINT32.pack(_OURS | context.index << _WORKER_SHIFT | serial) + os.urandom(4)


def route(clients: Clients, request: CancelRequest) -> None:
    """Returns once a server has the request, so that the client cannot go on to cancel its own next query."""
    context, pid, secret = clients.context, request.pid, request.secret
    if cancel(clients, pid, secret) or not pid & _OURS:
        return
    owner = pid >> _WORKER_SHIFT & 63
    with suppress(BusError):
        if owner != context.index and context.bus.call(owner, "cancel", pid, secret):
            return
    with suppress(BusError):  # its session may have been handed on by a worker that retired
        if not any(context.bus.gather("cancel", pid, secret)) and has_peers(context.settings):
            context.bus.call(CONTROL, "fleet_cancel", pid, secret, timeout=_PEERS_SECONDS)


def cancel(clients: Clients, pid: int, secret: bytes) -> bool:
    """Whether the key is that of a client of this worker."""
    key = UINT32.pack(pid) + secret
    if replication := clients.replication.get(key):
        connect.cancel(clients.context.config, *replication.backend)
        return True
    session = clients.sessions.get(key)
    if session is None:
        return False
    if session.server is not None and (session.pipeline.owed or session.preparing):
        sync_commit.note_cancel(session)
        session.server.pool.cancel(session.server)
    elif (
        session.slot.queued_at is not None
        or session.resolving
        or _awaits_read_index(session)
        or listening.awaits_feed(session)
        or (session.relay.parked and not session.concluding and not session.transaction.changed)
    ):
        runner.interrupt(session, Interrupted("57014", "canceling statement due to user request"))
    return True


def cancel_by_id(clients: Clients, client_id: int) -> bool | None:
    """For an administrator. Whether the client had a statement under way; None if it is not this worker's."""
    session = next((each for each in clients.sessions.values() if each.identity.pid == client_id), None)
    if session is None:
        return None
    busy = bool(session.pipeline.owed or session.relay.parked or session.slot.queued_at or _awaits_read_index(session))
    return busy and cancel(clients, client_id, session.identity.key[4:])


def _awaits_read_index(session: Session) -> bool:
    unsent = bool(session.retry.arrived or session.retry.held) and not session.pipeline.is_busy()
    return unsent and not session.relay.parked and session.relay.actor in session.cluster.read_index.waiters
