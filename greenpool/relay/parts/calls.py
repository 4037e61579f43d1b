"""A transaction's statements, from their arrival until the statement statistics have counted them."""

from greenpool.ipc.statement_table import Call, StatementTable
from greenpool.relay.parts.pending_reply import PendingReply
from greenpool.sql.statement_shape import NOT_PARSED, StatementShape

_MAX_PORTALS = 1000
_KEPT_CALLS = 16
_NEVER = (1 << 63) - 1


class Calls:
    """A session has one only during a transaction. They are used again and again, so a query allocates nothing."""

    def __init__(self) -> None:
        self.arrived = 0  # when the request in hand did
        self.since = 0  # when it was sent, or when the calls before it were counted
        self.waited = 0  # between the two
        self.data_rows = 0  # since the last CommandComplete
        self.count = 0  # of the calls that have ended and are not counted yet
        self.first = Call(NOT_PARSED)
        self._others: list[Call] = []
        self._rows = 0
        self._failed = False
        self._portal: PendingReply | None = None  # the reply that an Execute of the unnamed portal will be owed
        self._portals: dict[bytes, PendingReply] | None = None
        self._next: Calls | None = None  # among the spare ones

    # Requests

    def arrive(self, now: int) -> int:
        if not self.arrived:
            self.arrived = now
        return 0

    def forget_arrival(self) -> int:
        self.arrived = 0
        return 0

    def send(self, now: int) -> int:
        if not self.since:
            self.since = now
            self.waited = now - self.arrived if self.arrived else 0
        return 0

    def bind(self, portal: bytes | None, reply: PendingReply) -> int:
        """None is the unnamed portal. `reply` is what its first Execute will be owed."""
        if portal is None:
            self._portal = reply
            return 0
        if self._portals is None or len(self._portals) >= _MAX_PORTALS:
            self._portals = {}
        self._portals[portal] = reply
        return 0

    def execute(self, portal: bytes | None) -> PendingReply | None:
        """The reply that is owed, if the portal is known."""
        reply = self._portal if portal is None else None if self._portals is None else self._portals.get(portal)
        if reply is not None and reply.then is not None:
            self.bind(portal, reply.then)
        return reply

    def close(self, portal: bytes | None) -> int:
        if portal is not None and self._portals is not None:
            self._portals.pop(portal, None)
        return 0

    # Replies

    def add_data_rows(self, count: int) -> int:
        self.data_rows += count
        return 0

    def complete(self, rows: int) -> int:
        """A statement has ended, or has given as many rows as were asked for. A Query may hold several."""
        self._rows += rows
        self.data_rows = 0
        return 0

    def fail(self) -> int:
        self._failed = True
        return 0

    def end(self, shape: StatementShape, source: int, continues: bool) -> int:
        if self.count > len(self._others):
            self._others.append(Call(shape))
        call = self.at(self.count)
        call.shape, call.source, call.continues = shape, source, continues
        call.rows, call.failed = self._rows, self._failed
        self._rows = self.data_rows = 0
        self._failed = False
        self.count += 1
        return 0

    def at(self, index: int) -> Call:
        return self._others[index - 1] if index else self.first

    def share_time(self, now: int) -> int:
        """A server sends the replies to a pipeline together, so its calls get equal shares, and a BEGIN gets none."""
        time, waited = now - self.since if self.since else 0, self.waited
        if self.count == 1:
            self.first.time, self.first.waited = time, waited
            return 0
        sharers = 0
        for index in range(self.count):
            sharers += not self.at(index).shape.only_begins
        for index in range(self.count):
            call = self.at(index)
            if sharers and call.shape.only_begins:
                call.time = call.waited = 0
            else:
                call.time, call.waited, waited = time // (sharers or self.count), waited, 0
        return 0

    def start_over(self, since: int) -> int:
        """The calls are counted. With a `since`, more are under way."""
        self.count = self.arrived = self.waited = 0
        self.since = since
        return 0

    def rewind(self) -> None:
        """The batch is to be sent again, and only that try will count."""
        self.count = self._rows = self.data_rows = 0
        self._failed = False


class CallRecorder:
    """What a worker's sessions count their calls with."""

    def __init__(self, table: StatementTable) -> None:
        self.table = table
        self.counts = self.wanted = False
        self.slow_from = _NEVER  # nanoseconds
        self._spare: Calls | None = None

    def configure(self, counts: bool, limit: int, slow_milliseconds: int) -> None:
        self.counts, self.table.limit = counts, limit
        self.slow_from = _NEVER if slow_milliseconds < 0 else slow_milliseconds * 1_000_000
        self.wanted = counts or slow_milliseconds >= 0

    def take(self) -> Calls:
        calls = self._spare
        if calls is None:
            return Calls()
        self._spare, calls._next = calls._next, None
        return calls

    def give_back(self, calls: Calls) -> int:
        """Its next session may be another user's, so nothing of this one's portals stays."""
        if calls._portal is not None or calls._portals is not None:
            calls._portal = calls._portals = None
        if len(calls._others) > _KEPT_CALLS:
            calls._others = []
        calls._rows = calls.data_rows = 0
        calls._failed = False
        calls._next, self._spare = self._spare, calls
        return 0
