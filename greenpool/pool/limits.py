"""The limits that a server itself puts on connections, and how a pool keeps within them."""

import random
from collections.abc import Iterable
from dataclasses import dataclass

from greenpool.config import Config, Settings
from greenpool.config.pools import PoolOptions, is_queued, node_limit
from greenpool.errors import PgError
from greenpool.ipc.budget import BY_DATABASE, BY_NODE, BY_ROLE, UNLIMITED, Account, Budget
from greenpool.ipc.class_counters import class_number
from greenpool.pool.gate import ClassRule
from greenpool.pool.share import OWN_WORK
from greenpool.pool.target import Target
from greenpool.routing.routes import STRICT, read_your_writes

TOO_MANY_CONNECTIONS = "53300"
SERVER_LIMITS = {
    BY_NODE: "the server's max_connections",
    BY_DATABASE: "the database's CONNECTION LIMIT",
    BY_ROLE: "the role's CONNECTION LIMIT",
}
_SHORTEST_LIFE = 0.9  # of server_lifetime
# A server's messages may be translated, but the name of the function that reports the error is not.
_LIMIT_BY_ROUTINE = {"InitializeSessionUserId": BY_ROLE, "CheckMyDatabase": BY_DATABASE}


@dataclass(frozen=True, slots=True)
class LimitReached:
    """The server has refused a connection, because one of its limits was reached."""

    limit: int  # BY_NODE, BY_DATABASE or BY_ROLE
    held: int  # how many of our connections counted against it then
    when: int
    message: str


def limit_behind(error: PgError) -> int:
    return _LIMIT_BY_ROUTINE.get(error.fields.get("R", ""), BY_NODE)


def capacity(max_connections: int, reserved: int) -> int:
    """What the pools may use of a server. The rest is for health checks and for direct logins."""
    usable = max_connections - reserved
    return max(1, usable - min(max(5, max_connections // 10), 20, usable // 2))


def less_read_index(most: int, settings: Settings, workers: int) -> int:
    """For strict reads each worker has a connection of its own. The reserve has room for two of those."""
    asks = read_your_writes(settings) == STRICT and settings.load_balance_mode and len(settings.backends) > 1
    return max(most - max(workers - 2, 0), (most + 1) // 2) if asks else most


def limit_of_node(settings: Settings, budget: Budget, node: int) -> int:
    """0 if it follows a server to which no pool has connected yet."""
    return settings.max_db_connections or min(filter(None, (node_limit(settings), budget.capacity(node))), default=0)


def limit_of_nodes(settings: Settings, budget: Budget, nodes: Iterable[int]) -> int:
    return min(filter(None, (limit_of_node(settings, budget, node) for node in nodes)), default=0)


def pool_size(settings: Settings, options: PoolOptions) -> int:
    """Without the reserve."""
    sized = options.own_size or not is_queued(settings, options.mode)
    return min((options.size if sized else settings.num_init_children) or UNLIMITED, UNLIMITED)


def set_limits(account: Account, settings: Settings, options: PoolOptions) -> None:
    """The account's `pool_limit` includes the reserve."""
    reserve = options.reserve_pool_size if options.reserve_pool_timeout else 0
    account.pool_limit = min(pool_size(settings, options) + reserve, UNLIMITED)
    account.node_limit = min(node_limit(settings) or UNLIMITED, UNLIMITED)
    lowered = 0 < options.max_db_connections < account.node_limit
    account.database_limit = options.max_db_connections if lowered else UNLIMITED
    account.user_limit = min(options.max_user_connections, UNLIMITED)
    account.beyond_capacity = UNLIMITED if settings.max_db_connections else 0


def class_rules(config: Config, target: Target, options: PoolOptions) -> list[ClassRule]:
    """Empty if no class limits or reserves connections."""
    if not any(each.max_connections or each.reserved_connections for each in config.classes):
        return []
    user = None if config.forces_user(target.alias) else target.user  # a class goes by the name that a client gives
    shared = options.own_size or not is_queued(config.settings, options.mode)  # or each client has a connection
    return [ClassRule(class_number(OWN_WORK), 0, 0, False, False, False)] + [
        ClassRule(
            *(class_number(each.name), each.max_connections, each.reserved_connections),
            in_pool=shared and each.matches(user, target.alias, None),
            in_database=each.matches(None, target.alias, None),
            of_user=each.matches(user, None, None),
        )
        for each in config.classes
    ]


def spread_lifetime(seconds: float) -> float:
    """Connections that were opened together must not all be replaced together."""
    return seconds * random.uniform(_SHORTEST_LIFE, 1)
