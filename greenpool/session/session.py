"""A client's session: a relay, an identity and some state. factory.py builds it, and state/ and work/ act on it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from gevent.event import Event

from greenpool import log as logs
from greenpool.catalog.dependencies import Dependencies
from greenpool.config import PoolOptions, Settings
from greenpool.config.databases import CONSOLE
from greenpool.errors import PgError
from greenpool.listen.feed import Cut
from greenpool.pool.pool import Pool
from greenpool.pool.server import Server
from greenpool.relay.parts.read_retry import ReadRetry
from greenpool.relay.parts.timer import RequestTimer
from greenpool.relay.relay import Relay
from greenpool.routing.transaction import IDLE
from greenpool.session.context import WorkerContext
from greenpool.session.identity import Identity, ReplicationClient
from greenpool.session.session_state import PendingChanges, SessionState
from greenpool.sql.facts import Facts
from greenpool.transport.channel import Channel
from greenpool.wire.codec import UINT32

log = logging.getLogger("greenpool.session")


class ClientGone(Exception):
    """The session was closed while it waited."""


class Interrupted(PgError):
    """A wait has been cut short. Unlike a server's error, this is no reason to try another node."""


@dataclass(slots=True)
class Departures:
    """The listeners that are to move to another worker. See work/listener_moves.py."""

    waiting: dict["Session", int] = field(default_factory=dict)  # with that worker
    under_way: bool = False
    not_before: int = 0


@dataclass(slots=True)
class Arrival:
    """A group of listeners that another worker has announced."""

    cut: Cut
    to_come: int = 0
    is_counted: bool = False  # the other worker has said how many it sent


class Clients:
    """All the clients of one worker."""

    def __init__(self, context: WorkerContext) -> None:
        self.context = context
        self.sessions: dict[bytes, Session] = {}  # by cancel key
        self.replication: dict[bytes, ReplicationClient] = {}  # likewise
        self.with_own_idle_limit: set[Session] = set()
        self.holding_sequences: set[Session] = set()  # those that may be keeping a connection for those values
        self.unshared: set[Session] = set()  # pinned by a LISTEN that could not be shared just then
        self.departures = Departures()
        self.arrivals: dict[tuple[int, bytes], Arrival] = {}  # by marker

    def of_cluster(self, name: str) -> list["Session"]:
        return [session for session in self.sessions.values() if session.identity.target.cluster == name]


