"""All that the status page shows, as one JSON value."""

import os
import time
from collections import Counter, defaultdict
from typing import Any

import gevent

from greenpool.admin import activity
from greenpool.admin.http.cards import Cards
from greenpool.admin.http.health import Health
from greenpool.admin.http.monitor import Monitor, Summary
from greenpool.cluster import status
from greenpool.cluster.context import ClusterContext
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.ipc.reports import ClientReport

FORMAT = 1
_CLIENT_FIELDS = ("id", "user", "database", "application_name", "address", "port", "state", "connected")


def describe(
    cluster: ClusterContext, monitor: Monitor, cards: Cards, health: Health, user: str | None
) -> dict[str, Any]:
    """Only a `user` who has logged in is given the text of statements."""
    # All at once, since each may wait for a worker or a node that hangs.
    asked: list[gevent.Greenlet[..., Any]] = [
        *map(gevent.spawn, (monitor.summary, health.unfit, monitor.activity, cards.classes.get)),
        gevent.spawn(cards.listeners, with_text=user is not None),
        gevent.spawn(status.describe, cluster),
    ]
    summary, unfit, doing, classes, listeners, state = (each.get() for each in asked)
    by_node, loads = _pools_by_node(summary, doing), cluster.shared.workers.loads()
    for each in (state, *state["clusters"]):
        for node in each["nodes"]:
            del node["data_directory"]
            node["connections"] = summary.node_connections.get((each.get("name", DEFAULT_CLUSTER), node["id"]), 0)
    paused = cluster.shared.paused()
    return {
        "format": FORMAT,
        "time": time.time(),
        "user": user,
        "proxy": {
            "host": os.uname().nodename,
            "port": cluster.settings.port,
            "pool_mode": cluster.settings.pool_mode,
            "workers": len(loads),
            "clients": sum(load.clients + load.queued for load in loads),
            "problem": unfit or ("" if summary.complete else "a worker does not answer, so the lists are out of date"),
            "paused": None in paused or sorted(filter(None, paused)),
        },
        "cluster": state,
        "pools": [
            {
                "database": database,
                "user": role,
                "pool_mode": pool.mode,
                "clients": pool.counts["cl_active"] + pool.counts["cl_waiting"],
                "waiting": pool.counts["cl_waiting"],
                "pinned": pool.pinned,
                "servers_active": pool.counts["sv_active"],
                "servers_idle": pool.counts["sv_idle"],
                "longest_wait": pool.longest_wait,
                "nodes": by_node.get((database, role), []),
            }
            for (database, role), pool in summary.pools.items()
        ],
        "waiting": [_client(each) | {"reason": each.wait_reason, "waited": each.waited} for each in summary.waiting],
        "pinned": [_client(each) | {"reason": each.pin} for each in summary.pinned],
        "activity": activity.describe(doing, with_text=user is not None),
        "statements": cards.statements(with_text=user is not None),
        "statement_limits": cards.statement_limits(with_text=user is not None),
        "classes": classes,
        "listeners": listeners,
        "reads": monitor.reads.describe(),
        "history": list(monitor.history),
    }


def _pools_by_node(summary: Summary, doing: activity.Activity) -> dict[tuple[str, str], list[dict[str, Any]]]:
    """An idle connection to one node is of no use to a client that waits for another."""
    counts: defaultdict[tuple[str, str, str, int], Counter[str]] = defaultdict(Counter)
    for (database, role, name, node, state), count in summary.servers.items():
        counts[database, role, name, node][state] += count
    for entry in doing.entries:
        if entry.state == "waiting" and entry.node is not None:
            counts[entry.database or "", entry.role or "", entry.cluster, entry.node]["waiting"] += 1
    pools = defaultdict(list)
    for (database, role, name, node), each in sorted(counts.items()):
        figures = {"servers_active": each["active"], "servers_idle": each["idle"], "waiting": each["waiting"]}
        pools[database, role].append({"cluster": name, "node": node, **figures})
    return pools


def _client(report: ClientReport) -> dict[str, Any]:
    return {name: getattr(report, name) for name in _CLIENT_FIELDS}
