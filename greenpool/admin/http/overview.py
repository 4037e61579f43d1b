"""All that the status page shows, as one JSON value."""

import os
import time
from typing import Any

from greenpool.admin.http.health import Health
from greenpool.admin.http.monitor import Monitor
from greenpool.cluster import status
from greenpool.cluster.context import ClusterContext
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.ipc.reports import ClientReport

FORMAT = 1
_CLIENT_FIELDS = ("id", "user", "database", "application_name", "address", "port", "state", "connected")


def describe(cluster: ClusterContext, monitor: Monitor, health: Health) -> dict[str, Any]:
    summary, unfit, loads = monitor.summary(), health.unfit(), cluster.shared.workers.loads()
    state = status.describe(cluster)
    for each in (state, *state["clusters"]):
        for node in each["nodes"]:
            del node["data_directory"]
            node["connections"] = summary.node_connections.get((each.get("name", DEFAULT_CLUSTER), node["id"]), 0)
    paused = cluster.shared.paused()
    return {
        "format": FORMAT,
        "time": time.time(),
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
                "user": user,
                "pool_mode": pool.mode,
                "clients": pool.counts["cl_active"] + pool.counts["cl_waiting"],
                "waiting": pool.counts["cl_waiting"],
                "pinned": pool.pinned,
                "servers_active": pool.counts["sv_active"],
                "servers_idle": pool.counts["sv_idle"],
                "longest_wait": pool.longest_wait,
            }
            for (database, user), pool in summary.pools.items()
        ],
        "waiting": [_client(each) | {"reason": each.wait_reason, "waited": each.waited} for each in summary.waiting],
        "pinned": [_client(each) | {"reason": each.pin} for each in summary.pinned],
        "reads": monitor.reads.describe(),
        "history": list(monitor.history),
    }


def _client(report: ClientReport) -> dict[str, Any]:
    return {name: getattr(report, name) for name in _CLIENT_FIELDS}
