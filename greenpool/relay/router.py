"""Picks the server for a Query, or for a pipeline up to its Sync, from decisions that are already known."""

from greenpool.relay.pending_reply import Statement
from greenpool.relay.replies import ReplyRelay
from greenpool.routing import decision
from greenpool.routing.decision import Decision

_PRIMARY, _READ, _READ_ALONE, _SET = decision.PRIMARY, decision.READ, decision.READ_ALONE, decision.SET
_SET_LOCAL, _END, _ANYWHERE = decision.SET_LOCAL, decision.END, decision.ANYWHERE
_BEGIN = decision.BEGIN
_ENDS_FIRST = decision.ENDS_FIRST
MAX_MOVES = _MAX_MOVES = 2  # transactions in a row that had to move; the next begins on the primary
_LOOK_AHEAD = 512  # messages; a Sync beyond them is not in sight
_NAME_BYTES = 63  # PostgreSQL tells prepared statements apart by no more
_UNKNOWN_NAME = Decision("no such prepared statement")


class Outlook:
    """What the messages up to the next Sync add up to."""

    def __init__(self) -> None:
        self.standby = False  # a standby may have them
        self.plain = False  # they may be sent twice
        self.in_transaction = False
        self.ends = False  # the first thing that they do is to end the transaction
        self.sealed = False  # nothing more may follow on a standby
        self.statements = self.open_portals = self.size = 0
        self.written = 0  # when the tables that they read were last written
        self.parsed: bytes | None = None  # the name that they last prepared
        self.parsed_decision: Decision | None = None


_outlook = Outlook()  # the relay never waits while it uses this


