"""From the client to the server.

Each step returns whether the relay may go on. One that cannot leaves its message in the inbox, untouched.
"""

from greenpool.ipc.counters import DATABASE_COUNTERS, NODE_COUNTERS
from greenpool.pool.queue import PoolQueue
from greenpool.pool.server import SEVERAL, Server
from greenpool.relay.caching import HIT, Caching
from greenpool.relay.pending_reply import PendingReply, Statement
from greenpool.routing import decision, policy
from greenpool.routing.decision import Decision
from greenpool.wire.backend import CLOSE_COMPLETE
from greenpool.wire.frontend import TERMINATE

MAX_PARSE = _MAX_PARSE = 64 * 1024 * 1024  # a prepared statement's text is kept, so it must be held whole
_WHOLE = 1024 * 1024  # a longer Query or Bind is passed on as it arrives
_MAX_MESSAGE, _MAX_SMALL = 0x3FFFFFFF, 10_000  # PostgreSQL's own limits
_COMMITS, _READ, _SET_LOCAL, _END = decision.COMMITS, decision.READ, decision.SET_LOCAL, decision.END
_OPENS, _CLOSES = decision.OPENS, decision.CLOSES
_HIT, _SEVERAL = HIT, SEVERAL
_SELECT = NODE_COUNTERS.index("select")
_TERMINATE, _CLOSE_COMPLETE = TERMINATE, CLOSE_COMPLETE
_QUERY, _SYNC, _BIND, _DESCRIBE, _EXECUTE, _CLOSE = (
    PendingReply("Q"),
    PendingReply("S"),
    PendingReply("B"),
    PendingReply("D"),
    PendingReply("E"),
    PendingReply("C"),
)
_PARSE = PendingReply("P", watched=True)
_MALFORMED = Decision("the server will say what is wrong with it")
_UNSEEN = policy.unseen()

_RECEIVED = DATABASE_COUNTERS.index("received")
_CLIENT_PARSES = DATABASE_COUNTERS.index("client_parse_count")
_SERVER_PARSES = DATABASE_COUNTERS.index("server_parse_count")
_BINDS = DATABASE_COUNTERS.index("bind_count")


def _has_user_type(types: bytes) -> bool:
    """`types` is the end of a Parse message. The oids of users' types begin at 0x4000."""
    for at in range(2, len(types) - 3, 4):  # noqa: SIM110
        if types[at] or types[at + 1] or types[at + 2] >= 0x40:
            return True
    return False


