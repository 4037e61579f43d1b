"""Gets a connection into the session's state, and waits for a primary, a lease or the end of a pause to do so."""

import logging

from greenpool.auth.server import NeedsPassword
from greenpool.errors import PgError
from greenpool.pool import waits
from greenpool.pool.connect import NodeDown
from greenpool.pool.internal_query import ServerLost
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.replay import apply_settings
from greenpool.pool.server import Server
from greenpool.pool.session_settings import intern_settings
from greenpool.routing.decision import Decision
from greenpool.session.session import Interrupted, Session
from greenpool.session.state import parameters, relocation, routes
from greenpool.session.work import reuse

_TRY_AGAIN, _LOOK_AGAIN = 0.1, 0.01


def get_server(session: Session, decision: Decision | None, pool: Pool | None) -> None:
    """Get a connection of this pool, or of the primary's, into the session's state."""
    if session.is_console:
        raise PgError("0A000", "this database takes only admin commands")
    if pool is not None and pool is not session.slot.primary and not session.slot.pinned:
        session.retry.set_second_try(not reach_standby(session, pool))
        if session.retry.second_try:
            return
    else:
        try:
            reach_primary(session)
        except PgError as error:
            if not _give_up_settings(session, decision, error):
                raise
            reach_primary(session)
    session.slot.set_just_granted(True)
    session.raise_if_interrupted()


def queued(session: Session) -> None:
    """The session must not wait for a connection while it has something that the holders may come to wait for.

    In session mode that is its connection to another node, so it reads on the primary if the standby has no room.
    """
    slot, pool = session.slot, session.slot.queued_at
    if session.relay.permit is not None:
        session.relay.permit.leave_places()
    if (
        slot.spares
        and isinstance(pool, Pool)
        and pool is not slot.primary
        and waits.awaits_holders(pool, session.relay)
    ):
        session.leave_queue()
        session.retry.set_second_try(True)
        session.relay.resume()


def _give_up_settings(session: Session, decision: Decision | None, error: PgError) -> bool:
    """A setting that can no longer be made, such as a dropped role, must not keep its own RESET from running."""
    facts = decision and decision.facts
    if not facts or isinstance(error, Interrupted) or error.severity != "ERROR" or session.server is None:
        return False
    startup, values = session.identity.startup.values, session.relay.session_settings.values
    kept = {} if facts.resets_all else {name: value for name, value in values.items() if name not in facts.sets}
    session_settings = intern_settings({**startup, **kept})
    changed, session.relay.session_settings = session_settings is not session.relay.session_settings, session_settings
    routes.refresh(session)
    return changed


def reach_standby(session: Session, pool: Pool) -> bool:
    try:
        _borrow(session, pool)
        bring_into_state(session)
    except Interrupted:
        raise
    except ServerLost:
        session.slot.discard()
    except (NodeDown, PgError) as error:
        if session.server is None or isinstance(error, NeedsPassword):
            avoid_standby(session, pool, error)
        session.slot.release()
    else:
        return True
    return False


def avoid_standby(session: Session, pool: Pool, error: Exception) -> None:
    if pool not in session.cluster.avoided:
        session.log(logging.INFO, f"reads go to the primary for now, since node {pool.node} cannot be used: {error}")
    session.cluster.avoid(pool)


def reach_primary(session: Session, since: int = 0) -> Server:
    """Waits out a restart, a failover or a switchover."""
    since, trouble = since or session.context.clock.now(), ""
    stays = session.in_transaction  # with the database that it has read from, unless that cannot serve it
    while True:
        routes.catch_up(session)
        if not stays or session.slot.primary is None:
            _follow_entry(session)
        stays = False
        pool = session.slot.primary
        if isinstance(pool, Pool) and session.cluster.lease.holds_now():
            try:
                pool = _borrow(session, pool)
                routes.catch_up(session)
                if session.slot.primary is pool:
                    return bring_into_state(session)
            except NodeDown as error:
                trouble = f"node {pool.node} cannot be used: {error}"
            except ServerLost:
                if session.slot.pinned:
                    raise
                session.slot.discard()
                trouble = f"node {pool.node} closed the connection"
        if not session.slot.pinned:
            session.slot.release()
        elif session.server is None or session.server.ended:
            raise ServerLost
        if session.cluster.view.held:  # a switchover has a time limit of its own
            since = session.context.clock.now()
        if session.cluster.pools.is_paused(session.identity.target.alias) and not session.slot.pinned:
            _await_resume(session)
            since = session.context.clock.now()
        else:
            _await_primary(session, since, trouble)


