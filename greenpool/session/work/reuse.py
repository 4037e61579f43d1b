"""Makes sure that a connection holds nothing of its earlier clients' before a session gets it.

A statement is judged by facts that may be 2 s old. If they were wrong, it may have left state that nobody noted. So
before the connection serves another client, the catalog's rows behind those facts are read again.
"""

import logging

from greenpool.catalog.quoting import array
from greenpool.catalog.versions import HAS_FOREIGN_CODE
from greenpool.errors import PgError
from greenpool.pool import catalog_recheck
from greenpool.pool.internal_query import InternalQuery, reading
from greenpool.pool.replay import discard_all
from greenpool.pool.server import Server
from greenpool.routing.transaction import IDLE, IN_TRANSACTION
from greenpool.session.session import Session
from greenpool.session.work import save_sequences


def make_safe(session: Session) -> Server:
    """The session's connection, or a new one in its place."""
    server = session.server
    assert server is not None
    if session.relay.may_reuse(server):
        return server
    try:
        with reading(server):
            safe = _clean(session, server)
    except PgError as error:  # such as from the last client's statement_timeout
        session.log(logging.DEBUG, f"a connection is replaced, since it could not be checked: {error}")
        safe = False
    return server if safe else replace(session)


def _clean(session: Session, server: Server) -> bool:
    """Returns whether the connection can be used."""
    generation = session.catalog_generation()
    outdated = server.generation != generation
    if server.unchecked and not catalog_recheck.confirm(server, [] if outdated else _alike(server)):
        if not outdated:
            session.cluster.catalog.watch.void(session.routes.database)
        return False
    if outdated or server.ran_unknown:
        save_sequences.save(session)
        discard_all(server)
        stateless = array(session.cluster.catalog.relations.stateless)
        if InternalQuery(server).execute(HAS_FOREIGN_CODE, [stateless]).sync().rows() != [[b"f"]]:
            return False
        server.used_by = 0
    server.ran_by, server.ran_unknown = 0, False
    return True


def _alike(server: Server) -> list[Server]:
    """The idle connections that the same check can answer for."""
    return [other for other in server.pool.idle if other.generation == server.generation]


def replace(session: Session) -> Server:
    server = session.server
    assert server is not None
    if not session.in_transaction:
        save_sequences.save(session)
    try:
        fresh: Server = server.pool.replace(server, session.relay.credentials)
    except BaseException:
        session.slot.replace(None)
        raise
    session.slot.replace(fresh)
    return fresh


def shows_placeholder(session: Session, names: frozenset[str]) -> bool:
    """Whether a custom setting that the session never made would read as '' on its connection, and not as NULL.

    PostgreSQL cannot forget a setting's name, so only a new connection helps, and only before a transaction has run
    anything.
    """
    server = session.server
    assert server is not None
    status = session.transaction.status
    unused = status == IDLE or (status == IN_TRANSACTION and session.transaction.opener is not None)
    if not unused or session.pipeline.is_busy() or session.slot.pinned or server.dirtied_by == session.relay.id:
        return False
    present = server.custom_settings if "*" in names else server.custom_settings & names
    would_lose_sequences = session.slot.session_mode and session.slot.owns_sequences()
    return not present <= session.relay.session_settings.values.keys() and not would_lose_sequences
