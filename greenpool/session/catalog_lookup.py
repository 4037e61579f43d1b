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
from greenpool.session import notes, routes
from greenpool.session.knowledge import query
from greenpool.session.state import IDLE, IN_TRANSACTION, Interrupted, State
from greenpool.sql.facts import Facts

Answer = TypeVar("Answer")


def can_ask(session: State) -> bool:
    """A query of ours inside the client's transaction could take its snapshot, or fail it; unless it can move."""
    if session.open or session.table.scope.blind:
        return False
    if session.status == IDLE:
        return True
    movable = session.standby_transaction and session.status == IN_TRANSACTION
    return movable and session.server is not None and _has_catalog(session, session.server.pool.node)


def look_up(session: State, facts: Facts) -> tuple[Dependencies, int] | None:
    """What the names reach, and in which generation of the catalog. None if that could not be found out."""

    def ask(server: Server) -> tuple[Dependencies, int] | None:
        if server.login.defaults != session.defaults:  # it may not see names as the scope says
            session.take_defaults(server)
            return None
        return _fetch(session, server, session.table.scope.scope, facts)

    has_standby = session.replica is not None
    reads_only = has_standby and policy.decide(facts, Dependencies(), session.settings, 0).place != places.PRIMARY
    try:
        return _on_a_server(session, reads_only, ask)
    finally:
        session.just_granted = False


def recall_or_fetch(session: State, server: Server, scope: Scope, facts: Facts) -> Dependencies | None:
    """Between transactions. Raises the server's error."""
    host = session.host
    if host.clock.now() >= host.knowledge.watch.last(scope.database).due and not _check(session, server):
        return None
    dependencies = host.knowledge.catalog.known(
        scope, facts, host.write_times.catalog_generation(session.database_slot)
    )
    if dependencies is not None:
        return dependencies
    answer = _fetch(session, server, scope, facts)
    return answer[0] if answer else None


def _fetch(session: State, server: Server, scope: Scope, facts: Facts) -> tuple[Dependencies, int] | None:
    """Like `look_up`, on this connection. Raises the server's error."""
    host, slot = session.host, session.database_slot
    last = host.knowledge.watch.last(scope.database)
    behind = session.on_standby() and host.write_times.fresh(server.pool.node) < last.since
    if (behind or last.is_worth_repeating(host.clock.now())) and not _check(session, server):
        return None
    generation = host.write_times.catalog_generation(slot)
    if session.on_standby() and not host.has_catalog(server.pool.node, slot):
        return None
    return host.knowledge.fetch(server, scope, facts, slot, generation, session.status == IDLE), generation


def may_go_on(session: State, found: Decision) -> bool:
    """The table's decisions are due for a check. If this is False, the relay comes back to the same message."""
    host, table = session.host, session.table
    if table.scope.blind:
        table.due = FOR_EVER
        return True
    database = table.scope.scope.database
    last = host.knowledge.watch.last(database)
    table.due = last.due
    if _follow_generation(session):
        host.loop.schedule(session)
        return False
    began = session.active if session.open or session.owes() else session.began
    if began < last.due or session.catalog_checked:
        return True
    if began < last.believed_until and not _is_convenient(session, database):
        return True
    if not can_ask(session):
        notes.distrust_facts(session)
        host.loop.schedule(session)
    elif session.settle():
        session.start(_check_for, found)
    return False


def _follow_generation(session: State) -> bool:
    """Returns whether the catalog has changed since the session's table was filled."""
    generation = session.host.write_times.catalog_generation(session.database_slot)
    if generation == session.table.generation:
        return False
    session.table.reset(generation)
    session.one_offs.clear()
    return True


def _is_convenient(session: State, database: str) -> bool:
    """While the facts are still believed, one session checks them for all, if it need not wait to."""
    if not can_ask(session) or session.owes() or session.host.knowledge.is_asking(database):
        return False
    pools = [pool for pool in (session.primary, session.replica) if isinstance(pool, Pool)]
    return session.server is not None or bool(session.spares) or not all(map(_is_busy, pools))


def _check_for(session: State, found: Decision) -> None:
    generation, granted, had = session.table.generation, session.just_granted, session.server

    def ask(server: Server) -> bool:
        return _check(session, server, unless_recent=True)

    try:
        confirmed = _on_a_server(session, found.place != places.PRIMARY, ask)
    finally:
        session.just_granted = granted and session.server is had
    session.catalog_checked = True
    if not confirmed:
        notes.distrust_facts(session)
    elif generation != session.host.write_times.catalog_generation(session.database_slot):
        session.one_offs.clear()
    session.check()


def _check(session: State, server: Server, unless_recent: bool = False) -> bool:
    """Take the catalog's fingerprint. False if this server's catalog is older than one that has been seen."""
    host, database = session.host, session.table.scope.scope.database
    with host.knowledge.turn(database), reading(server, TypeError):
        last, now = host.knowledge.watch.last(database), host.clock.now()
        if unless_recent and now < last.due:
            return True
        standby = session.on_standby()  # whose snapshot does not list the transactions that are running
        as_of = (
            min(now, host.write_times.fresh(server.pool.node)) if standby and not _relies_on_standby(session) else now
        )
        values = [b"" if standby else last.snapshot, b"t" if session.results is not None else b"f"]
        check = last._replace(as_of=as_of)
        for snapshot, fingerprint, rows in query(server, FINGERPRINT, values, session.status == IDLE):
            check = CatalogCheck(as_of, fingerprint or b"", int(rows or b"0"), b"" if standby else snapshot or b"")
        return host.knowledge.watch.record(database, session.database_slot, check)


def _on_a_server(session: State, reads_only: bool, ask: Callable[[Server], Answer]) -> Answer | None:
    try:
        server = _server_to_ask(session, reads_only) if session.status == IDLE else session.server
        assert server is not None
        answer = ask(server)
        if not answer and session.status == IDLE and session.on_standby() and _primary_serves(session):
            return ask(routes.reach_primary(session))
        return answer
    except Interrupted:
        raise
    except ServerLost:
        if session.pinned:
            raise
        session.drop_server()
    except PgError as error:
        if error.severity != "ERROR":
            raise
        if session.status != IDLE:  # it has failed the transaction there; the journal begins it again on the primary
            session.drop_server()
    return None


def _server_to_ask(session: State, reads_only: bool) -> Server:
    replica, primary = session.replica, session.primary
    if reads_only and not session.pinned and isinstance(replica, Pool) and _has_catalog(session, replica.node):
        if session.server is not None:
            spares_a_wait = session.on_standby() and session.just_granted
        else:
            spares_a_wait = isinstance(primary, Pool) and _is_busy(primary) and not session.spares
        if (spares_a_wait or _relies_on_standby(session)) and routes.reach_standby(session, replica):
            if session.server is not None and _has_catalog(session, replica.node):  # it may have restarted meanwhile
                return session.server
            session.detach()
    return routes.reach_primary(session)


def _has_catalog(session: State, node: int) -> bool:
    """A logical replica has a catalog of its own, which is asked only when the primary's cannot be."""
    usable = session.host.pools.has_physical_standbys or not _primary_serves(session)
    return usable and session.host.has_catalog(node, session.database_slot)


def _relies_on_standby(session: State) -> bool:
    return session.settings.relcache_query_target == "load_balance_node" or not _primary_serves(session)


def _primary_serves(session: State) -> bool:
    return session.primary is not None and session.host.lease.holds_now()


def _is_busy(pool: Pool) -> bool:
    return not pool.idle and bool(pool.waiters or pool.paused or pool.budget.blocked(pool.account, 1))
