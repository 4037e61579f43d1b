"""failover_method = builtin: choosing a standby and promoting it, again and again until there is a primary."""

import contextlib
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import gevent

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model import reattach, safety, timelines
from greenpool.cluster.model.cluster_state import Cause, ClusterState, Promotion
from greenpool.cluster.model.observation import NodeError, Poll, Silent
from greenpool.cluster.model.timelines import Selection
from greenpool.cluster.nodes import queries
from greenpool.cluster.nodes.connections import NodeLinks
from greenpool.cluster.nodes.node_admin import POLL, NodeAdmin
from greenpool.cluster.nodes.scripts import FIRST_COMPLAINT
from greenpool.errors import UserError

if TYPE_CHECKING:
    from greenpool.cluster.failover.detach import Failover

PAUSED = "nothing is promoted during a PAUSE"
_STILLNESS = 0.05  # for how long the standbys must have received nothing


def pause_after(seconds: float) -> float:
    """Between looks for a primary: short while clients have only just begun to wait."""
    return 0.05 if seconds < 5 else 0.5


def promote_and_wait(cluster: ClusterContext, links: NodeLinks, admin: NodeAdmin, node: int) -> None:
    """However long its replay takes: a promotion cannot be called off."""
    began = time.monotonic()
    admin.promote(node)
    while cluster.dcs.leads and queries.observe(links[node]).in_recovery:
        waited = time.monotonic() - began
        if waited > FIRST_COMPLAINT:
            cluster.tell_stuck(f"node {node} is still replaying WAL before its promotion")
        gevent.sleep(POLL if waited < 5 else 0.5)


def drop_candidate(cluster: ClusterContext, node: int) -> None:
    """It may come back as a primary, on the very timeline that its replacement is about to take."""

    def edit(record: ClusterState) -> ClusterState:
        record = record.detach([node], Cause.FAILED, "its promotion was begun, and not seen to end").fence(node)
        return replace(record, pending=record.pending and replace(record.pending, candidate=None))

    cluster.change(edit)


