"""The stored view, and the leases under which members serve by it.

Every status grants its recipient a serving lease, good only if the recipient already serves by the sender's view or a
later one. So once a quorum has stored a view, a member that has not taken it can no longer renew. No leader is
involved: members go on serving through an election.
"""

from greenpool_watchdog.core.messages import Version, View
from greenpool_watchdog.core.quorum import Quorum
from greenpool_watchdog.core.rules import NEVER


class ViewStore:
    def __init__(self, quorum: Quorum, view: View) -> None:
        self.quorum = quorum
        self.me = quorum.rules.me
        self.view = view
        self.serving_by: Version | None = None  # the view that this member's proxy has applied
        self.serve_until = NEVER
        self.majority_until = NEVER  # as far as a majority's grants reach
        self._waived_up_to = NEVER  # grants for our stamps up to this one are not used
        # For each member, when the last lease granted under an older view has run out. A restart forgets the grants.
        self.fences = dict.fromkeys(quorum.rules.members, quorum.inherited_until)
        self._taken: set[int] = set()

    def store(self, view: View, now: float) -> None:
        promise = self.quorum.rules.timing.promise
        self.view, self._taken = view, set()
        for member, fence in self.fences.items():
            if member == self.me:
                self.fences[member] = max(fence, now + promise)
            elif peer := self.quorum.peers.get(member):
                self.fences[member] = max(fence, peer.grants_end)

    def follow_members(self) -> None:
        """One that is being added counts already: a member that has switched may have granted it a lease."""
        quorum = self.quorum
        members = {*quorum.rules.members, *(quorum.change.new.members if quorum.change else ())}
        self.fences = {member: self.fences.get(member, quorum.inherited_until) for member in sorted(members)}

    def waive(self, now: float) -> float | None:
        """For a message sent now: the seconds left of a lease that cannot be renewed.

        The others may still hear a member that has gone deaf. Unless it says this, they must assume that their grants
        reach it, and a failover waits for two leases instead of one.
        """
        quorum = self.quorum
        if self.serve_until == NEVER or quorum.in_touch >= quorum.serving_grants:
            return None
        self._waived_up_to = now
        return max(0.0, self.serve_until - now, quorum.inherited_until - now)

    def advance(self, now: float) -> None:
        version, serving_by = self.view.version, self.serving_by
        grants = []
        if serving_by is not None and serving_by >= version:
            self._taken.add(self.me)
            grants.append(now)
        for peer in self.quorum.peers.values():
            if peer.retired:
                self.fences[peer.id] = NEVER
            elif peer.waived:
                self.fences[peer.id] = min(self.fences[peer.id], peer.grants_end)
            if status := peer.status:
                if status.view.version == version:
                    self._taken.update(status.taken)
                if serving_by is not None and serving_by >= status.view.version and peer.confirmed > self._waived_up_to:
                    grants.append(peer.confirmed)
        self.majority_until = self.quorum.lease_from(grants, self.quorum.majority)
        if self.view.record:
            self.serve_until = max(self.serve_until, self.quorum.lease_from(grants, self.quorum.serving_grants))

    def taken(self) -> tuple[int, ...]:
        return tuple(sorted(self._taken | self.quorum.rules.witnesses))

    def expired(self, now: float) -> tuple[int, ...]:
        taken = self.taken()
        return tuple(member for member, fence in self.fences.items() if now >= fence and member not in taken)

    def unleased(self, now: float) -> tuple[int, ...]:
        quorum = self.quorum
        return tuple(
            peer.id
            for peer in quorum.peers.values()
            if peer.retired or now >= max(peer.grants_end, quorum.inherited_until)
        )

    def serving_unheard(self, now: float) -> list[int]:
        """Members that are out of touch with this one, and may be serving all the same."""
        quorum = self.quorum
        reports = [self.unleased(now), *(status.unleased for status in quorum.present.values())]
        return [
            peer.id
            for peer in quorum.peers.values()
            if not (peer.id in quorum.present or peer.id in quorum.rules.witnesses or peer.retired)
            and sum(peer.id in unleased for unleased in reports) < quorum.needed
        ]

    def _copies(self) -> list[tuple[int, ...]]:
        """The `expired` of each other member that stored this view before it voted in any later term."""
        view = self.view
        return [
            status.expired
            for status in self.quorum.present.values()
            if status.view.version == view.version and status.term <= view.term
        ]

    def is_committed(self) -> bool:
        return len(self._copies()) + 1 >= self.quorum.needed

    def laggards(self, now: float) -> list[int]:
        """Members that may still be serving by an older view."""
        taken, reports = self.taken(), [self.expired(now), *self._copies()]
        return [
            member
            for member in self.fences
            if member not in taken and sum(member in expired for expired in reports) < self.quorum.needed
        ]
