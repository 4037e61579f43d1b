"""Asks a server about the catalog for a session: what its names reach, and whether what is known still holds."""

from collections.abc import Callable
from typing import TypeVar

from greenpool.catalog.dependencies import Dependencies, Scope
from greenpool.catalog.versions import FINGERPRINT
from greenpool.catalog.watch import CatalogCheck
from greenpool.errors import PgError
from greenpool.ipc.serving_lease import FOR_EVER
from greenpool.pool.internal_query import ServerLost, reading
from greenpool.pool.pool import Pool
from greenpool.pool.server import Server
from greenpool.routing import decision as places
from greenpool.routing import policy
from greenpool.routing.decision import Decision
from greenpool.routing.transaction import IN_TRANSACTION
from greenpool.session.catalog_client import query
from greenpool.session.session import Interrupted, Session
from greenpool.session.state import track_state
from greenpool.session.work import acquire, write_lookup
from greenpool.sql.facts import Facts

Answer = TypeVar("Answer")


def can_ask(session: Session) -> bool:
    """A query of ours inside the client's transaction could take its snapshot, or fail it; unless it can move."""
    if session.pipeline.is_open() or session.decisions.table.scope.blind:
        return False
    if not session.in_transaction:
        return True
    movable = session.transaction.on_standby and session.transaction.status == IN_TRANSACTION
    return movable and session.server is not None and _has_catalog(session, session.server.pool.node)


def look_up(session: Session, facts: Facts) -> tuple[Dependencies, int] | None:
    """What the names reach, and in which generation of the catalog. None if that could not be found out."""

    def ask(server: Server) -> tuple[Dependencies, int] | None:
        if server.login.defaults != session.relay.defaults:  # it may not see names as the scope says
            session.relay.take_defaults(server.login.defaults)
            return None
        return _fetch(session, server, session.decisions.table.scope.scope, facts)

    has_standby = session.slot.standby is not None
    reads_only = has_standby and policy.decide(facts, Dependencies(), session.settings, 0).place != places.PRIMARY
    try:
        return _on_a_server(session, reads_only, ask)
    finally:
        session.slot.set_just_granted(False)


def recall_or_fetch(session: Session, server: Server, scope: Scope, facts: Facts) -> Dependencies | None:
    """Between transactions. Raises the server's error."""
    context = session.context
    if context.clock.now() >= session.cluster.catalog.watch.last(scope.database).due and not _check(session, server):
        return None
    dependencies = session.cluster.catalog.relations.known(scope, facts, session.catalog_generation())
    if dependencies is not None:
        return dependencies
    answer = _fetch(session, server, scope, facts)
    return answer[0] if answer else None


def _fetch(session: Session, server: Server, scope: Scope, facts: Facts) -> tuple[Dependencies, int] | None:
    """Like `look_up`, on this connection. Raises the server's error."""
    context, slot = session.context, session.routes.database
    last = session.cluster.catalog.watch.last(scope.database)
    behind = session.server_is_standby() and session.cluster.write_times.fresh(server.pool.node) < last.since
    if (behind or last.is_worth_repeating(context.clock.now())) and not _check(session, server):
        return None
    generation = session.cluster.write_times.catalog_generation(slot)
    if session.server_is_standby() and not session.cluster.has_catalog(server.pool.node, slot):
        return None
    return session.cluster.catalog.fetch(server, scope, facts, slot, generation, not session.in_transaction), generation


def may_go_on(session: Session, decision: Decision) -> bool:
    """The table's decisions are due for a check. If this is False, the relay comes back to the same message."""
    table = session.decisions.table
    if table.scope.blind:
        table.due = FOR_EVER
        return True
    database = table.scope.scope.database
    last = session.cluster.catalog.watch.last(database)
    table.due = last.due
    if _follow_generation(session):
        session.relay.resume()
        return False
    began = session.timer.active if session.pipeline.is_busy() else session.timer.began
    if began < last.due or session.decisions.catalog_checked:
        return True
    if began < last.believed_until and not _is_convenient(session, database):
        return True
    if not can_ask(session):
        track_state.distrust_facts(session)
        session.relay.resume()
    elif session.relay.settle():
        session.relay.park(_check_for, decision)
    return False


def _follow_generation(session: Session) -> bool:
    """Returns whether the catalog has changed since the session's table was filled."""
    generation = session.catalog_generation()
    if changed := session.decisions.follow_generation(generation):
        session.decisions.forget_one_offs()
    return changed


