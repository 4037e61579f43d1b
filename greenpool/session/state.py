"""What a session is, beyond what the relay keeps; and how its work is run in a greenlet."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gevent
from gevent.event import Event

from greenpool import log as logs
from greenpool.auth.credentials import Credentials
from greenpool.config import Settings
from greenpool.errors import PgError
from greenpool.ipc.plain import record
from greenpool.ipc.write_times import database_slot
from greenpool.net.peer import Peer
from greenpool.pool.baseline import Baseline
from greenpool.pool.internal_query import InternalQuery, InternalResult
from greenpool.pool.login_cache import AcceptedLogin
from greenpool.pool.pool import Pool
from greenpool.pool.session_settings import SessionSettings
from greenpool.relay.pending_reply import PendingReply
from greenpool.relay.requests import Relay
from greenpool.routing.tables import Outset
from greenpool.session.context import WorkerContext
from greenpool.sql.facts import Facts
from greenpool.transport.channel import Channel
from greenpool.wire.codec import UINT32, message, split_messages

log = logging.getLogger("greenpool.session")

IDLE, IN_TRANSACTION, FAILED = map(ord, "ITE")
_NO_NAMES: frozenset[str] = frozenset()
CONSOLE_DATABASE = "pgbouncer"  # where PgBouncer's monitors send their commands


class ClientGone(Exception):
    """The session was closed while it waited."""


class Interrupted(PgError):
    """A wait has been cut short. Unlike a server's error, this is no reason to try another node."""


@record("identity")
@dataclass(slots=True)
class Identity:
    """What is settled at login."""

    user: str
    database: str
    fixed: tuple[tuple[str, str], ...]  # start-up settings that cannot be set later
    startup: SessionSettings  # the others, which RESET returns to
    peer: Peer
    key: bytes = field(repr=False)  # the process id and the secret of its cancel requests
    connected: float
    tls: str = ""
    seated: bool = False  # session mode
    trusted: bool = False  # it was asked for no proof
    superuser: bool = False
    isolation: str = "read committed"  # the server's default
    defaults: tuple[bytes, ...] = ()  # and those that matter to the query cache
    baseline: Baseline | None = None  # None until a server has judged the login
    was_superuser: bool = False  # at an earlier login, when no server could be asked about this one

    def take_in(self, accepted: AcceptedLogin) -> None:
        self.superuser = accepted.reported.get(b"is_superuser") == b"on"
        self.isolation, self.defaults, self.baseline = accepted.isolation, accepted.defaults, accepted.baseline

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
        baseline = self.baseline.digest if self.baseline else f"unjudged {self.pid}"
        return f"{self.user} {baseline}", f"{self.database} {self.database_oid}"

    @property
    def pid(self) -> int:
        return int.from_bytes(self.key[:4], "big")


@dataclass(slots=True)
class Pending:
    """What the statements of the open transaction may have done to the session."""

    names: set[str] = field(default_factory=set)  # settings that may have changed
    resets: set[str] = field(default_factory=set)  # start-up settings that may have been reset
    everything: bool = False  # any setting may have
    simple: bool = True  # each of `names` was set for good, so there is no need to ask which still are
    pins: bool = False
    locks: bool = False  # it may hold something that a rollback would not have undone
    opaque: bool = False
    logins: bool = False
    unparsed: int = 0  # statements that were not understood, less those that the server did not understand either
    ddl: bool = False  # which may have fired event triggers
    committed: bool = False  # some of it may be for good already, as after COMMIT AND CHAIN
    in_flux: bool = False  # the settings that parsing reads may differ from the profile
    undescribed: set[bytes] = field(default_factory=set)  # statements that PREPARE made, which may have no result
    unlearnt: dict[Outset, Facts] = field(default_factory=dict)  # names that could not be looked up
    journal: list[tuple[bytes, bytes, bytes | None]] = field(default_factory=list)  # text, types and arguments


