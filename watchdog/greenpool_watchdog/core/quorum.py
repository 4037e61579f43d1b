"""Who is in touch, who still counts, and how many make a quorum."""

from enum import IntEnum

from greenpool_watchdog.core.half_quorum import HalfQuorum
from greenpool_watchdog.core.messages import ListChange, Status
from greenpool_watchdog.core.peer import RemoteMember
from greenpool_watchdog.core.rules import NEVER, MemberRules


class Membership(IntEnum):
    """Pgpool's numbers."""

    MEMBER = 0
    REVOKED_SHUTDOWN = 1
    REVOKED_NO_SHOW = 2
    REVOKED_LOST = 3


class Quorum:
    def __init__(self, rules: MemberRules, now: float, earlier_promise: float) -> None:
        self.rules = rules
        self.born = now
        self.inherited_until = now + max(rules.timing.promise, earlier_promise)  # an earlier run's grants end by then
        self.peers = {member: RemoteMember(member, rules.timing) for member in rules.members if member != rules.me}
        self.alone = False  # the operator's override
        self.both_votes = False  # the other member of a pair was fenced, or left its vote here
        self.change: ListChange | None = None  # of the list of members
        self.half = HalfQuorum(rules.timing, now)
        self.present: dict[int, Status] = {}  # the other members that are in touch
        self.revoked: dict[int, Membership] = {}
        self._absent_since: dict[int, float] = {}

    def configure(self, rules: MemberRules, newcomer: RemoteMember | None = None) -> None:
        known = self.peers | ({newcomer.id: newcomer} if newcomer else {})
        self.rules, self.peers = rules, {member: known[member] for member in rules.members if member != rules.me}
        self.half.timing = rules.timing
        for peer in self.peers.values():
            peer.timing = rules.timing

    def update(self, now: float) -> None:
        self.present, self.revoked = {}, {}
        for peer in self.peers.values():
            status = peer.status
            dead = peer.declared_dead or peer.left or now >= peer.lost_at
            if status and not dead and self.rules.me not in status.condemns:
                self.present[peer.id] = status
                self._absent_since.pop(peer.id, None)
            elif membership := self._revocation(peer, now):
                self.revoked[peer.id] = membership
        stamps = sorted([now, *(self.peers[member].confirmed for member in self.present)])
        absent = [peer for peer in self.peers.values() if peer.id not in self.present]
        self.half.advance(
            now,
            majority_at=stamps[-self.majority] if len(stamps) >= self.majority else None,
            rest_stopped=bool(absent) and all(peer.left for peer in absent),
            overruled=self._why_half_is_overruled(),
        )

    def _why_half_is_overruled(self) -> str:
        if any(status.alone or status.both_votes for status in self.present.values()):
            return "another member was serving alone when it was last heard"
        if self.change or any(status.change for status in self.present.values()):
            return "the list of members was being changed when the others were last heard"
        return ""

    def _revocation(self, peer: RemoteMember, now: float) -> Membership:
        rules = self.rules
        if peer.status is None:
            overdue = 0 < rules.remove_no_show_after <= now - self.born
            return Membership.REVOKED_NO_SHOW if overdue else Membership.MEMBER
        if peer.left:
            return Membership.REVOKED_SHUTDOWN if rules.remove_shutdown else Membership.MEMBER
        absent_for = now - self._absent_since.setdefault(peer.id, now)
        return Membership.REVOKED_LOST if 0 < rules.remove_lost_after <= absent_for else Membership.MEMBER

    def someone_is_late(self, now: float, grace: float) -> bool:
        """A member has missed a beat, and the lease that it may have ran out less than `grace` ago, if at all."""
        timing, silences = self.rules.timing, [now - peer.in_touch_at for peer in self.peers.values() if not peer.left]
        return any(2 * timing.beat < silence < timing.promise + grace for silence in silences)

    @property
    def voters(self) -> int:
        return len(self.rules.members) - len(self.revoked)

    @property
    def in_touch(self) -> int:
        return len(self.present) + 1

    @property
    def majority(self) -> int:
        return self.voters // 2 + 1

    @property
    def can_tie(self) -> bool:
        """Whether fewer than a majority can keep a lease alive, which takes an even number of voters."""
        return self.rules.blocking(self.voters) < self.majority

    @property
    def decides_alone(self) -> bool:
        return self.alone or self.both_votes

    @property
    def normally_needed(self) -> int:
        if self.both_votes:
            return 1
        return self.majority if self.half.doubt else self.rules.quorum(self.voters)

    @property
    def needed(self) -> int:
        """How many elect a leader or store a view just now."""
        if self.decides_alone:
            return 1
        return self.rules.quorum(self.voters) if self.half.half_suffices else self.majority

    @property
    def blocking(self) -> int:
        """How many keep a sitting leader in its place."""
        if self.decides_alone:
            return 1
        return self.majority if self.half.doubt else self.rules.blocking(self.voters)

    @property
    def serving_grants(self) -> int:
        """How many must confirm a member's view for it to take writes."""
        return self.blocking if self.decides_alone or self.half.half_suffices else self.majority

    def lease_from(self, stamps: list[float], needed: int) -> float:
        """The end of a lease that needs that many grants, each counted from the stamp on our request."""
        if len(stamps) < needed:
            return NEVER
        return sorted(stamps)[-needed] + self.rules.timing.lease
