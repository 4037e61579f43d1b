"""Which of a pool's connections are closed for their age, for idleness, or to keep within a limit."""

from greenpool.ipc import budget
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.server import Server

_IDLE_AT_LIMIT = SECOND  # how long the last connection that a role or database may have stays idle


def trim(pool: Pool, now: int) -> None:
    """Close idle connections that are too old, too long unused, or past a limit that a reload has lowered."""
    options, reserve = pool.options, pool.account.pool_limit - pool.size
    pool.count_under_user()
    limit = min(
        filter(None, (options.server_idle_timeout, pool.context.config.settings.connection_life_time)), default=0
    )
    for server in list(pool.idle):
        unused = (now - server.used) / SECOND
        if (
            now >= server.expires
            or server.connected < pool.stale_before
            or (0 < limit < unused and _has_more_than(pool, pool.minimum()))
            or (reserve and unused > options.reserve_pool_timeout and _has_more_than(pool, pool.size))
        ):
            pool.retire(server)
    # Those that are closing still count, hence the negative room.
    while pool.idle and pool.budget.blocked(pool.account, -pool.closing):
        pool.retire(pool.idle[0])
    if pool.mode != "session":
        leaving = pool.closing
        for server in [server for server in pool.servers if not server.pinned]:
            if not pool.budget.blocked(pool.account, -leaving):
                break
            server.close_needed = True
            leaving += 1
    if pool.idle and not pool.closing and now - pool.idle[0].used > _IDLE_AT_LIMIT:
        _leave_room(pool, pool.idle[0])


def _has_more_than(pool: Pool, count: int) -> bool:
    """Over all workers, without those that this one is closing."""
    return not count or pool.budget.count(pool.account, budget.BY_POOL, True) - pool.closing > count


def _leave_room(pool: Pool, server: Server) -> None:
    """An idle connection must not keep a direct login out by taking the last that a CONNECTION LIMIT allows."""
    limits = (budget.BY_ROLE, server.login.role_limit), (budget.BY_DATABASE, server.login.database_limit)
    exempt = server.login.reported.get(b"is_superuser") == b"on"
    if not exempt and any(0 <= most <= pool.budget.count(pool.account, limit, True) for limit, most in limits):  # noqa: SIM102
        if _has_more_than(pool, pool.minimum()):
            pool.retire(server)
