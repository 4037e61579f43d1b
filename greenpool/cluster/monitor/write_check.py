"""Finds out whether a commit through this proxy would return now; and if not, why, and what to do about it."""

import time
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from typing import Any

from greenpool.auth.node_login import NodeLogin
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.failover import advice
from greenpool.cluster.model import synchronous
from greenpool.cluster.model.cluster_state import Cause
from greenpool.cluster.model.observation import NodeError, Refused, Silent
from greenpool.cluster.nodes import queries
from greenpool.cluster.nodes.connections import NodeConnection, NodeLink

_FRESH_SECONDS = 0.25  # for which one answer of the primary serves every caller
_ANSWER_SECONDS = 2.0
_COMMIT_SECONDS = 1.0  # a commit that takes longer is said to wait
_GIVE_UP_SECONDS = 10.0
# Only a commit shows that a connected standby still confirms. This is the one write that needs no table or privilege.
_COMMIT = "SELECT pg_logical_emit_message(true, 'greenpool', ''::text)"
_READ_ONLY_SOURCE = "SELECT source FROM pg_settings WHERE name = 'default_transaction_read_only'"
_FOR_ONE_LOGIN = ("user", "database", "database user")
_STANDBY_STEP = (
    "Start or repair the synchronous standby. To go on without it, change synchronous_standby_names on the primary; "
    "a failover can then lose commits."
)


@dataclass(frozen=True, slots=True)
class WriteStatus:
    state: str  # served, stopped, partial (some databases are paused) or unknown
    reason: str = ""
    next_step: str = ""
    healthy: bool = False  # whether /health/primary answers 200

    def __str__(self) -> str:
        return f"{self.reason}. {self.next_step}".strip() if self.reason else "ok"


SERVED = WriteStatus("served", healthy=True)


def _standby_step(cluster: ClusterContext) -> str:
    if not cluster.state.managed:
        return _STANDBY_STEP
    if cluster.settings.synchronous_mode == "strict":
        return "Start or repair a standby. To go on without one, set synchronous_mode = on and reload."
    return "greenpool goes on without that standby within seconds, if its members have a quorum. If not, see its log."


def _stopped(reason: str, next_step: str) -> WriteStatus:
    return WriteStatus("stopped", reason, next_step)


class WriteCheck:
    """It asks the primary only when someone wants to know, and one question at a time."""

    def __init__(self, cluster: ClusterContext) -> None:
        self._cluster = cluster
        self.stopping = False
        self._probe: _Probe | None = None

    def describe(self) -> dict[str, Any]:
        return asdict(self.verdict())

    def verdict(self) -> WriteStatus:
        if known := self._obstacle():
            return known
        if self._serves_only_entries:
            return self._paused_in_part() or SERVED
        node = self._cluster.shared.view.read().primary
        assert node is not None
        if self._probe is None or not self._probe.is_current(node):
            self._probe = _Probe(self._cluster, node)
        found = self._probe.verdict()
        return self._obstacle() or (self._paused_in_part() if found is SERVED else None) or found

    @property
    def _serves_only_entries(self) -> bool:
        """The loss of one of their clusters is no reason to turn every client away."""
        return not self._cluster.nodes and bool(self._cluster.config.clusters)

    def _obstacle(self) -> WriteStatus | None:
        """What is known without asking."""
        cluster, view = self._cluster, self._cluster.shared.view.read()
        primary = view.node(view.primary)
        if self.stopping:
            return _stopped("greenpool is stopping", "Use another proxy, or start this one again once it has stopped.")
        if not cluster.shared.lease.holds_now():
            step = "Use another member, or bring back this one's contact with the others; `greenpool members` shows it."
            return _stopped("this member has no serving lease", step)
        if None in cluster.shared.paused():
            return _stopped("all databases are paused", "Run RESUME, or `greenpool resume`, when the work is done.")
        if self._serves_only_entries:
            return None
        if view.held:
            return _stopped("a switchover is under way", "Wait for it to end; clients are held meanwhile.")
        if primary is None:
            return _stopped(f"there is no primary: {view.problem}", _no_primary_step(cluster))
        if not primary.usable:
            reason = view.problem or f"the primary, node {primary.id}, does not answer"
            return _stopped(reason, _silence_step(cluster, primary.id) + _last_resort(cluster, primary.id))
        return None

    def _paused_in_part(self) -> WriteStatus | None:
        names = ", ".join(f'"{name}"' for name in sorted(filter(None, self._cluster.shared.paused())))
        step = "Run RESUME when the work is done. Other databases take writes."
        return WriteStatus("partial", f"a PAUSE holds {names}", step, healthy=True) if names else None


