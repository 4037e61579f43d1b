"""failover_method = builtin: greenpool chooses a standby and promotes it by SQL, until there is a primary.

model/safety.py has the rules on what a promotion may lose.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from greenpool.cluster.failover import advice, primary
from greenpool.cluster.failover.actions import (
    Commit,
    GatherStandbys,
    Log,
    PollNodes,
    Promote,
    ReadSynchrony,
    ReadWalEnd,
    Repoint,
    ReportNoPrimary,
    RequireAlterSystem,
    RequirePrivileges,
    ResetReadOnly,
    SendWal,
    SetReadOnly,
    SetSynchronous,
    SettlePrimary,
    Steps,
    Wait,
)
from greenpool.cluster.failover.base import FailoverMethod
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.model import reattach, safety, standby_names, timelines
from greenpool.cluster.model.cluster_state import Cause, ClusterState, Promotion
from greenpool.cluster.model.observation import NodeError, Poll, Refused, Silent, Synchrony, WalEnd, blaming
from greenpool.cluster.model.timelines import Selection
from greenpool.errors import UserError

_SLOW_PROMOTION = 10.0  # seconds until one is reported
_LOADING_SECONDS = 3.0  # for a standby to act on a new setting
_STILLNESS = 0.05  # for how long the standbys must have received nothing


class BuiltinMethod(FailoverMethod):
    promotes = repoints = True
    commands = ("fence_command",)

    def __init__(self, context: DecisionContext, find: Callable[[DecisionContext], FailoverMethod]) -> None:
        super().__init__(context, find)
        self._fenced = False
        self._delayed = False  # time has passed since the primary was found to have failed
        self._readings = safety.Readings()
        self._last_end = 0  # of the old primary's WAL, when it last answered
        self._sent = 0  # how far it has been made to send that WAL
        self._gathered: set[int] = set()  # the standbys that have been pointed away from it

    def replace_primary(self, pending: Promotion, inherited: bool) -> Steps[None]:
        context, began, self._delayed = self.context, self.context.now, inherited
        if not context.asks_roles:  # a reload has left nothing to choose
            yield from primary.await_new_primary(self, pending)
            return
        while context.failover:
            try:
                yield from self._attempt()
            except UserError as error:
                self._delayed = True
                if (stuck := context.failover) and not (yield from primary.take_old_primary_back(self, stuck)):
                    ways = advice.stuck_failover(type(self), context.state, stuck)
                    yield ReportNoPrimary(f"{error}. {ways}".rstrip(". "))
                    yield Wait(str(error), max(primary.pause_after(context.now - began), 0.2))
        if self._gathered and pending.old is not None and context.state.primary == pending.old:
            yield Repoint("it stays the primary", pending.old, sorted(self._gathered))

    def _limits(self, pending: Promotion) -> safety.Limits:
        settings = self.context.settings
        return safety.Limits.of(settings, pending.lossless, self.keeps_synchrony(settings))

    def _attempt(self) -> Steps[None]:
        """From a fresh poll, as far as it is safe to go. Raises UserError if it can get no further for now."""
        context = self.context
        poll = yield primary.poll_live_nodes(context, "a standby is to be chosen")
        yield from self._attach_candidates(poll)
        if (pending := context.failover) is None:
            return
        if promoted := self._already_promoted(pending, poll):
            yield from primary.set_primary(self, promoted, poll, pending.old)
            return
        if primary.is_held_by_pause(context, context.state, pending):
            raise UserError(primary.PAUSED)
        yield from self._take_readings(pending, poll)
        choice = yield from self._choose(pending, poll)
        if choice.node is None:
            raise UserError(choice.reason)
        # When it was we who were cut off, the primary comes back together with its standbys.
        doubtful = self._delayed and pending.candidate is None
        if doubtful and (yield from primary.take_old_primary_back(self, pending, ask=True)):
            return
        if not self._fenced and context.settings.fence_command:
            self._fenced = yield from primary.fence(context, replace(pending, candidate=choice.node))
            self._delayed = not self._fenced
            return  # poll again: the standbys may have received more while the old primary ran
        if pending.candidate is None:
            yield Wait("the old primary may still be sending WAL", _STILLNESS)
            later = yield primary.poll_live_nodes(context, "the standbys must have received nothing meanwhile")
            if moving := safety.still_receiving(poll, later):
                raise UserError(moving)
        with blaming(choice.node):
            yield from self._promote(pending, choice.node, choice.reason, poll)

    def _attach_candidates(self, poll: Poll) -> Steps[None]:
        context = self.context
        for node in sorted(poll.seen.keys() - context.state.attached):
            if reason := reattach.as_candidate(node, context.state, poll):
                yield Log(f"{context.name(node)} {reason}")
                yield Commit(f"node {node} {reason}", partial(ClusterState.attach, node=node))

    def _already_promoted(self, pending: Promotion, poll: Poll) -> Selection | None:
        state = self.context.state
        if pending.started and pending.candidate in poll.primaries().keys() & state.attached:
            return Selection(pending.candidate, "it has been promoted")
        choice = timelines.choose_primary(state, poll, state.attached)
        return None if choice.node is None else choice

    def _take_readings(self, pending: Promotion, poll: Poll) -> Steps[None]:
        """Keep what later polls may not show."""
        context, end, old = self.context, None, pending.old
        if pending.lossless and old is not None and old in context.health:
            seen = poll.seen.get(old) or context.health[old].seen
            if seen and timelines.is_current_primary(seen, context.state):
                with suppress(NodeError):
                    end = yield from self._read_end(old)
        held = {node: seen.held for node, seen in poll.standbys().items() if not seen.replaying}
        self._readings = safety.Readings({**self._readings.held, **held}, end)

    def _read_end(self, old: int) -> Steps[int]:
        wal: WalEnd = yield ReadWalEnd("clients that reach the old primary directly may have written meanwhile", old)
        self._last_end = wal.end
        if wal.end > max(wal.flushed, self._sent):
            yield SendWal("no standby can have what the old primary has not flushed", old)
            self._sent = (yield ReadWalEnd("sending wrote a record too, which need not be sent", old)).end
        return wal.end

    def _choose(self, pending: Promotion, poll: Poll) -> Steps[Selection]:
        candidate, state = pending.candidate, self.context.state
        if self._last_end > (state.evidence.position or 0):
            state = replace(state, evidence=replace(state.evidence, position=self._last_end))
        limits = self._limits(pending)
        if candidate is not None and candidate in poll.standbys().keys() & state.attached:
            if pending.started:
                return Selection(candidate, "its promotion had begun")
            risk = pending.lossless and safety.risk(candidate, state, poll, limits, self._readings)
            return Selection(None, risk) if risk else Selection(candidate, "an operator chose it")
        choice = safety.choose(state, poll, limits, self._readings, timelines.priorities(self.context.settings))
        if candidate is not None and pending.started:
            abandoned = state.detachment(candidate).cause is Cause.OPERATOR
            # It may be a primary that acknowledges commits, or a standby that confirms the old primary's.
            awaited = choice.node is None or (limits.proof and state.managed)
            if candidate in poll.refusing() or (awaited and not abandoned):
                why = poll.errors.get(candidate, "does not answer")
                return Selection(None, f"node {candidate}, which was being promoted, {why}")
            yield primary.drop_candidate(candidate)
        for node in poll.refusing():  # it may hold more than the others, and a full server soon has room
            if node in state.attached and node not in poll.refusing(lasting=True) and not self._delayed:
                return Selection(None, f"node {node} {poll.errors[node]}")
        return choice

    def _promote(self, pending: Promotion, node: int, reason: str, poll: Poll) -> Steps[None]:
        context = self.context

        def begin(state: ClusterState) -> ClusterState:
            if state.pending is None or node not in state.attached:
                raise UserError(f"node {node} is no longer to be promoted")
            if primary.is_held_by_pause(context, state, state.pending):
                raise UserError(primary.PAUSED)
            begun = replace(state.pending, candidate=node, started=True, proven=proven)
            return replace(state.fence(begun.old), pending=begun)

        yield RequirePrivileges("nothing is changed for a promotion that cannot happen", node)
        yield Log(f"promoting {context.name(node)}: {reason}")
        turned = yield from self._cut_off_old_primary(pending, node, poll)
        proven = pending.proven and pending.candidate == node
        proven = proven or safety.holds_every_commit(node, context.state, poll, self._readings, turned)
        yield Commit("whoever leads next must know that this promotion may have begun", begin, fence=True)
        with suppress(Silent):  # the next poll finds it gone, and another is chosen
            yield from self._promote_and_wait(node, reason)

    def _cut_off_old_primary(self, pending: Promotion, node: int, poll: Poll) -> Steps[set[int]]:
        """Returns the standbys that have left it. With no synchronous standby, it can acknowledge no commit."""
        state = self.context.state
        automatic = pending.candidate != node and state.managed and self._limits(pending).proof
        confirming = state.synchronous - {node} if automatic else frozenset()
        turned: set[int] = set()
        if confirming <= poll.standbys().keys():
            standbys = poll.standbys().keys() & (state.attached | confirming)
            self._gathered |= standbys - {node}
            turned = yield self._gather(node, standbys)
        if left := confirming - turned:
            other = min(left - poll.standbys().keys() or left)
            raise UserError(
                f"node {other} may still confirm the old primary's commits, and has not turned to node {node}"
            )
        return turned

    def _prepare_setting(self, node: int) -> Steps[None]:
        """Once promoted, it must commit at once or, if strict, not alone; whatever setting it has been left with."""
        context, seen = self.context, self.context.health[node].seen
        strict = self.keeps_synchrony(context.settings) and context.settings.synchronous_mode == "strict"
        if seen and not standby_names.is_ours(seen.standby_names) and (seen.confirmations or not strict):
            return
        try:
            found: Synchrony = yield ReadSynchrony("it may have another primary's setting", node)
            ours, blocks = standby_names.is_ours(found.in_file), strict and not found.operators
            if not found.in_recovery or not (ours or blocks):
                return
            if found.forbidden:
                raise Refused(found.forbidden, "42501")
            setting = standby_names.render((), context.state.epoch, found.in_file) if blocks else ""
            yield SetSynchronous("it is about to be the primary", node, found.in_file, setting)
            deadline = context.now + _LOADING_SECONDS
            while (
                blocks and context.now < deadline and not (yield ReadSynchrony("it must have loaded that", node)).loaded
            ):
                yield Wait("its checkpointer is busy", _STILLNESS)
        except Refused as error:
            if strict:
                raise
            if seen:
                hint = "Remove synchronous_standby_names from its postgresql.auto.conf, and reload it."
                yield Log(f"commits on node {node} may wait for ever: it {error}", logging.ERROR, hint)

    def _promote_and_wait(self, node: int, reason: str) -> Steps[None]:
        """However long its replay takes: a promotion cannot be called off."""
        context, began = self.context, self.context.now
        yield from self._prepare_setting(node)
        promoted = yield Promote(reason, node)
        while not promoted and context.observed.leads:
            pending = context.state.pending
            if pending is None or pending.candidate != node or node not in context.state.attached:
                raise Refused("is no longer to be promoted")
            if context.now - began > _SLOW_PROMOTION:
                yield ReportNoPrimary(f"node {node} is still replaying WAL before its promotion")
            try:
                promoted = yield Promote("a server that has restarted meanwhile has forgotten the request", node)
            except Refused:  # the first request may still take effect
                yield Wait(f"node {node} refuses to be asked again", 0.5)
                poll = yield PollNodes("its promotion may have ended", [node])
                if node in poll.errors:  # never as a lasting refusal, which would say that nothing was begun
                    raise Refused(str(poll.errors[node])) from None
                promoted = node in poll.primaries()

    def _gather(self, node: int, standbys: set[int]) -> GatherStandbys:
        reason = "an old primary that still runs must not feed them WAL from beyond where the timelines part"
        return GatherStandbys(reason, node, sorted(standbys - {node}))

    def after_new_primary(self, node: int, old: int | None) -> Steps[None]:
        yield SettlePrimary("it has just been promoted", node)

    def check_switchover(self, new: int, poll: Poll) -> Steps[None]:
        yield RequirePrivileges("it is to be promoted", new)
        for node in sorted(poll.seen.keys() - {new}):
            yield RequireAlterSystem("it is to be made read-only, or repointed", node)

    def prepare_switchover(self, old: int, new: int, deadline: float) -> Steps[None]:
        with blaming(old):
            yield SetReadOnly("clients may reach it without greenpool", old, deadline)
        yield self._gather(new, set(self.context.reachable()) - {old})

    def promote_in_switchover(self, plan: Promotion, new: int) -> Steps[None]:
        try:
            yield from self._promote_and_wait(new, "it has replayed all of the old primary's WAL")
        except NodeError as error:
            if not isinstance(error, Refused) or not error.lasting:
                yield primary.drop_candidate(new)
            raise UserError(f"node {new} {error}") from None
        if not (yield from primary.search(self, plan, primary.SWITCHOVER_GRACE)):
            yield primary.drop_candidate(new)
            raise UserError(f"node {new} was lost during its promotion")

    def undo_switchover(self, old: int) -> Steps[None]:
        try:
            yield ResetReadOnly("it stays the primary", old)
        except NodeError as error:
            hint = "Run ALTER SYSTEM RESET default_transaction_read_only there, and reload it."
            yield Log(f"node {old} may still be read-only: it {error}", logging.ERROR, hint)
        yield Repoint("it stays the primary", old, [node for node in self.context.reachable() if node != old])
