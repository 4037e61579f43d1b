"""Makes sure that a connection holds nothing of its earlier clients' before a session gets it.

A statement is judged by facts that may be 2 s old. If they were wrong, it may have left state that nobody noted. So
before the connection serves another client, the catalog's rows behind those facts are read again.
"""

import logging

from greenpool.catalog.quoting import array
from greenpool.catalog.versions import HAS_FOREIGN_CODE
from greenpool.errors import PgError
from greenpool.pool.internal_query import InternalQuery, reading
from greenpool.pool.replay import discard_all
from greenpool.pool.server import Server
from greenpool.session import sequences, version_check
from greenpool.session.state import IDLE, IN_TRANSACTION, State


def make_safe(session: State) -> Server:
    """The session's connection, or a new one in its place."""
    server = session.server
    assert server is not None
    if session.may_reuse(server):
        return server
    try:
        with reading(server):
            safe = _clean(session, server)
    except PgError as error:  # such as from the last client's statement_timeout
        session.log(logging.DEBUG, f"a connection is replaced, since it could not be checked: {error}")
        safe = False
    return server if safe else replace(session)


def _clean(session: State, server: Server) -> bool:
    """Returns whether the connection can be used."""
    host = session.host
    generation = host.write_times.catalog_generation(session.database_slot)
    outdated = server.generation != generation
    if server.unchecked and not version_check.confirm(server, [] if outdated else _alike(server)):
        if not outdated:
            host.knowledge.watch.void(session.database_slot)
        return False
    if outdated or server.ran_unknown:
        sequences.save(session)
        discard_all(server)
        stateless = array(host.knowledge.catalog.stateless)
        if InternalQuery(server).execute(HAS_FOREIGN_CODE, [stateless]).sync().rows() != [[b"f"]]:
            return False
        server.used_by = 0
    server.ran_by, server.ran_unknown = 0, False
    return True


def _alike(server: Server) -> list[Server]:
    """The idle connections that the same check can answer for."""
    return [other for other in server.pool.idle if other.generation == server.generation]


def replace(session: State) -> Server:
    server = session.server
    assert server is not None
    if session.status == IDLE:
        sequences.save(session)
    try:
        session.server = fresh = server.pool.replace(server, session.credentials)
    except BaseException:
        session.server = None
        raise
    return fresh  # type: ignore[no-any-return]


def shows_placeholder(session: State, names: frozenset[str]) -> bool:
    """Whether a custom setting that the session never made would read as '' on its connection, and not as NULL.

    PostgreSQL cannot forget a setting's name, so only a new connection helps, and only before a transaction has run
    anything.
    """
    server = session.server
    assert server is not None
    unused = session.status == IDLE or (session.status == IN_TRANSACTION and session.opener is not None)
    if not unused or session.open or session.owes() or session.pinned or server.dirtied_by == session.id:
        return False
    present = server.custom_settings if "*" in names else server.custom_settings & names
    return not present <= session.session_settings.values.keys() and not (
        session.keeps and sequences.is_claimed(session)
    )
