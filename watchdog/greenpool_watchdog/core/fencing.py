"""How one of two members comes to hold both votes: it powers the other's host off, or the other leaves its vote.

The holder says so in its status, and gives the vote back when the other is in touch again. Only a status that says
it was given back lets the other fence or serve by itself, and that status carries the holder's view. So a member that
was away cannot act on an older one.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from greenpool_watchdog.core.fence_turns import FIRST, SECOND, Turn, TurnOrder, turns
from greenpool_watchdog.core.messages import Status
from greenpool_watchdog.core.peer import RemoteMember
from greenpool_watchdog.core.quorum import Quorum
from greenpool_watchdog.core.rules import NEVER

_RETRY_PAUSE = 1.0
_LISTENING_BEATS = 3


@dataclass(frozen=True, slots=True, eq=False)
class FenceOrder:
    """One run of fence_command. It must be ended at `until`, or as soon as it is withdrawn."""

    member: int
    run: int
    turn: int
    until: float


def _may_be_replaced(last: Status | None) -> bool:
    """By its last status: it is one of a fenced pair too, and has not kept our vote."""
    return last is not None and bool(last.fence_timeout) and not last.both_votes


class Fencing:
    def __init__(self, quorum: Quorum, note: Callable[[str], None], now: float) -> None:
        self._quorum = quorum
        self._note = note
        # Input
        self.primary_host: int | None = None  # the member on whose host the primary runs
        # Results
        self.order: FenceOrder | None = None
        self.problem = ""
        self.wake = math.inf
        self._turn_order: TurnOrder | None = None
        self._timeout = 0.0  # as agreed when the two were last in touch
        self._succeeded: bool | None = None
        self._fenced: FenceOrder | None = None
        self._vote_taken_at = NEVER
        self._advanced = now
        self._not_before = NEVER

    def ended(self, order: FenceOrder, succeeded: bool) -> None:
        if order is self.order:
            self._succeeded = succeeded

    @property
    def announced(self) -> int | None:
        return self._turn_order.announced if self._turn_order else None

    @property
    def place(self) -> int | None:
        """In each round of turns. None if this member would not fence the other."""
        quorum = self._quorum
        ready = self._turn_order and self._timeout and not (quorum.both_votes or quorum.alone or quorum.half.doubt)
        return self._turn_order.place if self._turn_order and ready else None

    def just_fenced(self, now: float) -> int | None:
        """The member whose host was powered off a moment ago, which is long enough for an election."""
        recent = now < self._vote_taken_at + 2 * self._quorum.rules.timing.promise
        return self._fenced.member if self._fenced and recent else None

    def is_off(self, peer: RemoteMember) -> bool:
        """Its host was powered off, and no later run of it has been heard."""
        return self._fenced is not None and (self._fenced.member, self._fenced.run) == (peer.id, peer.run)

    def advance(self, now: float, leader: int | None, unfit: bool, leaving: bool) -> None:
        quorum, timing = self._quorum, self._quorum.rules.timing
        if now - self._advanced > timing.deadtime / 2:  # it may be we who were silent
            self._not_before = now + _LISTENING_BEATS * timing.beat
        self._advanced, self.wake = now, math.inf
        if not quorum.rules.is_fenced_pair:
            quorum.both_votes, self._timeout = False, 0.0
            self.order = self._fenced = self._turn_order = None
            return
        (peer,) = quorum.peers.values()
        if peer.id in quorum.present:
            self.order = None
            self._agree(peer, leader)
        elif quorum.both_votes or quorum.change or leaving or not _may_be_replaced(peer.status):
            self.order = None
        elif peer.left:
            self._take_vote(now, f"member {peer.id} has left its vote with this member")
        else:
            self._fence(peer, now, may_start=not unfit and quorum.half.half_suffices)

    def _agree(self, peer: RemoteMember, leader: int | None) -> None:
        quorum, me = self._quorum, self._quorum.rules.me
        status = quorum.present[peer.id]
        self._timeout = status.fence_timeout and max(status.fence_timeout, quorum.rules.fence_timeout)
        self._turn_order = self._turn_order or TurnOrder(decides=me < peer.id)
        survivor = leader if self.primary_host is None else self.primary_host
        if status.fence_timeout:
            self._turn_order.follow(
                status.fence_place, None if survivor is None else FIRST if survivor == me else SECOND
            )
        could_fence_again = self._turn_order.place is not None or not status.fence_timeout
        if quorum.both_votes and peer.confirmed > self._vote_taken_at and could_fence_again:
            survived = self._fenced is not None and self._fenced.run == peer.run
            self.problem = f"fence_command exited with 0, but did not power member {peer.id} off" if survived else ""
            quorum.both_votes, self._fenced = False, None
            self._note(f"member {peer.id} has its vote back")

    def _take_vote(self, now: float, why: str) -> None:
        self._quorum.both_votes, self._vote_taken_at = True, now
        self.order, self.problem = None, ""
        self._note(why)

    def _fence(self, peer: RemoteMember, now: float, may_start: bool) -> None:
        if (place := self.place) is None:
            self.order = None
            return
        schedule = turns(place, peer, self._quorum.rules.timing, self._timeout)
        if order := self.order:
            if order.run != peer.run or now < next(turn for turn in schedule if turn.number >= order.turn).start:
                self.order, self._not_before = None, now + _RETRY_PAUSE  # it has been heard since
            elif self._succeeded:
                self._fenced = order
                self._take_vote(now, f"member {peer.id} is fenced")
            elif self._succeeded is not None:
                self.problem = f"fence_command failed to power member {peer.id} off"
                self.order, self._not_before = None, now + _RETRY_PAUSE
        elif may_start:
            self._start(schedule, peer, now)

    def _start(self, schedule: Iterator[Turn], peer: RemoteMember, now: float) -> None:
        """In this turn or the next, if enough of it is left."""
        earliest, least = max(now, self._not_before), self._timeout / 2
        turn = next(turn for turn in schedule if earliest + least <= turn.end)
        if now < (start := max(turn.start, earliest)):
            self.wake = start
        else:
            self.order, self._succeeded = FenceOrder(peer.id, peer.run, turn.number, turn.end), None
            self._note(f"fencing member {peer.id}")
