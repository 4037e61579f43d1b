"""Adds or removes one member while the others go on.

A majority of one list and a majority of a list with one member more always share a member. That does not hold for
less than a majority, with which half of an even number of members, or one of a fenced pair, may go on. So each member
that stays takes these steps, and stores each one before it tells the others:

1. PREPARING, once all of them have the new list in their files. It acts only with a majority, and no longer hears a
   member that is to go.
2. READY, once every lease that it holds rests on a majority, and none that it granted to that member still runs.
3. SWITCHED, once all are ready. It counts by the new list.
4. Done, once all have switched. They have then exchanged their views too.

A change that one member has begun is never called off, since another may have switched already.
"""

from collections.abc import Callable
from dataclasses import replace

from greenpool_watchdog.core.messages import ListChange, MemberList, PersistentState, Stage, Status
from greenpool_watchdog.core.peer import RemoteMember
from greenpool_watchdog.core.quorum import Quorum
from greenpool_watchdog.core.rules import MemberRules


def list_in(rules: MemberRules) -> MemberList:
    return MemberList(frozenset(rules.members), rules.witnesses)


def with_list(rules: MemberRules, members: MemberList) -> MemberRules:
    return replace(rules, members=tuple(sorted(members.members)), witnesses=members.witnesses)


def differ_by_one(old: MemberList, new: MemberList) -> bool:
    changed = old.members ^ new.members
    return len(changed) == 1 and old.witnesses - changed == new.witnesses - changed


def recall(rules: MemberRules, stored: PersistentState) -> tuple[MemberRules, ListChange | None]:
    """What a member starts with. A larger difference from its file means that all were stopped to make it."""
    filed, last = list_in(rules), stored.member_list
    if last and rules.me in last.members and len(filed.members) > 1 and (filed == last or differ_by_one(last, filed)):
        return with_list(rules, last), stored.change
    return rules, None


class Reconfiguration:
    def __init__(self, quorum: Quorum, filed: MemberList, note: Callable[[str], None], now: float) -> None:
        self._quorum = quorum
        self._note = note
        self.filed = filed  # the list in this member's file
        self.wanted: MemberList | None = None  # that list, if it is new and nothing here stands in its way
        self.obstacle = ""  # what the change waits for
        self.newcomer: RemoteMember | None = None  # it gets only greetings until it counts
        self.began = now

    @property
    def in_force(self) -> MemberList:
        return list_in(self._quorum.rules)

    @property
    def coming(self) -> MemberList:
        change = self._quorum.change
        return change.new if change else self.filed

    def lists_of(self, member: int) -> set[MemberList]:
        """Those by which another member may count, if we are to hear it."""
        change = self._quorum.change
        if self.newcomer and member == self.newcomer.id:
            return {self.coming}
        if member not in (change.new if change else self.in_force).members:
            return set()
        return {change.old, change.new} if change else {self.in_force}

    def advance(self, now: float, version: tuple[int, int, int], rests_on_majority: bool) -> bool:
        """Take one step, if one is due. `rests_on_majority`: so do this member's leases, since `began`."""
        quorum, change = self._quorum, self._quorum.change
        self._expect_newcomer()
        if change is None:
            return self._begin(now, version)
        self.wanted = None
        staying = [
            quorum.peers[member] for member in sorted(change.old.members & change.new.members - {quorum.rules.me})
        ]
        if change.stage is Stage.PREPARING:
            sound = not staying or (rests_on_majority and not quorum.decides_alone)
            ready = sound and self._has_no_lease(change.old.members - change.new.members, now)
            self.obstacle = "" if ready else "the leases under the old list have yet to run out"
            quorum.change = replace(change, stage=Stage.READY) if ready else change
            return ready
        if behind := [peer.id for peer in staying if not _has_reached(peer.status, change)]:
            self.obstacle = f"member {behind[0]} has yet to take the next step"
            return False
        if change.stage is Stage.READY:
            quorum.change = replace(change, stage=Stage.SWITCHED)
            quorum.configure(with_list(quorum.rules, change.new), self.newcomer)
        else:
            quorum.change = None
            (member,) = change.old.members ^ change.new.members
            self._note(f"member {member} has been " + ("added" if member in change.new.members else "removed"))
        return True

    def _expect_newcomer(self) -> None:
        added = self.coming.members - self.in_force.members
        if not (added and differ_by_one(self.in_force, self.coming)):
            self.newcomer = None
        elif self.newcomer is None or self.newcomer.id not in added:
            self.newcomer = RemoteMember(min(added), self._quorum.rules.timing)

    def _begin(self, now: float, version: tuple[int, int, int]) -> bool:
        quorum, old = self._quorum, self.in_force
        self.wanted, self.obstacle = None, ""
        begun = (status.change for status in quorum.present.values() if status.change)
        new = next(
            (change.new for change in begun if change.old == old and quorum.rules.me in change.new.members), None
        )
        if new is None and self.filed != old:
            self.obstacle = self._own_obstacle(now, version)
            if not self.obstacle:
                self.wanted = self.filed
                self.obstacle = self._others_obstacle()
            new = None if self.obstacle else self.filed
        if new is not None:
            quorum.change, self.began = ListChange(old, new, Stage.PREPARING), now
        return new is not None

    def _own_obstacle(self, now: float, version: tuple[int, int, int]) -> str:
        quorum, old = self._quorum, self.in_force
        if not differ_by_one(old, self.filed):
            return "the file differs from the list in force by more than one member; change one at a time"
        if newcomer := self.newcomer:
            if newcomer.status is None or newcomer.left or now >= newcomer.lost_at:
                return f"member {newcomer.id} is not in touch; start greenpool there, with the same list of members"
            if newcomer.status.view.version > version:
                return f"member {newcomer.id} has a view from elsewhere; stop it, and remove its watchdog's state file"
            return ""
        (member,) = old.members - self.filed.members
        if member in quorum.present and quorum.present[member].claims:
            return f"member {member} leads; run `greenpool move-vip`, or stop greenpool there"
        if len(old.members) == 2 and not (quorum.decides_alone or quorum.peers[member].left):
            return f"member {member} could go on by itself; stop greenpool there, or run `greenpool serve-alone` here"
        if len(old.members) == 2 and not self._has_no_lease({member}, now):
            return f"the lease of member {member} has yet to run out"
        return ""

    def _others_obstacle(self) -> str:
        quorum = self._quorum
        for member in sorted(self.in_force.members & self.filed.members - {quorum.rules.me}):
            if (status := quorum.present.get(member)) is None:
                return f"member {member} is not in touch, and every member that stays must be"
            if status.wanted != self.filed:
                return f"member {member} has not reloaded the same list, or waits for something that its status names"
        return ""

    def _has_no_lease(self, members: frozenset[int] | set[int], now: float) -> bool:
        quorum = self._quorum
        return all(
            (peer.retired and peer.left) or now >= max(peer.heard + quorum.rules.timing.promise, quorum.inherited_until)
            for peer in map(quorum.peers.__getitem__, members - quorum.rules.witnesses)
        )


def _has_reached(status: Status | None, change: ListChange) -> bool:
    """Whether another member has got as far."""
    return status is not None and (status.member_list == change.new or status.change == change)
