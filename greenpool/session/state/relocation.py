"""Takes a session to where its database's name now leads: after a reload, or when its host of several is down.

The session keeps its settings and its prepared statements. The new server judges its login when it first needs one.
"""

import logging

from greenpool.ipc.write_times import database_slot
from greenpool.listen.link import Gap
from greenpool.pool.baseline import Superseded
from greenpool.session.session import Session
from greenpool.session.state import routes


class Relocated(Exception):
    """The work in hand was for the old server. The relay starts again at the same message."""


def follow_entry(session: Session) -> bool:
    """Only with no transaction open on a server. Returns whether it has moved. Raises a FATAL error if it cannot."""
    if not routes.must_relocate(session):
        return False
    context, identity, relay = session.context, session.identity, session.relay
    if relay.listener is not None:
        raise Gap(f'the database "{identity.database}" is now served from elsewhere')
    target = context.resolve(identity.database, identity.user)
    if target.user != identity.target.user:
        raise Superseded(f'the database "{identity.database}" is now used as another role')
    session.log(logging.DEBUG, f'moving to the database "{target.dbname}" of the cluster {target.cluster}')
    session.leave_queue()
    for server in (session.slot.take(), *session.slot.take_spares()):
        if server is not None:
            server.pool.retire(server)
    session.state.sequence_values = None
    identity.relocate(target)
    session.cluster = context.cluster_of(target)
    relay.relocate(session.cluster, database_slot(target.dbname))
    if context.query_cache is not None:
        relay.use_cache(context.query_cache, relay.resume)
    routes.refresh(session)
    return True
