"""Health checks: whether a node answers. A server that answers with a refusal has not failed."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gevent
import gevent.event

from greenpool.auth.node_login import NodeLogin
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.failover.methods import method_of
from greenpool.cluster.model.observation import NodeError, Refused, Silent
from greenpool.cluster.nodes.connections import NodeConnection
from greenpool.cluster.nodes.resolver import Resolver
from greenpool.cluster.tasks import guarded
from greenpool.config import Settings
from greenpool.ipc.reports import HealthReport

RECHECK_SECONDS = 0.5  # an attached node that is silent is tried this often, whatever health_check_period is
_LEAST_PAUSE = 0.05  # between checks, however many sessions complain
_LOOKUP_PATIENCE = 0.5
_OVERSLEPT = 0.5
_ALARM_INTERVAL = 10.0  # between log lines about sessions' errors that came to nothing


def starts_failover(settings: Settings, node: int, complaints: set[str], scheduled: bool) -> bool:
    """Whether a confirmed silence is acted on. Otherwise the node stays attached, and serves again when it is back."""
    if not settings.backends[node].allow_failover:
        return False
    if scheduled or method_of(settings).external:
        return True
    if "shutdown" in complaints and settings.failover_on_backend_shutdown:
        return True
    return settings.failover_on_backend_error and not complaints.isdisjoint({"connect", "lost"})


def tally(report: HealthReport, passed: bool, retries: int, milliseconds: float, now: float) -> HealthReport:
    first = report.total == report.skips
    return replace(
        report,
        total=report.total + 1,
        successes=report.successes + passed,
        failures=report.failures + (not passed),
        retries=report.retries + retries,
        max_retries=max(report.max_retries, retries),
        max_duration=max(report.max_duration, milliseconds),
        min_duration=milliseconds if first else min(report.min_duration, milliseconds),
        total_duration=report.total_duration + milliseconds,
        last_check=now,
        last_success=now if passed else report.last_success,
        last_failure=report.last_failure if passed else now,
    )


class HealthChecker:
    """Checks one node every health_check_period, and at once when something casts doubt on it."""

    def __init__(self, cluster: ClusterContext, node: int, check_replication: Callable[[int], object]) -> None:
        self._cluster, self._node, self._check_replication = cluster, node, check_replication
        self._health = cluster.nodes[node]
        self._due = gevent.event.Event()
        self._complaints: set[str] = set()  # their kinds, since the node last answered
        self._last_complaint = ""  # in a session's words
        self._last_told = -math.inf
        self._last_scheduled = -math.inf  # when the last periodic check ended
        self._tasks: list[gevent.Greenlet[..., None]] = []
        self.resolver = Resolver(cluster, node)

    @property
    def report(self) -> HealthReport:
        return self._health.report or HealthReport(self._node)

    def start(self) -> None:
        self._tasks = [self._cluster.spawn(self._run), self._cluster.spawn(self.resolver.run)]

    def stop(self) -> None:
        gevent.killall(self._tasks, block=False)

    def suspect(self, kind: str, text: str = "") -> None:
        self._complaints.add(kind)
        self._last_complaint = text or self._last_complaint
        self._due.set()

    def wake(self) -> None:
        self._due.set()

    def _setting(self, name: str) -> Any:
        return self._cluster.settings.for_node(f"health_check_{name}", self._node)

    @property
    def _attached(self) -> bool:
        return self._node in self._cluster.state.attached

    def _run(self) -> None:
        while True:
            self._due.clear()
            guarded(self._turn)
            gevent.sleep(_LEAST_PAUSE)
            pause = min(self._time_left(), RECHECK_SECONDS if self._attached and self._silent else math.inf)
            self._due.wait(None if pause == math.inf else max(pause, 0))

    @property
    def _silent(self) -> bool:
        return not self._health.reachable

    def _time_left(self) -> float:
        """Until the next periodic check."""
        period: int = self._setting("period")
        return self._last_scheduled + period - time.monotonic() if period else math.inf

    def _turn(self) -> None:
        scheduled = self._time_left() < _LEAST_PAUSE
        try:
            if not self._attached:
                self._skip(scheduled)
            elif scheduled or self._complaints or self._silent:
                self._check(scheduled)
        finally:
            if scheduled:
                self._last_scheduled = time.monotonic()

    def _skip(self, scheduled: bool) -> None:
        self._complaints.clear()
        self._last_complaint = ""
        if scheduled:
            report, now = self.report, time.time()
            counts = replace(report, total=report.total + 1, skips=report.skips + 1)
            self._health.report = replace(counts, last_check=now, last_skip=now)

    def _check(self, scheduled: bool) -> None:
        """Only a check that was due, or one that the failover_on_ parameters allow, can start a failover."""
        began, retries, complaints = time.monotonic(), 0, set(self._complaints)
        decisive = starts_failover(self._cluster.settings, self._node, complaints, scheduled)
        decisive = decisive and not self._cluster.paused  # so that a whole check follows RESUME before any failover
        error = self._probe()
        while isinstance(error, Silent) and retries < self._setting("max_retries") and not self._health.reported:
            # The primary's open transactions may outlive a short hang, and retries are asked for so that they do.
            if self._silent or not (error.hung and self._node == self._cluster.state.primary):
                self._fell_silent(error)
                if not decisive:
                    break
            retries += 1
            self._cluster.events.tell(f"{self._cluster.name(self._node)} {error}; trying again, round {retries}")
            gevent.sleep(self._setting("retry_delay"))
            error = self._probe()
        if scheduled:
            milliseconds = (time.monotonic() - began) * 1000
            self._health.report = tally(self.report, error is None, retries, milliseconds, time.time())
        if isinstance(error, Silent):
            self._fell_silent(error)
            self._failed(decisive and not error.unresolved and not self._cluster.paused)
        else:
            self._complaints -= complaints
            self._tell_false_alarm()
            self._answered(error, doubted=bool(complaints or retries))

    def _tell_false_alarm(self) -> None:
        text, self._last_complaint, now = self._last_complaint, "", time.monotonic()
        if text and not self._silent and now - self._last_told > _ALARM_INTERVAL:
            self._last_told, name = now, self._cluster.name(self._node)
            self._cluster.events.tell(
                f"a session had trouble with {name}: {text}; the node answers, and has not failed"
            )

    def _probe(self) -> NodeError | None:
        """Log in and out. If that fails, the node may have moved, or may listen on another of its name's addresses."""
        tried = self._health.address
        began, error = time.monotonic(), self._log_in(tried)
        if isinstance(error, Silent) and error.hung and self._overslept(time.monotonic() - began):
            error = self._log_in(tried)
        if isinstance(error, Silent):
            self.resolver.refresh(_LOOKUP_PATIENCE)
            for address in [address for address in self.resolver.addresses if address != tried]:
                if not isinstance(answer := self._log_in(address), Silent):
                    if address != self._health.address:
                        self.resolver.move_to(address)
                    return answer
        return error

    def _overslept(self, seconds: float) -> bool:
        """A timeout that came late says that this process stood still, and nothing of the node."""
        limits = (self._setting("timeout"), self._cluster.settings.for_node("connect_timeout", self._node) / 1000)
        return all(abs(seconds - limit) > _OVERSLEPT for limit in limits)

    def _log_in(self, address: str | None) -> NodeError | None:
        login = NodeLogin.for_health(self._cluster.settings, self._node)
        try:
            NodeConnection(self._cluster, self._node, login, self._setting("timeout"), address).close()
        except NodeError as error:
            return error
        return None

    def _fell_silent(self, error: Silent) -> None:
        cluster, health = self._cluster, self._health
        health.silence, health.answers, health.seen = str(error), False, None
        health.compared = False  # it may come back as another server
        if health.reachable:
            health.reachable = False
            cluster.renew(self._node)
            cluster.publish()
            cluster.events.warn(("silent", self._node), f"{cluster.name(self._node)} {error}")

    def _failed(self, decisive: bool) -> None:
        cluster, node = self._cluster, self._node
        if not self._attached:
            return
        if decisive:
            self._health.reported = True
            cluster.publish()
            cluster.dcs.report(node, True)
        elif cluster.paused:
            cluster.events.warn(("kept", node), f"{cluster.name(node)} stays attached during the PAUSE")
        elif not self._setting("period") or not cluster.settings.backends[node].allow_failover:
            why = "no health check is set" if cluster.settings.backends[node].allow_failover else "DISALLOW_TO_FAILOVER"
            cluster.events.warn(("kept", node), f"{cluster.name(node)} stays attached until it is back ({why})")

    def _answered(self, refusal: NodeError | None, doubted: bool) -> None:
        cluster, health, node = self._cluster, self._health, self._node
        if isinstance(refusal, Refused):
            cluster.events.warn(
                ("refusal", node), f"{cluster.name(node)} {refusal}; it has not failed, and stays attached"
            )
        else:
            cluster.events.clear(("refusal", node), f"{cluster.name(node)} accepts the health check again")
        if health.reported:
            health.reported = False
            cluster.dcs.report(node, False)
        if doubted or not health.reachable:
            self._check_replication(node)  # it may have restarted in another role
        health.reachable, health.answers, health.silence = True, True, ""
        cluster.events.clear(("kept", node))
        cluster.events.clear(("silent", node), f"{cluster.name(node)} answers again")
        cluster.publish()
