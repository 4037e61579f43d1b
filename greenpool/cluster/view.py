"""Makes the view that workers route by, from the cluster's state and this proxy's findings."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from greenpool.cluster.model import timelines
from greenpool.cluster.model.cluster_state import Basis, ClusterState
from greenpool.cluster.model.health import NodeHealth, serving_primary
from greenpool.cluster.model.lag import Lag
from greenpool.config import Settings
from greenpool.ipc.view import ClusterView, NodeView


def build_view(
    settings: Settings,
    state: ClusterState,
    nodes: Mapping[int, NodeHealth],
    old: ClusterView,
    why_no_primary: Callable[[], str],
    logins_held: bool,
) -> ClusterView:
    primary = serving_primary(settings, state, nodes)
    problem = why_no_primary() if primary is None else ""
    if primary is not None and not nodes[primary].reachable:
        problem = f"the primary, node {primary}, {nodes[primary].silence}"
    return ClusterView(
        epoch=state.epoch,
        primary=primary,
        nodes=tuple(_node_view(settings, state, node, nodes[node], primary, old.node(node)) for node in sorted(nodes)),
        held=state.held,
        logins_held=logins_held,
        balancing=state.basis is not Basis.ASSUMED and settings.backend_clustering_mode != "raw",
        problem=problem,
        shows_wal=state.timeline > 0,
    )


def _node_view(
    settings: Settings, state: ClusterState, node: int, health: NodeHealth, primary: int | None, old: NodeView | None
) -> NodeView:
    streaming = settings.backend_clustering_mode == "streaming_replication"
    role = (("replica", "main"), ("standby", "primary"))[streaming][node == primary]
    status = "quarantine" if health.reported and settings.use_watchdog else "up"
    if node not in state.attached:
        status = "down"
    if not health.changed or (old and (old.status, old.role) != (status, role)):
        health.changed = time.time()
    pg_role = "unknown" if not health.seen else "standby" if health.seen.in_recovery else "primary"
    by_time = bool(settings.delay_threshold_by_time) and node != primary
    lag = Lag() if node == primary else health.lag
    rival = node in state.fenced and pg_role == "primary"
    doubtful = timelines.asks_roles(settings) and (not health.compared or health.objection is not None or rival)
    return NodeView(
        id=node,
        host=settings.backends[node].host,
        port=settings.backends[node].port,
        status=status,
        role=role,
        address=health.address,
        reachable=health.reachable,
        generation=health.generation,
        lagging=node != primary and (doubtful or bool(health.excess)),
        delay=round(lag.seconds * 1e6) if by_time else lag.bytes,
        delay_is_time=by_time,
        pg_status={True: "up", False: "down", None: "unknown"}[health.answers],
        pg_role=pg_role if streaming else role,
        replication_state=health.sender.state,
        replication_sync_state=health.sender.sync_state,
        last_status_change=health.changed,
    )


def primary_epoch(view: ClusterView) -> tuple[int, int] | None:
    """It changes whenever the server that takes writes may be another one, or may have lost some."""
    primary = view.node(view.primary)
    return (primary.id, primary.generation) if primary and primary.usable else None


def without_lag(view: ClusterView) -> ClusterView:
    """The view less the figures that change at every check, for which workers need not be woken."""
    return replace(view, nodes=tuple(replace(node, delay=0) for node in view.nodes))
