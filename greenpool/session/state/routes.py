"""Works out where a session may read and write, whenever its settings or the view of the cluster have changed."""

from typing import Any

from greenpool.catalog.dependencies import Scope
from greenpool.pool.connect import PoolKey
from greenpool.pool.pool import Pool
from greenpool.pool.replay import MAX_SETTINGS
from greenpool.routing import reasons
from greenpool.routing.decision_tables import DecisionScope
from greenpool.routing.routes import STRICT
from greenpool.session import tracing
from greenpool.session.session import Session
from greenpool.session.state import parameters

MAX_JOURNAL = 100  # statements to run again; a transaction with more moves to the primary before it gains another
_NO_ROOM_FOR = 10_000_000  # nanoseconds in which no session looks for room after one has found none


def catch_up(session: Session) -> None:
    session.cluster.catch_up()
    if session.routes.version != session.cluster.routes_version:
        refresh(session)


def refresh(session: Session) -> None:
    context, cluster, relay, identity = session.context, session.cluster, session.relay, session.identity
    overrides = session.state.overrides
    session.settings = cluster.settings.replace(**overrides) if overrides else cluster.settings
    session.routes.configure(session.settings, cluster.routes_version)
    if cluster.view.settings.read_at > identity.settings_as_of:
        parameters.follow_reload(session, cluster.view.settings)
    _follow_application(session)
    relay.tracing = tracing.is_wanted(session.settings)
    relay.diverted = context.stopping or context.retiring or context.address_hold.holds(relay.client)
    relay.diverted |= must_relocate(session)
    level = relay.session_settings.text("client_min_messages").lower()
    session.transaction.set_hides_warnings(level in ("error", "fatal", "panic"))
    if relay.authenticated and identity.baseline:
        relay.credentials = context.credentials.get(identity.role, relay.credentials)
    primary = cluster.view.node(cluster.view.primary)
    usable = primary is not None and primary.usable and not cluster.view.held and not session.is_console
    session.slot.set_primary(pool_on(session, primary.id) if primary and usable else None)
    if session.routes.draws != cluster.draws:
        redraw(session)
    else:
        _choose_standby(session)
    table = context.tables.get(_scope(session), session.catalog_generation())
    session.state.scope = table.scope  # so that like sessions hold one copy
    if not session.transaction.noted:
        session.decisions.use(table)


def _follow_application(session: Session) -> None:
    """The connections that the session keeps count for its new name and class."""
    relay, identity = session.relay, session.identity
    group = session.context.classes.group(identity.user, identity.database, _application(session))
    if group is not relay.group:
        relay.group = group
        for server in (session.server, *session.slot.spares):
            if server is not None and server in server.pool.servers:
                server.pool.set_holder(server, relay)


def _application(session: Session) -> str:
    """Without what application_name_add_host has added."""
    identity, name = session.identity, session.relay.session_settings.text("application_name")
    return identity.application if name == identity.startup.text("application_name") else name


def must_relocate(session: Session) -> bool:
    """A pinned session stays where its state is."""
    identity = session.identity
    outdated = not session.is_console and session.context.clusters.is_outdated(identity.target, identity.user)
    return outdated and not session.slot.pinned


def _scope(session: Session) -> DecisionScope:
    own, settings = session.relay.session_settings, session.settings
    role = f"{own.text('session_authorization')} {own.text('role')}".strip()
    # A search_path of '' is not the default one.
    path = f"={own.text('search_path')}" if "search_path" in own.values else str(session.relay.defaults[1:2])
    user, database = session.identity.owner
    return DecisionScope(Scope(database, user, role, path), settings.allow_sql_comments, settings.check_unlogged_table)


def use_table(session: Session, scope: DecisionScope) -> None:
    generation = session.catalog_generation()
    session.decisions.use(session.context.tables.get(scope, generation))


def redraw(session: Session) -> None:
    identity, cluster = session.identity, session.cluster
    node = cluster.draw(identity.user, identity.database, identity.application)
    session.routes.set_drawn(node, cluster.draws)
    _choose_standby(session)


def find_room(session: Session) -> bool:
    """The pool of the session's read node is full. Returns whether it now has another, whose pool is not."""
    cluster, identity = session.cluster, session.identity
    for node in cluster.other_read_nodes(session.routes.drawn, identity.user, identity.database, identity.application):
        pool = pool_on(session, node)
        if pool.has_room() and pool not in cluster.avoided:
            session.routes.set_drawn(node, cluster.draws)
            _choose_standby(session)
            return True
    cluster.no_room_until = session.timer.active + _NO_ROOM_FOR
    return False


def _choose_standby(session: Session) -> None:
    cluster, drawn = session.cluster, session.routes.drawn
    node = None if session.is_console else cluster.standby_for(drawn)
    isolation = session.relay.session_settings.text("default_transaction_isolation", session.identity.isolation).lower()
    why_none = cluster.why_no_standby(drawn) if node is None else _against_standby(session, node, isolation)
    node = None if why_none else node
    session.slot.set_standby(None if node is None else pool_on(session, node))
    session.routes.set_standby(node, isolation, why_none)
    askable = cluster.read_index_client.has_primary and session.slot.primary is not None
    late = node in cluster.read_index_client.late
    session.routes.set_unprovable(reasons.NOT_ASKED if not askable else reasons.LATE if late else reasons.NONE)


def _against_standby(session: Session, node: int, isolation: str) -> int:
    """Why this session cannot read from a standby that others can, or reasons.NONE."""
    changes = session.state.changes
    if isolation == "serializable":
        return reasons.ISOLATION
    long_journal = changes is not None and len(changes.journal) >= MAX_JOURNAL
    if long_journal or len(session.relay.session_settings.values) >= MAX_SETTINGS:  # one more would pin it
        return reasons.MANY_SETTINGS
    if session.identity.baseline is None and session.slot.primary is not None:  # a standby may be out of date
        return reasons.NO_STANDBY
    listener, is_strict = session.relay.listener, session.routes.read_your_writes == STRICT
    if listener is not None and not is_strict and session.cluster.write_times.fresh(node) <= listener.heard:
        return reasons.BEHIND  # it may lack the commit that the session has been told of
    if (pool := pool_on(session, node)) in session.cluster.avoided:
        return reasons.SETTINGS_DIFFER if pool.settings_differ else reasons.STANDBY_REFUSED
    return reasons.NONE


def pool_on(session: Session, node: int) -> Pool:
    identity = session.identity
    return session.cluster.pools.get(PoolKey(node, identity.target, identity.startup_only, identity.baseline))


def set_overrides(session: Session, overrides: dict[str, Any]) -> None:
    """The values of PGPOOL SET. They take effect at the next `refresh`."""
    session.state.overrides, timed = overrides or None, session.clients.with_own_idle_limit
    (timed.add if "client_idle_limit" in overrides else timed.discard)(session)
