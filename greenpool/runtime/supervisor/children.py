"""The supervisor's children: starting them, noticing their end, and sending them away."""

import logging
import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from greenpool.config import Config
from greenpool.ipc.inbox import CONTROL, process_name
from greenpool.ipc.limits import MAX_WORKERS
from greenpool.runtime.supervisor import fork
from greenpool.runtime.supervisor.bus import SupervisorBus
from greenpool.runtime.supervisor.configuration import CONFIG_CODE
from greenpool.runtime.supervisor.resources import SharedResources

log = logging.getLogger(__name__)

WATCHDOG = -3  # has no inbox: it is told things by signal

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_STEADY_SECONDS = 1.0  # a child that crashes sooner than this after its start is not replaced at once
_FAST_STOP_SECONDS = 5.0
_WATCHDOG_STOP_SECONDS = 10.0


@dataclass
class Process:
    address: int
    pid: int
    born: float
    config_code: str = CONFIG_CODE
    records: dict[str, list[str]] = field(default_factory=dict)  # the fields of each that it may send or receive
    ready: bool = False
    outdated: bool = False  # to be sent away once its successor is ready
    dismissed: str = ""  # how it was told to go: "retire", "smart" or "fast"
    kill_at: float = math.inf

    @property
    def kind(self) -> str:
        return kind_of(self.address)

    def __str__(self) -> str:
        return f"{'the watchdog' if self.address == WATCHDOG else process_name(self.address)} (pid {self.pid})"


def kind_of(address: int) -> str:
    return {CONTROL: "control", WATCHDOG: "watchdog"}.get(address, "worker")


@dataclass
class Trouble:
    """The recent failures of one kind of child."""

    failed_boots: int = 0
    pause: float = 0.0
    until: float = 0.0

    def delay(self, now: float) -> None:
        self.pause = min(max(2 * self.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self.until = now + self.pause


@dataclass
class Children:
    estate: SharedResources
    post: SupervisorBus
    debug: bool
    discard_status: bool
    close_in_child: Callable[[], None]
    members: dict[int, Process] = field(default_factory=dict)
    troubles: dict[str, Trouble] = field(
        default_factory=lambda: {kind_of(a): Trouble() for a in (0, CONTROL, WATCHDOG)}
    )
    first: bool = True  # until the server has started
    watchdog_pipe: int | None = None  # readable once a new watchdog is ready or dead

    def workers(self) -> list[Process]:
        return [member for member in self.members.values() if member.address >= 0]

    def _by_pid(self, pid: int) -> Process | None:
        return next((member for member in self.members.values() if member.pid == pid), None)

    def vacancies(self) -> list[int]:
        return [index for index in range(MAX_WORKERS) if index not in self.members]

    def spawn(self, address: int, config: Config) -> None:
        """Start a child, unless its kind is being held back after a failure."""
        now = time.monotonic()
        trouble = self.troubles[kind_of(address)]
        if now < trouble.until:
            return
        try:
            pid = self._fork_watchdog(config) if address == WATCHDOG else self._fork_child(address, config)
        except OSError as error:
            log.error("could not start a %s process: %s", kind_of(address), error.strerror)
            trouble.delay(now)
            return
        self.members[address] = Process(address, pid, now)
        if address >= 0:
            self.estate.shared.workers.started(address, pid)
        log.debug("started %s", self.members[address])

    def _fork_child(self, address: int, config: Config) -> int:
        if address >= 0:
            self.estate.inboxes[address].empty()

        def body() -> int:
            self.close_in_child()
            discard = self.discard_status and self.first
            return fork.run_child(
                self.estate, config, address, debug=self.debug, discard_status=discard, first=self.first
            )

        return fork.fork(body)

    def _fork_watchdog(self, config: Config) -> int:
        self._close_watchdog_pipe()
        self.watchdog_pipe, writer = os.pipe()
        try:
            return fork.fork(partial(fork.run_watchdog, config, writer, self.debug), signal.SIGTERM)
        finally:
            os.close(writer)

    def hear_from_watchdog(self) -> None:
        if self.watchdog_pipe is not None and os.read(self.watchdog_pipe, 1) and WATCHDOG in self.members:
            self.mark_ready(self.members[WATCHDOG].pid, {})
        self._close_watchdog_pipe()

    def _close_watchdog_pipe(self) -> None:
        if self.watchdog_pipe is not None:
            os.close(self.watchdog_pipe)
            self.watchdog_pipe = None

    def mark_ready(self, pid: int, records: dict[str, list[str]]) -> None:
        if member := self._by_pid(pid):
            member.ready, member.records = True, records
            self.troubles[member.kind].failed_boots = 0

    def dismiss(self, member: Process, how: str) -> None:
        """Tell a child to "retire", or to make a "smart" or "fast" stop; each of these overrides the one before."""
        order = ("", "retire", "smart", "fast")
        if order.index(how) <= order.index(member.dismissed):
            return
        member.dismissed = how
        if member.address == WATCHDOG:
            self.signal(member, signal.SIGTERM)
            member.kill_at = min(member.kill_at, time.monotonic() + _WATCHDOG_STOP_SECONDS)
        elif not member.ready and (member.address == CONTROL or how == "fast"):
            self.signal(member, signal.SIGKILL)  # it has no work to finish, and may not be reading its inbox yet
        elif how == "retire":
            self.estate.shared.workers.retire(member.address)
            self.post.cast(member.address, "retire")
        else:
            self.post.cast(member.address, "stop", how)
            if how == "fast":
                member.kill_at = time.monotonic() + _FAST_STOP_SECONDS

    def signal(self, member: Process, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.kill(member.pid, number)

    def kill_overdue(self) -> None:
        for member in self.members.values():
            if member.kill_at <= time.monotonic():
                log.warning("%s has not stopped in time and is killed", member)
                self.signal(member, signal.SIGKILL)
                member.kill_at = math.inf

    def reap(self) -> Iterator[Process]:
        """Clear up after the children that have ended. Yields those that failed to boot."""
        for pid, code in _ended_processes():
            member = self._by_pid(pid)
            if member is None:  # an orphan, when we are a container's first process
                continue
            self._bury(member)
            if self._judge(member, code):
                yield member

    def _bury(self, member: Process) -> None:
        del self.members[member.address]
        if member.address == WATCHDOG:
            return
        self.estate.inboxes[member.address].empty()
        if member.address >= 0:
            self.estate.shared.reap(member.address)
        for other in self.members:
            if other != WATCHDOG:
                self.post.cast(other, "ended", member.address)

    def _judge(self, member: Process, code: int) -> bool:
        """Log the end and hold back the successor if need be. True if the child could not boot."""
        now, trouble = time.monotonic(), self.troubles[member.kind]
        killed = code in (-signal.SIGKILL, -signal.SIGTERM)  # by someone: no fault of its own
        if member.dismissed and (killed or code == 0):
            log.debug("%s has ended", member)
            return False
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        log.log(logging.WARNING if code else logging.INFO, "%s %s", member, how)
        failed_boot = not (member.ready or killed or member.dismissed)
        trouble.failed_boots += failed_boot
        if failed_boot or (not killed and now - member.born < _STEADY_SECONDS):
            trouble.delay(now)
        else:
            trouble.pause = 0.0
        return failed_boot


def _ended_processes() -> Iterator[tuple[int, int]]:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended[0], os.waitstatus_to_exitcode(ended[1])