def _no_primary_step(cluster: ClusterContext) -> str:
    pending = cluster.state.pending
    if pending is not None and (pending.started or not cluster.problem):
        return "Let the change of primary finish, and do not start the old primary meanwhile. The log shows its steps."
    last = cluster.state.evidence.lost
    if last in cluster.nodes and cluster.state.detachment(last).cause is Cause.OPERATOR:
        seen = cluster.nodes[last].seen
        if seen and not seen.in_recovery and not cluster.nodes[last].objection:
            return f"Node {last}, the last primary, still runs: `greenpool attach {last}` gives it the writes again."
    step = "Put that cause right."
    if last not in cluster.nodes or not cluster.nodes[last].seen:
        step += " If no other node has been promoted, starting the last primary again with its own data loses nothing."
    return step + _last_resort(cluster, last)


def _last_resort(cluster: ClusterContext, primary: int | None) -> str:
    """A further sentence, if another node answers that could take the primary's place."""
    backend = None if primary is None else cluster.settings.backends.get(primary)
    if not cluster.asks_roles or (backend and not backend.allow_failover):
        return ""
    return advice.last_resort(cluster.method, advice.best_replacement(cluster.nodes, primary))


def _silence_step(cluster: ClusterContext, node: int) -> str:
    return f"Check that PostgreSQL runs on {cluster.name(node)}, and that this host can reach it."


class _Probe:
    """One round of questions to the primary. It runs on by itself while its commit waits."""

    def __init__(self, cluster: ClusterContext, node: int) -> None:
        self._cluster, self._node = cluster, node
        self._generation = cluster.nodes[node].generation
        self._deadline = time.monotonic() + _ANSWER_SECONDS
        self._ended: float | None = None
        slow = f"the primary, node {node}, has not answered within {_ANSWER_SECONDS:g} s"
        self._verdict = _stopped(slow, _silence_step(cluster, node))  # as it stands if no more is learnt in time
        self._task = cluster.spawn(self._run)

    def is_current(self, node: int) -> bool:
        same = (node, self._cluster.nodes[node].generation) == (self._node, self._generation)
        return same and (self._ended is None or time.monotonic() < self._ended + _FRESH_SECONDS)

    def verdict(self) -> WriteStatus:
        while not self._task.ready() and time.monotonic() < self._deadline:
            self._task.join(0.05)
        return self._verdict

    def _run(self) -> None:
        try:
            with closing(NodeLink(self._cluster, self._node)) as link:
                self._verdict = self._ask(link)
        except Refused as error:
            self._verdict = self._unknown(error)
        except NodeError as error:
            self._verdict = _stopped(
                f"the primary, node {self._node}, {error}", _silence_step(self._cluster, self._node)
            )
        finally:
            self._ended = time.monotonic()

    def _ask(self, link: NodeLink) -> WriteStatus:
        node, seen = self._node, queries.observe(link)
        if seen.in_recovery:
            step = "If it is being promoted, wait. Otherwise check that pgpool.conf lists the real primary."
            return _stopped(f"node {node} is given the writes, but it is a standby", step)
        if seen.read_only and link.query(_READ_ONLY_SOURCE)[0][0] not in _FOR_ONE_LOGIN:
            step = "Find out why it was set, and turn it off if this node is to take writes."
            return _stopped(f"the primary, node {node}, has default_transaction_read_only = on", step)
        if shortage := synchronous.shortage(seen):
            return _stopped(f"the primary, node {node}, {shortage}", _standby_step(self._cluster))
        return self._commit(link) if seen.confirmations and seen.waits else SERVED

    def _commit(self, link: NodeLink) -> WriteStatus:
        cluster, node = self._cluster, self._node
        with NodeConnection(cluster, node, NodeLogin.for_roles(cluster.settings, node)) as session:
            pid = session.value("SELECT pg_backend_pid()")
            reason = f"commits on the primary, node {node}, wait for a synchronous standby that does not confirm them"
            self._verdict = _stopped(reason, _standby_step(cluster))
            self._deadline = time.monotonic() + _COMMIT_SECONDS
            try:
                session.query(_COMMIT, timeout=_GIVE_UP_SECONDS)
            except Silent as error:
                if not error.hung:
                    raise
                with suppress(NodeError):  # a backend that waits for a standby does not notice that we have gone
                    link.query("SELECT pg_terminate_backend($1)", pid or 0)
                return self._verdict
        return SERVED

    def _unknown(self, error: Refused) -> WriteStatus:
        """A proxy for one server needs no role for checks, and is not unhealthy for want of one."""
        settings = self._cluster.settings
        needed = (
            self._cluster.asks_roles or settings.sr_check_user or settings.for_node("health_check_user", self._node)
        )
        step = "Set sr_check_user, and sr_check_password or its entry in pool_passwd, to a role that may log in."
        if error.sqlstate.startswith("42"):
            step = "Grant that to the role of sr_check_user."
        elif not error.lasting:
            step = "The server's log may say more."
        healthy = not (needed and error.sqlstate[:2] in ("28", "3D"))
        return WriteStatus("unknown", f"node {self._node} {error}", step, healthy)
