"""A planned change of primary, which loses no write and fails no statement. Runs on the leader."""

import logging
import time
from dataclasses import replace

import gevent

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.failover.detach import Failover
from greenpool.cluster.failover.promotion import drop_candidate, promote_and_wait
from greenpool.cluster.model import timelines
from greenpool.cluster.model.cluster_state import Cause, ClusterState, Promotion
from greenpool.cluster.model.observation import NodeError, Refused, Silent
from greenpool.cluster.nodes import queries
from greenpool.cluster.nodes.connections import NodeLinks
from greenpool.cluster.nodes.node_admin import NodeAdmin, wait_for
from greenpool.cluster.nodes.scripts import ShellCommand
from greenpool.errors import UserError

_SCRIPT_GRACE = 2.0  # for a promotion to show after a command that failed all the same


class Switchover:
    def __init__(self, cluster: ClusterContext, links: NodeLinks, admin: NodeAdmin, failover: Failover) -> None:
        self._cluster, self._links, self._admin, self._failover = cluster, links, admin, failover

    @property
    def _builtin(self) -> bool:
        return self._cluster.settings.failover_method == "builtin"

    def _deadline(self) -> float:
        return time.monotonic() + self._cluster.settings.switchover_timeout

    def run(self, target: int | None) -> int:
        """Returns the new primary. After a UserError, the old one serves again."""
        cluster = self._cluster
        if cluster.state.pending or not self._failover.promoting.acquire(blocking=False):
            raise UserError("a failover or switchover is already under way")
        try:
            old, new = self._plan(target)
            cluster.events.tell(f"switching over from node {old} to node {new}")
            self._catch_up(old, new, self._deadline())  # most of the way, while no client is kept waiting
            self._switch(Promotion(old, new, planned=True), old, new)
            return new
        except UserError as error:
            cluster.events.tell(f"the switchover was given up: {error}", logging.WARNING)
            serving = "" if cluster.state.primary is None else f"; node {cluster.state.primary} is still the primary"
            raise UserError(f"{error}{serving}") from None
        finally:
            self._failover.promoting.release()

    def _plan(self, target: int | None) -> tuple[int, int]:
        cluster, state = self._cluster, self._cluster.state
        old = state.primary
        if not self._builtin and not self._failover.has_command("failover_command"):
            raise UserError("a switchover needs failover_method = builtin, or a failover_command that promotes")
        if old is None:
            raise UserError(f"there is no primary to switch from: {cluster.why_no_primary()}")
        if not cluster.settings.backends[old].allow_failover:
            raise UserError(f"node {old} has the flag DISALLOW_TO_FAILOVER")
        if target == old or (target is not None and target not in state.attached):
            raise UserError(f"node {target} is {'the primary already' if target == old else 'not attached'}")
        poll = queries.observe_all(self._links, [n for n in state.attached if cluster.nodes[n].reachable])
        new = timelines.choose_successor(state, poll, timelines.Demands()).node if target is None else target
        if new is None:
            raise UserError("no standby can take over")
        for node in (old, new):
            if node not in poll.seen:
                raise UserError(f"node {node} {poll.errors.get(node, 'does not answer')}")
            if objection := timelines.objection_to(node, state, poll):
                raise UserError(f"node {node} {objection.reason}")
        if self._builtin:
            self._admin.require_privileges(new)
            for node in sorted(poll.seen.keys() - {new}):
                self._admin.require_alter_system(node)
        return old, new

    def _switch(self, plan: Promotion, old: int, new: int) -> None:
        cluster = self._cluster
        try:
            cluster.change(lambda state: self._step(state, None, old, pending=plan, held=True), fence=True)
            deadline = self._deadline()
            self._drain(deadline)
            if self._builtin:
                self._seal(old, deadline)
                self._admin.gather_behind(new, self._standbys(old))
            self._catch_up(old, new, deadline)
            cluster.change(lambda state: self._depose(state, plan, old, new))
            self._promote(replace(plan, started=True), new)
        except UserError:
            self._go_back()
            raise

    def _standbys(self, old: int | None) -> list[int]:
        return [node for node in self._cluster.state.attached if node != old and self._cluster.nodes[node].reachable]

    def _step(
        self, state: ClusterState, expected: Promotion | None, old: int, *, pending: Promotion, held: bool
    ) -> ClusterState:
        if state.pending != expected or state.primary != old or pending.candidate not in state.attached:
            raise UserError("a node was detached meanwhile")
        return replace(state, pending=pending, held=held)

    def _depose(self, state: ClusterState, plan: Promotion, old: int, new: int) -> ClusterState:
        state = self._step(state, plan, old, pending=replace(plan, started=True), held=True)
        return state.detach([old], Cause.REPLACED, f"node {new} takes its place in a switchover")

    def _drain(self, deadline: float) -> None:
        def still_open() -> int:
            return int(sum(self._cluster.peers.ask_all("open_transactions")))

        if not wait_for(lambda: not still_open(), deadline):
            raise UserError(f"transactions were still open on the primary after switchover_timeout ({still_open()})")

    def _seal(self, old: int, deadline: float) -> None:
        try:
            self._admin.seal(old, deadline)
        except NodeError as error:
            raise UserError(f"node {old} {error}") from None

    def _catch_up(self, old: int, new: int, deadline: float) -> None:
        node = old
        try:
            end = queries.written(self._links[old]).end
            queries.push_out(self._links[old])
            node = new
            if not wait_for(lambda: queries.replayed(self._links[new])[0] >= end, deadline):
                behind = end - queries.replayed(self._links[new])[0]
                raise UserError(f"node {new} was still {behind} bytes behind after switchover_timeout")
        except NodeError as error:
            raise UserError(f"node {node} {error}") from None

    def _promote(self, plan: Promotion, new: int) -> None:
        failover = self._failover
        if self._builtin:
            try:
                promote_and_wait(self._cluster, self._links, self._admin, new)
            except NodeError as error:
                if not isinstance(error, Refused) or not error.lasting:
                    drop_candidate(self._cluster, new)
                raise UserError(f"node {new} {error}") from None
            if not failover.search(plan, time.monotonic() + _SCRIPT_GRACE):
                drop_candidate(self._cluster, new)
                raise UserError(f"node {new} was lost during its promotion")
            return
        script = failover.script = ShellCommand(self._cluster, "failover_command", failover.values(plan))
        if failover.search(plan, self._deadline(), give_up=lambda: bool(script.status)):
            return
        failed = (script.status or 0) > 0
        script.kill()
        if not failover.search(plan, time.monotonic() + _SCRIPT_GRACE):
            if not failed:  # the promotion may yet happen, and must not win over the writes that are to come
                drop_candidate(self._cluster, new)
            raise UserError(f"failover_command did not promote node {new}")

    def resume(self) -> None:
        """Settle a switchover whose leader has gone: forward if the promotion may have begun, and back if not."""
        with self._failover.promoting:
            self._cluster.await_change()
            plan = self._cluster.state.pending
            if plan is None or not plan.planned:
                return
            try:
                if plan.started and plan.candidate is not None:
                    if not self._failover.search(plan, time.monotonic() + (0 if self._builtin else _SCRIPT_GRACE)):
                        self._promote(plan, plan.candidate)
                    return
            except UserError as error:
                self._cluster.events.tell(f"the switchover was given up: {error}", logging.WARNING)
            self._go_back()

    def _go_back(self) -> None:
        cluster, plan = self._cluster, self._cluster.state.pending
        if plan is None or not plan.planned or plan.old is None or not cluster.dcs.leads:
            return  # the old primary has failed and a failover has taken over, or the next leader sees to it
        old = plan.old
        if self._builtin:
            try:
                self._admin.unseal(old)
            except (Silent, Refused) as error:
                hint = "Run ALTER SYSTEM RESET default_transaction_read_only there, and reload it."
                cluster.events.tell(f"node {old} may still be read-only: it {error}", logging.ERROR, hint)
            gevent.joinall([cluster.spawn(self._admin.repoint, node, old) for node in self._standbys(old)])

        def edit(state: ClusterState) -> ClusterState:
            if state.pending is None or not state.pending.planned:
                return state
            return replace(state.attach(old), primary=old, pending=None, held=False)

        cluster.change(edit)
