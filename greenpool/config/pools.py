"""Pool modes, sizes and limits, as they hold for one database and user."""

from dataclasses import dataclass
from typing import Any

from greenpool.config.databases import ANY
from greenpool.config.settings import Settings

_SAME_AS_PARAMETERS = (
    *("min_pool_size", "reserve_pool_size", "reserve_pool_timeout", "server_lifetime", "server_idle_timeout"),
    *("max_db_client_connections", "max_user_connections", "max_user_client_connections", "query_timeout"),
    *("query_wait_timeout", "idle_transaction_timeout", "transaction_timeout", "client_idle_timeout"),
)
OPTIONS = {  # and the parameter that each overrides
    "pool_mode": "pool_mode",
    "pool_size": "default_pool_size",
    "max_db_connections": "max_database_connections",
    **{name: name for name in _SAME_AS_PARAMETERS},
}

Overrides = dict[tuple[str, str], dict[str, Any]]  # by database and user


@dataclass(frozen=True, slots=True)
class PoolOptions:
    """What holds for the clients of one user in one database. A limit or a timeout of 0 is none."""

    mode: str
    size: int
    max_db_connections: int  # per node: the database's limit, or the node's if that is lower
    own_size: bool = False  # the size is from pools.conf
    min_pool_size: int = 0
    reserve_pool_size: int = 0
    reserve_pool_timeout: float = 5
    server_lifetime: float = 3600  # here 0 is one use
    server_idle_timeout: float = 600
    max_db_client_connections: int = 0
    max_user_connections: int = 0
    max_user_client_connections: int = 0
    query_timeout: float = 0
    query_wait_timeout: float = 120
    idle_transaction_timeout: float = 0
    transaction_timeout: float = 0
    client_idle_timeout: float = 0


def node_limit(settings: Settings) -> int:
    """The most connections to one node that the configuration allows; 0 if only the server limits them."""
    return settings.max_db_connections or settings.num_init_children * settings.max_pool


def is_queued(settings: Settings, mode: str) -> bool:
    """Whether the clients of this pool mode take one of num_init_children, rather than one of max_client_conn."""
    return mode == "session" and settings.session_mode_limits == "pgpool"


def client_limit(settings: Settings) -> int:
    """How many clients of the default pool mode are served at once."""
    return settings.num_init_children if is_queued(settings, settings.pool_mode) else settings.max_client_conn


def options_for(
    settings: Settings, overrides: Overrides, database: str, user: str, of_entry: dict[str, Any]
) -> PoolOptions:
    """Each option comes from the most specific section that has it; a user is more specific than a database."""
    chosen = overrides.get((ANY, ANY), {}) | of_entry
    for key in ((database, ANY), (ANY, user), (database, user)):
        chosen |= overrides.get(key, {})
    values = {name: chosen.get(name, getattr(settings, parameter)) for name, parameter in OPTIONS.items()}
    return PoolOptions(
        mode=values["pool_mode"],
        size=values["pool_size"],
        max_db_connections=min(filter(None, (values["max_db_connections"], node_limit(settings))), default=0),
        own_size="pool_size" in chosen,
        **{name: values[name] for name in _SAME_AS_PARAMETERS},
    )
