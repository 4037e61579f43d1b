"""One member's dealings with etcd: given the latest board, what it may do and what it should write. No I/O."""

import math
from dataclasses import dataclass, field, replace

from greenpool.cluster.dcs.etcd.board import (
    ALIVE,
    LEADER,
    SEATS,
    TERM,
    VIEW,
    Board,
    Observer,
    Seat,
    Status,
    Term,
    Timing,
    View,
    encode,
)

_TURN = 1.0  # how long each better candidate gets to take a vacant lead
_KEEP_SEATS = 600.0  # so that `greenpool status` shows who has gone


@dataclass(frozen=True, slots=True)
class Write:
    """One transaction."""

    unchanged: tuple[str, ...]  # keys that must still be as the board has them
    put: dict[str, bytes] = field(default_factory=dict)
    leased: dict[str, bytes] = field(default_factory=dict)
    delete: tuple[str, ...] = ()


class Member:
    """After each reply from etcd the caller calls `see`, acts on the results, and sends any `next_write`."""

    def __init__(self, name: str, seat: Seat, timing: Timing) -> None:
        self.name, self.seat, self.timing = name, seat, timing
        self.observer = Observer(timing.promise)
        # Inputs
        self.lease = 0  # etcd's
        self.view = View()  # the one that the proxy serves by
        self.status = Status()
        self.proposal: View | None = None
        self.address_gone = True  # the virtual IP is certainly not on this host
        self.patient = False  # being unfit is no reason to step down, since this process has only just started
        # Results
        self.serve_until = self.leads_until = -math.inf
        self.resigning = ""  # why
        self._impaired_since = math.inf

    def is_newer(self, view: View) -> bool:
        """Whether to adopt it. An older one is in etcd only after a restore, and we then put ours back."""
        return bool(view.mark) and view.mark != self.view.mark and view.serial >= self.view.serial

    def see(self, board: Board, asked: float, now: float) -> None:
        """`asked` was taken before the request for this board, and `view` has been brought up to date."""
        self.observer.see(board, now)
        present = self.name in board.alive and self.name in board.seats
        if present and board.view.mark == self.view.mark != "":
            self.serve_until = max(self.serve_until, asked + self.timing.lease)
        if board.term.holder != self.name:
            self.resigning, self._impaired_since = "", math.inf
            if board.changed_at(TERM):  # if it was only erased, the others wait for our lease
                self.leads_until = -math.inf
            return
        self.resigning = self.resigning or self._reason_to_resign(board, now)
        if self.resigning:
            self.leads_until = -math.inf
        elif board.leader and board.lease_of(LEADER) == self.lease and not self.status.unfit:
            # Only on a key of our own making: an earlier control process's resignation may still be on its way.
            self.leads_until = max(self.leads_until, asked + self.timing.lease)

    def _reason_to_resign(self, board: Board, now: float) -> str:
        if self.status.unfit:
            return "" if self.patient else self.status.unfit
        better = any(not board.alive[name].impaired for name in board.candidates())
        self._impaired_since = min(self._impaired_since, now) if self.status.impaired and better else math.inf
        if now >= self._impaired_since + self.timing.lease:
            return "it cannot reach the primary, and another member can"
        return ""

    def next_write(self, board: Board, now: float) -> Write | None:
        alive, seat = ALIVE + self.name, SEATS + self.name
        status = replace(self.status, took=self.view.mark)
        if board.lease_of(alive) != self.lease or board.seats.get(self.name) != self.seat:
            return Write((seat,), {seat: encode(self.seat)}, {alive: encode(status)})
        if board.view.serial < self.view.serial:
            return Write((VIEW,), {VIEW: encode(self.view)})
        if board.alive[self.name] != status:
            return Write((alive,), leased={alive: encode(status)})
        if self.resigning:
            return self.step_down(board)
        if board.term.holder == self.name and board.lease_of(LEADER) == self.lease:
            return self._govern(board, now)
        if not self.status.unfit and (board.term.holder == self.name or self._may_stand(board, now)):
            term = Term(self.name, self.timing.promise, board.term.number + 1)
            return Write((TERM,), {TERM: encode(term)}, {LEADER: self.name.encode()})
        return None

    def step_down(self, board: Board) -> Write | None:
        """Without the key, the others begin to count; with a free term, they need not."""
        if self.address_gone:
            return Write((TERM,), {TERM: encode(Term(number=board.term.number))}, delete=(LEADER,))
        return Write((TERM,), delete=(LEADER,)) if board.leader else None

    def _may_stand(self, board: Board, now: float) -> bool:
        if not board.changed_at(TERM) and now < self.leads_until:  # the keys were erased, and we lead still
            return True
        candidates = board.candidates()
        return self.name in candidates and now >= self.observer.vacant_at + _TURN * candidates.index(self.name)

    def _govern(self, board: Board, now: float) -> Write | None:
        if now >= self.leads_until:
            return None
        if self.proposal and self.proposal.serial == board.view.serial + 1:
            return Write((TERM, VIEW), {VIEW: encode(self.proposal)})
        taken = {(board.seats[name].host, board.seats[name].port) for name in board.alive if name in board.seats}
        for name, seat in board.seats.items():
            member = self.observer.members[name]
            forgotten = (seat.host, seat.port) in taken or now >= member.absent_since + _KEEP_SEATS
            if forgotten and now >= member.out_at and name not in board.alive and name not in board.shares.claims:
                return Write((SEATS + name,), delete=(SEATS + name,))
        return None

    def farewell(self) -> Write:
        """Once the serving lease has been given up."""
        seat = SEATS + self.name
        return Write((seat,), {seat: encode(replace(self.seat, left=True))}, delete=(ALIVE + self.name,))
