"""Builds every session: after a login, or from the snapshot that another worker has sent."""

from collections.abc import Mapping
from functools import partial

from greenpool.auth.credentials import Credentials
from greenpool.ipc.write_times import database_slot
from greenpool.relay.actor import RelayActor
from greenpool.relay.relay import Relay
from greenpool.session.hooks import HOOKS
from greenpool.session.identity import Identity
from greenpool.session.session import Clients, Session
from greenpool.session.session_state import SessionSnapshot, SessionState, shared_parameters
from greenpool.session.state import routes
from greenpool.session.work import migration
from greenpool.transport.channel import Channel


def build(
    clients: Clients, client: Channel, identity: Identity, credentials: Credentials, reported: Mapping[bytes, bytes]
) -> Session:
    """The session takes no message until it is given to `start`."""
    context, target = clients.context, identity.target
    stats, database = context.stats_of(identity.database), database_slot(target.dbname)
    relay = Relay(context, context.cluster_of(target), HOOKS, client, stats, database, identity.session_mode)
    if identity.pool_mode == "statement":
        relay.slot.forbid_transaction_blocks()
    relay.actor = RelayActor(relay)
    relay.credentials, relay.authenticated = credentials, credentials.checked
    relay.session_settings = identity.startup
    relay.take_defaults(identity.defaults)
    if context.query_cache is not None:
        relay.use_cache(context.query_cache, partial(context.loop.schedule, relay.actor))
    session = relay.session = Session(clients, relay, identity, SessionState(reported))
    session.set_reported(reported)
    return session


def start(session: Session) -> None:
    routes.refresh(session)
    session.clients.sessions[session.identity.key] = session
    session.client.actor = session.relay.actor
    if session.client.inbox.size or session.client.ended:
        session.relay.resume()


def adopt(clients: Clients, snapshot: SessionSnapshot, fd: int) -> None:
    context, reported = clients.context, shared_parameters(tuple(snapshot.reported.items()))
    context.client_limits.force(snapshot.identity)
    client = Channel(context.loop, fd, snapshot.unread)
    session = build(clients, client, snapshot.identity, snapshot.credentials, reported)
    migration.restore(session, snapshot)
    start(session)
