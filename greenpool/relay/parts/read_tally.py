"""Counts each batch that only reads, once, under the node that answered it and the reason if that was the primary."""

from greenpool.ipc.counters import FIRST_READ_COUNTER
from greenpool.native.atomic_array import AtomicArray
from greenpool.routing import reasons
from greenpool.routing.decision import READS, WRITES
from greenpool.routing.routes import Routes
from greenpool.routing.transaction import Transaction

_FIRST, _READS, _WRITES = FIRST_READ_COUNTER, READS, WRITES
_FOLLOWS, _PINNED, _TRANSACTION = reasons.FOLLOWS, reasons.PINNED, reasons.TRANSACTION


class ReadTally:
    def __init__(self) -> None:
        self._reason = 0  # why the batch in hand goes to the primary, or why its transaction did
        self._access = 0  # of the batch's statements so far: the bits of Decision.access
        self._counters: AtomicArray | None = None
        self._index = 0

    def set_reason(self, reason: int) -> int:
        """The last one before the batch is sent counts."""
        self._reason = reason
        return 0

    def add(self, access: int, counters: AtomicArray, routes: Routes, transaction: Transaction) -> int:
        """A statement is about to go to the node that has these counters."""
        self._access |= access
        if access == _READS:
            self._counters, self._index = counters, _FIRST
            if not transaction.on_standby:
                # With no standby to go to, it does not matter what else would have kept the read from one.
                otherwise = _FOLLOWS if transaction.status == ord("I") else _TRANSACTION
                self._index += routes.no_standby or self._reason or otherwise
        return 0

    def end_batch(self) -> int:
        """The batch will not be sent again."""
        if self._access == _READS and self._counters is not None:
            self._counters.tally(self._index, 1)
        if self._access & _WRITES or self._reason < _PINNED:  # it does not explain the batches that follow
            self._reason = 0
        self._access = 0
        return 0

    def rewind(self) -> None:
        """The batch is to be sent again."""
        self._access, self._reason = 0, reasons.SECOND_TRY