class Succession:
    """One failover."""

    def __init__(self, cluster: ClusterContext, links: NodeLinks, admin: NodeAdmin, failover: "Failover") -> None:
        self._cluster, self._links, self._admin, self._failover = cluster, links, admin, failover
        self._fenced = False
        self._delayed = False  # time has passed since the primary was found to have failed
        self._readings = safety.Readings()
        self._last_end = 0  # of the old primary's WAL, when it last answered
        self._pushed = 0  # how far it has been made to send that WAL

    def run(self, inherited: bool) -> None:
        began, self._delayed = time.monotonic(), inherited
        while self._failover.pending():
            try:
                self._step()
            except UserError as error:
                self._delayed = True
                if (pending := self._failover.pending()) and not self._failover.go_back(pending):
                    self._cluster.tell_stuck(f"{error}. {self._failover.advice(pending)}".rstrip(". "))
                    gevent.sleep(max(pause_after(time.monotonic() - began), 0.2))

    def _step(self) -> None:
        """Raises UserError if it can get no further for now."""
        cluster, failover = self._cluster, self._failover
        poll = failover.look()
        self._recall(poll)
        if (pending := failover.pending()) is None:
            return
        if promoted := self._promoted(pending, poll):
            failover.set_primary(promoted, poll, pending.old)
            return
        if failover.is_held_by_pause(pending):
            raise UserError(PAUSED)
        self._read(pending, poll)
        choice = self._choose(pending, poll)
        if choice.node is None:
            raise UserError(choice.reason)
        # When it was we who were cut off, the primary comes back together with its standbys.
        if self._delayed and pending.candidate is None and failover.go_back(pending, ask=True):
            return
        if not self._fenced and cluster.settings.fence_command:
            self._fenced = failover.fence(replace(pending, candidate=choice.node))
            self._delayed = not self._fenced
            return  # look again: the standbys may have received more while the old primary ran
        if pending.candidate is None:
            gevent.sleep(_STILLNESS)
            if moving := safety.still_receiving(poll, failover.look()):
                raise UserError(moving)
        try:
            self._promote(choice.node, choice.reason, poll)
        except NodeError as error:
            raise UserError(f"node {choice.node} {error}") from None

    def _recall(self, poll: Poll) -> None:
        cluster = self._cluster
        for node in sorted(poll.seen.keys() - cluster.state.attached):
            if reason := reattach.as_candidate(node, cluster.state, poll):
                cluster.events.tell(f"{cluster.name(node)} {reason}")
                cluster.change(partial(ClusterState.attach, node=node))

    def _promoted(self, pending: Promotion, poll: Poll) -> Selection | None:
        record = self._cluster.state
        if pending.started and pending.candidate in poll.primaries().keys() & record.attached:
            return Selection(pending.candidate, "it has been promoted")
        choice = timelines.choose_primary(record, poll, record.attached)
        return None if choice.node is None else choice

    def _read(self, pending: Promotion, poll: Poll) -> None:
        """Keep what later looks may not show."""
        held = {node: seen.held for node, seen in poll.standbys().items() if not seen.replaying}
        end, old = None, pending.old
        if pending.lossless and old is not None and old in self._cluster.nodes:
            seen = poll.seen.get(old) or self._cluster.nodes[old].seen
            if seen and timelines.is_current_primary(seen, self._cluster.state):
                with contextlib.suppress(NodeError):
                    end = self._read_end(old)
        self._readings = safety.Readings({**self._readings.held, **held}, end)

    def _read_end(self, old: int) -> int:
        """At every step, since clients that reach the old primary directly may have written meanwhile."""
        link = self._links[old]
        written = queries.written(link)
        self._last_end = written.end
        if written.end > max(written.flushed, self._pushed):  # a push writes a record too, which needs no further push
            queries.push_out(link)
            self._pushed = queries.written(link).end
        return written.end

    def _choose(self, pending: Promotion, poll: Poll) -> Selection:
        candidate, record = pending.candidate, self._cluster.state
        if self._last_end > (record.evidence.position or 0):
            record = replace(record, evidence=replace(record.evidence, position=self._last_end))
        limits = safety.Limits.of(self._cluster.settings, pending.lossless)
        if candidate is not None and candidate in poll.standbys().keys() & record.attached:
            if pending.started:
                return Selection(candidate, "its promotion had begun")
            risk = pending.lossless and safety.risk(candidate, record, poll, limits, self._readings)
            return Selection(None, risk) if risk else Selection(candidate, "an operator chose it")
        choice = safety.choose(record, poll, limits, self._readings)
        if candidate is not None and pending.started:
            abandoned = self._cluster.cause_of_absence(candidate) is Cause.OPERATOR
            if candidate in poll.refusing() or (choice.node is None and not abandoned):
                why = poll.errors.get(candidate, "does not answer")
                return Selection(None, f"node {candidate}, which was being promoted, {why}")
            drop_candidate(self._cluster, candidate)
        for node in poll.refusing():  # it may hold more than the others, and a full server soon has room
            if node in record.attached and node not in poll.refusing(lasting=True) and not self._delayed:
                return Selection(None, f"node {node} {poll.errors[node]}")
        return choice

    def _promote(self, node: int, reason: str, poll: Poll) -> None:
        cluster = self._cluster

        def edit(record: ClusterState) -> ClusterState:
            if record.pending is None or node not in record.attached:
                raise UserError(f"node {node} is no longer to be promoted")
            if self._failover.is_held_by_pause(record.pending):
                raise UserError(PAUSED)
            pending = replace(record.pending, candidate=node, started=True)
            return replace(record.fence(pending.old), pending=pending)

        self._admin.require_privileges(node)
        cluster.events.tell(f"promoting {cluster.name(node)}: {reason}")
        self._admin.gather_behind(node, poll.standbys().keys() & cluster.state.attached)
        cluster.change(edit, fence=True)
        with contextlib.suppress(Silent):  # the next look finds it gone, and another is chosen
            promote_and_wait(cluster, self._links, self._admin, node)