def _follow_entry(session: Session) -> None:
    """A transaction that has no server any more simply goes on to the new one. Only the old can tell of a COMMIT."""
    if session.resolving or (session.server is not None and session.pipeline.is_busy()):
        return
    if relocation.follow_entry(session) and not session.in_transaction:
        raise relocation.Relocated


def _await_resume(session: Session) -> None:
    """The primary may be stopped on purpose, so the limit is that of a queue, not failover_wait_timeout."""
    context, since = session.context, session.context.clock.now()
    session.waiting_for = "PAUSE"
    try:
        while session.cluster.pools.is_paused(session.identity.target.alias):
            limit = session.options.query_wait_timeout
            if limit and context.clock.now() > since + limit * SECOND:
                message = f"the database was not resumed within query_wait_timeout ({limit:g} s)"
                raise Interrupted("53300", message, "The database is paused.", "An administrator can run RESUME.")
            session.wait(1.0)
    finally:
        session.waiting_for = ""


def _await_primary(session: Session, since: int, trouble: str) -> None:
    context = session.context
    session.cluster.pools.doubt(session.cluster.view)
    left = context.settings.failover_wait_timeout - (context.clock.now() - since) / SECOND
    if left <= 0 and not session.cluster.view.held:
        error = session.cluster.no_primary(trouble)
        raise Interrupted(error.sqlstate, error.message, error.detail, error.hint)
    # A new view wakes us. Nothing tells of a lease, or of a server that has started again.
    session.waiting_for = "a switchover" if session.cluster.view.held else "a primary"
    try:
        seconds = min(left, 1.0 if session.slot.primary is None else _TRY_AGAIN)
        session.wait(1.0 if session.cluster.view.held else seconds)
    finally:
        session.waiting_for = ""


def await_lease(session: Session) -> None:
    """Inside a transaction, or with a commit's reply in hand. The transaction is given up if the lease stays away."""
    context, server = session.context, session.server
    assert server is not None
    since = context.clock.now()
    try:
        while not session.cluster.lease.holds_now() and not server.ended:
            _await_primary(session, since, "")
    except Interrupted:
        server.close()
    session.cluster.catch_up()
    if server.ended:  # what it said may be of a commit that the next primary does not have
        server.inbox.drop(server.inbox.size)
    session.timer.begin(context.clock.now(), False)


def await_visibility(session: Session) -> None:
    """Until the primary shows a commit that the session may have seen on a standby."""
    cluster, routes, limit = session.cluster, session.routes, session.settings.failover_wait_timeout
    session.waiting_for = "a commit to become visible"
    try:
        while cluster.read_index.want_visible(routes.shown_by, routes.shown):
            if session.context.clock.now() - session.retry.held > max(limit, 1) * SECOND:
                message = f"a commit on node {routes.shown_by} is still not visible on the primary"
                detail = "This session may have read it there. The commit is waiting for a synchronous standby."
                raise Interrupted("57P03", message, detail, "Try again. `greenpool status` names what commits lack.")
            session.context.loop.schedule(cluster.read_index_client)
            session.wait(_LOOK_AGAIN)
    finally:
        session.waiting_for = ""


def _borrow(session: Session, pool: Pool) -> Pool:
    """Returns the pool that the connection is from, which after a wait in the login pool is another."""
    session.relay.since = session.context.clock.now()
    while not session.slot.acquire(pool, session.relay):
        try:
            while session.slot.queued_at is not None:
                session.wait()
        finally:
            session.leave_queue()
        session.raise_if_interrupted()
        pool = routes.pool_on(session, pool.node)
    return pool


def bring_into_state(session: Session) -> Server:
    server = session.server
    assert server is not None
    if session.relay.server_matches():
        return server
    if server.guarded and not session.relay.authenticated:
        raise NeedsPassword(session.identity.target.user, server.login.asked)
    server = reuse.make_safe(session)
    try:
        relay = session.relay
        server = apply_settings(server, relay.session_settings, relay.credentials, relay.id, session.slot.token)
    except PgError as error:
        raise error.fatal() if session.relay.unverified else error from None
    finally:
        # It may have put a new connection in its place, or have failed to.
        session.slot.replace(server.pool.held_by(session.relay, server))
    if session.relay.unverified:  # tell it now: this connection may be just for a look-up, and not run the statement
        session.relay.unverified = False
        parameters.report(session)
    server.reported_changed = True
    return server
