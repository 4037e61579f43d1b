"""Detaching nodes, and finding or making a new primary when the old one is among them. Runs on the leader."""

import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import replace

import gevent
import gevent.lock

from greenpool.cluster import lineage, questions
from greenpool.cluster.observation import NodeError, Picture, Silent
from greenpool.cluster.record import Basis, Cause, Promotion, Record
from greenpool.cluster.scripts import FIRST_COMPLAINT, Script, escapes
from greenpool.cluster.servers import Links
from greenpool.cluster.state import Cluster
from greenpool.cluster.steering import POLL, Steering
from greenpool.errors import UserError

_PREDECESSOR_GRACE = 5.0  # the command of a leader that has gone may yet promote a node


def pause_after(seconds: float) -> float:
    """Between looks for a primary: short while clients have only just begun to wait."""
    return 0.05 if seconds < 5 else 0.5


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
            pending = self._pending()
            if pending is None:
                return
            if self._method == "builtin" and self._cluster.asks_roles:
                self._promote_best()
            elif not (inherited and self.search(pending, time.monotonic() + _PREDECESSOR_GRACE)):
                self._run_command(pending)

    def _pending(self) -> Promotion | None:
        """None also when an operator has settled the matter, or another member now leads."""
        pending = self._cluster.record.pending
        return pending if pending and not pending.planned and self._cluster.arbiter.leads else None

    def values(self, pending: Promotion) -> dict[str, str]:
        record, old = self._cluster.record, pending.old
        new = record.main if pending.candidate is None else pending.candidate
        old_main = min(record.attached if old is None else record.attached | {old}, default=None)
        return escapes(self._cluster.settings, -1 if old is None else old, new, old_main, old)

    def _fence(self, pending: Promotion) -> bool:
        cluster = self._cluster
        if not cluster.settings.fence_command or pending.old is None:
            return True
        if Script(cluster, "fence_command", self.values(pending)).wait() == 0:
            return True
        self._stuck(f"fence_command has not confirmed that node {pending.old} is stopped")
        gevent.sleep(1)
        return False

    def _stuck(self, problem: str) -> None:
        self._cluster.problem = problem
        self._cluster.publish()
        self._cluster.tell_primary()

    def _run_command(self, pending: Promotion) -> None:
        cluster, limit = self._cluster, self._cluster.settings.search_primary_node_timeout
        self.script = None
        if self.has_command("failover_command"):
            while self._pending() and not self._fence(pending):
                pass
            if not self._pending():
                return
            self.script = Script(cluster, "failover_command", self.values(pending))
        elif self._method == "command":
            self._stuck("no failover_command is set, so a standby must be promoted by hand")
        if not cluster.asks_roles:
            if self.script:
                self.script.wait(limit or None)
        elif self.search(pending, time.monotonic() + limit if limit else float("inf")) or not self._pending():
            return
        else:
            text = f"no node became the primary within search_primary_node_timeout ({limit} s)"
            cluster.events.tell(text, logging.ERROR, "Promote a standby, or attach the old primary again.")
        cluster.change(lambda record: replace(record, pending=None))

    def search(self, pending: Promotion, deadline: float, give_up: Callable[[], bool] = bool) -> bool:
        """Wait for an attached node to become the primary, by whatever means, and make it ours."""
        cluster, began = self._cluster, time.monotonic()
        while cluster.asks_roles and cluster.record.pending and cluster.arbiter.leads:
            picture = self._look()
            choice = lineage.choose_primary(cluster.record, picture, cluster.record.attached)
            if choice.node is None and (not self.script or self.script.status == 0):
                choice = (self.script and lineage.assume_primary(cluster.record, picture)) or choice
            if choice.node is not None:
                self.crown(choice, picture, pending.old)
                return True
            if cluster.settings.auto_failback and not self.has_command("failover_command") and self._go_back(pending):
                return True
            if time.monotonic() >= deadline or give_up():
                break
            gevent.sleep(pause_after(time.monotonic() - began))
        return False

    def _look(self) -> Picture:
        cluster = self._cluster
        nodes = [node for node in cluster.record.attached if cluster.nodes[node].reachable]
        return questions.observe_all(self._links, nodes)

    def _go_back(self, pending: Promotion) -> bool:
        """Take the old primary back, if it has returned before anything was promoted."""
        cluster, old = self._cluster, pending.old
        if old is None or old not in cluster.nodes or pending.started or cluster.cause_of_absence(old) != Cause.FAILED:
            return False
        condition = cluster.nodes[old]  # as the survey last saw it: a dead node must not slow this loop
        if not condition.seen or not lineage.stands(condition.seen, cluster.record):
            return False
        picture = questions.observe_all(self._links, [old])
        if old not in picture.seen or not lineage.stands(picture.seen[old], cluster.record):
            return False
        cluster.events.tell(f"{cluster.name(old)} is back, and no other node has been promoted")
        self.crown(lineage.Choice(old, "it is back"), picture, old)
        return True

    def _promote_best(self) -> None:
        cluster, began, fenced = self._cluster, time.monotonic(), False
        while pending := self._pending():
            picture = self._look()
            promoted = lineage.choose_primary(cluster.record, picture, cluster.record.attached)
            if promoted.node is not None:
                self.crown(promoted, picture, pending.old)
                return
            choice = self._choose(pending, picture)
            if choice.node is None:
                self._stuck(choice.reason)
            elif not fenced:
                fenced = self._fence(replace(pending, candidate=choice.node))
                if fenced and cluster.settings.fence_command:
                    continue  # the standbys may have received more while the old primary ran
            if choice.node is not None and fenced:
                try:
                    self._promote(choice, picture)
                    continue
                except UserError as error:
                    self._stuck(f"node {choice.node} {error}" if isinstance(error, NodeError) else str(error))
            if (pending := self._pending()) and self._go_back(pending):
                return
            gevent.sleep(max(pause_after(time.monotonic() - began), 0.2))

    def _choose(self, pending: Promotion, picture: Picture) -> lineage.Choice:
        cluster, candidate = self._cluster, pending.candidate
        if candidate is not None and candidate in picture.standbys():
            return lineage.Choice(candidate, "its promotion had begun" if pending.started else "an operator chose it")
        if candidate is not None and pending.started:
            if candidate in picture.refusing():
                return lineage.Choice(None, f"node {candidate}, which was being promoted, {picture.errors[candidate]}")
            self.drop_candidate(candidate)
        return lineage.choose_successor(
            cluster.record, picture, cluster.last_position, cluster.settings.failover_max_lag
        )

    def drop_candidate(self, node: int) -> None:
        """It may come back as a primary, on the very timeline that its replacement is about to take."""

        def edit(record: Record) -> Record:
            record = record.detach([node], Cause.FAILED, "it was lost during its promotion").fence(node)
            return replace(record, pending=record.pending and replace(record.pending, candidate=None))

        self._cluster.change(edit)

    def _promote(self, choice: lineage.Choice, picture: Picture) -> None:
        node = choice.node
        assert node is not None

        def edit(record: Record) -> Record:
            if record.pending is None or node not in record.attached:
                raise UserError(f"node {node} is no longer to be promoted")
            return replace(record.fence(record.pending.old), pending=Promotion(record.pending.old, node, started=True))

        self._steering.require_privileges(node)
        self._cluster.events.tell(f"promoting {self._cluster.name(node)}: {choice.reason}")
        self._steering.gather_behind(node, picture.standbys())
        self._cluster.change(edit, fence=True)
        with contextlib.suppress(Silent):  # the next look finds it gone, and another is chosen
            self.promote_and_wait(node)

    def promote_and_wait(self, node: int) -> None:
        """However long its replay takes: a promotion cannot be called off."""
        began = time.monotonic()
        self._steering.promote(node)
        while self._cluster.arbiter.leads and questions.observe(self._links[node]).in_recovery:
            waited = time.monotonic() - began
            if waited > FIRST_COMPLAINT:
                self._stuck(f"node {node} is still replaying WAL before its promotion")
            gevent.sleep(POLL if waited < 5 else 0.5)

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
