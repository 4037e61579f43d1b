"""Apart from Server, since Cython 0.29 cannot compile a dataclass."""

from dataclasses import dataclass, field

from greenpool.ipc.plain import record
from greenpool.native.clock import Clock
from greenpool.pool.baseline import ANY_NODE, Baseline
from greenpool.pool.session_settings import DEFAULTS, SessionSettings

_UNREAD = Baseline(0, 0, ANY_NODE, (), b"")


@record("server_login")
@dataclass(slots=True)
class ServerLogin:
    """What the server said when the connection was made."""

    host: str
    port: int
    pid: int
    secret: bytes = field(repr=False)
    asked: str  # how it wanted us to authenticate
    reported: dict[bytes, bytes]
    ends: tuple[str, int, str, int] = ("", 0, "", 0)  # its address and port, then ours
    tls: str = ""
    isolation: str = "read committed"  # default_transaction_isolation
    defaults: tuple[bytes, ...] = ()  # of login_queries.DEFAULTS_THAT_MATTER; read only for the query cache
    role: bytes = b"none"
    baseline: Baseline = _UNREAD
    # On a standby: the primary's settings that it was made to have, and whether that took any start-up parameter.
    aligned_to: dict[str, bytes | None] = field(default_factory=dict, repr=False)
    imposed: bool = False
    connect_settings: SessionSettings = DEFAULTS  # what the entry's connect_query has set
    has_triggers: bool = False  # the database has login triggers
    capacity: int = 0  # what max_connections leaves for the pools
    role_limit: int = -1  # each CONNECTION LIMIT, or -1
    database_limit: int = -1
    tells_commits: bool = False  # every role may call the functions that relay/commit_marks.py needs
    timeline: int = 0  # as a primary, once a transaction has written
    replayed: int = 0  # likewise: where its last recovery ended, if it has had one
    established: int = field(default_factory=Clock().now)
    fingerprint: bytes = b""  # changes with anything that could make the server judge this login differently
