"""Why a pool's clients wait."""

from greenpool.config.pools import is_queued
from greenpool.ipc import budget
from greenpool.pool.limits import SERVER_LIMITS, limit_of_node
from greenpool.pool.pool import Pool
from greenpool.pool.queue import Waiter


def is_at_class_limit(pool: Pool, waiter: Waiter | None) -> bool:
    """Whether a waiter is held back by its class's max_connections."""
    return waiter is not None and pool.gate is not None and pool.gated(waiter) == budget.BY_CLASS


def awaits_holders(pool: Pool, waiter: Waiter) -> bool:
    """Whether the waiter gets no connection until some client lets go of one."""
    pool.survey()
    return bool(pool.gated(waiter)) or (pool.listed and not pool.budget.idle_holders(pool.account, pool.blocked))


def limit_reached(pool: Pool, waiter: Waiter | None = None) -> tuple[str, int]:
    """The name and value of the limit that makes clients wait, or this one."""
    config = pool.context.config
    if waiter is not None and is_at_class_limit(pool, waiter):
        own = waiter.group.service_class
        return f'max_connections of the class "{own.name}"', own.max_connections
    if pool.refusal is not None and pool.refusal.limit == pool.blocked:
        return SERVER_LIMITS[pool.blocked], pool.refusal.held
    if pool.blocked == budget.BY_USER:
        return "max_user_connections", pool.account.user_limit
    if pool.blocked == budget.BY_DATABASE:
        return "the database's max_db_connections", pool.account.database_limit
    if pool.blocked == budget.BY_NODE:
        most = limit_of_node(config.settings, pool.budget, pool.account.node)
        if config.settings.max_db_connections:
            return "max_db_connections", most
        return "max_pool" if most == pool.account.node_limit else SERVER_LIMITS[budget.BY_NODE], most
    queued = is_queued(config.settings, pool.mode)
    name = "pool_size" if pool.options.own_size else "num_init_children" if queued else "default_pool_size"
    most = pool.growth_account().pool_limit
    return f"{name} with reserve_pool_size" if most > pool.size else name, most
