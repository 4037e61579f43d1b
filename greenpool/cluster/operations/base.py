"""What the operations share: the checks before one, its forecast, and the operator's consent to a loss."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import gevent

from greenpool.cluster.executor import Executor
from greenpool.cluster.failover import requests
from greenpool.cluster.failover.forecast import Forecast, Situation
from greenpool.cluster.model import timelines
from greenpool.cluster.model.cluster_state import Basis, Cause, ClusterState
from greenpool.cluster.model.observation import Poll
from greenpool.cluster.model.timelines import Mismatch
from greenpool.cluster.nodes import queries
from greenpool.cluster.nodes.node_admin import wait_for
from greenpool.errors import UserError

NEEDS_ROLES = "needs streaming replication, two nodes or more, and no ALWAYS_PRIMARY flag"
_CATCH_UP_PATIENCE = 2.0


class Operation:
    name: str  # as on the command line
    forecast: Callable[[int, Situation], Forecast]
    has_force = False

    def __init__(self, executor: Executor, check_replication: Callable[[], object]) -> None:
        self._executor, self._check_replication = executor, check_replication
        self._cluster, self._links, self._admin = executor.cluster, executor.links, executor.admin

    def preview(self, node: int) -> str:
        """What the operation would do, with nothing done."""
        self._require_possible(node)
        try:
            foreseen, condition = self._rehearse(node, force=False), ""
        except UserError as refusal:
            if not self.has_force:
                raise
            foreseen = self._rehearse(node, force=True)
            condition = f"{str(refusal).rstrip('.')}. Only with --force, "
        return condition + foreseen.effect + (f". Commits may be lost: {foreseen.loss}" if foreseen.loss else "")

    def _require_possible(self, node: int) -> None:
        self._cluster.require_node(node)

    def _rehearse(self, node: int, force: bool) -> Forecast:
        """Raises the UserError that the operation would raise although a loss is accepted."""
        return self._foresee(node)

    def _poll(self, node: int, awaited: list[int] | None = None) -> Poll:
        """For the forecast. It waits for `awaited`, or else for every attached node that is thought to answer."""
        cluster = self._cluster
        if not cluster.asks_roles:
            return Poll()
        attached = [other for other in cluster.state.attached if cluster.nodes[other].reachable]
        answering = [other for other, each in cluster.nodes.items() if each.seen or other == node]
        return queries.observe_all(self._links, awaited or attached, answering)

    def _foresee(self, node: int) -> Forecast:
        """A standby of a busy primary always lacks a little, so it gets a moment to reach where the primary is now."""
        cluster, deadline, poll = self._cluster, time.monotonic() + _CATCH_UP_PATIENCE, self._poll(node)
        while True:
            now = Situation(cluster.settings, cluster.state, poll, cluster.last_position)
            foreseen = self.forecast(node, now)
            if not foreseen.loss or foreseen.successor is None or now.end is None or time.monotonic() >= deadline:
                return foreseen
            gevent.sleep(0.05)
            poll = replace(poll, seen={**poll.seen, **queries.observe_all(self._links, poll.standbys()).seen})

    def _consent(self, node: int, accept_loss: bool) -> Forecast:
        """Raises UserError if the operation may lose commits, and the operator has not accepted that."""
        foreseen = self._foresee(node)
        if foreseen.loss and not accept_loss:
            raise UserError(
                f"nothing was done, because commits may be lost: {foreseen.loss}. "
                f"To accept that, run `greenpool {self.name} {node} --accept-loss`: {foreseen.effect}."
            )
        if foreseen.loss:
            self._cluster.events.tell(f"an operator has accepted a loss of commits: {foreseen.loss}", logging.WARNING)
        return foreseen

    def _require_no_promotion(self) -> None:
        """Refuse to name a primary while another node may be becoming one."""
        pending = self._cluster.state.pending
        if pending and (pending.planned or (pending.started and pending.candidate is not None)):
            raise UserError(f"node {pending.candidate} is being promoted; try again when that is over")
        if pending and self._executor.command_running:
            raise UserError("failover_command is still running; try again when it has ended")

    def _require_replaceable(self) -> None:
        primary = self._cluster.state.primary
        if primary is not None and not self._cluster.settings.backends[primary].allow_failover:
            raise UserError(f"node {primary} cannot be replaced: it has the flag DISALLOW_TO_FAILOVER")

    @contextmanager
    def _without_clients(self, wanted: bool) -> Iterator[None]:
        if not wanted:
            yield
            return
        peers, limit = self._cluster.peers, self._cluster.settings.recovery_timeout
        try:
            peers.ask_all("hold_logins", limit + 10)
            self._cluster.events.tell(f"new clients wait until the present ones have left, for up to {limit} s")
            deadline = time.monotonic() + limit
            while clients := sum(peers.ask_all("remaining_clients")):
                if time.monotonic() >= deadline:
                    raise UserError(
                        f"nothing was done: after recovery_timeout, clients were still connected ({clients})"
                    )
                gevent.sleep(0.1)
            yield
        finally:
            with suppress(UserError):  # a hold ends by itself too
                peers.ask_all("hold_logins", 0)

    def _promote_standby(self, node: int, lossless: bool) -> str:
        cluster = self._cluster
        self._executor.run(requests.promote_standby, node, lossless)
        wait_for(lambda: not cluster.state.pending, time.monotonic() + cluster.settings.recovery_timeout)
        if cluster.state.primary != node:
            raise UserError(f"node {node} has not become the primary: {cluster.problem or 'see the log'}")
        return f"node {node} is the primary"

    def _revert_if_outdated(self, node: int, poll: Poll) -> None:
        """Go back to an old primary's history. Other nodes may hold the abandoned one, which must not win later."""
        cluster, seen = self._cluster, poll.primaries().get(node)
        objection = seen and timelines.objection_to(node, replace(cluster.state, primary=None), poll)
        if not seen or not objection or objection.mismatch is not Mismatch.OTHER_PRIMARY:
            return
        following = {n for n, other in poll.standbys().items() if other.follows == node and other.is_on(seen.timeline)}
        others = cluster.nodes.keys() - following - {node}

        def edit(state: ClusterState) -> ClusterState:
            reason = f"an operator went back to node {node}, an old primary"
            state = state.without_history().detach(others, Cause.REPLACED, reason).fence(*others)
            return state.with_primary(node, Basis.ASKED, poll.seen)

        cluster.renew(node)
        cluster.change(edit)
