"""Where a session's statements go, and how it waits for a connection there."""

import logging

from greenpool.auth.server import NeedsPassword
from greenpool.catalog.dependencies import Scope
from greenpool.errors import PgError
from greenpool.pool.connect import NodeDown, PoolKey
from greenpool.pool.internal_query import ServerLost
from greenpool.pool.login_cache import AcceptedLogin
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.replay import MAX_SETTINGS, apply_settings
from greenpool.pool.server import Server
from greenpool.pool.session_settings import intern_settings
from greenpool.routing.balancer import draw, standby_for
from greenpool.routing.decision import Decision
from greenpool.routing.tables import Outset
from greenpool.session import commits, reuse
from greenpool.session.login.server_check import no_primary
from greenpool.session.state import Interrupted, State

MAX_JOURNAL = 100  # statements to run again; a transaction with more moves to the primary before it gains another
_STICKS = {"trans_transaction": 1, "always": 2}
_TRY_AGAIN = 0.1


def refresh(session: State) -> None:
    """Work out everything that follows from the settings, the session's profile and the view of the cluster."""
    host, identity = session.host, session.identity
    session.version = host.version
    settings = session.settings = host.settings.replace(**session.overrides) if session.overrides else host.settings
    session.sticks = _STICKS.get(settings.disable_load_balance_on_write, 0)
    session.tracing = (
        (settings.log_statement or settings.log_per_node_statement or settings.notice_per_node_statement)
        or settings.log_client_messages
        or settings.log_backend_messages != "none"
    )
    session.diverted = host.stopping or host.retiring
    commits.follow_settings(session)
    if session.checked and identity.baseline:
        session.credentials = host.credentials.get((identity.user, identity.role_oid), session.credentials)
    primary = host.view.node(host.view.primary)
    usable = primary is not None and primary.usable and not host.view.held and not session.is_console
    session.primary = pool_on(session, primary.id) if primary and usable else None
    if session.draws != host.draws:
        redraw(session)
    else:
        _choose_replica(session)
    session_settings = session.session_settings
    role = f"{session_settings.text('session_authorization')} {session_settings.text('role')}".strip()
    # A search_path of '' is not the default one.
    path = (
        f"={session_settings.text('search_path')}"
        if "search_path" in session_settings.values
        else str(session.defaults[1:2])
    )
    user, database = identity.owner
    scope = Scope(database, user, role, path)
    session.outset = Outset(scope, settings.allow_sql_comments, settings.check_unlogged_table)
    if not session.noted:
        use_table(session, session.outset)


def use_table(session: State, outset: Outset) -> None:
    session.table = session.host.tables.get(outset, session.host.write_times.catalog_generation(session.database_slot))


def redraw(session: State) -> None:
    host, identity = session.host, session.identity
    session.draws = host.draws
    application = identity.startup.text("application_name")
    session.drawn = draw(host.view, host.settings, identity.user, identity.database, application)
    _choose_replica(session)


def _choose_replica(session: State) -> None:
    host = session.host
    node = None if session.is_console else standby_for(host.view, host.settings, session.drawn)
    isolation = session.session_settings.text("default_transaction_isolation", session.identity.isolation).lower()
    session.starts_on_standby = isolation in ("read committed", "read uncommitted")
    long_journal = session.pending is not None and len(session.pending.journal) >= MAX_JOURNAL
    laden = long_journal or len(session.session_settings.values) >= MAX_SETTINGS  # one more would pin it
    unjudged = session.identity.baseline is None and session.primary is not None  # a standby's word may be out of date
    pool = None if node is None or isolation == "serializable" or laden or unjudged else pool_on(session, node)
    session.replica = None if pool in host.shunned else pool


def pool_on(session: State, node: int) -> Pool:
    identity = session.identity
    return session.host.pools.get(PoolKey(node, identity.user, identity.database, identity.fixed, identity.baseline))


def logged_in(session: State, accepted: AcceptedLogin) -> None:
    """A server has accepted a session that was let in while none could be asked."""
    identity = session.identity
    identity.take_in(accepted)
    session.host.learn_credentials(identity, session.credentials, session.host.clock.now())
    session.defaults, session.cache_settings = identity.defaults, None
    session.one_offs.clear()
    refresh(session)


def catch_up(session: State) -> None:
    session.host.catch_up()
    if session.version != session.host.version:
        refresh(session)


def get_server(session: State, decision: Decision | None, pool: Pool | None) -> None:
    """Get a connection of this pool, or of the primary's, into the session's state."""
    if pool is not None and pool is not session.primary and not session.pinned:
        session.shuns_standby = not reach_standby(session, pool)
        if session.shuns_standby:
            return
    else:
        try:
            reach_primary(session)
        except PgError as error:
            if not _give_up_settings(session, decision, error):
                raise
            reach_primary(session)
    session.just_granted = True
    session.check()


def _give_up_settings(session: State, decision: Decision | None, error: PgError) -> bool:
    """A setting that can no longer be made, such as a dropped role, must not keep its own RESET from running."""
    facts = decision and decision.facts
    if not facts or isinstance(error, Interrupted) or error.severity != "ERROR" or session.server is None:
        return False
    startup, values = session.identity.startup.values, session.session_settings.values
    kept = {} if facts.resets_all else {name: value for name, value in values.items() if name not in facts.sets}
    session_settings = intern_settings({**startup, **kept})
    changed, session.session_settings = session_settings is not session.session_settings, session_settings
    refresh(session)
    return changed


