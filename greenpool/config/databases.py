"""Database entries, which say where a name that clients ask for leads, and the clusters that their hosts form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

ANY = "*"  # the entry for every name that has none of its own
CONSOLE = "pgbouncer"  # where monitors send their commands; no entry can have this name
DEFAULT_CLUSTER = "default"  # the nodes that pgpool.conf lists
DEFAULT_PORT = 5432
MAX_CLUSTERS = 500

LIMITS = (
    "pool_mode",
    "pool_size",
    "min_pool_size",
    "reserve_pool_size",
    "max_db_connections",
    "max_db_client_connections",
    "server_lifetime",
    "query_wait_timeout",
)
_SESSION_DEFAULTS = ("client_encoding", "datestyle", "timezone", "application_name")


class Host(NamedTuple):
    name: str  # a socket folder if it begins with "/"
    port: int = DEFAULT_PORT

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"


@dataclass(frozen=True)
class ClusterSpec:
    """One server, or a primary and its standbys. Entries that list the same hosts share the cluster."""

    hosts: tuple[Host, ...]

    @cached_property
    def name(self) -> str:
        return ",".join(map(str, self.hosts))


@dataclass(frozen=True)
class DatabaseEntry:
    """A line of PgBouncer's [databases], or a section of pools.conf. None stands for a key that is not given."""

    name: str
    hosts: tuple[Host, ...] = ()  # without any, the entry leads to the nodes of pgpool.conf
    dbname: str | None = None  # the database on the server, if it is not the name that the client gave
    user: str | None = None  # the role on the server, whoever the client logs in as
    password: str | None = field(default=None, repr=False)  # that role's
    auth_user: str | None = None
    auth_query: str | None = None
    auth_dbname: str | None = None
    connect_query: str | None = None
    load_balance_hosts: str = "round-robin"  # or "disable"
    target_session_attrs: str = "any"  # or "primary", to find the primary among the hosts

    # What a session starts with, unless its client says otherwise.
    client_encoding: str | None = None
    datestyle: str | None = None
    timezone: str | None = None
    application_name: str | None = None

    # Read these through Config.pool_options, which also knows the general values and those for single users.
    pool_mode: str | None = None
    pool_size: int | None = None
    min_pool_size: int | None = None
    reserve_pool_size: int | None = None
    max_db_connections: int | None = None
    max_db_client_connections: int | None = None
    server_lifetime: float | None = None
    query_wait_timeout: float | None = None

    @cached_property
    def clusters(self) -> tuple[ClusterSpec, ...]:
        """Hosts that take turns need have nothing in common, so each is a cluster of its own."""
        if self.hosts and self.target_session_attrs == "primary":
            return (ClusterSpec(tuple(dict.fromkeys(self.hosts))),)
        return tuple(ClusterSpec((host,)) for host in self.hosts)

    @cached_property
    def cluster_names(self) -> tuple[str, ...]:
        return tuple(cluster.name for cluster in self.clusters) or (DEFAULT_CLUSTER,)

    @property
    def connection(self) -> object:
        """All that decides what a server connection of this entry is."""
        return self.cluster_names, self.dbname, self.user, self.password, self.connect_query

    @property
    def limits(self) -> dict[str, Any]:
        """Those that the entry sets."""
        return self._given(LIMITS)

    @cached_property
    def session_defaults(self) -> dict[str, str]:
        return self._given(_SESSION_DEFAULTS)

    def stored_password(self, in_ini: bool) -> str:
        """As pool_passwd would have it. To PgBouncer, AES and TEXT at the start of a password mean nothing."""
        password = self.password or ""
        return f"TEXT{password}" if in_ini and password.startswith(("AES", "TEXT")) else password

    def _given(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


Databases = Mapping[str, DatabaseEntry]  # by name, in the file's order

UNCHANGED = DatabaseEntry(ANY)  # leads to pgpool.conf's nodes, with the names that the client gave


def clusters_of(databases: Databases) -> dict[str, ClusterSpec]:
    return {cluster.name: cluster for entry in databases.values() for cluster in entry.clusters}
