"""Database entries, which say where a name that clients ask for leads, and the clusters that their hosts form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

ANY = "*"  # the entry for every name that has none of its own
DEFAULT_CLUSTER = "default"  # the nodes that pgpool.conf lists
DEFAULT_PORT = 5432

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


class HostChoice(StrEnum):
    """Which of a cluster's hosts a new connection goes to."""

    PRIMARY = "primary"  # the one that takes writes; the others are its standbys
    ROUND_ROBIN = "round-robin"  # each in turn
    FIRST = "first"  # the same one, until it fails


@dataclass(frozen=True)
class ClusterSpec:
    """The servers behind an entry. Entries with equal specs share one cluster."""

    hosts: tuple[Host, ...]
    choice: HostChoice

    @cached_property
    def name(self) -> str:
        hosts = ",".join(map(str, self.hosts))
        return hosts if len(self.hosts) == 1 or self.choice is HostChoice.PRIMARY else f"{hosts} ({self.choice})"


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
    def cluster(self) -> ClusterSpec | None:
        """None for the cluster of pgpool.conf."""
        if not self.hosts:
            return None
        if len(self.hosts) == 1:
            return ClusterSpec(self.hosts, HostChoice.FIRST)
        if self.target_session_attrs == "primary":
            return ClusterSpec(self.hosts, HostChoice.PRIMARY)
        in_turn = self.load_balance_hosts == "round-robin"
        return ClusterSpec(self.hosts, HostChoice.ROUND_ROBIN if in_turn else HostChoice.FIRST)

    @property
    def cluster_name(self) -> str:
        return self.cluster.name if self.cluster else DEFAULT_CLUSTER

    @property
    def limits(self) -> dict[str, Any]:
        """Those that the entry sets."""
        return self._given(LIMITS)

    @property
    def session_defaults(self) -> dict[str, str]:
        return self._given(_SESSION_DEFAULTS)

    def _given(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


Databases = Mapping[str, DatabaseEntry]  # by name, in the file's order

UNCHANGED = DatabaseEntry(ANY)  # leads to pgpool.conf's nodes, with the names that the client gave


def clusters_of(databases: Databases) -> dict[str, ClusterSpec]:
    return {entry.cluster.name: entry.cluster for entry in databases.values() if entry.cluster}
