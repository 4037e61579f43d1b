"""The state of the cluster as plain data, for `greenpool status` and the status page."""

import re
from typing import Any

from greenpool import __version__
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.failover import advice
from greenpool.cluster.failover.methods import manages_synchrony
from greenpool.cluster.model import reattach
from greenpool.cluster.model.cluster_state import Cause
from greenpool.errors import UserError
from greenpool.ipc.view import NodeView

_PAST = {"does": "did", "is": "was", "has": "had", "cannot": "could not"}
_EVENTS_OF_EACH = 20


def describe(cluster: ClusterContext) -> dict[str, Any]:
    view, state = cluster.shared.view.read(), cluster.state
    pending = state.pending
    return {
        "version": __version__,
        "mode": cluster.settings.backend_clustering_mode,
        "failover_method": cluster.settings.failover_method,
        "epoch": view.epoch,
        "primary": view.primary,
        "problem": view.problem,
        "system_id": state.system_id or None,
        "timeline": state.timeline or None,
        "primary_position": cluster.last_position or state.evidence.position,
        "synchronous": sorted(state.synchronous),
        "synchronous_mode": cluster.settings.synchronous_mode if manages_synchrony(cluster.settings) else "off",
        "synchronous_state": _synchrony(cluster),
        "balancing": view.balancing,
        "in_progress": pending and ("switchover" if pending.planned else "failover"),
        "promotion": pending and {"node": pending.candidate, "started": pending.started},
        "nodes": [_node(cluster, node) for node in view.nodes],
        "drained": cluster.dcs.drained,
        **_watchdog(cluster),
        "events": cluster.events.recent(),
        **{key: extra() for key, extra in cluster.extras.items()},
    }


def summarise(cluster: ClusterContext) -> dict[str, Any]:
    """For a cluster that entries' hosts form."""
    view = cluster.shared.view.read()
    nodes = [_node(cluster, node) for node in view.nodes]
    if not cluster.asks_roles:  # a lone server takes everything, whatever it is
        nodes = [node | {"role": "server"} for node in nodes]
    return {
        "name": cluster.config.cluster,
        "primary": view.primary,
        "problem": view.problem if view.nodes else "its hosts have yet to be asked",
        "balancing": view.balancing and cluster.asks_roles and cluster.settings.load_balance_mode,
        "nodes": nodes,
        "events": cluster.events.recent()[-_EVENTS_OF_EACH:],
    }


def _synchrony(cluster: ClusterContext) -> str:
    """What a failover could lose, if greenpool is the one to promote."""
    state, settings = cluster.state, cluster.settings
    if not cluster.method.promotes or not cluster.asks_roles:
        return ""
    nodes = " or ".join(f"node {node}" for node in sorted(state.synchronous))
    if state.confirmations and not state.managed:
        return f"by the operator's synchronous_standby_names; {nodes or 'no node'} may confirm commits"
    if state.confirmations and not state.evidence.by_default:
        return f"{nodes}, but synchronous_commit is off or local, so a failover can lose commits"
    if state.confirmations:
        return f"{nodes or 'a standby that has been removed'} has every acknowledged commit"
    if not manages_synchrony(settings):
        return "off, so a failover can lose commits"
    effect = "no failover is automatic" if settings.failover_require_synchronous else "a failover can lose commits"
    return f"no standby, so {effect}"


def _watchdog(cluster: ClusterContext) -> dict[str, Any]:
    try:
        return {"watchdog": cluster.dcs.describe(), "watchdog_problem": ""}
    except UserError as error:
        return {"watchdog": None, "watchdog_problem": str(error)}


def _node(cluster: ClusterContext, node: NodeView) -> dict[str, Any]:
    backend, health = cluster.settings.backends[node.id], cluster.nodes[node.id]
    leads = node.id == cluster.state.primary
    return {
        "id": node.id,
        "host": node.host,
        "port": node.port,
        "address": node.address,
        "data_directory": backend.data_directory,
        "application_name": backend.application_name,
        "replication_host": cluster.settings.for_node("backend_replication_host", node.id) or node.host,
        "weight": backend.weight,
        "allow_failover": backend.allow_failover,
        "status": node.status,
        "role": node.role,
        "pg_status": node.pg_status,
        "pg_role": node.pg_role,
        "serving": node.usable and not node.lagging,
        "takes_reads": takes_reads(cluster, node),
        "replay_stopped": _replay_stopped(cluster, node),
        "fenced": node.id in cluster.state.fenced,
        "rewindable": node.id in cluster.state.rewindable,
        "timeline": (health.seen and health.seen.timeline) or None,
        "lag_bytes": 0 if leads else health.lag.bytes,
        "lag_seconds": 0.0 if leads else round(health.lag.seconds, 6),
        "lag_known": health.seen is not None and _primary_answers(cluster),
        "replication_state": node.replication_state,
        "replication_sync_state": node.replication_sync_state,
        "last_status_change": node.last_status_change,
        "health_checks": health.report.total if health.report else 0,
        "note": _note(cluster, node),
    }


def takes_reads(cluster: ClusterContext, node: NodeView) -> bool:
    """Whether it is a standby that is sound, and that balancing may choose."""
    settings, view = cluster.settings, cluster.shared.view.read()
    redirects = (
        settings.user_redirect_preference_list
        or settings.database_redirect_preference_list
        or settings.app_name_redirect_preference_list
    )
    backend = settings.backends.get(node.id)
    chosen = settings.load_balance_mode and view.balancing and backend and (backend.weight or redirects)
    sound = node.usable and not node.lagging and not _replay_stopped(cluster, node)
    return bool(node.id != view.primary and chosen and sound)


def _replay_stopped(cluster: ClusterContext, node: NodeView) -> bool:
    health = cluster.nodes.get(node.id)
    return bool(health and node.id != cluster.state.primary and node.usable and health.lag.replay_stopped)


def _primary_answers(cluster: ClusterContext) -> bool:
    primary = cluster.state.primary
    return primary is not None and cluster.nodes[primary].reachable and cluster.nodes[primary].seen is not None


def _way_back(cluster: ClusterContext, node: int) -> str:
    """For a node that failed, and answers again."""
    seen = cluster.nodes[node].seen
    if cluster.of_entries:
        return "It returns by itself."
    if cluster.asks_roles and seen and seen.in_recovery:
        if not _primary_answers(cluster):
            return "Bring back the primary first." + advice.last_resort(cluster.method, node)
        if reattach.may_return(node, cluster.state):
            return f"It returns by itself once it streams from the primary, or with `greenpool attach {node}`."
    return f"`greenpool attach {node} --dry-run` says what attaching it would do."


def _note(cluster: ClusterContext, node: NodeView) -> str:
    """Why the node is not serving, or serves old data."""
    health, detachment = cluster.nodes[node.id], cluster.state.detachment(node.id)
    if health.objection and health.seen:
        return cluster.method.explain(health.objection)
    if node.status == "down" and health.seen and detachment.cause is Cause.FAILED:
        cause = re.sub(r"(?<=^it )\w+", lambda verb: _PAST.get(verb[0], verb[0]), detachment.reason)
        return f"it answers again, but was detached because {cause}. {_way_back(cluster, node.id)}"
    if node.status == "down":
        return detachment.reason
    if not node.reachable:
        return f"it {health.silence}"
    if node.lagging:
        return f"it {health.excess or 'has not yet been compared with the primary'}"
    if _replay_stopped(cluster, node):
        return f"it has stopped replaying WAL, and is {health.lag.bytes} bytes behind the primary"
    return ""