class Session:
    __slots__ = (
        *("clients", "cluster", "context", "identity", "relay", "settings", "state"),
        *("decisions", "pipeline", "prepared", "routes", "slot", "transaction"),
        *("concluding", "departed", "interruption", "preparing", "resolving", "waiting_for", "wakeup"),
        *("cancelled", "confirmed", "doomed", "failed", "substitute", "traced"),
    )

    def __init__(self, clients: Clients, relay: Relay, identity: Identity, state: SessionState) -> None:
        self.clients, self.context = clients, clients.context
        self.cluster = self.context.cluster_of(identity.target)
        self.relay, self.identity, self.state = relay, identity, state
        self.settings: Settings = self.cluster.settings  # greenpool's parameters, with those of PGPOOL SET

        # The relay's parts
        self.pipeline, self.transaction, self.prepared = relay.pipeline, relay.transaction, relay.prepared
        self.slot, self.routes, self.decisions = relay.slot, relay.routes, relay.decisions

        # The work for which the relay is parked
        self.wakeup: Event | None = None  # while it waits
        self.waiting_for = ""
        self.interruption: Exception | None = None
        self.concluding = False  # the server has said ReadyForQuery, and the client has yet to hear it
        self.preparing = False  # the server is parsing one of its statements again, which may wait for a lock
        self.resolving = False  # the answer to its COMMIT was lost, and the next primary is being asked
        self.departed = False  # the client has gone, and what it sent is being finished

        # Errors and commits
        self.doomed: PgError | None = None  # the transaction was lost, and the client does not know yet
        self.substitute: PgError | None = None  # what to say in place of the error that we have provoked
        self.cancelled = 0  # when a cancel request was last passed on
        self.failed = 0  # when the last request that met an error began
        self.confirmed = 0  # bytes of the server's inbox whose commits the standbys are known to have
        self.traced = (0, 0)  # for the log: a kind of message from the server, and how many came in a row

    @property
    def client(self) -> Channel:
        return self.relay.client

    @property
    def retry(self) -> ReadRetry:
        return self.relay.retry

    @property
    def timer(self) -> RequestTimer:
        return self.relay.timer

    @property
    def server(self) -> Server | None:
        return self.slot.server

    @property
    def is_console(self) -> bool:
        return self.identity.database == CONSOLE

    @property
    def application(self) -> str:
        return self.state.reported.get(b"application_name", b"").decode("utf-8", "replace")

    @property
    def options(self) -> PoolOptions:
        """Those of its pool, with its class's timeouts."""
        target = self.identity.target
        return self.relay.group.service_class.override(self.context.config.pool_options(target.alias, target.user))

    @property
    def in_transaction(self) -> bool:
        return self.transaction.status != IDLE

    def catalog_generation(self) -> int:
        """When the catalog of the session's database last changed."""
        return self.cluster.write_times.catalog_generation(self.routes.database)

    def known_dependencies(self, facts: Facts) -> Dependencies | None:
        """What the catalog attaches to a statement's names, if that has been looked up."""
        table = self.decisions.table
        return self.cluster.catalog.relations.known(table.scope.scope, facts, table.generation)

    def at_rest(self) -> bool:
        """Between transactions, with nothing under way."""
        pipeline, relay = self.pipeline, self.relay
        busy = pipeline.is_busy() or pipeline.is_skipping() or pipeline.request_left or pipeline.reply_left
        waits = relay.parked or self.slot.queued_at is not None
        return not (self.in_transaction or busy or waits or relay.closed)

    def server_is_standby(self) -> bool:
        return self.server is not None and self.server.pool.node != self.cluster.view.primary

    def is_in_doubt(self) -> bool:
        """Whether a change may have been committed that the client has not heard of."""
        unanswered = self.pipeline.owed > 0 or self.concluding or self.resolving
        return unanswered and not self.pipeline.is_copying() and self.transaction.may_commit()

    def note_changes(self) -> PendingChanges:
        self.transaction.note_changes()
        if self.state.changes is None:
            self.state.changes = PendingChanges()
        return self.state.changes

    def set_reported(self, parameters: Mapping[bytes, bytes]) -> None:
        """Record what the client has been told."""
        self.state.reported = parameters
        self.decisions.follow_parameters(parameters)
        self.relay.owner = self.context.owner_of(self.identity, self.application)
        if self.relay.cache is not None:
            self.relay.cache.forget_identity()

    def notify(self, message: bytes) -> None:
        """Drivers know a notification of their own by the process id that they were given at login."""
        assert self.server is not None
        if message[5:9] == UINT32.pack(self.server.login.pid):
            message = message[:5] + self.identity.key[:4] + message[9:]
        if self.relay.listener is None:
            self.client.write(message)
        else:
            self.relay.listener.hear_directly(message)

    def log(self, level: int, message: str, **extra: object) -> None:
        who = {"user": self.identity.user, "database": self.identity.database, "application": self.application}
        logs.for_session(log, self.settings, level, message, **who, **extra)

    def release_stale_servers(self) -> None:
        """In session mode, a connection that is to close would otherwise wait for the client's next statement."""
        self.slot.close_stale_spares()
        if self.server is not None and self.server.close_needed and self.at_rest() and not self.slot.pinned:
            self.slot.release()

    # Waiting

    def wait(self, seconds: float | None = None) -> None:
        """Until something happens that the session may be waiting for. Raises what interrupts it."""
        self.raise_if_interrupted()
        wakeup = self.wakeup = Event()
        self.cluster.waiting.add(wakeup)
        try:
            wakeup.wait(seconds)
        finally:
            self.wakeup = None
            self.cluster.waiting.discard(wakeup)
        self.raise_if_interrupted()

    def wake(self) -> None:
        if self.wakeup is not None:
            self.wakeup.set()

    def raise_if_interrupted(self) -> None:
        if self.relay.closed:
            raise ClientGone
        if (error := self.interruption) is not None:
            self.interruption = None
            raise error

    def leave_queue(self) -> None:
        pool = self.slot.leave_queue()
        if isinstance(pool, Pool):
            pool.withdraw(self.relay)


def session_of(waiter: object) -> Session | None:
    """The open session, if any, that holds a connection or waits for one."""
    session: Session | None = waiter.session if isinstance(waiter, Relay) and not waiter.closed else None
    return session
