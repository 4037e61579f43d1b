"""What processes tell of themselves, for SHOW commands, PCP and the status page. Times are Unix times."""

from dataclasses import dataclass

from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.ipc.plain import record


@record("client_report")
@dataclass(frozen=True, slots=True)
class ClientReport:
    id: int  # the process id that the client was given for cancel requests
    worker: int
    user: str
    database: str
    application_name: str
    address: str  # "unix" for a Unix socket
    port: int
    local_address: str
    local_port: int
    tls: str  # protocol and cipher, or ""
    replication: str  # none, physical or logical
    pool_mode: str
    state: str  # active, idle, idle in transaction, waiting (for a server), or queued (for one of num_init_children)
    connected: float
    last_request: float
    waited: float  # seconds that its present wait has lasted
    wait_reason: str
    pin: str  # why it keeps its connection, or ""
    server: int | None  # the ServerReport.id of the connection that it is using
    read_node: int | None
    prepared_statements: int
    pool_user: str  # the role whose pool serves it, which differs from `user` if the database's entry forces one
    buffered: tuple[int, int]  # bytes that were received and wait to be passed on, and bytes that wait to be sent


@record("server_report")
@dataclass(frozen=True, slots=True)
class ServerReport:
    id: int
    worker: int
    node: int
    user: str
    database: str
    application_name: str
    address: str
    port: int
    local_address: str
    local_port: int
    tls: str
    pool_mode: str
    state: str  # active, idle, new (logging in), tested (being cleaned) or being_canceled
    connected: float
    last_request: float
    close_needed: bool
    backend_pid: int
    client: int | None  # the ClientReport.id of the client that holds it
    uses: int
    prepared_statements: int
    cluster: str = DEFAULT_CLUSTER  # the one that `node` is in
    buffered: tuple[int, int] = (0, 0)


@record("channel_report")
@dataclass(frozen=True, slots=True)
class ChannelReport:
    database: str
    channel: str
    listeners: int
    notifications: int  # since it has had listeners
    queued: int  # the notifications that its listeners have yet to be given, of all their channels
    queued_bytes: int
    longest_queue_bytes: int


Limit = tuple[int, int, int]  # stands for one limit on connections, and is the same in every worker


def application_text(name: str) -> str:
    """A client chooses the name, and others read it. PostgreSQL, too, cuts it and replaces control characters."""
    return "".join(letter if letter.isprintable() else "?" for letter in name[:63])


def address_text(host: str, port: int) -> str:
    return "unix" if not host else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@record("activity_report")
@dataclass(frozen=True, slots=True)
class ActivityReport:
    id: int  # as in ClientReport
    worker: int
    user: str
    database: str
    role: str  # the user and the database as the server knows them
    dbname: str
    cluster: str
    application: str
    address: str
    state: str  # as in ClientReport, or "idle in transaction (aborted)"
    service_class: str = ""
    state_seconds: float = 0.0
    transaction_seconds: float | None = None
    node: int | None = None
    backend_pid: int | None = None
    pin: str = ""
    wait: str = ""  # pool, pause, login or other. Only the node knows of a wait for a lock
    waits_for: str = ""
    wait_seconds: float = 0.0
    statement_id: str = ""  # of its shape
    statement: str = ""  # without its literals
    awaits: Limit | None = None
    holds: tuple[Limit, ...] = ()

    @property
    def held_seconds(self) -> float:
        """How long it has kept its connection from others, as far as that is known."""
        return self.state_seconds if self.transaction_seconds is None else self.transaction_seconds


@record("health_report")
@dataclass(frozen=True, slots=True)
class HealthReport:
    node: int
    total: int = 0
    successes: int = 0
    failures: int = 0
    skips: int = 0
    retries: int = 0
    max_retries: int = 0
    max_duration: float = 0.0  # milliseconds
    min_duration: float = 0.0
    total_duration: float = 0.0
    last_check: float | None = None
    last_success: float | None = None
    last_skip: float | None = None
    last_failure: float | None = None
