"""The timeouts of sessions and of waiting statements, checked a few times a second."""

import logging
from functools import cache

from greenpool import log as logs
from greenpool.config import PoolOptions
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.errors import PgError
from greenpool.ipc.budget import BY_USER
from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.pool import waits
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.queue import Waiter
from greenpool.pool.share import Group
from greenpool.session import activity, holders
from greenpool.session.context import WorkerContext
from greenpool.session.session import Clients, Interrupted, Session, session_of
from greenpool.session.work import close, runner
from greenpool.wire.backend import notice_response

_WAIT_TIMEOUTS = DATABASE_COUNTERS.index("wait_timeouts")
_OF_SESSIONS = ("client_idle_timeout", "idle_transaction_timeout", "transaction_timeout", "query_timeout")


def waited_too_long(pool: Pool, seconds: float, waiter: Waiter | None = None) -> PgError:
    message = f'no connection to "{pool.key.target.alias}" came free within query_wait_timeout ({seconds:g} s)'
    if pool.paused:
        return PgError("53300", message, "The database is paused.", "An administrator can run RESUME.")
    name, limit = waits.limit_reached(pool, waiter)
    if not waits.is_at_class_limit(pool, waiter) and pool.refusal is not None and pool.refusal.limit == pool.blocked:
        detail = f"Node {pool.node} refuses another connection: {pool.refusal.message}."
    elif not waits.is_at_class_limit(pool, waiter) and pool.blocked == BY_USER:
        detail = f'All {limit} connections that {name} allows the user "{pool.key.target.user}" are in use.'
    else:
        detail = f"All {limit} connections that {name} allows on node {pool.node} are in use."
    hint = f"SHOW ACTIVITY lists who holds them. End what has been left open, or raise {name}."
    return PgError("53300", message, detail, hint)


def check_waiters(context: WorkerContext, pool: Pool, last_check: int, now: int) -> None:
    notify = context.settings.query_wait_notify * SECOND
    soonest = min(filter(None, (notify, *(_longest_wait(pool, it.group) for it in pool.waiters.shares))), default=0)
    if not soonest or not pool.waiters or now - pool.waiters.since < soonest:
        return
    due = [
        (session, session.relay.since, activity.awaited_by(pool, session.relay))
        for session in filter(None, map(session_of, pool.waiters))
        if 0 < _longest_wait(pool, session.relay.group) < now - session.relay.since
        or (notify and last_check <= session.relay.since + notify < now)
    ]
    holders_of = {awaited: holders.find(context, pool, awaited) for awaited in {awaited for *_, awaited in due}}
    for session, since, awaited in due:
        if session.slot.queued_at is not pool or session.relay.since != since:  # it was served meanwhile
            continue
        limit, found = _longest_wait(pool, session.relay.group), holders_of[awaited]
        if limit and now - session.relay.since > limit:
            error = waited_too_long(pool, limit / SECOND, session.relay)
            context.classes.counters.add(session.relay.group.service_class.name, timeouts=1)
            session.relay.stats.tally(_WAIT_TIMEOUTS, 1)
            session.log(logging.WARNING, error.message, detail=_with(error, found.for_log()), hint=error.hint)
            detail = _with(error, holders.for_client(found, session))
            runner.interrupt(session, Interrupted(error.sqlstate, error.message, detail, error.hint))
        elif notify and last_check <= session.relay.since + notify < now and _hears_notices(session):
            text = f"no server connection has come free in {notify / SECOND:g} s; the statement is still waiting"
            detail = _with(waited_too_long(pool, 0, session.relay), holders.for_client(found, session))
            session.client.write(notice_response(PgError("00000", text, detail)))


def _with(error: PgError, held_by: str) -> str:
    return f"{error.detail}\n{held_by}" if held_by else error.detail


def _longest_wait(pool: Pool, group: Group) -> float:
    return group.service_class.override(pool.options).query_wait_timeout * SECOND


def _hears_notices(session: Session) -> bool:
    return logs.is_sent_to_client("NOTICE", session.settings.client_min_messages)


def check_sessions(clients: Clients, now: int) -> None:
    config = clients.context.config
    for_all = config.settings.client_idle_limit or any(map(config.sets_anywhere, _OF_SESSIONS))
    options_of = cache(config.pool_options)
    for session in list(clients.sessions.values() if for_all else clients.with_own_idle_limit):
        options = options_of(session.identity.database, session.identity.user)
        if error := _expired(session, session.relay.group.service_class.override(options), now):
            close.end(session, error)


def _expired(session: Session, options: PoolOptions, now: int) -> PgError | None:
    settings = session.context.settings
    running = session.pipeline.owed or session.preparing
    in_transaction = session.in_transaction or session.pipeline.is_open()
    silent = not (running or session.relay.parked or session.slot.queued_at or session.client.outbox.size)
    idle_limit = (session.state.overrides or {}).get("client_idle_limit", settings.client_idle_limit)
    for applies, name, seconds, since, sqlstate in (
        (silent, "client_idle_limit", idle_limit, session.timer.active, "57P05"),
        (
            silent and not in_transaction,
            "client_idle_timeout",
            options.client_idle_timeout,
            session.timer.active,
            "57P05",
        ),
        (
            silent and in_transaction,
            "idle_transaction_timeout",
            options.idle_transaction_timeout,
            session.timer.active,
            "25P03",
        ),
        (
            running or in_transaction,
            "transaction_timeout",
            options.transaction_timeout,
            session.timer.transaction_began,
            "25P04",
        ),
        (running, "query_timeout", options.query_timeout, session.timer.began, "57014"),
    ):
        if applies and seconds and now - since > seconds * SECOND:
            return PgError(sqlstate, f"terminating connection due to {name} ({seconds:g} s)")
    return None


def drop_idle(clients: Clients, seconds: int) -> None:
    """For online recovery: end the clients that have been silent this long; with 0, all of them."""
    now = clients.context.clock.now()
    for session in clients.of_cluster(DEFAULT_CLUSTER):
        silent = not session.pipeline.owed and not session.relay.parked
        if not seconds or (silent and now - session.timer.active > seconds * SECOND):
            close.end(session, PgError("57P01", "terminating connection due to online recovery"))