class Relay(Caching):
    def run(self) -> int:
        if self.closed:
            return 0
        inbox = self.client.inbox
        if self.client.ended and (inbox.size < 5 or inbox.peek(inbox.size - 5, inbox.size) != _TERMINATE):
            self.on_client_gone(False)  # one that has said goodbye gets the rest of its requests run first
            return 0
        if self.keeps and self.spares and not self.parked:
            for spare in list(self.spares):
                if spare.ended or spare.inbox.size:
                    self.on_spare_disturbed(spare)
        if not self.parked:
            self._relay_replies()
        if inbox.size and not self.parked and self.queued_at is None:
            self._relay_requests()
        return 0

    def _relay_requests(self) -> int:
        inbox = self.client.inbox
        if (
            (self.open or self.copying or self.request_left)
            and self.server is not None
            and not self.standby_transaction
        ):
            self.context.catch_up()  # the rest of a request may be what commits it
            if not self.context.lease.holds_now():
                self.need_lease()
                return 0
        if self.open or self.owed_head < len(self.owed):  # so the request is not at a boundary, where the time is taken
            self.active = self.context.clock.now()
        self.client.touch()
        while inbox.size and not self.parked:
            if self.client.full() if self.server is None else self.server.full():
                break
            if self.request_left:
                self._stream()
            elif not self._await(5) or not self._request(inbox.byte(0), inbox.int32(1) + 1):
                break
        return 0

    def _request(self, kind: int, total: int) -> bool:
        if not self._well_framed(kind, total):
            return False
        if self.copying:
            return self._copy(kind, total)
        if self.barrier or kind == ord("X"):
            if not self.settle():
                return False
            self.barrier = False
        if kind == ord("X"):
            self.on_client_gone(True)
            return False
        if kind == ord("d") or kind == ord("c") or kind == ord("f") or (self.skipping and kind != ord("S")):
            return self.discard(total)  # as the server would
        if total > _MAX_PARSE and kind == ord("P"):
            if self.settle():
                self.on_oversized(total)
            return False
        want = total if kind == ord("P") else min(total, _WHOLE)
        if not self._await(want) or not (self.open or self._at_boundary()):
            return False
        return self._dispatch(kind, total)

    def _well_framed(self, kind: int, total: int) -> bool:
        if kind in (ord("Q"), ord("P"), ord("B"), ord("F"), ord("d")):
            if 5 <= total <= _MAX_MESSAGE:
                return True
        elif kind not in (ord("E"), ord("S"), ord("D"), ord("C"), ord("H"), ord("X"), ord("c"), ord("f")):
            if self.copying or self.settle():
                self.on_violation(f"invalid frontend message type {kind}")
            return False
        elif 5 <= total <= _MAX_SMALL + 1:
            return True
        if self.copying or self.settle():
            self.on_violation("invalid message length")
        return False

    def _dispatch(self, kind: int, total: int) -> bool:
        if kind == ord("Q") or kind == ord("F"):
            return self._query(kind, total)
        if kind == ord("S"):
            return self._sync(total)
        if kind == ord("P"):
            return self._parse(total)
        if kind == ord("H"):
            self.flushed = True
            return self._forward(total, None) if self.open else self.discard(total)
        if kind == ord("B"):
            return self._use(kind, total)
        if kind != ord("E") and total > 6 and self.client.inbox.byte(5) == ord("S"):
            return self._use(kind, total) if kind == ord("D") else self._close(total)
        return self._portal(kind, total)

    # Moving bytes

    def _await(self, count: int) -> bool:
        if self.client.inbox.size >= count:
            self.client.needed = 0
            return True
        self.client.needed = count
        if self.client.ended:
            self.on_client_gone(False)
        return False

    def _stream(self) -> int:
        count = min(self.request_left, self.client.inbox.size)
        self.request_left -= count
        if self.discarding or self.server is None or (self.reframing and not self.copying):
            self.client.inbox.drop(count)
        else:
            if self.reframing:
                self.server.outbox.append_header(ord("d"), count)
            self.client.inbox.move_to(self.server.outbox, count)
            self.server.touch()
        if not self.request_left:
            self.discarding = self.reframing = False
        if self.client.ended and not self.client.inbox.size:
            self.on_client_gone(False)
        return 0

    def _forward(self, total: int, owed: PendingReply | None) -> bool:
        self._took(total)
        if owed is not None:
            self.expect(owed)
            self.open = owed.request != ord("Q") and owed.request != ord("S")
        self.request_left = total
        self._stream()
        return True

    def discard(self, total: int) -> bool:
        self._took(total)
        self.request_left, self.discarding = total, True
        self._stream()
        return True

    def _took(self, total: int) -> int:
        if self.tracing:
            inbox = self.client.inbox
            self.on_trace("client", inbox.byte(0), inbox.peek(5, min(total, inbox.size, 256)))
        self.consumed += total
        self.prepared = self.just_granted = False
        return self.stats.tally(_RECEIVED, total)

    def _copy(self, kind: int, total: int) -> bool:
        """While the server takes COPY data. It would ignore a Sync unless it had failed, so none is sent."""
        self.active = self.context.clock.now()
        if kind == ord("S") or kind == ord("H"):
            return self.discard(total)
        if kind == ord("d") and total > self.client.inbox.size:
            # The pieces go as messages of their own, so that the server is never left in the middle of one.
            self._took(total)
            self.client.inbox.drop(5)
            self.request_left, self.reframing = total - 5, True
            return True
        if kind != ord("d") and kind != ord("c") and kind != ord("f"):
            if kind == ord("X"):
                self.on_client_gone(False)
            else:
                self.on_violation(f"unexpected message type 0x{kind:02X} during COPY from stdin")
            return False
        if not self._await(total):
            return False
        if kind != ord("d"):
            self.copying = self.flushed = False
        self._forward(total, None)
        return self.copying or self.settle()

    # Statements

    def _is_current(self, found: Decision) -> bool:
        """Whether the catalog has been checked lately enough for this decision."""
        return self.active < self.table.due or not found.needs_facts or self.on_catalog_due(found)

    def _admit(self, found: Decision, statement: Statement | None) -> bool:
        """Get a server ready for a message about this statement."""
        if found.local:
            if self.settle():
                self.need_answer(found)
            return False
        if not self._route(found):
            return False
        if found.reads_settings is not None and self.server.custom_settings:  # type: ignore[union-attr]  # noqa: SIM102
            if not self.on_reads_settings(found):
                return False
        if found.needs_preparing and not self.prepared:
            if self.settle():
                self.need_preparation(found, statement)
            return False
        return True

    def _running(self, found: Decision, text: bytes, simple: bool) -> int:
        """A statement is about to be sent: take in what it may do."""
        server = self.server
        assert server is not None
        pool: PoolQueue = server.pool
        pool.counters.tally(found.counter, 1)
        self._note_use(pool, server, found)
        if found.only_begins or self.opener is not None:
            first = self.status == ord("I") and not self.bound and not self.control and not self.changed
            self.opener = text if found.only_begins and first else None
        if self.tracing:
            self.on_trace("statement", 0, text)
        if self.retry is not None and not found.plain and not self.standby_transaction:
            self.commit_to_reply()  # the look ahead took it for an older statement of the same name
        if found.control or self.control:
            self._follow_control(found)
        if self.standby_transaction and found.place == _READ:
            self.has_read |= found.counter == _SELECT
        self.changed |= found.changes
        if found.writes:
            self.wrote = self.has_written = True
            self.altered |= found.ddl
            if found.written is None or not self.context.stamps_tables:  # a reload may want them before the commit
                self.wrote_anywhere = True
            else:
                for table in found.written:  # compiled, this is much quicker than update()
                    self.tables_written.add(table)
        if self.has_temporary_code and found.needs_facts:
            self.changed = self.wrote = self.wrote_anywhere = True
        sequences = found.uses_sequences and not self.standby_transaction  # a standby has no values to give away
        if sequences and (not self.sequences or server.sequences != self.sequences):
            self.on_foreign_sequences(simple)
        if found.advances is not None and not self.keeps:
            self.on_sequences_advance(found, text)
        return 0 if self.results is None else self._sending(found)

    def _note_use(self, pool: PoolQueue, server: Server, found: Decision) -> int:
        if server.used_by == 0:
            server.used_by, server.generation = self.id, self.table.generation
        elif server.used_by != self.id:
            server.used_by = _SEVERAL
        server.last_user = self.id
        if found.versions is not None and (found.runs_code or self.active >= pool.optional_checks_from):
            self.wants_last_server = True  # which spares the check
            server.note_unchecked(self.id, found.versions)
        return 0

    def _follow_control(self, found: Decision) -> int:
        """A change commits by itself behind the end of one transaction, and ahead of the beginning of another."""
        if found.changes and self.control & _CLOSES:
            self.control |= _COMMITS
        if found.control:
            if self.changed and self.status == ord("I") and not self.control & _OPENS:
                self.control |= _COMMITS
            self.control = self.control & _COMMITS | found.control
            self.careful |= self.read_back
        return 0

    def _is_notable(self, found: Decision) -> bool:
        """BEGIN and SET LOCAL on a standby are, since they must run again if the transaction moves."""
        return found.noted or (self.standby_transaction and _SET_LOCAL <= found.place < _END)

    def _query(self, kind: int, total: int) -> bool:
        inbox = self.client.inbox
        text: bytes = b""
        found: Decision | None = _UNSEEN
        if kind == ord("Q") and total <= _WHOLE:
            if inbox.find_nul(5, total) == total - 1:
                text = inbox.peek(5, total - 1)
                found = self.decide(text)
                if found is None or not self._is_current(found):
                    return False
                if self.results is not None:
                    outcome = self._look_up_query(found, text, total)
                    if outcome:
                        return outcome == _HIT
            else:
                found = _MALFORMED
        elif kind == ord("F"):
            found = policy.function_call(inbox.int32(5) if total >= 9 else 0)
        if found is None or not self._admit(found, None):
            return False
        self._running(found, text, kind == ord("Q"))
        owed = self.on_note(found, text, None, b"") if self._is_notable(found) else None
        self.barrier = owed is not None or self.open
        if kind == ord("Q"):
            self.unnamed = self.server.unnamed = None  # type: ignore[union-attr]
        other = None if owed is None else owed.instead()
        if owed is not None and other is not None:
            self.server.write(other)  # type: ignore[union-attr]
            self.expect(owed)
            self.open = False
            return self.discard(total)
        return self._forward(total, _QUERY if owed is None else owed)

    def _sync(self, total: int) -> bool:
        self.skipping = self.bound = False
        if self.open:
            return self._forward(total, _SYNC)
        if not self.settle():
            return False
        self.discard(total)
        self.conclude()
        return True

    def _parse(self, total: int) -> bool:
        inbox = self.client.inbox
        start = inbox.find_nul(5, total) + 1
        stop = inbox.find_nul(start, total) if start else -1
        if stop < 0:
            return self._admit(_MALFORMED, None) and self._forward(total, _PARSE)
        text = inbox.peek(start, stop)
        found = self.decide(text)
        alone = start > 6 and inbox.size == total + 5 and inbox.byte(total) == ord("S")  # so nothing is run yet
        if found is None or not (alone or self._is_current(found)):
            return False
        statement = Statement(text, inbox.peek(stop + 1, total))
        self._attach_decision(statement, found)
        if self.results is not None:
            outcome = self._look_up_parse(found, statement, start == 6, total)
            if outcome:
                return outcome == _HIT
        if not self._admit(found, None):
            waits = alone and self.queued_at is not None
            return waits and self.on_parse_waits(self.name_at(5, start - 1), statement, found) and self.discard(total)
        self.stats.tally(_CLIENT_PARSES, 1)
        self.stats.tally(_SERVER_PARSES, 1)
        if start > 6:
            self.on_parse(self.name_at(5, start - 1), statement, found)
            self.open = self.careful = True
            return self.discard(total)
        self.unnamed = self.server.unnamed = statement  # type: ignore[union-attr]
        return self._forward(total, statement)

    def _use(self, kind: int, total: int) -> bool:
        """Bind, or Describe of a statement."""
        inbox = self.client.inbox
        held = min(total, inbox.size)
        start = 6 if kind == ord("D") else inbox.find_nul(5, held) + 1
        stop = inbox.find_nul(start, held) if start else -1
        owed = _BIND if kind == ord("B") else _DESCRIBE
        if stop < 0:
            return self._admit(_MALFORMED, None) and self._forward(total, owed)
        name = self.name_at(start, stop)
        if not name and not self.open and not self.settle():
            return False  # which statement is the unnamed one depends on how those in flight end
        statement = self._statement(name)
        if statement is None:
            if not self._admit(_MALFORMED, None):
                return False
            self.on_unknown_name(name)
            if self.results is not None and self.wrote:
                self._sending(_UNSEEN)
            return self._forward(total, owed)
        found = self.decide_statement(statement)
        if found is None or not self._is_current(found):
            return False
        if self.results is not None and kind == ord("B"):
            outcome = self._look_up_pipeline(found, statement, 0)
            if outcome:
                return outcome == _HIT
        if not self._admit(found, statement):
            return False
        if not self._at_hand(name, statement):
            if self.settle():
                self.need_preparation(found, statement)
            return False
        if kind == ord("B"):
            if found.stands_alone and not self._way_is_clear(found):
                return False
            self.stats.tally(_BINDS, 1)
            self._running(found, statement.text, False)
            self.bound = True
            if len(statement.types) > 2 and _has_user_type(statement.types):
                self.on_user_types(statement)
            watcher = None
            if self._is_notable(found):
                watcher = self.on_note(found, statement.text, statement, inbox.peek(stop + 1, held))
            if watcher is not None:
                self.portals[self.name_at(5, start - 1)] = watcher
            elif self.portals:
                self.portals.pop(self.name_at(5, start - 1), None)
        elif not name:
            owed = self.on_describe_unnamed(statement)
        if self.stand_in is not None:
            name, self.stand_in = self.stand_in, None
            return self._forward_as(name, kind, start, stop, total, owed)
        if not name:
            return self._forward(total, owed)
        return self._forward_as(statement.alias, kind, start, stop, total, owed)

    def _way_is_clear(self, found: Decision) -> bool:
        """Whether the first Bind of a pipeline can go with no Execute of ours ahead of it."""
        assert self.server is not None
        if self.bound or self.status != ord("I") or not found.uses_sequences:
            return True
        if not self.server.sequences or self.server.sequences == self.sequences:
            return True
        if self.settle():
            self.need_own_sequences()
        return False

    def _at_hand(self, name: bytes, statement: Statement) -> bool:
        """Whether the server has a copy of the statement. If so, it counts as just used."""
        assert self.server is not None
        if not name:
            return self.server.unnamed is statement
        if self.server.prepared.get(statement.alias) != statement.identity:
            return False
        if not self.keeps:
            self.server.prepared[statement.alias] = self.server.prepared.pop(statement.alias)
        return True

    def _forward_as(self, alias: bytes, kind: int, start: int, stop: int, total: int, owed: PendingReply) -> bool:
        """Forward a message with another name in place of the bytes from start to stop."""
        assert self.server is not None
        self._took(total)
        self.expect(owed)
        self.open = True
        outbox = self.server.outbox
        outbox.append_header(kind, total - 5 - (stop - start) + len(alias))
        self.client.inbox.drop(5)
        self.client.inbox.move_to(outbox, start - 5)
        self.client.inbox.drop(stop - start)
        outbox.append(alias)
        self.request_left = total - stop
        self._stream()
        return True

    def _portal(self, kind: int, total: int) -> bool:
        """Execute, or Describe or Close of a portal."""
        owed = name = None
        if self.portals:
            start = 5 if kind == ord("E") else 6
            stop = self.client.inbox.find_nul(start, total)
            name = self.name_at(start, stop) if stop >= 0 else None
            owed = self.portals.get(name)  # type: ignore[arg-type]
        if owed is not None and owed.local:
            if self.settle():
                self.need_answer(None)
            return False
        idle = self.server is None and self.status == ord("I")
        if kind == ord("C") and idle and total > 6 and self.client.inbox.byte(5) == ord("P"):
            self.say(_CLOSE_COMPLETE)
            return self.discard(total)
        if not self._route(None):
            return False
        if kind == ord("D"):
            return self._forward(total, _DESCRIBE)
        if owed is not None:
            del self.portals[name]  # type: ignore[arg-type]
        if kind == ord("C"):
            return self._forward(total, _CLOSE)
        self.barrier = owed is not None
        self._forward(total, _EXECUTE if owed is None else owed)
        return not self.barrier or self.settle()

    def _close(self, total: int) -> bool:
        """Close of a statement."""
        stop = self.client.inbox.find_nul(6, total)
        if stop != total - 1:
            return self._admit(_MALFORMED, None) and self._forward(total, _CLOSE)
        if not self.open and not self.settle():
            return False
        self.on_close(self.name_at(6, stop))
        return self.discard(total)
