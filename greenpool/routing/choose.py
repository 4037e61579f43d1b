"""The one function that sends a batch to the primary or to a standby. The relay and PGPOOL EXPLAIN both call it."""

from greenpool.ipc.write_times import WriteTimes
from greenpool.routing import reasons
from greenpool.routing.batch import BatchSummary
from greenpool.routing.routes import EVERYTHING, OWN, STRICT, Routes
from greenpool.routing.transaction import Transaction

MAX_MOVES = _MAX_MOVES = 2  # transactions in a row that had to move; the next begins on the primary

# As C integers
_OWN, _STRICT, _EVERYTHING = OWN, STRICT, EVERYTHING
_STATEMENT, _TRANSACTION = reasons.STATEMENT, reasons.TRANSACTION


def choose(batch: BatchSummary, routes: Routes, transaction: Transaction, write_times: WriteTimes) -> int:
    """The reason why the batch must go to the primary, or reasons.NONE if the session's standby may have it."""
    idle = transaction.status == ord("I")
    if batch.obstacle == _STATEMENT:
        return _STATEMENT
    if batch.pinned:
        return reasons.PINNED
    if not idle and not transaction.on_standby:
        return _TRANSACTION
    if batch.obstacle:
        return batch.obstacle
    if batch.begins_as_default and not routes.starts_on_standby:
        return reasons.ISOLATION
    if batch.begins and routes.primary_after_write and transaction.has_written_in_transaction:
        return reasons.TRANSACTION_WROTE
    if batch.begins and transaction.moves >= _MAX_MOVES:
        return reasons.MOVES
    if idle and transaction.has_written and routes.primary_after_write == _EVERYTHING:
        return reasons.SESSION_WROTE
    if routes.standby < 0:
        return routes.no_standby
    if idle and batch.second_try:
        return reasons.SECOND_TRY
    if routes.read_your_writes == _STRICT:  # relay/strict_reads.py then holds the batch until it is proven fresh
        return routes.unprovable if batch.reads_data else 0
    if routes.read_your_writes and not _has_replayed(batch, routes, transaction, write_times):
        return reasons.BEHIND
    return 0


def _has_replayed(batch: BatchSummary, routes: Routes, transaction: Transaction, write_times: WriteTimes) -> bool:
    """Whether the standby has all that the session has a right to see."""
    written = write_times.written(routes.database, batch.reads) if batch.has_statements else 0
    if routes.read_your_writes == _OWN:  # its own last write to these tables is no later than either
        written = min(written, transaction.last_write)
    needed = max(written, batch.generation)
    return (needed == 0 and routes.read_your_writes == _OWN) or write_times.fresh(routes.standby) > needed
