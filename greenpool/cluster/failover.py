"""Detaching nodes, and finding or making a new primary when the old one is among them. Runs on the leader."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

import gevent
import gevent.lock

from greenpool.cluster import lineage, questions
from greenpool.cluster.observation import Picture
from greenpool.cluster.record import Basis, Cause, Promotion, Record
from greenpool.cluster.scripts import FIRST_COMPLAINT, Script, escapes
from greenpool.cluster.servers import Links
from greenpool.cluster.state import Cluster
from greenpool.cluster.steering import Steering
from greenpool.cluster.succession import Succession, pause_after

_PREDECESSOR_GRACE = 5.0  # the command of a leader that has gone may yet promote a node


class Failover:
    def __init__(self, cluster: Cluster, links: Links, steering: Steering) -> None:
        self._cluster, self._links, self._steering = cluster, links, steering
        self.promoting = gevent.lock.Semaphore()  # held by whoever is changing the primary
        self.script: Script | None = None  # the failover_command that is to promote a node

    @property
    def _method(self) -> str:
        return self._cluster.settings.failover_method

    def has_command(self, parameter: str) -> bool:
        return self._method == "command" and bool(getattr(self._cluster.settings, parameter))

    def node_failed(self, node: int) -> None:
        cluster = self._cluster
        if node not in cluster.record.attached or not cluster.settings.backends[node].allow_failover:
            return
        if cluster.record.attached == {node} and not self.has_command("failover_command"):
            cluster.events.warn(("kept", node), f"{cluster.name(node)} stays attached: no node is left to take over")
            return
        self.detach(node, Cause.FAILED, f"it {cluster.nodes[node].silence or 'does not answer the other members'}")

    def detach(self, node: int, cause: Cause, reason: str, successor: int | None = None) -> None:
        """Returns once the node is out. Commands and promotion go on in the background."""
        cluster = self._cluster
        before = cluster.record
        succession = self.has_command("failover_command") or (cluster.asks_roles and self._method != "follow")

        def edit(record: Record) -> Record:
            nonlocal before
            before, record = record, record.detach([node], cause, reason)
            if before.primary == node and succession:
                return replace(record, pending=Promotion(node, successor), held=False)
            return record

        cluster.change(edit)
        if node not in before.attached:
            return
        if before.primary == node and succession:
            cluster.spawn(self.finish)
        elif self.has_command("failover_command"):
            old = before.pending.old if before.pending else before.primary
            Script(cluster, "failover_command", escapes(cluster.settings, node, cluster.record.main, before.main, old))

    def finish(self, inherited: bool = False) -> None:
        """Carry the pending failover through, if there is one."""
        with self.promoting:
            self._cluster.await_change()
            pending = self.pending()
            if pending is None:
                return
            if self._method == "builtin" and self._cluster.asks_roles:
                Succession(self._cluster, self._links, self._steering, self).run(inherited)
            elif not (inherited and self.search(pending, time.monotonic() + _PREDECESSOR_GRACE)):
                self._run_command(pending)

    def pending(self) -> Promotion | None:
        """None also when an operator has settled the matter, or another member now leads."""
        pending = self._cluster.record.pending
        return pending if pending and not pending.planned and self._cluster.arbiter.leads else None

    def values(self, pending: Promotion) -> dict[str, str]:
        record, old = self._cluster.record, pending.old
        nodes = self._cluster.nodes
        sound = [node for node in record.attached if nodes[node].reachable and not nodes[node].objection]
        new = min(sound, default=record.main) if pending.candidate is None else pending.candidate
        old_main = min(record.attached if old is None else record.attached | {old}, default=None)
        return escapes(self._cluster.settings, -1 if old is None else old, new, old_main, old)

    def fence(self, pending: Promotion) -> bool:
        cluster = self._cluster
        if not cluster.settings.fence_command or pending.old is None:
            return True
        if Script(cluster, "fence_command", self.values(pending)).wait() == 0:
            return True
        cluster.tell_stuck(f"fence_command has not confirmed that node {pending.old} is stopped")
        gevent.sleep(1)
        return False

    def _run_command(self, pending: Promotion) -> None:
        cluster, limit = self._cluster, self._cluster.settings.search_primary_node_timeout
        self.script = None
        if self.has_command("failover_command"):
            while self.pending() and not self.fence(pending):
                pass
            if not self.pending():
                return
            self.script = Script(cluster, "failover_command", self.values(pending))
        elif self._method == "command":
            cluster.tell_stuck("no failover_command is set, so a standby must be promoted by hand")
        if not cluster.asks_roles:
            if self.script:
                self.script.wait(limit or None)
        elif self.search(pending, time.monotonic() + limit if limit else float("inf")) or not self.pending():
            return
        else:
            text = f"no node became the primary within search_primary_node_timeout ({limit} s)"
            cluster.events.tell(text, logging.ERROR, "Promote a standby, or attach the old primary again.")
        cluster.change(lambda record: replace(record, pending=None))

    def search(self, pending: Promotion, deadline: float, give_up: Callable[[], bool] = bool) -> bool:
        """Wait for an attached node to become the primary, by whatever means, and make it ours."""
        cluster, began = self._cluster, time.monotonic()
        while cluster.asks_roles and cluster.record.pending and cluster.arbiter.leads:
            picture = self.look()
            choice = lineage.choose_primary(cluster.record, picture, cluster.record.attached)
            if choice.node is None and (not self.script or self.script.status == 0):
                choice = (self.script and lineage.assume_primary(cluster.record, picture)) or choice
            if choice.node is not None:
                self.crown(choice, picture, pending.old)
                return True
            if cluster.settings.auto_failback and not self.has_command("failover_command") and self.go_back(pending):
                return True
            if time.monotonic() >= deadline or give_up():
                break
            gevent.sleep(pause_after(time.monotonic() - began))
        return False

    def look(self) -> Picture:
        cluster = self._cluster
        nodes = [node for node in cluster.record.attached if cluster.nodes[node].reachable]
        return questions.observe_all(self._links, nodes)

    def go_back(self, pending: Promotion, ask: bool = False) -> bool:
        """Take the old primary back, if it has returned before anything was promoted.

        Unless we are to `ask`, the survey must have seen it first: a dead node must not slow the caller's loop.
        """
        cluster, old = self._cluster, pending.old
        if old is None or old not in cluster.nodes or pending.started or cluster.cause_of_absence(old) != Cause.FAILED:
            return False
        if not ask and not cluster.nodes[old].seen:
            return False
        picture = questions.observe_all(self._links, (), others=cluster.nodes)
        if old not in picture.primaries() or lineage.objection_to(old, cluster.record, picture):
            return False
        if cluster.record.pending != pending:
            return False
        cluster.events.tell(f"{cluster.name(old)} is back, and no other node has been promoted")
        self.crown(lineage.Choice(old, "it is back"), picture, old)
        return True

    def crown(self, choice: lineage.Choice, picture: Picture, old: int | None) -> None:
        """Record the new primary, and see to the nodes that must follow it."""
        cluster, node = self._cluster, choice.node
        assert node is not None
        scripted = node != old and self.has_command("follow_primary_command")

        def edit(record: Record) -> Record:
            record = replace(record.led_by(node, choice.basis, picture.seen), pending=None, held=False)
            if node != old and old not in record.attached and choice.basis is Basis.ASKED:
                record = record.fence(old)
            others = record.attached - {node} if scripted else ()
            return record.detach(others, Cause.REPLACED, "follow_primary_command is to attach it to the new primary")

        cluster.change(edit)
        if scripted:
            cluster.spawn(self._follow_primary, node, old)
        elif node != old and self._method == "builtin":
            cluster.spawn(self._steering.settle_in, node)

    def _follow_primary(self, new: int, old: int | None) -> None:
        cluster = self._cluster
        if self.script:
            self.script.wait(FIRST_COMPLAINT)
        for node in sorted(cluster.nodes):
            if cluster.record.primary == new and node not in cluster.record.attached and cluster.arbiter.leads:
                Script(cluster, "follow_primary_command", escapes(cluster.settings, node, new, old, old)).wait()
