"""The record that an instance starts with, from what was saved and what the nodes say. No I/O."""

from collections.abc import Collection
from dataclasses import replace

from greenpool.cluster.model import safety, timelines
from greenpool.cluster.model.cluster_state import Absence, Basis, Cause, ClusterState
from greenpool.cluster.model.observation import Picture
from greenpool.config import Settings


def recall(settings: Settings, saved: ClusterState | None, down: Collection[int] | None) -> ClusterState:
    """`down` is what pgpool_status says, which operators edit; None if it is gone or -D was given.

    Even then the database's identity and timeline are kept: many start with -D every time.
    """
    saved = saved or ClusterState()
    nodes = frozenset(settings.backends)
    if down is None:
        return ClusterState(epoch=saved.epoch, attached=nodes, system_id=saved.system_id, timeline=saved.timeline)
    attached = nodes - frozenset(down) or nodes
    listed = Absence(Cause.NEW, "pgpool_status lists it as down")
    pending, primary = saved.pending, saved.primary
    if pending and not pending.planned and not pending.started and pending.old in attached:
        primary, pending = pending.old, None
    return replace(
        safety.unwatched(saved.only(nodes)),
        primary=primary if primary in attached else None,
        attached=attached,
        absent={node: saved.absent.get(node, listed) for node in nodes - attached},
        pending=pending,
    )


def forget_lost_history(settings: Settings, record: ClusterState, picture: Picture) -> ClusterState:
    """If every node answers and none knows the history that we remember, those servers have been replaced."""
    if len(picture.seen) < len(settings.backends) or not record.system_id:
        return record
    family = [seen for seen in picture.seen.values() if seen.system_id == record.system_id]
    if any(seen.timeline >= record.timeline or not seen.timeline_exact for seen in family):
        return record
    return record.without_history()


def settle(settings: Settings, record: ClusterState, picture: Picture) -> tuple[ClusterState, str]:
    """Choose the primary, and detach the nodes that do not belong with it. Also returns why there is no primary."""
    record = forget_lost_history(settings, record, picture)
    if record.pending:
        return record, ""
    if record.basis is Basis.ASSUMED:
        record = replace(record, primary=None)
    eligible = settings.backends if settings.failover_method == "follow" else record.attached
    choice = timelines.review_primary(record, picture, eligible, yields=True)
    record = record.led_by(choice.node, choice.basis, picture.seen)
    for node in sorted(record.attached & picture.seen.keys() - {record.primary}):
        objection = timelines.objection_to(node, record, picture)
        if objection is None and picture.seen[node].in_recovery:
            record = record.attach(node)  # which lifts its fence
        elif objection and settings.backends[node].allow_failover:
            record = record.detach([node], Cause.REFUSED, objection.explain(settings))
    return record, choice.reason if choice.node is None else ""