class Router(ReplyRelay):
    def decide(self, text: bytes) -> Decision | None:
        """None if the session has to work it out; the relay then comes back to the same message."""
        found = self.known(text)
        if found is None:
            if self.settle():
                self.need_decision(text)
        elif found.executes:
            return self.on_execute(found)
        return found

    def known(self, text: bytes) -> Decision | None:
        if self.one_offs:
            found = self.one_offs.get(text)
            if found is not None:
                return found
        if self.trust_lexer and (
            (self.trust_lexer & 1 and b"\\" in text) or (self.trust_lexer & 2 and not text.isascii())
        ):
            return None
        key = self.context.shaper.shape(text)
        found = None if key is None else self.table.get(key)
        if found is not None and found.by_literal:
            found = self.table.get(self.context.shaper.exact(text))
        if found is not None and found.expires and found.expires < self.began:
            return None
        return found

    def decide_statement(self, statement: Statement) -> Decision | None:
        if statement.stamp == self.table.stamp:
            return statement.decision
        found = self.decide(statement.text)
        if found is not None:
            self._attach_decision(statement, found)
        return found

    def _attach_decision(self, statement: Statement, found: Decision) -> int:
        """Not a one-off, which may be older than the table."""
        if not found.expires and not found.needs_preparing and not self.one_offs:
            statement.decision, statement.stamp = found, self.table.stamp
        return 0

    def name_at(self, start: int, stop: int) -> bytes:
        return self.client.inbox.peek(start, min(stop, start + _NAME_BYTES))

    def _statement(self, name: bytes) -> Statement | None:
        return self.statements.get(name) if name else self.unnamed

    def _at_boundary(self) -> bool:
        """Before the first message of a Query or pipeline: whether it may go now."""
        self.context.catch_up()
        if self.owed_head < len(self.owed):
            # It may follow those in flight only if nothing about them could change how it is to be treated.
            if self.careful or self.server is None or self.server.pool is not self.primary or self.primary.waiters:
                return False
            if self.version != self.context.version or self.primary.budget.anyone_waits():
                return False
            self.commit_to_reply()
            return self.context.lease.holds_now()
        if self.version != self.context.version:
            self.on_stale_routes()
        now = self.active = self.context.clock.now()
        if not self.just_granted:
            self.began = now
            if self.status == ord("I"):
                self.transaction_began = now
        if self.diverted and self.status == ord("I") and not self.just_granted:
            self.need_word()
            return False
        generation = self.context.write_times.catalog_generation(self.database_slot)
        if generation != self.table.generation:
            self.table.reset(generation)
        return True

    def _route(self, first: Decision | None) -> bool:
        """Get the right server, in the session's state. False if that takes time."""
        if self.open or self.owed_head < len(self.owed):
            return True
        if self.status != ord("I"):
            return self._route_in_transaction(first)
        if self.context.draws_each_time and not self.just_granted:
            self.on_draw()
        if not self._look_ahead(first):
            return False
        stays = self.pinned or self.just_granted or self.holds_sequences
        if self.server is not None and self.server.close_needed and not stays:
            self.detach()
        server, pool = self.server, self.primary
        if _outlook.standby and not (self.just_granted and server is not None and server.pool is pool):  # noqa: SIM102
            if self._fresh(self.replica.node):  # type: ignore[union-attr]
                pool = self.replica
        if self.pinned and pool is not None:
            pool = server.pool  # type: ignore[union-attr]
        if self.holds_sequences and server is not None and server.pool is not pool:
            self.need_saved_sequences()
            return False
        if pool is None or (pool is self.primary and not self.context.lease.holds(self.active)):
            self.need_server(first, None)
            return False
        if (server is None or server.pool is not pool) and not self.attach_from(pool):
            self.queued_at = pool
            pool.enqueue(self)
            return False
        if not self.server_matches():
            self.need_server(first, pool)
            return False
        self.standby_transaction = pool is not self.primary
        if self.standby_transaction or _outlook.plain:
            self._keep_for_retry()
        return True

    def _route_in_transaction(self, first: Decision | None) -> bool:
        server = self.server
        if server is not None and not self.standby_transaction:
            if self.context.lease.holds(self.active):
                return True
            self.need_lease()
            return False
        if server is not None:
            if not self._look_ahead(first):
                return False
            if self.status == ord("E"):
                if _outlook.standby or not _outlook.ends:
                    return True
            elif _outlook.standby and server.pool is self.replica and self._fresh(self.replica.node):
                self._keep_for_retry()
                return True
        self.need_move(first)
        return False

    def _keep_for_retry(self) -> int:
        self.retry = self.client.inbox.peek(0, _outlook.size)
        self.consumed = 0
        self.unnamed_before = self.unnamed
        return 0

    def _fresh(self, node: int) -> bool:
        """Whether the standby has replayed all that this session has a right to see."""
        if not self.context.read_your_writes:
            return True
        need = max(self.last_write, self.table.generation, _outlook.written)
        return self.context.write_times.fresh(node) > need or (need == 0 and self.context.read_your_writes == 1)

    def _look_ahead(self, first: Decision | None) -> bool:
        """Fill in the outlook. False if a decision is missing."""
        inbox = self.client.inbox
        _outlook.in_transaction = self.status != ord("I")
        _outlook.plain = not _outlook.in_transaction and not self.pinned
        _outlook.standby = _outlook.in_transaction or (
            self.replica is not None
            and not (self.pinned or self.shuns_standby or (self.has_written and self.sticks == 2))
        )
        _outlook.ends = _outlook.sealed = False
        _outlook.statements = _outlook.open_portals = _outlook.written = 0
        _outlook.parsed = None
        at = 0
        for _step in range(_LOOK_AHEAD):
            if at + 5 > inbox.size or not (_outlook.standby or _outlook.plain or self.status != ord("I")):
                break
            kind, end = inbox.byte(at), at + 1 + inbox.int32(at + 1)
            # A Query is no end to a pipeline: if that has failed, the server skips the Query and waits for a Sync.
            if end < at + 5 or end > inbox.size or (at and kind == ord("Q")):
                break
            if not self._consider(kind, at, end, first if at == 0 else None):
                return False
            if kind == ord("Q") or kind == ord("S"):
                _outlook.size = end
                _outlook.standby &= not (_outlook.open_portals and _outlook.in_transaction)
                return True
            at = end
        _outlook.standby = _outlook.plain = False
        return True

    def _consider(self, kind: int, at: int, end: int, known: Decision | None) -> bool:
        inbox = self.client.inbox
        if kind == ord("Q") and known is not None and self.context.primary_patterns is None:
            self._weigh(known, b"", True)
        elif kind == ord("Q") or kind == ord("P"):
            start = at + 5 if kind == ord("Q") else inbox.find_nul(at + 5, end) + 1
            stop = inbox.find_nul(start, end) if start else -1
            text = inbox.peek(start, stop) if stop >= 0 else b""
            found = _UNKNOWN_NAME if stop < 0 else known if known is not None else self.decide(text)
            if found is None:
                return False
            if kind == ord("P") and stop >= 0:
                _outlook.parsed, _outlook.parsed_decision = self.name_at(at + 5, start - 1), found
            self._weigh(found, text, kind == ord("Q"))
        elif kind == ord("B") or (kind == ord("D") and end > at + 5 and inbox.byte(at + 5) == ord("S")):
            start = at + 6 if kind == ord("D") else inbox.find_nul(at + 5, end) + 1
            stop = inbox.find_nul(start, end) if start else -1
            name = self.name_at(start, stop) if stop >= 0 else None
            statement = None if name is None else self._statement(name)
            text = b"" if statement is None else statement.text
            if name is not None and name == _outlook.parsed:
                found, text = _outlook.parsed_decision, b""
            else:
                found = _UNKNOWN_NAME if statement is None else self.decide_statement(statement)
            if found is None:
                return False
            self._weigh(found, text, kind == ord("B"))
            _outlook.open_portals += kind == ord("B")
        elif kind == ord("E"):  # a portal with rows left in it could not follow its transaction to the primary
            _outlook.open_portals -= end >= at + 10 and inbox.int32(end - 4) == 0
        elif kind == ord("H") and end < inbox.size and inbox.byte(end) == ord("S"):
            pass  # after any other Flush the client may be waiting, so its replies cannot be withheld
        elif kind != ord("S") and kind != ord("D") and kind != ord("C"):
            _outlook.standby = _outlook.plain = False
        return True

    def _weigh(self, found: Decision, text: bytes, runs: bool) -> int:
        place = found.place
        _outlook.plain &= found.plain or not (runs or found.local or found.needs_preparing)
        if place == _PRIMARY or _outlook.sealed:
            allowed = False
        elif not runs or place in (_READ, _ANYWHERE):
            allowed = True
        elif place in (_READ_ALONE, _SET):
            allowed = not _outlook.in_transaction
            _outlook.sealed = place == _SET
        elif place in (_SET_LOCAL, _END):
            allowed = _outlook.in_transaction
            _outlook.sealed = place == _END or found.rescopes
        else:
            allowed = not _outlook.in_transaction and not _outlook.statements
            allowed &= (place != _BEGIN or self.starts_on_standby) and self.moves < _MAX_MOVES
            allowed &= not (self.sticks and self.has_written_in_transaction)
            _outlook.in_transaction = True
        if runs:
            _outlook.ends |= found.control & _ENDS_FIRST != 0 and not _outlook.statements
            _outlook.statements += 1
        if allowed and text and self.context.primary_patterns is not None and place <= _READ_ALONE:
            allowed = not self.context.primary_patterns.matches(text.decode("utf-8", "replace"))
        _outlook.standby &= allowed
        if _outlook.standby and self.context.read_your_writes == 2:
            _outlook.written = max(_outlook.written, self.context.write_times.written(self.database_slot, found.reads))
        return 0