def _is_convenient(session: Session, database: str) -> bool:
    """While the facts are still believed, one session checks them for all, if it need not wait to."""
    if not can_ask(session) or session.pipeline.owed or session.cluster.catalog.is_asking(database):
        return False
    pools = [pool for pool in (session.slot.primary, session.slot.standby) if isinstance(pool, Pool)]
    return session.server is not None or bool(session.slot.spares) or not all(map(_is_busy, pools))


def _check_for(session: Session, decision: Decision) -> None:
    generation, granted, had = session.decisions.table.generation, session.slot.just_granted, session.server

    def ask(server: Server) -> bool:
        return _check(session, server, unless_recent=True)

    try:
        confirmed = _on_a_server(session, decision.place != places.PRIMARY, ask)
    finally:
        session.slot.set_just_granted(granted and session.server is had)
    session.decisions.set_catalog_checked(True)
    if not confirmed:
        track_state.distrust_facts(session)
    elif generation != session.catalog_generation():
        session.decisions.forget_one_offs()
    session.raise_if_interrupted()


def _check(session: Session, server: Server, unless_recent: bool = False) -> bool:
    """Take the catalog's fingerprint. False if this server's catalog is older than one that has been seen."""
    context, database = session.context, session.decisions.table.scope.scope.database
    with session.cluster.catalog.turn(database), reading(server, TypeError):
        last, now = session.cluster.catalog.watch.last(database), context.clock.now()
        if unless_recent and now < last.due:
            return True
        standby = session.server_is_standby()  # whose snapshot does not list the transactions that are running
        lags = standby and not _relies_on_standby(session)
        as_of = min(now, session.cluster.write_times.fresh(server.pool.node)) if lags else now
        values = [b"" if standby else last.snapshot, b"t" if session.relay.cache is not None else b"f"]
        check = last._replace(as_of=as_of)
        for snapshot, fingerprint, rows in query(server, FINGERPRINT, values, not session.in_transaction):
            check = CatalogCheck(as_of, fingerprint or b"", int(rows or b"0"), b"" if standby else snapshot or b"")
        write_lookup.check_writes(session, server, check, now)
        return session.cluster.catalog.watch.record(database, session.routes.database, check)


def _on_a_server(session: Session, reads_only: bool, ask: Callable[[Server], Answer]) -> Answer | None:
    try:
        server = _server_to_ask(session, reads_only) if not session.in_transaction else session.server
        assert server is not None
        answer = ask(server)
        if not answer and not session.in_transaction and session.server_is_standby() and _primary_serves(session):
            return ask(acquire.reach_primary(session))
        return answer
    except Interrupted:
        raise
    except ServerLost:
        if session.slot.pinned:
            raise
        session.slot.discard()
    except PgError as error:
        if error.severity != "ERROR":
            raise
        if session.in_transaction:  # which has failed there; the journal begins it again on the primary
            session.slot.discard()
    return None


def _server_to_ask(session: Session, reads_only: bool) -> Server:
    replica, primary = session.slot.standby, session.slot.primary
    if reads_only and not session.slot.pinned and isinstance(replica, Pool) and _has_catalog(session, replica.node):
        if session.server is not None:
            spares_a_wait = session.server_is_standby() and session.slot.just_granted
        else:
            spares_a_wait = isinstance(primary, Pool) and _is_busy(primary) and not session.slot.spares
        if (spares_a_wait or _relies_on_standby(session)) and acquire.reach_standby(session, replica):
            if session.server is not None and _has_catalog(session, replica.node):  # it may have restarted meanwhile
                return session.server
            session.slot.release()
    return acquire.reach_primary(session)


def _has_catalog(session: Session, node: int) -> bool:
    """A logical replica has a catalog of its own, which is asked only when the primary's cannot be."""
    usable = session.cluster.pools.has_physical_standbys or not _primary_serves(session)
    return usable and session.cluster.has_catalog(node, session.routes.database)


def _relies_on_standby(session: Session) -> bool:
    return session.settings.relcache_query_target == "load_balance_node" or not _primary_serves(session)


def _primary_serves(session: Session) -> bool:
    return session.slot.primary is not None and session.cluster.lease.holds_now()


def _is_busy(pool: Pool) -> bool:
    return not pool.idle and bool(pool.waiters or pool.paused or pool.budget.blocked(pool.account, 1))
