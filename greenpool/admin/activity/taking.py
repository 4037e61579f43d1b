"""Asks the workers about their clients, and the nodes about their locks. Whoever does not answer is left out."""

import time
from collections import defaultdict
from collections.abc import Sequence

import gevent

from greenpool.admin.activity.blockers import Place, ServerProcess, join, read_backends
from greenpool.admin.activity.entry import Activity
from greenpool.auth.client import Row
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.errors import PgError, UserError
from greenpool.ipc.bus import CONTROL, Bus, BusError
from greenpool.ipc.reports import ActivityReport, ClientReport, ServerReport, address_text, application_text

_WORKER_SECONDS = 2.0
_NODE_SECONDS = 3.0  # a little more than the process that asks the node allows it


def take_activity(bus: Bus, busy_only: bool = False, running_for: float = 0.0) -> Activity:
    """A node is asked only if a statement has been running on it for that many seconds."""
    before, problems = _ask_workers(bus, busy_only)
    running: defaultdict[Place, list[ActivityReport]] = defaultdict(list)
    for each in before:
        in_request = each.state == "active" and each.state_seconds > 0  # a replication connection has no such time
        if in_request and each.node is not None and each.backend_pid and each.state_seconds >= running_for:
            running[each.cluster, each.node].append(each)
    asked = {place: gevent.spawn(_ask_node, bus, place, reports) for place, reports in running.items()}
    nodes = {}
    for (cluster, node), asking in asked.items():
        if isinstance(answer := asking.get(), str):
            name = f"node {node}" if cluster == DEFAULT_CLUSTER else f"node {node} of the cluster {cluster}"
            problems.append(f"the locks on {name} are not known, since {answer}")
        else:
            nodes[cluster, node] = answer
    after = before
    if any(backend.entry.wait for backends in nodes.values() for backend in backends.values()):
        after, later = _ask_workers(bus, busy_only)
        problems += [problem for problem in later if problem not in problems]
    return Activity(join(before, nodes, after), problems)


def _ask_workers(bus: Bus, busy_only: bool) -> tuple[list[ActivityReport], list[str]]:
    answers, failures = bus.gather_some("activity", busy_only, timeout=_WORKER_SECONDS)
    reports, problems = [report for part in answers.values() for report in part], []
    for worker, error in failures.items():
        try:
            if "does not take the message" not in str(error):
                raise BusError(str(error))
            reports += _of_older_worker(
                *(bus.call(worker, each, timeout=_WORKER_SECONDS) for each in ("clients", "servers"))
            )
        except BusError:
            problems.append(f"worker {worker} does not answer, so its clients are missing")
    return reports, problems


def _of_older_worker(clients: Sequence[ClientReport], servers: Sequence[ServerReport]) -> list[ActivityReport]:
    """One that an online restart has left with its last clients may give only what SHOW CLIENTS needs."""
    by_id, reports = {server.id: server for server in servers}, []
    for client in clients:
        server = by_id.get(client.server or -1)
        reports.append(
            ActivityReport(
                *(client.id, client.worker, client.user, client.database, client.pool_user, client.database),
                cluster=server.cluster if server else "",
                application=application_text(client.application_name),
                address=address_text("" if client.address == "unix" else client.address, client.port),
                state=client.state,
                state_seconds=max(time.time() - client.last_request, 0.0),
                node=server.node if server else None,
                backend_pid=server.backend_pid if server else None,
                pin=client.pin,
                wait="other" if client.wait_reason else "",
                waits_for=client.wait_reason,
                wait_seconds=client.waited,
            )
        )
    return reports


def _ask_node(bus: Bus, place: Place, running: Sequence[ActivityReport]) -> dict[int, ServerProcess] | str:
    """Its backends, or why they are not known."""
    cluster, node = place
    pids, longest = [each.backend_pid for each in running], max(running, key=lambda each: each.state_seconds)
    rows: list[Row]
    try:
        try:
            rows = bus.call(CONTROL, "locks", cluster, node, pids, timeout=_NODE_SECONDS)
        except PgError:  # a site that came from PgBouncer often has no role for greenpool itself
            rows = bus.call(longest.worker, "locks", longest.id, node, pids, timeout=_NODE_SECONDS)
    except UserError as error:
        return str(error)
    return read_backends(place, rows)
