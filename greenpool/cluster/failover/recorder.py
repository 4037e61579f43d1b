"""Keeps in the state what the safety of a later promotion rests on: the primary's position and synchronous standbys.

The reconciler runs it on each poll while there is a primary. It records the primary's settings, and changes none.
While greenpool keeps synchronous_standby_names itself, keeper.py stores the standbys.
"""

import math
from dataclasses import replace

from greenpool.cluster.failover.actions import Action, ClearWarning, Commit, Log, ScheduleCheck, Steps
from greenpool.cluster.failover.base import FailoverMethod
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.cluster.model import safety, standby_names, synchronous, timelines
from greenpool.cluster.model.cluster_state import ClusterState
from greenpool.cluster.model.observation import Observation, Poll

_POSITION_INTERVAL = 0.5  # each one stored costs every member a write to its disk
_SHORTAGE_GRACE = 2.0  # for the standbys to reach a primary that has just started or been promoted


class Recorder:
    def __init__(self) -> None:
        self._found: tuple[int | None, int, synchronous.Confirmers] | None = None  # with the primary and its timeline
        self._floor = 0  # the primary's position when they were first found
        self._stored_at = -math.inf
        self._short_since = math.inf

    def note(self, method: FailoverMethod, poll: Poll) -> Steps[None]:
        context, state = method.context, method.context.state
        primary = None if state.primary is None else poll.primaries().get(state.primary)
        if primary is None or not timelines.is_current_primary(primary, state):
            self._short_since = math.inf
            return
        ours = standby_names.is_ours(primary.standby_names)
        yield self._check_shortage(context, primary, ours)
        if not method.promotes:
            return
        noted = state
        if not (state.managed or ours):
            noted = yield from self._with_confirmers(context, state, primary, poll)
        if noted.evidence.away_outsiders:  # any that came back are found now
            noted = replace(noted, evidence=replace(noted.evidence, away_outsiders=0))
        if primary.position is not None and context.now >= self._stored_at + _POSITION_INTERVAL:
            noted = safety.with_position(noted, primary.position, context.settings.failover_max_lag)
        if noted != state:
            self._stored_at = context.now
            yield Commit.unless_changed("the primary's position or synchronous standbys have changed", state, noted)

    def _with_confirmers(
        self, context: DecisionContext, state: ClusterState, primary: Observation, poll: Poll
    ) -> Steps[ClusterState]:
        names = {node: backend.application_name for node, backend in context.settings.backends.items()}
        found = synchronous.find_confirmers(state, poll, names)
        if (state.primary, state.timeline, found) != self._found:
            self._found, self._floor = (state.primary, state.timeline, found), primary.position or 0
            if found.outsiders >= found.needed > 0 and context.settings.failover_require_synchronous:
                text = (
                    "commits may be confirmed by a standby that is not a node, so no failover can be shown to be safe"
                )
                yield Log(text, hint="Add it as a node, or turn failover_require_synchronous off.", topic="outsiders")
            else:
                yield ClearWarning("each commit is confirmed by a node, or need not be", "outsiders")
        if synchronous.with_confirmers(state, found, found.needed) == state:
            return state
        standbys = [seen for node, seen in poll.standbys().items() if node in found.nodes]
        caught_up = sum(seen.held >= self._floor and timelines.shares_history(seen, state) for seen in standbys)
        if standbys and not caught_up:
            yield ScheduleCheck("no synchronous standby has caught up yet", 0.5)
        return synchronous.with_confirmers(state, found, caught_up)

    def _check_shortage(self, context: DecisionContext, primary: Observation, ours: bool) -> Action:
        passing = ours and context.settings.synchronous_mode != "strict"  # the keeper sees to it
        shortage = "" if passing else synchronous.shortage(primary)
        self._short_since = min(self._short_since, context.now) if shortage else math.inf
        if not shortage:
            return ClearWarning("the primary has the standbys that its commits wait for", "synchronous", announce=True)
        if context.now < self._short_since + _SHORTAGE_GRACE:
            return ScheduleCheck("the primary lacks synchronous standbys", _SHORTAGE_GRACE)
        other_way = "set synchronous_mode = on" if ours else "lower synchronous_standby_names on the primary"
        hint = f"Bring a standby back, or {other_way}."
        return Log(f"node {context.state.primary} {shortage}", hint=hint, topic="synchronous")
