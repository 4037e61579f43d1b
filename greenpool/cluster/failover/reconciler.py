"""What the leader does about each survey: follow a change of roles, put false primaries out, take nodes back."""

import logging
import time
from dataclasses import replace

from greenpool.cluster.failover.detach import Failover
from greenpool.cluster.model import reattach, safety, timelines
from greenpool.cluster.model.cluster_state import Absence, Basis, Cause
from greenpool.cluster.model.observation import Observation, Picture
from greenpool.cluster.model.timelines import Fault
from greenpool.cluster.monitor.recorder import Recorder
from greenpool.cluster.nodes.node_admin import NodeAdmin
from greenpool.cluster.operations import Operations
from greenpool.cluster.state import Cluster

_REPOINT_INTERVAL = 5.0


class Reconciler:
    def __init__(self, cluster: Cluster, failover: Failover, steering: NodeAdmin, operations: Operations) -> None:
        self._cluster, self._failover, self._steering = cluster, failover, steering
        self._admit, self._take_up = operations.admit, operations.take_up
        self._unsealed = 0  # the epoch in which it was last tried
        self._recorder = Recorder(cluster)
        self._taken_back: dict[int, float] = {}
        self._repointed: dict[int, float] = {}
        self._standbys: dict[int, Observation] = {}  # in the last picture

    def act(self, picture: Picture) -> None:
        """Does one thing at most: after a change the picture is out of date, and a new one is taken at once."""
        cluster, record = self._cluster, self._cluster.record
        self._refuse_restored(picture)
        if self._failover.promoting.locked() or cluster.changing:
            return
        if record.pending:  # its owner lost the lead, or the quorum, for a moment
            cluster.spawn(self._take_up)
            return
        self._steering.review(picture.seen)
        for step in (self._review_primary, self._recorder.note, self._review_fences, self._police, self._take_back):
            if cluster.record.decides_as(record) and (cluster.asks_roles or step == self._take_back):
                step(picture)

    def _refuse_restored(self, picture: Picture) -> None:
        """A failed primary that lacks WAL must stay out even when it has written enough of its own to hide that.

        The standbys' positions are from the look before: in one look, a standby may seem ahead of a busy primary.
        """
        cluster, record = self._cluster, self._cluster.record
        earlier, self._standbys = self._standbys, picture.standbys()
        followed = cluster.settings.failover_method == "follow"
        if record.primary is not None or cluster.paused or cluster.changing or followed:
            return
        for node, seen in picture.primaries().items():
            failed = reattach.may_return(node, record) and cluster.cause_of_absence(node) is Cause.FAILED
            if not failed or record.last_primary not in (None, node) or not timelines.stands(seen, record):
                continue
            if missing := reattach.missing_wal(node, record, Picture({**earlier, node: seen})):
                absence = Absence(Cause.REFUSED, f"it {missing}, as after a restore from a backup")
                refused = replace(record, absent={**record.absent, node: absence})
                cluster.events.tell(f"{cluster.name(node)} stays detached: {absence.reason}", logging.ERROR)
                cluster.change(lambda now, refused=refused: refused if now is record else now)  # type: ignore[misc]
                return

    def _review_primary(self, picture: Picture) -> None:
        cluster, record, settings = self._cluster, self._cluster.record, self._cluster.settings
        picture = cluster.credible(picture)
        follow = settings.failover_method == "follow"
        yields = follow or (settings.detach_false_primary and timelines.deserted(record, picture))
        # A rival that all standbys have gone over to wins, although it was fenced before they did.
        judged = replace(record, fenced=record.fenced - record.attached) if yields else record
        choice = timelines.review_primary(judged, picture, cluster.nodes if follow else record.attached, yields)
        if choice.node is None:
            cluster.problem = choice.reason
        cluster.change(lambda now: now.led_by(choice.node, choice.basis, picture.seen) if now is record else now)
        if cluster.record.primary is None:
            cluster.publish()
            cluster.tell_primary()

    def _review_fences(self, picture: Picture) -> None:
        cluster, record = self._cluster, self._cluster.record
        if cluster.settings.failover_method != "follow":
            reviewed = safety.with_rivals_fenced(record, picture, cluster.paused)
            cluster.change(lambda now: reviewed if now is record else now)

    def _police(self, picture: Picture) -> None:
        cluster, record, settings = self._cluster, self._cluster.record, self._cluster.settings
        if record.primary not in picture.primaries() or record.basis is not Basis.ASKED or cluster.paused:
            return
        if picture.seen[record.primary].read_only and self._unsealed != record.epoch:
            self._unsealed = record.epoch
            cluster.spawn(self._unseal, record.primary)
        for node in picture.seen:
            objection = cluster.nodes[node].objection
            if objection is None or node == record.primary or cluster.record is not record:
                continue
            if objection.fault is Fault.ASTRAY:
                self._repoint(node)
            elif (
                node in record.attached
                and settings.backends[node].allow_failover
                and (settings.detach_false_primary or settings.failover_method != "command")
            ):
                self._failover.detach(node, Cause.REFUSED, objection.explain(settings))

    def _unseal(self, node: int) -> None:
        """A switchover that was cut short may have left it read-only."""
        with self._failover.promoting:
            if self._cluster.settings.failover_method == "builtin" and self._cluster.record.primary == node:
                self._steering.unseal(node)

    def _repoint(self, node: int) -> None:
        cluster, now = self._cluster, time.monotonic()
        wanted = node in cluster.record.attached or cluster.settings.auto_failback
        wanted = wanted or reattach.may_return(node, cluster.record)
        if cluster.settings.failover_method == "builtin" and wanted and now >= self._repointed.get(node, 0):
            self._repointed[node] = now + _REPOINT_INTERVAL
            cluster.spawn(self._steering.repoint, node, cluster.record.primary)

    def _take_back(self, picture: Picture) -> None:
        cluster, record, now = self._cluster, self._cluster.record, time.monotonic()
        for node in sorted(picture.seen.keys() - record.attached):
            if cluster.nodes[node].objection:
                continue
            if cluster.asks_roles and node in picture.primaries():
                if cluster.settings.failover_method != "follow" and self._failover.restore(node, picture):
                    return
            elif cluster.settings.failover_method == "follow" and cluster.cause_of_absence(node) is not Cause.OPERATOR:
                self._admit(node)
                return
            elif (reason := self._reason_to_return(node, picture)) and now >= self._taken_back.get(node, 0):
                if node in picture.standbys():
                    self._taken_back[node] = now + cluster.settings.auto_failback_interval
                cluster.events.tell(f"{cluster.name(node)} {reason}")
                self._admit(node)
                return

    def _reason_to_return(self, node: int, picture: Picture) -> str:
        cluster, record, settings = self._cluster, self._cluster.record, self._cluster.settings
        if node in picture.primaries():  # the configuration alone names the primary
            named = timelines.fixed_primary(settings, record.attach(node)) == node
            return reattach.as_primary(node, record, picture, scripted=False) if named else ""
        if settings.failover_method == "builtin" and record.primary is not None and record.primary in picture.errors:
            return reattach.as_candidate(node, record, picture)  # the primary is kept only as the last attached node
        return reattach.as_standby(node, record, picture, cluster.settings.auto_failback)
