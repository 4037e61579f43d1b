"""When a session's request and transaction began, and the counters that their durations go to."""

from greenpool.ipc.counters import DATABASE_COUNTERS, LATENCY_BOUNDS
from greenpool.native.atomic_array import AtomicArray

_TRANSACTIONS = DATABASE_COUNTERS.index("xact_count")
_QUERIES = DATABASE_COUNTERS.index("query_count")
_TRANSACTION_TIME = DATABASE_COUNTERS.index("xact_time")
_QUERY_TIME = DATABASE_COUNTERS.index("query_time")
_LATENCY = DATABASE_COUNTERS.index("latency_0")
_FIRST_BOUND = LATENCY_BOUNDS[0]
_BUCKETS = len(LATENCY_BOUNDS)


class RequestTimer:
    def __init__(self, stats: AtomicArray, now: int) -> None:
        self._stats = stats
        self.active = now  # when the session last did anything
        self.began = self.transaction_began = now

    def touch(self, now: int) -> int:
        self.active = now
        return 0

    def begin(self, now: int, with_transaction: bool) -> int:
        self.began = now
        if with_transaction:
            self.transaction_began = now
        return 0

    def end(self, now: int, with_transaction: bool) -> int:
        """The next request of a pipeline counts from here."""
        self._stats.tally(_QUERIES, 1)
        self._stats.tally(_QUERY_TIME, now - self.began)
        bucket = 0
        while bucket < _BUCKETS and now - self.began > _FIRST_BOUND << bucket:
            bucket += 1
        self._stats.tally(_LATENCY + bucket, 1)
        if with_transaction:
            self._stats.tally(_TRANSACTIONS, 1)
            self._stats.tally(_TRANSACTION_TIME, now - self.transaction_began)
        self.active = now
        return self.begin(now, with_transaction)
