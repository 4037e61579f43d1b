"""What this worker's clients are doing, what they hold and what they wait for. It is worked out only when asked."""

from collections import defaultdict
from typing import Any

import gevent

from greenpool.ipc import budget
from greenpool.ipc.class_counters import class_number
from greenpool.ipc.reports import ActivityReport, Limit, address_text, application_text
from greenpool.pool import waits
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.queue import Waiter
from greenpool.relay import counting
from greenpool.routing.transaction import FAILED
from greenpool.session.context import WorkerContext
from greenpool.session.identity import Identity
from greenpool.session.session import Clients, Session, session_of

AT_A_TIME = 100  # clients reported on before the relay has its turn
_CHILDREN: Limit = (0, 0, 0)  # num_init_children
_PAUSED = {"wait": "pause", "waits_for": "the end of a PAUSE"}
_KINDS = (budget.BY_POOL, budget.BY_DATABASE, budget.BY_NODE, budget.BY_ROLE, budget.BY_USER)


def state_of(session: Session) -> tuple[str, str]:
    """Its state, and the name of what it waits for in greenpool, if anything."""
    pool, reason = session.slot.queued_at, session.waiting_for
    if isinstance(pool, Pool):
        reason = (
            "PAUSE"
            if pool.paused
            else "a new connection"
            if pool.opening
            else waits.limit_reached(pool, session.relay)[0]
        )
    if reason:
        return "waiting", reason
    if session.relay.parked or session.pipeline.is_busy():
        return "active", ""
    return "idle in transaction" if session.in_transaction else "idle", ""


def seconds_waited(session: Session, now: int) -> float:
    return (now - (session.timer.began if session.slot.queued_at is None else session.relay.since)) / SECOND


def limit_of(pool: Pool, kind: int) -> Limit:
    """The same in every worker for the connections that one limit counts together, as ipc/budget.py counts them."""
    account = pool.account
    number = {
        budget.BY_POOL: account.quota,
        budget.BY_DATABASE: account.database,
        budget.BY_USER: account.user,
        budget.BY_ROLE: account.role,
    }.get(kind, 0)
    return kind, number, account.node if kind in (budget.BY_NODE, budget.BY_ROLE) else 0


def awaited_by(pool: Pool, waiter: Waiter) -> Limit:
    at_class_limit = waits.is_at_class_limit(pool, waiter)
    return _limit_of_class(pool, waiter) if at_class_limit else limit_of(pool, pool.blocked or budget.BY_POOL)


def _limit_of_class(pool: Pool, member: Waiter) -> Limit:
    return budget.BY_CLASS, class_number(member.group.service_class.name), pool.account.node


def limits_held(context: WorkerContext) -> dict[Session, set[Limit]]:
    """The sessions that have a server connection, with the limits that it counts against."""
    held: defaultdict[Session, set[Limit]] = defaultdict(set)
    for pool in context.active_pools():
        limits = {kind: limit_of(pool, kind) for kind in _KINDS}
        for server in pool.servers:
            if session := session_of(server.client):
                held[session].update(limits[kind] for kind in _KINDS if kind != budget.BY_POOL or not server.pinned)
                held[session].add(_limit_of_class(pool, session.relay))
    return dict(held)


def reports(clients: Clients, busy_only: bool) -> list[ActivityReport]:
    """With `busy_only`, without the idle clients that hold nothing which another could wait for."""
    context, found = clients.context, []
    held = limits_held(context)
    for session in list(clients.sessions.values()):
        limits = held.get(session, set()) | ({_CHILDREN} if session.identity.takes_child else set())
        if session.relay.closed or (busy_only and not limits and session.at_rest()):
            continue
        found.append(report(session, limits))
        if len(found) % AT_A_TIME == 0:
            gevent.sleep(0.001)
    for place in context.client_limits.queue:
        waited, application = (
            (context.clock.now() - place.since) / SECOND,
            place.identity.startup.text("application_name"),
        )
        wait = {"wait": "login", "waits_for": "a place among num_init_children", "wait_seconds": waited}
        found.append(
            _of(context, place.identity, application, "queued", state_seconds=waited, awaits=_CHILDREN, **wait)
        )
    for borrower, (identity, application, pool) in context.waiting_logins.items():
        waited = (context.clock.now() - borrower.since) / SECOND
        wait = _wait_at(pool, borrower) | {"wait_seconds": waited, "node": pool.node}
        found.append(_of(context, identity, application, "queued", state_seconds=waited, **wait))
    for link in () if busy_only else clients.replication.values():
        found.append(
            _of(context, link.identity, link.application, "active", node=link.node, backend_pid=link.backend[2])
        )
    return found


def report(session: Session, limits: set[Limit]) -> ActivityReport:
    now, timer, server = session.context.clock.now(), session.timer, session.server
    pool = session.slot.queued_at if server is None else server.pool
    state, reason = state_of(session)
    idle, shape = state.startswith("idle"), counting.running(session.relay)
    if idle and session.transaction.status == FAILED:
        state += " (aborted)"
    return _of(
        *(session.context, session.identity, session.application, state),
        state_seconds=(now - (timer.active if idle else timer.began)) / SECOND,
        transaction_seconds=None if state == "idle" else (now - timer.transaction_began) / SECOND,
        node=pool.node if isinstance(pool, Pool) else None,
        backend_pid=None if server is None else server.login.pid,
        service_class=session.relay.group.service_class.name,
        pin=session.slot.pin_reason,
        statement_id=shape.id if shape else "",
        statement=shape.text if shape else "",
        holds=tuple(limits),
        **(_wait(session, reason, now) if reason else {}),
    )


def _wait(session: Session, reason: str, now: int) -> dict[str, Any]:
    pool, wait = session.slot.queued_at, {"wait_seconds": seconds_waited(session, now)}
    if isinstance(pool, Pool):
        return wait | _wait_at(pool, session.relay)
    return wait | (_PAUSED if reason == "PAUSE" else {"wait": "other", "waits_for": reason})


def _wait_at(pool: Pool, waiter: Waiter) -> dict[str, Any]:
    if pool.paused:
        return _PAUSED
    if pool.opening:
        return {"wait": "pool", "waits_for": f"a new connection to node {pool.node}"}
    name, most = waits.limit_reached(pool, waiter)
    waits_for = f"a connection to node {pool.node} ({name} allows {most})"
    return {"wait": "pool", "waits_for": waits_for, "awaits": awaited_by(pool, waiter)}


def _of(context: WorkerContext, identity: Identity, application: str, state: str, **known: Any) -> ActivityReport:
    target, peer = identity.target, identity.peer
    return ActivityReport(
        *(identity.pid, context.index, identity.user, identity.database, target.user, target.dbname, target.cluster),
        application=application_text(application),
        address=address_text(peer.host, peer.port),
        state=state,
        **known,
    )
