"""What the leader does about each survey: follow a change of roles, put false primaries out, take nodes back."""

import time
from dataclasses import replace

import gevent

from greenpool.cluster import lineage
from greenpool.cluster.failover import Failover
from greenpool.cluster.lineage import Fault
from greenpool.cluster.observation import Picture
from greenpool.cluster.operations import Operations
from greenpool.cluster.record import Basis, Cause
from greenpool.cluster.state import Cluster
from greenpool.cluster.steering import Steering

_REPOINT_INTERVAL = 5.0


class Steward:
    def __init__(self, cluster: Cluster, failover: Failover, steering: Steering, operations: Operations) -> None:
        self._cluster, self._failover, self._steering = cluster, failover, steering
        self._admit, self._take_up = operations.admit, operations.take_up
        self._unsealed = 0  # the epoch in which it was last tried
        self._floor = 0  # the primary's position when a synchronous standby was found to have left
        self._taken_back: dict[int, float] = {}
        self._repointed: dict[int, float] = {}

    def act(self, picture: Picture) -> None:
        """Does one thing at most: after a change the picture is out of date, and a new one is taken at once."""
        cluster, record = self._cluster, self._cluster.record
        if self._failover.promoting.locked() or cluster.changing:
            return
        if record.pending:  # its owner lost the lead, or the quorum, for a moment
            cluster.spawn(self._take_up)
            return
        self._steering.review(picture.seen)
        for step in (self._review_primary, self._note_synchronous, self._police, self._take_back):
            if cluster.record is record and (cluster.asks_roles or step == self._take_back):
                step(picture)

    def _review_primary(self, picture: Picture) -> None:
        cluster, record, settings = self._cluster, self._cluster.record, self._cluster.settings
        picture = cluster.credible(picture)
        follow = settings.failover_method == "follow"
        yields = follow or (settings.detach_false_primary and lineage.deserted(record, picture))
        choice = lineage.review_primary(record, picture, cluster.nodes if follow else record.attached, yields)
        if choice.node is None:
            cluster.problem = choice.reason
        cluster.change(lambda now: now.led_by(choice.node, choice.basis, picture.seen) if now is record else now)
        if cluster.record.primary is None:
            cluster.publish()
            cluster.tell_primary()

    def _note_synchronous(self, picture: Picture) -> None:
        """One that has left may still be alone in holding some commits, until another has got that far."""
        cluster, record = self._cluster, self._cluster.record
        if record.primary not in picture.primaries() or cluster.settings.failover_method != "builtin":
            return
        primary = picture.seen[record.primary]
        nodes = frozenset(node for node, each in cluster.nodes.items() if each.sender.sync_state in ("sync", "quorum"))
        left = record.synchronous - nodes if primary.confirmations else frozenset()
        self._floor = (self._floor or primary.position or 0) if left else 0
        if left and not any(seen.held >= self._floor for node, seen in picture.standbys().items() if node in nodes):
            if nodes:
                gevent.spawn_later(0.5, cluster.survey_due.set)
            nodes |= left
        noted = replace(record, synchronous=nodes, confirmations=primary.confirmations)
        cluster.change(lambda now: noted if now is record else now)

    def _police(self, picture: Picture) -> None:
        cluster, record, settings = self._cluster, self._cluster.record, self._cluster.settings
        if record.primary not in picture.primaries() or record.basis is not Basis.ASKED:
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
            elif node not in record.attached:
                # We have seen it and kept to our primary, so its timeline must not win at the next start.
                if objection.fault is Fault.RIVAL and settings.failover_method != "follow":
                    cluster.change(lambda now, node=node: now.fence(node) if now is record else now)  # type: ignore[misc]
            elif settings.backends[node].allow_failover and (
                settings.detach_false_primary or settings.failover_method != "command"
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
        if cluster.settings.failover_method == "builtin" and wanted and now >= self._repointed.get(node, 0):
            self._repointed[node] = now + _REPOINT_INTERVAL
            cluster.spawn(self._steering.repoint, node, cluster.record.primary)

    def _take_back(self, picture: Picture) -> None:
        cluster, settings, now = self._cluster, self._cluster.settings, time.monotonic()
        for node, seen in sorted(picture.seen.items()):
            if node in cluster.record.attached or cluster.nodes[node].objection:
                continue
            if cluster.asks_roles and not seen.in_recovery:
                continue
            if settings.failover_method == "follow" and cluster.cause_of_absence(node) is not Cause.OPERATOR:
                self._admit(node)
                return
            streams = seen.streaming and cluster.record.primary is not None
            if settings.auto_failback and streams and now >= self._taken_back.get(node, 0):
                self._taken_back[node] = now + settings.auto_failback_interval
                cluster.events.tell(f"{cluster.name(node)} is streaming again, and auto_failback is on")
                self._admit(node)
                return
