"""Looks after one node on this host for auto_rejoin: decides what it needs, and runs the job that does it."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import gevent
import gevent.event

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.executor import Executor
from greenpool.cluster.model import auto_rejoin
from greenpool.cluster.model.auto_rejoin import LocalNode, RejoinDecision, RejoinSituation, RejoinStep, ServerState
from greenpool.cluster.model.observation import NodeError, Observation
from greenpool.cluster.nodes.rejoin_job import RejoinJob
from greenpool.cluster.rejoin.local import look_at
from greenpool.cluster.rejoin.service import launch_of
from greenpool.config.state_files import write_state
from greenpool.errors import UserError

log = logging.getLogger(__name__)

_SETTLED_SECONDS = 10.0  # in service for that long, a node's earlier attempts are forgotten
_QUIET_SECONDS = 2.0  # a shorter wait is not logged
_IN_SERVICE = "is in service"
_DOING = {
    RejoinStep.START_STANDBY: "is being started",
    RejoinStep.START_PRIMARY: "is being started",
    RejoinStep.REJOIN: "is being made a standby",
}
_REWIND_WORKS = """
SELECT current_setting('full_page_writes') = 'on'
    AND 'on' IN (current_setting('wal_log_hints'), current_setting('data_checksums'))"""


class RejoinKeeper:
    def __init__(self, executor: Executor, node: int, due: gevent.event.Event) -> None:
        self._cluster: ClusterContext = executor.cluster
        self._links, self._node, self._due = executor.links, node, due
        settings = self._cluster.settings
        # It outlives us, and tells a server that a job of ours has shut down from one that an operator has.
        self._marker = Path(settings.work_dir, f"greenpool_rejoin.{settings.port}.{node}")
        self._topic = ("auto_rejoin", node)
        self.wanted, self.hurried = True, False
        self._task: gevent.Greenlet[..., None] | None = None
        self._job: RejoinJob | None = None
        self._text, self._text_since = _IN_SERVICE, time.monotonic()
        self._progress: object = None
        self._moved = 0.0
        self._prospects: object = None  # what the last attempt rested on
        self._attempts, self._next_attempt, self._failure = 0, 0.0, ""
        self._started = self._reviewed = False
        self._unfinished = self._marker.exists()

    @property
    def busy(self) -> bool:
        return bool(self._task)  # a greenlet is false once it has ended

    def describe(self) -> str:
        left = self._next_attempt - time.monotonic()
        return (
            f"{self._text}. The next attempt is in {left:.0f} s"
            if self._text == self._failure and left > 0
            else self._text
        )

    def _say(self, text: str) -> float:
        """Returns for how long that has been so."""
        if text != self._text:
            self._text, self._text_since = text, time.monotonic()
        return time.monotonic() - self._text_since

    def _tell(self, text: str, level: int = logging.INFO) -> None:
        self._cluster.events.tell(f"auto_rejoin: node {self._node} {text}", level)

    def _warn(self, text: str) -> None:
        self._cluster.events.warn(self._topic, f"auto_rejoin: node {self._node} {text}")

    def turn(self) -> None:
        cluster, job = self._cluster, self._job
        if job and job.step is RejoinStep.REJOIN and cluster.state.primary not in (None, job.primary):
            job.call_off()
        if not self.busy:
            self._task = cluster.spawn(self._look_after)

    def _seen(self) -> dict[int, Observation]:
        return {node: health.seen for node, health in self._cluster.nodes.items() if health.seen}

    def _situation(self, local: LocalNode) -> RejoinSituation:
        cluster = self._cluster
        return RejoinSituation(
            cluster.state,
            self._seen(),
            local,
            leased=cluster.shared.lease.holds_now(),
            paused=cluster.paused,
            promotes=cluster.method.promotes,
            may_fail_over=cluster.settings.backends[self._node].allow_failover,
            unfinished=self._unfinished,
            started=self._started,
        )

    def _look_after(self) -> None:
        cluster, node = self._cluster, self._node
        answers = cluster.nodes[node].seen is not None
        if answers and not self._reviewed:
            self._review()
        local = LocalNode(ServerState.RUNNING)
        if not answers or node not in cluster.state.attached:
            folder = Path(cluster.settings.backends[node].data_directory)
            found = gevent.get_hub().threadpool.apply(_try_to_look, (folder,))  # its disk may hang
            if isinstance(found, str):
                self._carry_out(RejoinDecision(RejoinStep.LEAVE, f"is left alone, because {found}"), None)
                return
            local = found
        if node not in cluster.nodes or not self.wanted:
            return
        if self._unfinished and answers and local.server is ServerState.RUNNING and not local.locked:
            self._mark(unfinished=False)
        now = self._situation(local)
        if (progress := auto_rejoin.progress(node, now)) != self._progress:
            self._progress, self._moved = progress, time.monotonic()
        now = replace(now, unchanged_for=time.monotonic() - self._moved)
        self._carry_out(auto_rejoin.decide(node, now), now)

    def _review(self) -> None:
        """Better to learn now than after a failover."""
        cluster, node = self._cluster, self._node
        with suppress(NodeError):
            if self._links[node].query(_REWIND_WORKS)[0][0] != "t":
                text = f"pg_rewind cannot work on node {node}, so auto_rejoin will have to copy the whole database"
                cluster.events.tell(text, logging.WARNING, "Turn on wal_log_hints and full_page_writes on every node.")
            self._reviewed = True
            folder = Path(cluster.settings.backends[node].data_directory)
            command = cluster.settings.auto_rejoin_start_command
            if problem := gevent.get_hub().threadpool.apply(_foreseen_problem, (folder, command)):
                self._tell(f"could not be brought back if it failed: {problem}", logging.WARNING)

    def _carry_out(self, decision: RejoinDecision, now: RejoinSituation | None) -> None:
        cluster, step = self._cluster, decision.step
        self.hurried = step not in (RejoinStep.NONE, RejoinStep.LEAVE)
        if step is RejoinStep.NONE:
            self._started = False
            cluster.events.clear(self._topic)
            if self._say(decision.reason) > _SETTLED_SECONDS:
                self._attempts = 0
        elif step in (RejoinStep.WAIT, RejoinStep.LEAVE) or now is None:
            waited = self._say(decision.reason)
            if waited > _QUIET_SECONDS or step is RejoinStep.LEAVE:
                self._warn(decision.reason)
            if self._started and waited < _SETTLED_SECONDS:  # it is about to answer, or to stream
                cluster.check_due.set()
        else:
            state = now.state
            prospects = step, state.primary, state.timeline, self._node in state.rewindable, id(cluster.config)
            if prospects != self._prospects and self._failure:
                self._attempts, self._next_attempt = 0, 0.0
            if time.monotonic() >= self._next_attempt or (step is RejoinStep.ATTACH and not self._failure):
                self._prospects = prospects
                self._attempt(decision, now)
            else:
                self.hurried = False
                self._say(self._failure or f"{decision.reason}, soon after it was last brought back")

    def _attempt(self, decision: RejoinDecision, now: RejoinSituation) -> None:
        node, kind, text = self._node, "failed", "the attempt was cut short"
        try:
            if decision.step is not RejoinStep.ATTACH:
                kind, text = self._run_job(decision, now)
            if decision.step is RejoinStep.ATTACH or (decision.step is RejoinStep.REJOIN and kind == "done"):
                self._cluster.dcs.ask_leader("attach_rejoined", node)
                kind = "done"
        except UserError as error:
            kind, text = "unattached", str(error)
        finally:
            self._job = None
            self._attempts += decision.step is not RejoinStep.ATTACH or kind != "done"
            self._next_attempt = time.monotonic() + auto_rejoin.retry_pause(self._attempts)
            self._cluster.check_due.set()
        text = _one_line(text)
        self._failure = {
            "done": "",
            "unattached": f"could not be attached: {text}",
            "failed": f"could not be brought back: {text}",
            "refused": f"is left alone, because {text}. Salvage what you need, "
            f"and then run `greenpool rejoin {node} --accept-loss` on its host",
        }[kind]
        if self._failure:
            self._say(self._failure)
            self._warn(self._failure)

    def _run_job(self, decision: RejoinDecision, now: RejoinSituation) -> tuple[str, str]:
        job = self._job = RejoinJob(self._cluster, self._node, decision.step)
        doing = f"{decision.reason}, and {_DOING[decision.step]}"
        if not self._failure:
            self._say(doing)
        begun = False

        def answer(question: str) -> str:
            nonlocal begun
            objection = self._objection(question, job, now)
            if not objection and not begun:
                begun = True
                self._mark(unfinished=self._unfinished or decision.step is not RejoinStep.START_STANDBY)
                self._say(doing)
                self._tell(doing)
            return objection

        kind, text = job.run(partial(self._hear, doing), answer)
        if kind == "done":
            self._started = True
            self._mark(unfinished=False)
            self._say(text)
            self._tell(text, logging.WARNING if "discarded" in text else logging.INFO)
        return kind, text

    def _hear(self, doing: str, kind: str, text: str) -> None:
        self._say(f"{doing}: {_one_line(text)}")
        if kind == "tell":
            log.info("auto_rejoin of node %d: %s", self._node, _one_line(text))

    def _objection(self, question: str, job: RejoinJob, then: RejoinSituation) -> str:
        """The job's steps take time, so before each one the decision is made again, on the newest state."""
        node = self._node
        if node not in self._cluster.nodes:
            return "it has left the configuration"
        now = self._situation(then.local)
        if question == "keep":
            sound = now.leased and auto_rejoin.may_run_as_primary(node, now.state, now.seen)
            return "" if sound else "another node may have taken its place while it started"
        if not self.wanted:
            return "auto_rejoin no longer applies to it"
        # What the node itself shows is by now the job's own doing.
        seen = {other: each for other, each in now.seen.items() if other != node}
        seen |= {node: then.seen[node]} if node in then.seen else {}
        decision = auto_rejoin.decide(
            node, replace(now, seen=seen, unfinished=then.unfinished, unchanged_for=then.unchanged_for)
        )
        if decision.step is not job.step:
            return f"it now {decision.reason}"
        basis = now.state.primary, now.state.timeline, node in now.state.rewindable
        same = job.step is not RejoinStep.REJOIN or basis == (job.primary, job.job.timeline, job.job.rewindable)
        return "" if same else "the cluster has changed meanwhile"

    def _mark(self, unfinished: bool) -> None:
        if unfinished == self._unfinished:
            return
        self._unfinished = unfinished
        try:
            if unfinished:
                write_state(self._marker, b"")
            else:
                self._marker.unlink(missing_ok=True)
        except OSError as error:
            log.warning("could not change %s: %s", self._marker, error.strerror)


def _one_line(text: str) -> str:
    return " | ".join(text.replace(":\n", ": ").splitlines()).rstrip(".")


def _try_to_look(folder: Path) -> LocalNode | str:
    """The thread pool would print an exception."""
    try:
        return look_at(folder)
    except UserError as error:
        return str(error)


def _foreseen_problem(folder: Path, command: str) -> str:
    """For a node that answers."""
    try:
        if look_at(folder).server is ServerState.MISSING:
            return f"its data folder {folder} holds no database"
        launch_of(folder, command)
    except (UserError, OSError) as error:
        return str(error)
    return ""
