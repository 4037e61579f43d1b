"""Names the clients that hold a full pool's connections, for those who wait in vain and for the log."""

import logging
from collections.abc import Collection
from functools import partial

from greenpool.ipc.budget import BY_POOL
from greenpool.ipc.reports import ActivityReport, Limit
from greenpool.pool.pool import Pool
from greenpool.session import activity
from greenpool.session.context import WorkerContext
from greenpool.session.holder_search import Holders
from greenpool.session.session import Session
from greenpool.session.work.local_commands import SessionCaller

log = logging.getLogger(__name__)


def here(context: WorkerContext, limits: Collection[Limit]) -> list[ActivityReport]:
    """Each report has those of the limits that its client holds."""
    wanted = set(limits)
    return [
        activity.report(session, held & wanted)
        for session, held in activity.limits_held(context).items()
        if held & wanted
    ]


def for_client(found: Holders, session: Session) -> str:
    return found.describe(SessionCaller(session).viewer)


def log_for_login(context: WorkerContext, pool: Pool) -> None:
    """The client itself is told of nobody, since no server has yet said that it may log in."""
    if held_by := find(context, pool, activity.limit_of(pool, pool.blocked or BY_POOL)).for_log():
        who = {"user": pool.key.target.user, "database": pool.key.target.alias}
        log.warning(
            "a login has waited in vain for a connection to node %d", pool.node, extra={"detail": held_by, **who}
        )


def find(context: WorkerContext, pool: Pool, limit: Limit) -> Holders:
    """In all workers. It waits for their answers, so it cannot run in the hub."""
    return Holders() if pool.paused else context.holders.find(limit, partial(_awaited, context), partial(here, context))


def _awaited(context: WorkerContext) -> set[Limit]:
    return {activity.limit_of(pool, pool.blocked or BY_POOL) for pool in context.active_pools() if pool.waiters}
