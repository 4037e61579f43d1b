"""Who leads.

A vote is a promise to back nobody else for a while, and the leader's lease is made of the promises that it holds.
A member stands only once a quorum has named it as favourite, so one that is cut off never disturbs a sitting leader.
"""

from collections.abc import Callable
from dataclasses import dataclass

from greenpool_watchdog.core.messages import ElectionRole, PersistentState, Status, View
from greenpool_watchdog.core.peer import RemoteMember
from greenpool_watchdog.core.quorum import Quorum
from greenpool_watchdog.core.rules import NEVER
from greenpool_watchdog.core.succession import rank

# What a member decided while serving alone must outrank what the absent ones may have stored in their last moments.
OVERRIDE_TERMS = 1000
# The longest that the first election waits for a member that may be starting too.
FIRST_ELECTION_WAIT = 5.0


@dataclass(frozen=True, slots=True)
class Fitness:
    """This member's fitness to lead."""

    unfit: str  # why it cannot lead; empty if it can
    starting: bool
    impaired: bool
    holding: bool
    drained: bool


class Election:
    def __init__(self, quorum: Quorum, stored: PersistentState, started: float, note: Callable[[str], None]) -> None:
        self.quorum = quorum
        self.me = quorum.rules.me
        self.timing = quorum.rules.timing
        self.started = started
        self.note = note
        self.term, self.backed = stored.term, stored.backed
        self.role = ElectionRole.STANDBY
        self.lease_end = NEVER
        self.favourite: int | None = None
        self.sees_unimpaired = False
        self.successor: int | None = None  # to whom this member is handing over
        self._handover_ends = NEVER
        # An earlier run may have made a promise: to the member on file, or if the file was lost, to anyone.
        self.owed = {member for member in quorum.peers if self.backed in (member, None)}
        self.owed_until = quorum.inherited_until
        self._gathering_until = quorum.born + min(FIRST_ELECTION_WAIT, self.timing.promise)
        self.first_term = 0  # of this time as candidate and leader; older pledges were released
        self._stood_at = NEVER
        self._impaired_since: float | None = None

    def is_free(self, holding: bool) -> bool:
        return self.role is ElectionRole.STANDBY and not self.owed and not holding

    def hear(self, peer: RemoteMember, status: Status, view: View, holding: bool, now: float) -> bool:
        """Take in a status. True if it was a claim to lead and this member backs it."""
        if not status.claims:
            self.owed.discard(peer.id)
        if status.role is ElectionRole.STANDBY or peer.declared_dead:
            return False
        if status.role is ElectionRole.LEADER:
            self._gathering_until = NEVER
            if self.role is not ElectionRole.STANDBY and (status.term, -peer.id) > (self.term, -self.me):
                self._step_down(f"member {peer.id} leads in term {status.term}")
        if self.role is not ElectionRole.STANDBY or holding or (now < self.owed_until and self.owed - {peer.id}):
            return False
        if (status.term, peer.id) != (self.term, self.backed):
            if status.term <= self.term or status.view.version < view.version:
                return False
            self.term, self.backed = status.term, peer.id
        self.owed, self.owed_until = {peer.id}, max(self.owed_until if self.owed else NEVER, now + self.timing.promise)
        peer.our_pledge = peer.sent
        return True

    def hand_over(self, successor: int, now: float) -> None:
        """Every member favours the successor for a while. It is elected as soon as the address has gone from here."""
        self.successor, self._handover_ends = successor, now + 2 * self.timing.promise
        self._step_down(f"it hands over to member {successor}")

    def advance(self, fitness: Fitness, view: View, now: float) -> None:
        if now >= self._handover_ends or self.role is ElectionRole.LEADER or self._is_led():
            self.successor = None
        if now >= self.owed_until:
            self.owed.clear()
        self._pick_favourite(fitness, now)
        if self.role is ElectionRole.LEADER:
            self._lead(fitness, view, now)
        elif self.role is ElectionRole.CANDIDATE:
            self._campaign(fitness, view, now)
        if self.is_free(fitness.holding) and not fitness.unfit and self._is_wanted():
            self.role, self._stood_at = ElectionRole.CANDIDATE, now
            self._open_term(view)
            self.first_term = self.term
            self._campaign(fitness, view, now)

    def votes(self) -> int:
        """Members that voted for this one in the present term, itself included."""
        ballot = (self.term, self.me)
        return 1 + sum((status.term, status.backed) == ballot for status in self.quorum.present.values())

    def _pick_favourite(self, fitness: Fitness, now: float) -> None:
        quorum, gathering = self.quorum, now < self._gathering_until
        ranks = [
            rank(member, status)
            for member, status in quorum.present.items()
            if (status.fit and status.quorate) or (gathering and (status.fit or status.starting))
        ]
        if quorum.in_touch >= quorum.needed and (not fitness.unfit or (gathering and fitness.starting)):
            ranks.append((not fitness.impaired, not fitness.drained, quorum.rules.priority, -self.started, -self.me))
        best = max(ranks, default=None)
        self.sees_unimpaired = best is not None and best[0]
        named = {self.successor, *(status.successor for status in quorum.present.values())}
        if quorum.alone:
            self.favourite = self.me
        elif successors := [each for each in ranks if -each[-1] in named]:
            self.favourite = -max(successors)[-1]
        elif best is None or (gathering and len(quorum.present) < len(quorum.peers)):
            self.favourite = None
        else:
            self.favourite = -best[-1]

    def _is_wanted(self) -> bool:
        """Whether a quorum favours this member and can vote for it, and no leader is in sight."""
        willing = sum(
            status.favourite == self.me and (status.free or status.backed == self.me)
            for status in self.quorum.present.values()
        )
        return self.favourite == self.me and willing + 1 >= self.quorum.needed and not self._is_led()

    def _is_led(self) -> bool:
        return any(status.role is ElectionRole.LEADER for status in self.quorum.present.values())

    def _open_term(self, view: View) -> None:
        latest = max(self.term, view.term, *(status.term for status in self.quorum.present.values()))
        self.term, self.backed = latest + (OVERRIDE_TERMS if self.quorum.alone else 1), self.me

    def _outbid(self, view: View) -> None:
        """Move to a later term, without giving up the lease, if a willing voter has used up the present one."""
        ours = (self.term, self.me)
        spent = [(status.term, status.backed) for status in self.quorum.present.values() if status.free]
        if any(term >= self.term and (term, member) != ours for term, member in [*spent, (view.term, view.author)]):
            self._open_term(view)

    def pledged_until(self, needed: int, now: float) -> float:
        stamps = [now]
        for member, status in self.quorum.present.items():
            pledge = self.quorum.peers[member].its_pledge
            if pledge is not None and status.backed == self.me and status.term >= self.first_term:
                stamps.append(pledge)
        return self.quorum.lease_from(stamps, needed)

    def _campaign(self, fitness: Fitness, view: View, now: float) -> None:
        self._outbid(view)
        lease_end = self.pledged_until(self.quorum.needed, now)
        if not fitness.unfit and lease_end > now and self.votes() >= self.quorum.needed:
            self.role, self.lease_end, self._gathering_until = ElectionRole.LEADER, lease_end, NEVER
            self._impaired_since = None
            self.note(f"elected leader in term {self.term} by {self.votes()} of {self.quorum.voters} members")
        elif fitness.unfit or not self._is_wanted() or now >= self._stood_at + self.timing.deadtime:
            self.role = ElectionRole.STANDBY

    def _lead(self, fitness: Fitness, view: View, now: float) -> None:
        if reason := self._reason_to_resign(fitness, now):
            self._step_down(reason)
            return
        self._outbid(view)
        self.lease_end = max(self.lease_end, self.pledged_until(self.quorum.blocking, now))

    def _reason_to_resign(self, fitness: Fitness, now: float) -> str:
        quorum = self.quorum
        if fitness.unfit:
            return fitness.unfit
        if quorum.in_touch < quorum.blocking:
            return f"only {quorum.in_touch} of {quorum.voters} members are in touch"
        # A lease with a gap is void, since a rival may have been elected in the gap; unless that needs our own vote.
        if now >= self.lease_end and quorum.blocking > 1:
            return "the other members did not renew the lease"
        if not fitness.impaired:
            self._impaired_since = None
        elif self._impaired_since is None:
            self._impaired_since = now
        elif self._expects_no_failover(self._impaired_since, now) and self._has_successor():
            return "it cannot reach the primary, and another member can"
        return ""

    def _expects_no_failover(self, impaired_since: float, now: float) -> bool:
        """The others get a lease's time to find the primary down too, unless it is one of our links that has failed.

        That shows when we have lost every other proxy, and a member that knows of our trouble still hears a sound one.
        """
        quorum = self.quorum
        proxies = [peer for peer in quorum.peers.values() if peer.id not in quorum.rules.witnesses]
        informed = [status for each, status in quorum.present.items() if quorum.peers[each].confirmed >= impaired_since]
        parted = all(now >= peer.lost_at + 2 * self.timing.beat for peer in proxies)
        overdue = now - impaired_since >= self.timing.lease
        return overdue or (parted and any(status.sees_unimpaired for status in informed))

    def _has_successor(self) -> bool:
        informed = any(status.sees_unimpaired for status in self.quorum.present.values())
        return informed and self.quorum.in_touch >= self.quorum.needed

    def _step_down(self, reason: str) -> None:
        if self.role is ElectionRole.LEADER:
            self.note(f"no longer the leader: {reason}")
        self.role, self.lease_end = ElectionRole.STANDBY, NEVER
