"""A client's link to its server: the state that both directions of the relay work on.

The relay runs in the hub and never blocks. For whatever needs thought it calls the session, which is the class at
the top of this hierarchy. Methods that begin with `on_` answer at once; those that begin with `need_` park the
relay, do their work in a greenlet, and start it again at the message where it stopped. Except when a connection is
lost, the relay parks only while no reply is owed, so the greenlet may talk to the server freely.
"""

from typing import Any

from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.native.atomic_array import AtomicArray
from greenpool.native.buffer import Buffer
from greenpool.pool.queue import PoolQueue, Waiter
from greenpool.pool.server import Server
from greenpool.relay.context import RelayContext
from greenpool.relay.pending_reply import PendingReply, Statement
from greenpool.routing.decision import Decision, DecisionTable
from greenpool.transport.channel import Channel
from greenpool.wire.frontend import FLUSH

_FLUSH = FLUSH
_ASSIGNMENTS = DATABASE_COUNTERS.index("server_assignment_count")
_WAIT_TIME = DATABASE_COUNTERS.index("wait_time")


class Link(Waiter):
    def __init__(self, context: RelayContext, client: Channel, stats: AtomicArray) -> None:
        Waiter.__init__(self)
        self.context = context
        self.client = client
        self.stats = stats
        self.id = self.token = context.token()  # the token changes when its private state on other servers goes stale
        self.parked = self.closed = self.tracing = False
        self.active = self.began = self.transaction_began = context.clock.now()

        # Servers
        self.server: Server | None = None
        self.spares: list[Server] = []  # session mode: its connections to the other nodes
        self.keeps = False  # session mode
        self.pinned = False
        self.has_temporary_code = False  # such as a view or a function, which no look-up sees
        self.checked = False  # the client proved who it is
        self.unverified = False  # no server was at hand to confirm the login
        self.queued_at: PoolQueue | None = None
        self.just_granted = False

        # Routes
        self.version = -1
        self.primary: PoolQueue | None = None  # None while statements for the primary must wait
        self.replica: PoolQueue | None = None  # None if it reads from the primary
        self.diverted = False  # the session wants a word before the next transaction
        self.starts_on_standby = False  # its default isolation level lets a transaction move
        self.sticks = 0  # after a write, keep to the primary: 1 in transactions, 2 always
        self.has_written = self.has_written_in_transaction = False
        self.moves = 0  # transactions in a row that had to move to the primary
        self.last_write = 0

        # Decisions
        self.table: DecisionTable
        self.one_offs: dict[bytes, Decision] = {}  # by text; good until the next ReadyForQuery
        self.database_slot = 0
        self.trust_lexer = 0  # bits: 1 not with backslashes, 2 not beyond ASCII
        self.prepared = False  # the work that the next message needs has been done
        self.catalog_checked = False  # for this request

        # Prepared statements
        self.statements: dict[bytes, Statement] = {}
        self.unnamed: Statement | None = None
        self.parsed_unnamed: Statement | None = None  # the last that a server has confirmed
        self.portals: dict[bytes, PendingReply] = {}  # those whose execution must be watched
        self.stand_in: bytes | None = None  # the name of a statement to bind in place of the client's

        # Sequences
        self.sequences = 0  # equal to its server's if what currval would say there is its own
        self.holds_sequences = False  # it keeps its server until those values have been saved

        # The conversation
        self.status = ord("I")  # as in the last ReadyForQuery that the client got
        self.owed: list[PendingReply] = []
        self.owed_head = 0
        self.open = False  # messages have gone to the server since the last Sync or Query
        self.bound = False  # a Bind is among them
        self.flushed = False
        self.barrier = False  # the next message waits for all replies
        self.careful = False  # the next Query or pipeline does
        self.copying = self.skipping = self.discarding = self.reframing = False
        self.request_left = self.reply_left = 0  # of a message too large to be held whole

        # A read that can be sent again: its messages, and its replies while the client has seen none
        self.retry: bytes | None = None
        self.consumed = 0
        self.unnamed_before: Statement | None = None
        self.withheld = Buffer()
        self.refused_by_standby = False
        self.shuns_standby = False  # this is the second try

        # The transaction
        self.opener: bytes | None = None  # its BEGIN, for as long as nothing else has run
        self.control = 0  # how the statements in flight leave it
        self.changed = self.wrote = self.wrote_anywhere = self.altered = False
        self.tables_written: set[int] = set()
        self.noted = self.read_back = False
        self.quiet = 0  # the server may not warn of a cancelled wait for a standby. Bits: 1 by a setting, 2 for now
        self.standby_transaction = self.has_read = False

    def owes(self) -> bool:
        return self.owed_head < len(self.owed)

    def expect(self, owed: PendingReply) -> int:
        self.owed.append(owed)
        self.flushed = False
        return 0

    def settle(self) -> bool:
        """Whether every reply is in. If not, the server is made to send them."""
        if not self.owes():
            return True
        if self.open and not self.flushed and self.server is not None:
            self.server.write(_FLUSH)
            self.flushed = True
        return False

    def granted(self, server: Server) -> int:
        self.stats.tally(_WAIT_TIME, self.context.clock.now() - self.since)
        self.queued_at = None
        self.just_granted = True
        self.attach(server)
        if self.parked:
            self.wake()
        return self.context.loop.schedule(self)

    def attach(self, server: Server) -> int:
        self.server = server
        server.client = server.actor = self
        return self.stats.tally(_ASSIGNMENTS, 1)

    def detach(self) -> int:
        """Let go of a server that is between transactions. Session mode keeps it for later."""
        server, self.server = self.server, None
        self.just_granted = self.holds_sequences = False
        if server is None:
            return 0
        if self.keeps and not server.close_needed:
            self.spares.append(server)
            return 0
        pool: PoolQueue = server.pool
        return pool.release(server)

    def attach_from(self, pool: PoolQueue) -> bool:
        """Change to a connection of this pool, if one is at hand."""
        self.detach()
        if self.keeps:
            for server in self.spares:
                if server.pool is pool and not (server.ended or server.inbox.size or server.close_needed):
                    self.spares.remove(server)
                    self.server = server
                    return True
        server = pool.take(self)  # type: ignore[assignment]
        if server is None:
            return False
        self.attach(server)
        return True

    def server_matches(self) -> bool:
        server = self.server
        return (
            server is not None
            and server.session_settings is self.session_settings
            and server.private_to in (0, self.token)
            and (self.checked or not server.guarded)
            and not self.unverified
            and ((server.ran_by == 0 and server.generation >= self.table.generation) or self.may_reuse(server))
        )

    def may_reuse(self, server: Server) -> bool:
        """Whether nothing can be left of what other sessions have run there."""
        if self.pinned or server.used_by == 0 or server.used_by == self.id:
            return True
        if self.keeps and server.last_user == self.id:  # it was reset then, and now holds this session's own state
            return True
        return server.generation >= self.table.generation and (server.ran_by == 0 or server.ran_by == self.id)

    def stamp(self) -> int:
        """Record that the transaction's writes may have been committed by now."""
        now = self.last_write = self.context.clock.now()
        if self.altered:
            self.context.write_times.stamp_catalog(self.database_slot, now)
        elif self.wrote_anywhere:
            self.context.write_times.stamp_database(self.database_slot, now)
        elif self.tables_written:
            self.context.write_times.stamp_tables(self.database_slot, self.tables_written, now)
        return self.context.write_times.note_write(self.context.index, now)

    def end_transaction(self) -> int:
        if self.tables_written:
            self.tables_written.clear()
        if self.portals:
            self.portals.clear()
        self.changed = self.wrote = self.wrote_anywhere = self.altered = False
        self.standby_transaction = self.has_read = False
        self.quiet &= 1
        if self.noted:
            self.noted = False
            self.on_transaction_end()
        return 0

    # What the session provides

    def wake(self) -> None:
        raise NotImplementedError

    def on_transaction_end(self) -> None:
        raise NotImplementedError

    def on_commit_unread(self) -> None:
        raise NotImplementedError

    def on_stale_routes(self) -> None:
        raise NotImplementedError

    def on_draw(self) -> None:
        raise NotImplementedError

    def on_execute(self, decision: Decision) -> Decision | None:
        raise NotImplementedError

    def on_note(
        self, decision: Decision, text: bytes, statement: Statement | None, arguments: bytes
    ) -> PendingReply | None:
        raise NotImplementedError

    def on_parse(self, name: bytes, statement: Statement, decision: Decision) -> None:
        raise NotImplementedError

    def on_parse_waits(self, name: bytes, statement: Statement, decision: Decision) -> bool:
        raise NotImplementedError

    def on_close(self, name: bytes) -> None:
        raise NotImplementedError

    def on_describe_unnamed(self, statement: Statement) -> PendingReply:
        raise NotImplementedError

    def on_unknown_name(self, name: bytes) -> None:
        raise NotImplementedError

    def on_foreign_sequences(self, simple: bool) -> None:
        raise NotImplementedError

    def on_sequences_advance(self, decision: Decision, text: bytes) -> None:
        raise NotImplementedError

    def on_sequences_held(self) -> None:
        raise NotImplementedError

    def on_catalog_due(self, decision: Decision) -> bool:
        raise NotImplementedError

    def on_reads_settings(self, decision: Decision) -> bool:
        raise NotImplementedError

    def on_user_types(self, statement: Statement) -> None:
        raise NotImplementedError

    def on_error(self, body: bytes) -> bytes:
        raise NotImplementedError

    def on_notice(self, body: bytes) -> bool:
        raise NotImplementedError

    def on_acknowledge(self) -> bool:
        raise NotImplementedError

    def on_notification(self, body: bytes) -> bytes:
        raise NotImplementedError

    def on_parameters_changed(self) -> None:
        raise NotImplementedError

    def on_trace(self, what: str, kind: int, content: bytes) -> None:
        raise NotImplementedError

    def on_spare_disturbed(self, server: Server) -> None:
        raise NotImplementedError

    def on_violation(self, message: str) -> None:
        raise NotImplementedError

    def on_oversized(self, size: int) -> None:
        raise NotImplementedError

    def on_client_gone(self, politely: bool) -> None:
        raise NotImplementedError

    def need_decision(self, text: bytes) -> None:
        raise NotImplementedError

    def need_server(self, decision: Decision | None, pool: Any) -> None:
        raise NotImplementedError

    def need_move(self, decision: Decision | None) -> None:
        raise NotImplementedError

    def need_preparation(self, decision: Decision, statement: Statement | None) -> None:
        raise NotImplementedError

    def need_own_sequences(self) -> None:
        raise NotImplementedError

    def need_saved_sequences(self) -> None:
        raise NotImplementedError

    def need_answer(self, decision: Decision | None) -> None:
        raise NotImplementedError

    def need_word(self) -> None:
        raise NotImplementedError

    def need_lease(self) -> None:
        raise NotImplementedError

    def need_read_back(self) -> None:
        raise NotImplementedError

    def need_retry(self) -> None:
        raise NotImplementedError

    def need_recovery(self) -> None:
        raise NotImplementedError
