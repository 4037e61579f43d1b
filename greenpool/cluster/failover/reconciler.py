"""What the leader does about each survey: follow a change of roles, put false primaries out, take nodes back."""

import logging
import time
from dataclasses import replace

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.failover.detach import Failover
from greenpool.cluster.model import reattach, safety, timelines
from greenpool.cluster.model.cluster_state import Basis, Cause, Detachment
from greenpool.cluster.model.observation import Observation, Poll
from greenpool.cluster.model.timelines import Mismatch
from greenpool.cluster.monitor.recorder import Recorder
from greenpool.cluster.nodes.node_admin import NodeAdmin
from greenpool.cluster.operations import Operations

_REPOINT_INTERVAL = 5.0


class Reconciler:
    def __init__(self, cluster: ClusterContext, failover: Failover, admin: NodeAdmin, operations: Operations) -> None:
        self._cluster, self._failover, self._admin = cluster, failover, admin
        self._admit, self._take_up = operations.admit, operations.take_up
        self._unsealed = 0  # the epoch in which it was last tried
        self._recorder = Recorder(cluster)
        self._taken_back: dict[int, float] = {}
        self._repointed: dict[int, float] = {}
        self._standbys: dict[int, Observation] = {}  # in the last poll

    def act(self, poll: Poll) -> None:
        """Does one thing at most: after a change the poll is out of date, and a new one is taken at once."""
        cluster, state = self._cluster, self._cluster.state
        self._refuse_restored(poll)
        if self._failover.promoting.locked() or cluster.changing:
            return
        if state.pending:  # its owner lost the lead, or the quorum, for a moment
            cluster.spawn(self._take_up)
            return
        self._admin.review(poll.seen)
        for step in (self._review_primary, self._recorder.note, self._review_fences, self._police, self._take_back):
            if cluster.state.decides_as(state) and (cluster.asks_roles or step == self._take_back):
                step(poll)

    def _refuse_restored(self, poll: Poll) -> None:
        """A failed primary that lacks WAL must stay out even when it has written enough of its own to hide that.

        The standbys' positions are from the look before: in one look, a standby may seem ahead of a busy primary.
        """
        cluster, state = self._cluster, self._cluster.state
        earlier, self._standbys = self._standbys, poll.standbys()
        followed = cluster.settings.failover_method == "follow"
        if state.primary is not None or cluster.paused or cluster.changing or followed:
            return
        for node, seen in poll.primaries().items():
            failed = reattach.may_return(node, state) and cluster.cause_of_absence(node) is Cause.FAILED
            if not failed or state.last_primary not in (None, node) or not timelines.is_current_primary(seen, state):
                continue
            if missing := reattach.missing_wal(node, state, Poll({**earlier, node: seen})):
                detachment = Detachment(Cause.REFUSED, f"it {missing}, as after a restore from a backup")
                refused = replace(state, absent={**state.absent, node: detachment})
                cluster.events.tell(f"{cluster.name(node)} stays detached: {detachment.reason}", logging.ERROR)
                cluster.change(lambda now, refused=refused: refused if now is state else now)  # type: ignore[misc]
                return

    def _review_primary(self, poll: Poll) -> None:
        cluster, state, settings = self._cluster, self._cluster.state, self._cluster.settings
        poll = cluster.credible(poll)
        follow = settings.failover_method == "follow"
        yields = follow or (settings.detach_false_primary and timelines.deserted(state, poll))
        # A rival that all standbys have gone over to wins, although it was fenced before they did.
        judged = replace(state, fenced=state.fenced - state.attached) if yields else state
        choice = timelines.review_primary(judged, poll, cluster.nodes if follow else state.attached, yields)
        if choice.node is None:
            cluster.problem = choice.reason
        cluster.change(lambda now: now.with_primary(choice.node, choice.basis, poll.seen) if now is state else now)
        if cluster.state.primary is None:
            cluster.publish()
            cluster.tell_primary()

    def _review_fences(self, poll: Poll) -> None:
        cluster, state = self._cluster, self._cluster.state
        if cluster.settings.failover_method != "follow":
            reviewed = safety.with_rivals_fenced(state, poll, cluster.paused)
            cluster.change(lambda now: reviewed if now is state else now)

    def _police(self, poll: Poll) -> None:
        cluster, state, settings = self._cluster, self._cluster.state, self._cluster.settings
        if state.primary not in poll.primaries() or state.basis is not Basis.ASKED or cluster.paused:
            return
        if poll.seen[state.primary].read_only and self._unsealed != state.epoch:
            self._unsealed = state.epoch
            cluster.spawn(self._unseal, state.primary)
        for node in poll.seen:
            objection = cluster.nodes[node].objection
            if objection is None or node == state.primary or cluster.state is not state:
                continue
            if objection.mismatch is Mismatch.OTHER_UPSTREAM:
                self._repoint(node)
            elif (
                node in state.attached
                and settings.backends[node].allow_failover
                and (settings.detach_false_primary or settings.failover_method != "command")
            ):
                self._failover.detach(node, Cause.REFUSED, objection.explain(settings))

    def _unseal(self, node: int) -> None:
        """A switchover that was cut short may have left it read-only."""
        with self._failover.promoting:
            if self._cluster.settings.failover_method == "builtin" and self._cluster.state.primary == node:
                self._admin.unseal(node)

    def _repoint(self, node: int) -> None:
        cluster, now = self._cluster, time.monotonic()
        wanted = node in cluster.state.attached or cluster.settings.auto_failback
        wanted = wanted or reattach.may_return(node, cluster.state)
        if cluster.settings.failover_method == "builtin" and wanted and now >= self._repointed.get(node, 0):
            self._repointed[node] = now + _REPOINT_INTERVAL
            cluster.spawn(self._admin.repoint, node, cluster.state.primary)

    def _take_back(self, poll: Poll) -> None:
        cluster, state, now = self._cluster, self._cluster.state, time.monotonic()
        for node in sorted(poll.seen.keys() - state.attached):
            if cluster.nodes[node].objection:
                continue
            if cluster.asks_roles and node in poll.primaries():
                if cluster.settings.failover_method != "follow" and self._failover.restore(node, poll):
                    return
            elif cluster.settings.failover_method == "follow" and cluster.cause_of_absence(node) is not Cause.OPERATOR:
                self._admit(node)
                return
            elif (reason := self._reason_to_return(node, poll)) and now >= self._taken_back.get(node, 0):
                if node in poll.standbys():
                    self._taken_back[node] = now + cluster.settings.auto_failback_interval
                cluster.events.tell(f"{cluster.name(node)} {reason}")
                self._admit(node)
                return

    def _reason_to_return(self, node: int, poll: Poll) -> str:
        cluster, state, settings = self._cluster, self._cluster.state, self._cluster.settings
        if node in poll.primaries():  # the configuration alone names the primary
            named = timelines.fixed_primary(settings, state.attach(node)) == node
            return reattach.as_primary(node, state, poll, scripted=False) if named else ""
        if settings.failover_method == "builtin" and state.primary is not None and state.primary in poll.errors:
            return reattach.as_candidate(node, state, poll)  # the primary is kept only as the last attached node
        return reattach.as_standby(node, state, poll, cluster.settings.auto_failback)
