"""One member of the cluster.

The caller feeds in messages and sets the inputs, then calls step(). It must put the step's `store` on disk before it
sends the messages or acts on anything that it reads here.
"""

from collections import Counter
from dataclasses import dataclass

from greenpool_watchdog.core.election import Election, Fitness
from greenpool_watchdog.core.fencing import Fencing
from greenpool_watchdog.core.messages import Call, ElectionRole, Envelope, PersistentState, Status, Version, View
from greenpool_watchdog.core.peer import Admission, RemoteMember
from greenpool_watchdog.core.quorum import Quorum
from greenpool_watchdog.core.reconfiguration import Reconfiguration, list_in, recall, with_list
from greenpool_watchdog.core.rules import NEVER, MemberRules
from greenpool_watchdog.core.succession import NoSuccessor, choose_successor
from greenpool_watchdog.core.view_store import ViewStore

_NO_ANSWER = "its proxy does not answer"


@dataclass(frozen=True, slots=True)
class Step:
    store: PersistentState | None
    send: list[Envelope]
    notes: list[str]  # for the log
    wake: float  # the latest time for the next step


class Machine:
    def __init__(self, rules: MemberRules, stored: PersistentState, run: int, started: float, now: float) -> None:
        self.me = rules.me
        self.run = run
        self._notes: list[str] = []
        filed, (rules, change) = list_in(rules), recall(rules, stored)
        self.quorum = Quorum(rules, now, stored.promise)
        self.quorum.change = change
        self.reconfiguration = Reconfiguration(self.quorum, filed, self._notes.append, now)
        self.election = Election(self.quorum, stored, started, self._notes.append)
        self.views = ViewStore(self.quorum, stored.view)
        self.views.follow_members()
        self.fencing = Fencing(self.quorum, self._notes.append, now)
        self.quorum.both_votes = stored.both_votes and rules.is_fenced_pair
        # Inputs
        self.trouble = ""  # a reason not to lead, other than the proxy
        self.holding = False
        self.escalated = False
        self.drained = False
        self.leaving = False
        self.retired = False  # the proxy has given up its serving lease
        self.down: dict[int, int] = {}  # node -> how often this member has found it down
        self.impaired = False
        self._proxy_answered = NEVER
        # Output
        self._stored = stored
        self._status: Status | None = None
        self._sequence = 0
        self._next_beat = now
        self._greetings: list[Envelope] = []
        self._answer: set[int] = set()
        self._present: set[int] = set()
        self._powered_off: set[int] = set()  # the nodes on a host that was just fenced

    # Inputs

    def receive(self, envelope: Envelope, now: float) -> Admission:
        status, lists = envelope.status, self.reconfiguration.lists_of(envelope.sender)
        if not lists or (status and status.member_list and status.member_list not in lists):
            return Admission.DUPLICATE
        peer = self.quorum.peers.get(envelope.sender) or self.reconfiguration.newcomer
        assert peer
        waived = peer.waived
        verdict = peer.admit(envelope, self.run, now)
        if verdict is Admission.STALE and status:
            self._greetings.append(envelope)
        if verdict is not Admission.ACCEPTED or envelope.call or peer.id not in self.quorum.peers:
            return verdict
        if waived and not peer.waived:
            self._answer.add(peer.id)  # it needs a grant that it may use
        if status and status.view.version > self.view.version:
            self.views.store(status.view, now)
        if status is None or self.election.hear(peer, status, self.view, self.holding, now):
            self._answer.add(peer.id)  # at once: the holder counts its lease from before it asked
        return verdict

    def configure(self, rules: MemberRules) -> None:
        """A new list of members takes force later, once the others have it too."""
        self.reconfiguration.filed = list_in(rules)
        self.quorum.configure(with_list(rules, self.reconfiguration.in_force))

    def successor(self, named: int | None) -> int:
        """Who would take over. Raises NoSuccessor."""
        if not self.leads:
            raise NoSuccessor(f"member {self.me} does not lead")
        return choose_successor(self.quorum, named)

    def hand_over(self, named: int | None, now: float) -> int:
        self.election.hand_over(successor := self.successor(named), now)
        return successor

    def proxy_answered(self, now: float) -> None:
        self._proxy_answered = now

    def took(self, version: Version | None) -> None:
        """The proxy now serves by that view. None: it is not known what it serves by."""
        self.views.serving_by = version

    def beat_now(self, now: float) -> None:
        """The voters answer a leader's status at once."""
        self._next_beat = now

    def propose(self, record: str, now: float) -> Version:
        """Start a new epoch. Only while `governs`."""
        assert self.governs
        self.views.store(View(self.election.term, self.view.epoch + 1, self.me, record), now)
        return self.view.version

    def serve_alone(self) -> None:
        self.quorum.alone = True
        self._notes.append("serving alone, on an operator's word that the other members are dead")

    def wrap_call(self, member: int, call: Call, now: float) -> Envelope:
        peer = self.quorum.peers[member]
        return self._envelope(member, peer.run, peer.sent, now, call=call)

    # Outputs

    @property
    def view(self) -> View:
        return self.views.view

    @property
    def leads(self) -> bool:
        return self.election.role is ElectionRole.LEADER

    @property
    def lease_end(self) -> float:
        return self.election.lease_end

    @property
    def in_touch(self) -> int:
        return self.quorum.in_touch

    @property
    def governs(self) -> bool:
        """Leads, and has made the view its own."""
        return self.leads and (self.view.term, self.view.author) == (self.election.term, self.me)

    @property
    def leader_term(self) -> int | None:
        """Names this member's time as leader, which can span several terms. None unless it leads a quorum."""
        return self.election.first_term if self.leads and self.quorum.in_touch >= self.quorum.needed else None

    @property
    def leader(self) -> int | None:
        """The leader, if it is in touch."""
        if self.leads:
            return self.me
        leaders = [
            (status.term, member)
            for member, status in self.quorum.present.items()
            if status.role is ElectionRole.LEADER
        ]
        return max(leaders)[1] if leaders else None

    def is_answered_since(self, moment: float) -> bool:
        """A quorum has answered something that this member sent at that time or later."""
        quorum = self.quorum
        return 1 + sum(quorum.peers[member].confirmed >= moment for member in quorum.present) >= quorum.needed

    def is_committed(self) -> bool:
        """A quorum has stored the view."""
        return self.governs and self.views.is_committed()

    def is_settled(self, now: float) -> bool:
        """And no member can serve by an older one."""
        return self.is_committed() and not self.views.laggards(now)

    def agreed_down(self) -> list[int]:
        """The nodes that the leader may fail over."""
        quorum, rules = self.quorum, self.quorum.rules
        if not self.governs or quorum.in_touch < quorum.needed:
            return []
        version = self.view.version
        # A report made under an older view may be about a node that has been repaired since.
        ballots = [s.down for member, s in quorum.present.items() if s.view.version == version and member in s.taken]
        if self.me in self.views.taken():
            ballots.append(tuple(self.down.items()))
        tally: Counter[int] = Counter()
        for ballot in ballots:
            for node, reports in ballot:
                tally[node] += reports if rules.repeat_votes else 1
        needed = quorum.needed if rules.need_consensus else 1
        return sorted(self._powered_off.union(node for node, votes in tally.items() if votes >= needed))

    def accounted_for(self) -> list[int]:
        """The members whose hosts need no fence: they are in touch, have stopped cleanly, or were fenced already."""
        quorum = self.quorum
        others = [peer.id for peer in quorum.peers.values() if peer.id in quorum.present or peer.left]
        return sorted(quorum.rules.members if quorum.rules.is_fenced_pair else [self.me, *others])

    def reports(self) -> int:
        """Grows with each repeated report of a node that is down, by any member."""
        return sum(self.down.values()) + sum(n for status in self.quorum.present.values() for _, n in status.down)

    def unfit(self, now: float) -> str:
        """Why this member cannot lead, if it cannot."""
        if self.me in self.quorum.rules.witnesses:
            return "it is a witness"
        if self.leaving:
            return "it is stopping"
        if self.trouble:
            return self.trouble
        return "" if self.proxy_answers(now) else _NO_ANSWER

    @property
    def doubt(self) -> str:
        """Why half of the members are not enough for this one to take writes, where they otherwise would be."""
        quorum = self.quorum
        sure = quorum.decides_alone or not quorum.can_tie or quorum.in_touch >= quorum.majority
        return "" if sure else quorum.half.doubt

    @property
    def may_be_behind(self) -> bool:
        """It serves alone, and the others may have stored a later view. Of three or more, they never needed it."""
        quorum = self.quorum
        return quorum.alone and (len(quorum.rules.members) > 2 or bool(quorum.half.doubt))

    def proxy_answers(self, now: float) -> bool:
        return now < self._proxy_answered + self.quorum.rules.timing.deadtime

    def step(self, now: float) -> Step:
        self.quorum.half.troubled = bool(self.trouble)
        self.quorum.update(now)
        self._change_members(now)
        self._note_arrivals_and_losses()
        self.fencing.advance(now, self.leader, bool(self.unfit(now)), self.leaving)
        fenced = self.fencing.just_fenced(now)
        self._powered_off = {node for member, node in self.quorum.rules.nodes if member == fenced}
        self.election.owed -= {peer.id for peer in self.quorum.peers.values() if self.fencing.is_off(peer)}
        fitness = self._fitness(now)
        self.election.advance(fitness, self.view, now)
        if self.leads and not self.governs and self.election.votes() >= self.quorum.needed:
            # The voters' views came with their votes, so ours is the latest that any quorum can have stored.
            self.views.store(View(self.election.term, self.view.epoch, self.me, self.view.record), now)
        self._end_override()
        self.views.advance(now)
        inherited = self._stored.promise if now < self.quorum.inherited_until else 0.0
        promise = max(inherited, self.quorum.rules.timing.promise)
        persistent = PersistentState(
            self.election.term,
            self.election.backed,
            self.view,
            promise,
            self.quorum.both_votes,
            self.reconfiguration.in_force,
            self.quorum.change,
        )
        store = persistent if persistent != self._stored else None
        self._stored = persistent
        notes = self._notes.copy()
        self._notes.clear()
        return Step(store, self._outgoing(self._describe(fitness, now), now), notes, self._wake(now))

    def _change_members(self, now: float) -> None:
        while self.reconfiguration.advance(now, self.view.version, self._rests_on_majority(now)):
            self.quorum.update(now)
            self.views.follow_members()

    def _rests_on_majority(self, now: float) -> bool:
        """Whether a majority has renewed this member's leases since the change of the list began."""
        quorum, began, timing = self.quorum, self.reconfiguration.began, self.quorum.rules.timing
        if not quorum.change or not quorum.can_tie or self.me in quorum.rules.witnesses:
            return True
        ends = [self.views.majority_until]
        ends += [self.election.pledged_until(quorum.majority, now)] if self.leads or self.holding else []
        return min(ends) >= began + timing.lease or now >= began + timing.promise

    def _fitness(self, now: float) -> Fitness:
        unfit = self.unfit(now)
        starting = self._proxy_answered == NEVER and unfit == _NO_ANSWER
        impaired = self.impaired and not self.agreed_down()
        return Fitness(unfit, starting, impaired, self.holding, self.drained)

    def _note_arrivals_and_losses(self) -> None:
        present = set(self.quorum.present)
        for member in sorted(present - self._present):
            self._notes.append(f"member {member} is in touch")
            self._answer.add(member)
        for member in sorted((self._present - present) & self.quorum.peers.keys()):
            self._notes.append(f"member {member} " + ("has stopped" if self.quorum.peers[member].left else "is lost"))
        self._present = present

    def _end_override(self) -> None:
        quorum = self.quorum
        # A leader waits for votes, not just voices: a member that has just started may not be free to vote yet.
        if quorum.alone and (self.election.votes() if self.leads else quorum.in_touch) >= quorum.normally_needed:
            quorum.alone = False
            self._notes.append("no longer serving alone: a quorum is back")

    def _describe(self, fitness: Fitness, now: float) -> Status:
        quorum, election = self.quorum, self.election
        return Status(
            role=election.role,
            term=election.term,
            backed=election.backed,
            view=self.view,
            priority=quorum.rules.priority,
            started=election.started,
            free=election.is_free(self.holding),
            favourite=election.favourite,
            holding=self.holding,
            proxy_answers=self.proxy_answers(now),
            fit=not fitness.unfit,
            starting=fitness.starting,
            quorate=quorum.in_touch >= quorum.needed,
            impaired=fitness.impaired,
            sees_unimpaired=election.sees_unimpaired,
            leaving=self.leaving,
            retired=self.leaving and self.retired,
            alone=quorum.alone,
            down=tuple(sorted(self.down.items())),
            condemns=tuple(peer.id for peer in quorum.peers.values() if peer.declared_dead),
            unleased=self.views.unleased(now),
            taken=self.views.taken(),
            expired=self.views.expired(now),
            both_votes=quorum.both_votes,
            fence_timeout=quorum.rules.fence_timeout if quorum.rules.is_fenced_pair and not quorum.change else 0.0,
            fence_place=self.fencing.announced,
            member_list=self.reconfiguration.in_force,
            wanted=self.reconfiguration.wanted,
            change=quorum.change,
            drained=self.drained,
            escalated=self.escalated,
            successor=election.successor,
        )

    def _outgoing(self, status: Status, now: float) -> list[Envelope]:
        send = [self._envelope(stale.sender, stale.run, stale.sent, now) for stale in self._greetings]
        recipients: list[RemoteMember] = [peer for peer in self.quorum.peers.values() if peer.id in self._answer]
        if status != self._status or now >= self._next_beat:
            self._status, self._next_beat = status, now + self.quorum.rules.timing.beat
            recipients = list(self.quorum.peers.values())
            if newcomer := self.reconfiguration.newcomer:
                send.append(self._envelope(newcomer.id, newcomer.run, newcomer.sent, now))
        send += [self._envelope(p.id, p.run, p.sent, now, pledge=p.our_pledge, status=status) for p in recipients]
        self._greetings.clear()
        self._answer.clear()
        return send

    def _envelope(
        self,
        member: int,
        echo_run: int,
        echo: float,
        now: float,
        *,
        pledge: float | None = None,
        status: Status | None = None,
        call: Call | None = None,
    ) -> Envelope:
        self._sequence += 1
        left = self.views.waive(now)
        return Envelope(self.me, member, self.run, self._sequence, now, echo_run, echo, pledge, status, call, left)

    def _wake(self, now: float) -> float:
        deadlines = [self._next_beat, self.election.owed_until, self.election.lease_end, *self.views.fences.values()]
        deadlines += [self.fencing.wake, *(peer.lost_at for peer in self.quorum.peers.values())]
        deadlines += [self.quorum.half.check_due] if self.quorum.can_tie else []
        return min(deadline for deadline in deadlines if deadline > now)
