"""What a batch adds up to. A batch is one Query, or a pipeline up to its Sync, and all of it goes to one server."""

from typing import Any

from greenpool.routing import decision as places
from greenpool.routing import reasons
from greenpool.routing.decision import Decision

_PRIMARY, _READ, _READ_ALONE, _SET = places.PRIMARY, places.READ, places.READ_ALONE, places.SET
_SET_LOCAL, _BEGIN, _END, _ANYWHERE = places.SET_LOCAL, places.BEGIN, places.END, places.ANYWHERE
_ENDS_FIRST, _OPENS = places.ENDS_FIRST, places.OPENS
_STATEMENT, _TIES_TRANSACTION, _NO_TRANSACTION = reasons.STATEMENT, reasons.TIES_TRANSACTION, reasons.NO_TRANSACTION
_LATE_BEGIN, _PATTERN, _PIPELINE = reasons.LATE_BEGIN, reasons.PATTERN, reasons.PIPELINE


class BatchSummary:
    """A worker has one, and fills it anew for each batch."""

    def __init__(self) -> None:
        self.reset(False, False, False, 0)

    def reset(self, in_transaction: bool, pinned: bool, second_try: bool, generation: int) -> int:
        self.pinned = pinned  # its session cannot leave its connection
        self.second_try = second_try  # a standby has failed it
        self.generation = generation  # of the catalog that its decisions rest on
        self.obstacle = 0  # the first reason, among its own statements, why a standby cannot have it
        self.repeatable = not in_transaction and not pinned  # it may be sent twice
        self.has_statements = False
        self.reads_data = False  # it does more than begin or end a transaction
        self.reads: tuple[int, ...] | None = ()  # as in Decision.reads
        self.begins = False  # it opens a transaction
        self.begins_as_default = False  # at the session's default isolation level
        self.ends = False  # the first thing that it does is to end the transaction
        self.size = 0  # in bytes
        self._in_transaction = in_transaction
        self._has_run = self._sealed = False  # once it is sealed, nothing more may follow on a standby
        self._open_portals = 0
        return 0

    def add(self, decision: Decision, runs: bool) -> int:
        """Without `runs`, the statement is only parsed or described."""
        place = decision.place
        self.repeatable &= decision.plain or not (runs or decision.local or decision.needs_preparing)
        self.reads_data |= not decision.only_controls
        if place == _PRIMARY or self._sealed:
            self._refuse(_STATEMENT if place == _PRIMARY else _PIPELINE)
            self.begins |= decision.control & _OPENS != 0
        elif not runs or place in (_READ, _ANYWHERE):
            pass
        elif place in (_READ_ALONE, _SET):
            self._refuse(_TIES_TRANSACTION if self._in_transaction else 0)
            self._sealed = place == _SET
        elif place in (_SET_LOCAL, _END):
            self._refuse(0 if self._in_transaction else _NO_TRANSACTION)
            self._sealed = place == _END or decision.rescopes
        else:
            self._refuse(_LATE_BEGIN if self._in_transaction or self._has_run else 0)
            self.begins = self._in_transaction = True
            self.begins_as_default |= place == _BEGIN
        if runs:
            self.ends |= decision.control & _ENDS_FIRST != 0 and not self._has_run
            self._has_run = True
        if not self.has_statements or decision.reads is None:
            self.has_statements, self.reads = True, decision.reads
        elif self.reads is not None and self.reads is not decision.reads and not self.obstacle:
            self.reads = tuple({*self.reads, *decision.reads})
        return 0

    def match(self, decision: Decision, text: bytes, primary_patterns: Any) -> int:
        """Hold the text of a statement that has been added against primary_routing_query_pattern_list."""
        if not self.obstacle and text and decision.place <= _READ_ALONE:
            self._refuse(_PATTERN if primary_patterns.matches(text.decode("utf-8", "replace")) else 0)
        return 0

    def count_portals(self, change: int) -> int:
        """Bind opens a portal, and an Execute with no limit on rows finishes one."""
        self._open_portals += change
        return 0

    def finish(self, size: int) -> int:
        """A portal with rows left in it could not follow its transaction to the primary."""
        self.size = size
        return self._refuse(_TIES_TRANSACTION if self._open_portals and self._in_transaction else 0)

    def give_up(self) -> int:
        """Its end is not in sight, or its client may wait for a reply before then."""
        self.repeatable = False
        return self._refuse(_PIPELINE)

    def _refuse(self, reason: int) -> int:
        if not self.obstacle:
            self.obstacle = reason
        return 0
