"""Detaching nodes, and finding or making a new primary when the old one is among them. Runs on the leader."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

import gevent
import gevent.lock

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.failover.promotion import PAUSED, Succession, pause_after
from greenpool.cluster.model import reattach, safety, timelines
from greenpool.cluster.model.cluster_state import Basis, Cause, ClusterState, Promotion
from greenpool.cluster.model.observation import Poll
from greenpool.cluster.nodes import queries
from greenpool.cluster.nodes.connections import NodeLinks
from greenpool.cluster.nodes.node_admin import NodeAdmin
from greenpool.cluster.nodes.scripts import FIRST_COMPLAINT, ShellCommand, escapes

_PREDECESSOR_GRACE = 5.0  # the command of a leader that has gone may yet promote a node


class Failover:
    def __init__(self, cluster: ClusterContext, links: NodeLinks, admin: NodeAdmin) -> None:
        self._cluster, self._links, self._admin = cluster, links, admin
        self.promoting = gevent.lock.Semaphore()  # held by whoever is changing the primary
        self.script: ShellCommand | None = None  # the failover_command that is to promote a node

    @property
    def _method(self) -> str:
        return self._cluster.settings.failover_method

    def has_command(self, parameter: str) -> bool:
        return self._method == "command" and bool(getattr(self._cluster.settings, parameter))

    def node_failed(self, node: int) -> None:
        cluster = self._cluster
        if node not in cluster.state.attached or not cluster.settings.backends[node].allow_failover:
            return
        if cluster.paused:
            return
        if cluster.state.attached == {node} and not self.has_command("failover_command"):
            cluster.events.warn(("kept", node), f"{cluster.name(node)} stays attached: no node is left to take over")
            return
        self.detach(node, Cause.FAILED, f"it {cluster.nodes[node].silence or 'does not answer the other members'}")

    def detach(
        self,
        node: int,
        cause: Cause,
        reason: str,
        successor: int | None = None,
        lossless: bool = False,
        replaced: bool = True,
    ) -> None:
        """Returns once the node is out. Commands and promotion go on in the background.

        A `successor` is promoted whatever it lacks, unless the change is to be `lossless`. A primary that is not to
        be `replaced` leaves no failover pending.
        """
        cluster = self._cluster
        before = cluster.state
        succession = self.has_command("failover_command") or (cluster.asks_roles and self._method != "follow")
        succession = succession and replaced

        def edit(state: ClusterState) -> ClusterState:
            nonlocal before
            before = state
            if state.primary == node:
                state = safety.at_loss(state, cluster.last_position)
            state = state.detach([node], cause, reason)
            if before.primary == node and succession:
                state = state if successor is None else state.attach(successor)
                return replace(state, pending=Promotion(node, successor, lossless=lossless), held=False)
            return state

        cluster.change(edit)
        if node not in before.attached:
            return
        if before.primary == node and succession:
            cluster.spawn(self.finish)
        elif self.has_command("failover_command"):
            old = before.pending.old if before.pending else before.primary
            ShellCommand(
                cluster, "failover_command", escapes(cluster.settings, node, cluster.state.main, before.main, old)
            )

    def finish(self, inherited: bool = False) -> None:
        """Carry the pending failover through, if there is one."""
        with self.promoting:
            self._cluster.await_change()
            pending = self.pending()
            if pending is None:
                return
            if self._method == "builtin" and self._cluster.asks_roles:
                Succession(self._cluster, self._links, self._admin, self).run(inherited)
            elif not (inherited and self.search(pending, time.monotonic() + _PREDECESSOR_GRACE)):
                self._run_command(pending)

    def pending(self) -> Promotion | None:
        """None also when an operator has settled the matter, or another member now leads."""
        pending = self._cluster.state.pending
        return pending if pending and not pending.planned and self._cluster.dcs.leads else None

    def values(self, pending: Promotion) -> dict[str, str]:
        state, old = self._cluster.state, pending.old
        nodes = self._cluster.nodes
        sound = [node for node in state.attached if nodes[node].reachable and not nodes[node].objection]
        new = min(sound, default=state.main) if pending.candidate is None else pending.candidate
        old_main = min(state.attached if old is None else state.attached | {old}, default=None)
        return escapes(self._cluster.settings, -1 if old is None else old, new, old_main, old)

    def fence(self, pending: Promotion) -> bool:
        cluster = self._cluster
        if not cluster.settings.fence_command or pending.old is None:
            return True
        if ShellCommand(cluster, "fence_command", self.values(pending)).wait() == 0:
            return True
        cluster.tell_stuck(f"fence_command has not confirmed that node {pending.old} is stopped")
        gevent.sleep(1)
        return False

    def _run_command(self, pending: Promotion) -> None:
        cluster, limit = self._cluster, self._cluster.settings.search_primary_node_timeout
        self.script = None
        if self.has_command("failover_command"):
            while self.pending() and (self._waits_for_resume(pending) or not self.fence(pending)):
                gevent.sleep(0.2)
            if not self.pending():
                return
            self.script = ShellCommand(cluster, "failover_command", self.values(pending))
        elif self._method == "command":
            cluster.tell_stuck(f"no failover_command is set, so nothing is promoted. {self.advice(pending)}")
        if not cluster.asks_roles:
            if self.script:
                self.script.wait(limit or None)
        elif self.search(pending, time.monotonic() + limit if limit else float("inf")) or not self.pending():
            return
        else:
            text = f"no node became the primary within search_primary_node_timeout ({limit} s)"
            cluster.events.tell(text, logging.ERROR, self.advice(pending))
        cluster.change(lambda state: replace(state, pending=None))

    def advice(self, pending: Promotion) -> str:
        """The ways on from a failover that gets no further, the one that loses nothing first."""
        cluster, old = self._cluster, pending.old
        if old is None or pending.started:
            return ""
        if cluster.cause_of_absence(old) is Cause.FAILED:
            back = f"Node {old} returns by itself when it answers"
        else:
            back = f"`greenpool attach {old}` makes node {old} the primary again"
        if self._method == "builtin":
            return f"{back}. Only if it is stopped for good, see `greenpool promote N --dry-run`."
        return f"{back}. Only if it is stopped for good, promote a standby by hand."

    def is_held_by_pause(self, pending: Promotion) -> bool:
        """A promotion that has begun, or that an operator has asked for, goes on."""
        failed = pending.old is not None and self._cluster.cause_of_absence(pending.old) is Cause.FAILED
        return self._cluster.paused and failed and pending.candidate is None and not pending.started

    def _waits_for_resume(self, pending: Promotion) -> bool:
        if held := self.is_held_by_pause(pending):
            self._cluster.tell_stuck(PAUSED)
            self.go_back(pending)
        return held

    def search(self, pending: Promotion, deadline: float, give_up: Callable[[], bool] = bool) -> bool:
        """Wait for an attached node to become the primary, by whatever means, and make it ours."""
        cluster, began = self._cluster, time.monotonic()
        while cluster.asks_roles and cluster.state.pending and cluster.dcs.leads:
            poll = self.look()
            choice = timelines.choose_primary(cluster.state, poll, cluster.state.attached)
            if choice.node is None and (not self.script or self.script.status == 0):
                choice = (self.script and timelines.assume_primary(cluster.state, poll)) or choice
            if choice.node is not None:
                self.set_primary(choice, poll, pending.old)
                return True
            if not pending.planned and self.go_back(pending):
                return True
            if time.monotonic() >= deadline or give_up():
                break
            gevent.sleep(pause_after(time.monotonic() - began))
        return False

    def look(self) -> Poll:
        """At the nodes that are thought to answer, detached ones too: a dead node must not slow the caller's loop."""
        cluster = self._cluster
        nodes = [node for node in cluster.state.attached if cluster.nodes[node].reachable]
        return queries.observe_all(self._links, nodes, [node for node, each in cluster.nodes.items() if each.seen])

    def go_back(self, pending: Promotion, ask: bool = False) -> bool:
        """Take the old primary back, if it has returned before anything was promoted.

        Unless we are to `ask`, the survey must have seen it first: a dead node must not slow the caller's loop.
        """
        cluster, old = self._cluster, pending.old
        if old is None or old not in cluster.nodes or pending.started or cluster.cause_of_absence(old) != Cause.FAILED:
            return False
        if not ask and not cluster.nodes[old].seen:
            return False
        poll = queries.observe_all(self._links, (), others=cluster.nodes)
        return cluster.state.pending == pending and self.restore(old, poll)

    def restore(self, node: int, poll: Poll) -> bool:
        """Make a failed primary the primary again, if it is sound and nothing has replaced it."""
        cluster, before = self._cluster, self._cluster.state
        if self.script and self.script.status is None:
            return False
        reason = reattach.as_primary(node, before, poll, scripted=self.has_command("failover_command"))
        if reason:
            cluster.events.tell(f"{cluster.name(node)} {reason}")
            self.set_primary(timelines.Selection(node, reason), poll, node)
            self.failback(node, before)
        return bool(reason)

    def failback(self, node: int, before: ClusterState) -> None:
        """For every node that has been attached."""
        cluster = self._cluster
        cluster.events.clear(("attach", node))
        if self.has_command("failback_command"):
            values = escapes(cluster.settings, node, cluster.state.main, before.main, before.primary)
            ShellCommand(cluster, "failback_command", values)

    def set_primary(self, choice: timelines.Selection, poll: Poll, old: int | None) -> None:
        """ClusterState the new primary, and see to the nodes that must follow it."""
        cluster, node = self._cluster, choice.node
        assert node is not None
        scripted = node != old and self.has_command("follow_primary_command")

        def edit(state: ClusterState) -> ClusterState:
            state = replace(state.with_primary(node, choice.basis, poll.seen), pending=None, held=False)
            if node != old and old not in state.attached and choice.basis is Basis.ASKED:
                state = state.fence(old)
            others = state.attached - {node} if scripted else ()
            return state.detach(others, Cause.REPLACED, "follow_primary_command is to attach it to the new primary")

        cluster.change(edit)
        if node == cluster.state.primary and node in poll.primaries():
            cluster.last_position = cluster.last_position or poll.seen[node].position
        if scripted:
            cluster.spawn(self._follow_primary, node, old)
        elif node != old and self._method == "builtin":
            cluster.spawn(self._admin.settle_in, node)

    def _follow_primary(self, new: int, old: int | None) -> None:
        cluster = self._cluster
        if self.script:
            self.script.wait(FIRST_COMPLAINT)
        for node in sorted(cluster.nodes):
            if cluster.state.primary == new and node not in cluster.state.attached and cluster.dcs.leads:
                ShellCommand(cluster, "follow_primary_command", escapes(cluster.settings, node, new, old, old)).wait()