def reach_standby(session: State, pool: Pool) -> bool:
    try:
        _borrow(session, pool)
        fit(session)
    except Interrupted:
        raise
    except ServerLost:
        session.drop_server()
    except (NodeDown, PgError) as error:
        if session.server is None or isinstance(error, NeedsPassword):
            give_way(session, pool, error)
        session.detach()
    else:
        return True
    return False


def give_way(session: State, pool: Pool, error: Exception) -> None:
    if pool not in session.host.shunned:
        session.log(logging.INFO, f"reads go to the primary for now, since node {pool.node} cannot be used: {error}")
    session.host.shun(pool)


def reach_primary(session: State, since: int = 0) -> Server:
    """Waits out a restart, a failover or a switchover."""
    since, trouble = since or session.host.clock.now(), ""
    while True:
        catch_up(session)
        pool = session.primary
        if isinstance(pool, Pool) and session.host.lease.holds_now():
            try:
                pool = _borrow(session, pool)
                catch_up(session)
                if session.primary is pool:
                    return fit(session)
            except NodeDown as error:
                trouble = f"node {pool.node} cannot be used: {error}"
            except ServerLost:
                if session.pinned:
                    raise
                session.drop_server()
                trouble = f"node {pool.node} closed the connection"
        if not session.pinned:
            session.detach()
        elif session.server is None or session.server.ended:
            raise ServerLost
        if session.host.view.held:  # a switchover has a time limit of its own
            since = session.host.clock.now()
        if session.host.pools.is_paused(session.identity.database) and not session.pinned:
            _await_resume(session)
            since = session.host.clock.now()
        else:
            _pause(session, since, trouble)


def _await_resume(session: State) -> None:
    """The primary may be stopped on purpose, so the limit is that of a queue, not failover_wait_timeout."""
    host, since = session.host, session.host.clock.now()
    session.waiting_for = "PAUSE"
    try:
        while host.pools.is_paused(session.identity.database):
            limit = host.settings.query_wait_timeout
            if limit and host.clock.now() > since + limit * SECOND:
                message = f"the database was not resumed within query_wait_timeout ({limit:g} s)"
                raise Interrupted("53300", message, "The database is paused.", "An administrator can run RESUME.")
            session.nap(1.0)
    finally:
        session.waiting_for = ""


def _pause(session: State, since: int, trouble: str) -> None:
    host = session.host
    host.pools.doubt(host.view)
    left = host.settings.failover_wait_timeout - (host.clock.now() - since) / SECOND
    if left <= 0 and not host.view.held:
        error = no_primary(host, trouble)
        raise Interrupted(error.sqlstate, error.message, error.detail, error.hint)
    # A new view wakes us. Nothing tells of a lease, or of a server that has started again.
    session.waiting_for = "a switchover" if host.view.held else "a primary"
    try:
        session.nap(1.0 if host.view.held else min(left, 1.0 if session.primary is None else _TRY_AGAIN))
    finally:
        session.waiting_for = ""


def await_lease(session: State) -> None:
    """Inside a transaction, or with a commit's reply in hand. The transaction is given up if the lease stays away."""
    host, server = session.host, session.server
    assert server is not None
    since = host.clock.now()
    try:
        while not host.lease.holds_now() and not server.ended:
            _pause(session, since, "")
    except Interrupted:
        server.close()
    host.catch_up()
    if server.ended:  # what it said may be of a commit that the next primary does not have
        server.inbox.drop(server.inbox.size)
    session.began = host.clock.now()


def _borrow(session: State, pool: Pool) -> Pool:
    """Returns the pool that the connection is from, which after a wait in the login pool is another."""
    while (session.server is None or session.server.pool is not pool) and not session.attach_from(pool):
        session.queued_at = pool
        pool.enqueue(session)
        try:
            while session.queued_at is not None:
                session.nap()
        finally:
            session.leave_queue()
        session.check()
        pool = pool_on(session, pool.node)
    return pool


def fit(session: State) -> Server:
    server = session.server
    assert server is not None
    if session.server_matches():
        return server
    if server.guarded and not session.checked:
        raise NeedsPassword(session.identity.user, server.login.asked)
    server = reuse.make_safe(session)
    try:
        server = apply_settings(server, session.session_settings, session.credentials, session.id, session.token)
    except PgError as error:
        raise error.fatal() if session.unverified else error from None
    finally:
        # It may have put a new connection in its place, or have failed to.
        session.server = server.pool.held_by(session, server)
    if session.unverified:  # tell it now: this connection may be just for a look-up, and not run the statement
        session.unverified = False
        session.on_parameters_changed()
    server.reported_changed = True
    return server


def let_go_of_stale(session: State) -> None:
    """In session mode, a connection that is to close would otherwise wait for the client's next statement."""
    for server in [server for server in session.spares if server.close_needed]:
        session.spares.remove(server)
        server.pool.retire(server)
    if session.server is not None and session.server.close_needed and session.at_rest() and not session.pinned:
        session.detach()
