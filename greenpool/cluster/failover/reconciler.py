"""What the leader does after each replication check, to bring the state and the servers into line with each other.

It follows a change of roles, records what a later promotion needs, detaches false primaries, and takes nodes back.
"""

import logging
from dataclasses import replace

from greenpool.cluster.failover import primary, switchover
from greenpool.cluster.failover.actions import (
    Commit,
    LockPrimary,
    Log,
    Repoint,
    ReportNoPrimary,
    ResetReadOnly,
    StartProcedure,
    Steps,
    WarnOfAlterSystem,
)
from greenpool.cluster.failover.base import FailoverMethod
from greenpool.cluster.failover.detach import attach, detach
from greenpool.cluster.failover.methods import method_for
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.failover.recorder import Recorder
from greenpool.cluster.model import reattach, safety, timelines
from greenpool.cluster.model.cluster_state import Basis, Cause, Detachment
from greenpool.cluster.model.observation import Observation, Poll
from greenpool.cluster.model.timelines import Mismatch

_REPOINT_INTERVAL = 5.0


def take_over(context: DecisionContext) -> Steps[None]:
    """See to a change of primary that another leader, or an earlier run, left unfinished."""
    yield LockPrimary("a change of primary was left unfinished")
    method = method_for(context)
    if (plan := context.state.pending) and plan.planned:
        yield from switchover.resume(method, plan)
    if pending := context.failover:
        yield from method.replace_primary(pending, inherited=True)


class Reconciler:
    def __init__(self) -> None:
        self._recorder = Recorder()
        self._reset_in_epoch = 0  # when the primary was last told to take writes again
        self._next_return: dict[int, float] = {}
        self._next_repoint: dict[int, float] = {}
        self._standbys: dict[int, Observation] = {}  # in the last poll

    def reconcile(self, context: DecisionContext, poll: Poll, credible: Poll) -> Steps[None]:
        """Makes one change at most: the poll is then out of date, and a new one is taken at once.

        `credible` is the poll without the nodes that claim to be the primary against their manager's word.
        """
        state, method = context.state, method_for(context)
        yield from self._refuse_restored(method, poll)
        if context.observed.locked or context.observed.committing:
            return
        if state.pending:
            yield StartProcedure("its owner lost the lead, or the quorum, for a moment", take_over)
            return
        for node in poll.seen if method.repoints else ():
            yield WarnOfAlterSystem("a failover will need it", node)
        by_role = (
            _review_primary(method, credible),
            self._recorder.note(method, poll),
            _fence_rivals(method, poll),
            self._correct_nodes(method, poll),
        )
        for step in (*(by_role if context.asks_roles else ()), self._take_back(method, poll)):
            if context.state.decides_as(state):
                yield from step

    def _refuse_restored(self, method: FailoverMethod, poll: Poll) -> Steps[None]:
        """A failed primary that lacks WAL must stay out even when it has written enough of its own to hide that.

        The standbys' positions are from the poll before: in one poll, a standby may seem ahead of a busy primary.
        """
        context, state = method.context, method.context.state
        earlier, self._standbys = self._standbys, poll.standbys()
        if state.primary is not None or context.observed.paused or context.observed.committing or method.external:
            return
        for node, seen in poll.primaries().items():
            failed = reattach.may_return(node, state) and state.detachment(node).cause is Cause.FAILED
            if not failed or state.last_primary not in (None, node) or not timelines.is_current_primary(seen, state):
                continue
            if missing := reattach.missing_wal(node, state, Poll({**earlier, node: seen})):
                why = Detachment(Cause.REFUSED, f"it {missing}, as after a restore from a backup")
                yield Log(f"{context.name(node)} stays detached: {why.reason}", logging.ERROR)
                yield Commit.unless_changed(why.reason, state, replace(state, absent={**state.absent, node: why}))
                return

    def _correct_nodes(self, method: FailoverMethod, poll: Poll) -> Steps[None]:
        """Beside a sound primary, repoint the standbys that follow another server, and detach what does not belong."""
        context, state, settings = method.context, method.context.state, method.context.settings
        if state.primary not in poll.primaries() or state.basis is not Basis.ASKED or context.observed.paused:
            return
        if method.promotes and poll.seen[state.primary].read_only and self._reset_in_epoch != state.epoch:
            self._reset_in_epoch = state.epoch
            yield StartProcedure("the primary is read-only", _reset_read_only, (state.primary,))
        detaches = settings.detach_false_primary or method.detaches_false_primary
        for node in poll.seen:
            if node == state.primary or context.state is not state or not (objection := context.health[node].objection):
                continue
            if objection.mismatch is Mismatch.OTHER_UPSTREAM:
                returns = reattach.may_return(node, state) or reattach.awaits_rejoin(node, state)
                wanted = node in state.attached or settings.auto_failback or returns
                if method.repoints and wanted and context.now >= self._next_repoint.get(node, 0):
                    self._next_repoint[node] = context.now + _REPOINT_INTERVAL
                    yield Repoint(f"node {node} {objection.reason}", state.primary, [node], wait=False)
            elif detaches and node in state.attached and settings.backends[node].allow_failover:
                yield from detach(context, node, Cause.REFUSED, method.explain(objection))

    def _take_back(self, method: FailoverMethod, poll: Poll) -> Steps[None]:
        context, state = method.context, method.context.state
        for node in sorted(poll.seen.keys() - state.attached):
            if context.health[node].objection:
                continue
            if context.asks_roles and node in poll.primaries():
                if not method.external and (yield from primary.restore(method, node, poll)):
                    return
            elif method.external and state.detachment(node).cause is not Cause.OPERATOR:
                yield from attach(context, node, "answers again")
                return
            elif method.promotes and (reason := reattach.as_rejoined(node, state, poll)):
                yield Log(f"{context.name(node)} {reason}")
                yield from attach(context, node, reason)
                return
            elif (reason := _reason_to_return(method, node, poll)) and context.now >= self._next_return.get(node, 0):
                if node in poll.standbys():
                    self._next_return[node] = context.now + context.settings.auto_failback_interval
                yield Log(f"{context.name(node)} {reason}")
                yield from attach(context, node, reason)
                return