class State(Relay):
    __slots__ = (
        *("alarm", "concluding", "doomed", "drawn", "draws", "host", "identity", "interruption", "leftovers", "outset"),
        *("overrides", "pending", "pin", "pin_for_good", "preparing", "rewind", "settings", "statement_bytes"),
        *("substitute", "told", "traced", "tries", "waiting_for"),
        *("cancelled", "confirmed", "departed", "failed", "sequence_values", "guessed_settings"),
    )

    def __init__(self, host: WorkerContext, client: Channel, identity: Identity, credentials: Credentials) -> None:
        Relay.__init__(self, host, client, host.stats_of(identity.database))
        self.host = host
        self.results, self.defaults = host.results, identity.defaults
        self.identity = identity
        self.credentials: Credentials = credentials
        self.checked = credentials.checked
        self.keeps = identity.seated
        self.session_settings: SessionSettings = identity.startup
        self.database_slot = database_slot(identity.database)
        self.settings: Settings = host.settings
        self.overrides: dict[str, Any] | None = None  # by PGPOOL SET
        self.told: Mapping[bytes, bytes] = {}  # the last ParameterStatus of each name that the client got
        self.outset: Outset | None = None  # between transactions
        self.drawn: int | None = None  # its read node
        self.draws = -1
        self.pending: Pending | None = None
        self.pin = self.pin_for_good = ""
        self.sequence_values: Any = None  # see sequences.py
        self.guessed_settings = _NO_NAMES  # named in its DDL, so its temporary functions may set them
        self.statement_bytes = 0
        self.leftovers: list[bytes] | None = None  # names of closed statements that its server may still have
        self.rewind: tuple[bytes, list[PendingReply]] | None = None  # what to undo if these messages are sent again
        self.tries = 0
        self.concluding = False  # the server has said ReadyForQuery, and the client has yet to hear it
        self.preparing = False  # the server is parsing one of its statements again, which may wait for a lock
        self.doomed: PgError | None = None  # the transaction was lost, and the client does not know yet
        self.substitute: PgError | None = None  # what to say in place of the error that we have provoked
        self.cancelled = 0  # when a cancel request was last passed on
        self.failed = 0  # the `began` of the last request that met an error
        self.confirmed = 0  # bytes of the server's inbox whose commits the standbys are known to have
        self.departed = False  # the client has gone, and what it sent is being finished
        self.alarm: Event | None = None
        self.interruption: Exception | None = None
        self.waiting_for = ""
        self.traced: tuple[int, int] = (0, 0)  # a kind of message from the server, and how many came in a row

    @property
    def is_console(self) -> bool:
        return self.identity.database == CONSOLE_DATABASE

    @property
    def application(self) -> str:
        return self.told.get(b"application_name", b"").decode("utf-8", "replace")

    def changes(self) -> Pending:
        self.noted = True
        if self.pending is None:
            self.pending = Pending()
        return self.pending

    def at_rest(self) -> bool:
        """Between transactions, with nothing under way."""
        busy = self.parked or self.open or self.skipping or self.owes() or self.request_left or self.reply_left
        return self.status == IDLE and not busy and self.queued_at is None and not self.closed

    def on_standby(self) -> bool:
        return self.server is not None and self.server.pool.node != self.host.view.primary

    def undo_on_retry(self, owed: PendingReply) -> None:
        if self.retry is not None:
            if self.rewind is None or self.rewind[0] is not self.retry:
                self.rewind = self.retry, []
            self.rewind[1].append(owed)

    def as_notified(self, messages: bytes) -> bytes:
        """Drivers know a notification of their own by the process id that they were given at login."""
        assert self.server is not None
        theirs, ours = UINT32.pack(self.server.login.pid), self.identity.key[:4]
        bodies = (ours + body[4:] if body[:4] == theirs else body for _, body in split_messages(messages))
        return b"".join(message(b"A", body) for body in bodies)

    def notify(self, messages: bytes) -> None:
        self.client.write(self.as_notified(messages))

    def sync(self, script: InternalQuery) -> InternalResult:
        """Run work of our own, and pass on the notifications that come with its replies."""
        outcome = script.sync()
        if outcome.notifications:
            self.notify(outcome.notifications)
        return outcome

    def log(self, level: int, message: str, **extra: object) -> None:
        who = {"user": self.identity.user, "database": self.identity.database, "application": self.application}
        logs.for_session(log, self.settings, level, message, **who, **extra)

    # Work that may wait

    def start(self, work: Callable[..., None], *arguments: Any) -> None:
        """Park the relay until `work(self, *arguments)` has run."""
        self.parked = self.host.loop.yield_soon = True
        gevent.spawn_raw(self.carry_out, work, arguments)

    def carry_out(self, work: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        raise NotImplementedError

    def nap(self, seconds: float | None = None) -> None:
        """Until something happens that the session may be waiting for. Raises what interrupts it."""
        self.check()
        self.alarm = Event()
        self.host.sleepers.add(self)
        try:
            self.alarm.wait(seconds)
        finally:
            self.alarm = None
            self.host.sleepers.discard(self)
        self.check()

    def wake(self) -> None:
        if self.alarm is not None:
            self.alarm.set()

    def check(self) -> None:
        if self.closed:
            raise ClientGone
        if (error := self.interruption) is not None:
            self.interruption = None
            raise error

    def leave_queue(self) -> None:
        pool, self.queued_at = self.queued_at, None
        if isinstance(pool, Pool):
            pool.withdraw(self)

    def drop_server(self) -> None:
        """Close the connection. The server rolls back what is open on it."""
        server, self.server = self.server, None
        self.just_granted = self.holds_sequences = False
        if server is not None:
            server.pool.retire(server)
