"""The timeouts of sessions and of waiting statements, checked a few times a second."""

import logging

from greenpool import log as logs
from greenpool.errors import PgError
from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.pool.pool import SECOND, Pool
from greenpool.session import cancel, leaving
from greenpool.session.context import WorkerContext
from greenpool.session.login.server_check import waited_too_long
from greenpool.session.state import IDLE, Interrupted, State
from greenpool.wire.backend import notice_response

_WAIT_TIMEOUTS = DATABASE_COUNTERS.index("wait_timeouts")


def check_waiters(host: WorkerContext, pool: Pool, last_check: int, now: int) -> None:
    limit, notify = host.settings.query_wait_timeout * SECOND, host.settings.query_wait_notify * SECOND
    soonest = min(filter(None, (limit, notify)), default=0)
    if not soonest or not pool.waiters or now - pool.waiters[0].since < soonest:
        return
    for session in [waiter for waiter in pool.waiters if isinstance(waiter, State)]:
        if limit and now - session.since > limit:
            error = waited_too_long(pool, limit / SECOND)
            session.stats.tally(_WAIT_TIMEOUTS, 1)
            session.log(logging.WARNING, error.message, detail=error.detail, hint=error.hint)
            cancel.interrupt(session, Interrupted(error.sqlstate, error.message, error.detail, error.hint))
        elif notify and last_check <= session.since + notify < now and _hears_notices(session):
            text = f"no server connection has come free in {notify / SECOND:g} s; the statement is still waiting"
            session.client.write(notice_response(PgError("00000", text, waited_too_long(pool, 0).detail)))


def _hears_notices(session: State) -> bool:
    return logs.is_sent_to_client("NOTICE", session.settings.client_min_messages)


def check_sessions(host: WorkerContext, now: int) -> None:
    settings = host.settings
    for_all = (
        (settings.client_idle_limit or settings.client_idle_timeout or settings.idle_transaction_timeout)
        or settings.transaction_timeout
        or settings.query_timeout
    )
    for session in list(host.sessions.values() if for_all else host.timed):
        if error := _expired(session, now):
            leaving.end(session, error)


def _expired(session: State, now: int) -> PgError | None:
    settings = session.host.settings
    running, in_transaction = session.owes() or session.preparing, session.status != IDLE or session.open
    silent = not (running or session.parked or session.queued_at or session.client.outbox.size)
    idle_limit = (session.overrides or {}).get("client_idle_limit", settings.client_idle_limit)
    for applies, name, seconds, since, sqlstate in (
        (silent, "client_idle_limit", idle_limit, session.active, "57P05"),
        (silent and not in_transaction, "client_idle_timeout", settings.client_idle_timeout, session.active, "57P05"),
        (
            silent and in_transaction,
            "idle_transaction_timeout",
            settings.idle_transaction_timeout,
            session.active,
            "25P03",
        ),
        (
            running or in_transaction,
            "transaction_timeout",
            settings.transaction_timeout,
            session.transaction_began,
            "25P04",
        ),
        (running, "query_timeout", settings.query_timeout, session.began, "57014"),
    ):
        if applies and seconds and now - since > seconds * SECOND:
            return PgError(sqlstate, f"terminating connection due to {name} ({seconds:g} s)")
    return None


def drop_idle(host: WorkerContext, seconds: int) -> None:
    """For online recovery: end the clients that have been silent this long; with 0, all of them."""
    now = host.clock.now()
    for session in list(host.sessions.values()):
        if not seconds or (not session.owes() and not session.parked and now - session.active > seconds * SECOND):
            leaving.end(session, PgError("57P01", "terminating connection due to online recovery"))