def _review_primary(method: FailoverMethod, poll: Poll) -> Steps[None]:
    context, state = method.context, method.context.state
    yields = method.external or (context.settings.detach_false_primary and timelines.deserted(state, poll))
    # A rival that all standbys have gone over to wins, although it was fenced before they did.
    judged = replace(state, fenced=state.fenced - state.attached) if yields else state
    choice = timelines.review_primary(judged, poll, context.health if method.external else state.attached, yields)
    if choice.node is None:
        yield ReportNoPrimary(choice.reason)  # first, so that clients have the reason as soon as they lose the primary
    if (reviewed := state.with_primary(choice.node, choice.basis, poll.seen)) != state:
        yield Commit.unless_changed(choice.reason, state, reviewed)


def _fence_rivals(method: FailoverMethod, poll: Poll) -> Steps[None]:
    state = method.context.state
    reviewed = state if method.external else safety.with_rivals_fenced(state, poll, method.context.observed.paused)
    if reviewed != state:
        yield Commit.unless_changed("a second primary has appeared, or is a standby again", state, reviewed)


def _reset_read_only(context: DecisionContext, node: int) -> Steps[None]:
    yield LockPrimary("a switchover makes the primary read-only on purpose")
    if context.state.primary == node:
        yield ResetReadOnly("a switchover that was cut short may have left it so", node)


def _reason_to_return(method: FailoverMethod, node: int, poll: Poll) -> str:
    state, settings = method.context.state, method.context.settings
    if node in poll.primaries():  # the configuration alone names the primary
        named = timelines.fixed_primary(settings, state.attach(node)) == node
        return reattach.as_primary(node, state, poll, scripted=False) if named else ""
    if method.promotes and state.primary is not None and state.primary in poll.errors:
        return reattach.as_candidate(node, state, poll)  # the primary is kept only as the last attached node
    return reattach.as_standby(node, state, poll, settings.auto_failback)
