"""Who a client is, as settled at its login."""

from collections.abc import Callable
from dataclasses import dataclass, field

from greenpool.ipc.plain import record
from greenpool.net.peer import Peer
from greenpool.pool.baseline import Baseline
from greenpool.pool.login_cache import AcceptedLogin
from greenpool.pool.session_settings import SessionSettings
from greenpool.pool.target import Target
from greenpool.transport.channel import Channel

StartupOnly = tuple[tuple[str, str], ...]  # start-up settings that cannot be set later
RoleKey = tuple[str, str, int]  # its cluster, name and oid


@record("identity")
@dataclass(slots=True)
class Identity:
    user: str  # as the client gave them
    database: str
    target: Target
    startup_only: StartupOnly
    startup: SessionSettings  # the other start-up settings, which RESET returns to
    peer: Peer
    key: bytes = field(repr=False)  # the process id and the secret of its cancel requests
    connected: float
    tls: str = ""
    pool_mode: str = "transaction"
    takes_child: bool = False  # it counts against num_init_children, rather than max_client_conn
    application: str = ""  # its application_name at login, before application_name_add_host
    trusted: bool = False  # it was asked for no proof
    superuser: bool = False
    own_account: bool = False  # the console's user pgbouncer, from the account that greenpool runs as
    forced_user: bool = False  # its entry gave the role, so even a client of that name may not have proved to be it
    isolation: str = "read committed"  # the server's default
    defaults: tuple[bytes, ...] = ()  # and those that matter to the query cache
    baseline: Baseline | None = None  # None until a server has judged the login
    settings_as_of: int = 0  # when the server's own settings were read that `isolation` and the client go by
    was_superuser: bool = False  # at an earlier login, when no server could be asked about this one

    def take_in(self, accepted: AcceptedLogin) -> None:
        self.superuser = accepted.reported.get(b"is_superuser") == b"on"
        self.isolation, self.defaults, self.baseline = accepted.isolation, accepted.defaults, accepted.baseline
        self.settings_as_of = accepted.logged_in
        self.startup = accepted.starting_with(self.startup)

    def relocate(self, target: Target) -> None:
        """No server has judged the login there."""
        self.target, self.baseline, self.defaults, self.superuser = target, None, (), False

    @property
    def role(self) -> RoleKey:
        return self.target.cluster, self.target.user, self.role_oid

    @property
    def session_mode(self) -> bool:
        return self.pool_mode == "session"

    @property
    def role_oid(self) -> int:
        return self.baseline.role if self.baseline else 0

    @property
    def database_oid(self) -> int:
        return self.baseline.database if self.baseline else 0

    @property
    def owner(self) -> tuple[str, str]:
        """In place of the names of the user and the database, as a key to what sessions share.

        A name may pass to another role or database. The first string also stands for the login's defaults.
        """
        target, baseline = self.target, self.baseline.digest if self.baseline else f"unjudged {self.pid}"
        return f"{target.user} {baseline}", f"{target.cluster} {target.dbname} {self.database_oid}"

    @property
    def pid(self) -> int:
        return int.from_bytes(self.key[:4], "big")


@dataclass(frozen=True, slots=True)
class ReplicationClient:
    """It has no session, since its bytes pass to the primary unread."""

    identity: Identity
    kind: str  # physical or logical
    application: str
    channel: Channel
    node: int
    backend: tuple[str, int, int, bytes] = field(repr=False)  # host, port, process id and secret
    close: Callable[[], None]
