"""The supervisor's children: starting them, noticing their end, and telling them to stop."""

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
from greenpool.ipc import plain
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
    started: float
    config_code: str = CONFIG_CODE
    records: dict[str, list[str]] = field(default_factory=dict)  # the fields of each that it may send or receive
    ready: bool = False
    outdated: bool = False  # to be retired once its successor is ready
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
class Backoff:
    """The recent failures of one kind of child."""

    failed_boots: int = 0
    pause: float = 0.0
    until: float = 0.0

    def delay(self, now: float) -> None:
        self.pause = min(max(2 * self.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self.until = now + self.pause


@dataclass
class Children:
    resources: SharedResources
    bus: SupervisorBus
    debug: bool
    discard_status: bool
    close_in_child: Callable[[], None]
    processes: dict[int, Process] = field(default_factory=dict)
    backoffs: dict[str, Backoff] = field(
        default_factory=lambda: {kind_of(a): Backoff() for a in (0, CONTROL, WATCHDOG)}
    )
    first: bool = True  # until the server has started
    watchdog_pipe: int | None = None  # readable once a new watchdog is ready or dead

    def workers(self) -> list[Process]:
        return [process for process in self.processes.values() if process.address >= 0]

    def _by_pid(self, pid: int) -> Process | None:
        return next((process for process in self.processes.values() if process.pid == pid), None)

    def free_indexes(self) -> list[int]:
        return [index for index in range(MAX_WORKERS) if index not in self.processes]

    def spawn(self, address: int, config: Config) -> None:
        """Start a child, unless its kind is being held back after a failure."""
        now = time.monotonic()
        backoff = self.backoffs[kind_of(address)]
        if now < backoff.until:
            return
        try:
            pid = self._fork_watchdog(config) if address == WATCHDOG else self._fork_child(address, config)
        except OSError as error:
            log.error("could not start a %s process: %s", kind_of(address), error.strerror)
            backoff.delay(now)
            return
        self.processes[address] = Process(address, pid, now)
        if address >= 0:
            self.resources.shared.workers.started(address, pid)
        log.debug("started %s", self.processes[address])

    def _fork_child(self, address: int, config: Config) -> int:
        if address >= 0:
            self.resources.inboxes[address].empty()

        def body() -> int:
            self.close_in_child()
            discard = self.discard_status and self.first
            return fork.run_child(
                self.resources, config, address, debug=self.debug, discard_status=discard, first=self.first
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
        if self.watchdog_pipe is not None and os.read(self.watchdog_pipe, 1) and WATCHDOG in self.processes:
            self.mark_ready(self.processes[WATCHDOG].pid, {})
        self._close_watchdog_pipe()

    def _close_watchdog_pipe(self) -> None:
        if self.watchdog_pipe is not None:
            os.close(self.watchdog_pipe)
            self.watchdog_pipe = None

    def mark_ready(self, pid: int, records: dict[str, list[str]]) -> None:
        if process := self._by_pid(pid):
            process.ready, process.records = True, plain.FIELDS | records
            self.backoffs[process.kind].failed_boots = 0

    def dismiss(self, process: Process, how: str) -> None:
        """Tell a child to "retire", or to make a "smart" or "fast" stop; each of these overrides the one before."""
        order = ("", "retire", "smart", "fast")
        if order.index(how) <= order.index(process.dismissed):
            return
        process.dismissed = how
        if process.address == WATCHDOG:
            self.signal(process, signal.SIGTERM)
            process.kill_at = min(process.kill_at, time.monotonic() + _WATCHDOG_STOP_SECONDS)
        elif not process.ready and (process.address == CONTROL or how == "fast"):
            self.signal(process, signal.SIGKILL)  # it has no work to finish, and may not be reading its inbox yet
        elif how == "retire":
            self.resources.shared.workers.retire(process.address)
            self.bus.cast(process.address, "retire")
        else:
            self.bus.cast(process.address, "stop", how)
            if how == "fast":
                process.kill_at = time.monotonic() + _FAST_STOP_SECONDS

    def signal(self, process: Process, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)

    def kill_overdue(self) -> None:
        for process in self.processes.values():
            if process.kill_at <= time.monotonic():
                log.warning("%s has not stopped in time and is killed", process)
                self.signal(process, signal.SIGKILL)
                process.kill_at = math.inf

    def reap(self) -> Iterator[Process]:
        """Clear up after the children that have ended. Yields those that failed to boot."""
        for pid, code in _ended_processes():
            process = self._by_pid(pid)
            if process is None:  # an orphan, when we are a container's first process
                continue
            self._clear_up(process)
            if self._note_exit(process, code):
                yield process

    def _clear_up(self, process: Process) -> None:
        del self.processes[process.address]
        if process.address == WATCHDOG:
            return
        self.resources.inboxes[process.address].empty()
        if process.address >= 0:
            self.resources.shared.reap(process.address)
        for other in self.processes:
            if other != WATCHDOG:
                self.bus.cast(other, "ended", process.address)

    def _note_exit(self, process: Process, code: int) -> bool:
        """Log the end and hold back the successor if need be. True if the child could not boot."""
        now, backoff = time.monotonic(), self.backoffs[process.kind]
        killed = code in (-signal.SIGKILL, -signal.SIGTERM)  # by someone: no fault of its own
        if process.dismissed and (killed or code == 0):
            log.debug("%s has ended", process)
            return False
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        log.log(logging.WARNING if code else logging.INFO, "%s %s", process, how)
        self.bus.cast(CONTROL, "event", f"{process} {how}", logging.WARNING)
        failed_boot = not (process.ready or killed or process.dismissed)
        backoff.failed_boots += failed_boot
        if failed_boot or (not killed and now - process.started < _STEADY_SECONDS):
            backoff.delay(now)
        else:
            backoff.pause = 0.0
        return failed_boot


def _ended_processes() -> Iterator[tuple[int, int]]:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended[0], os.waitstatus_to_exitcode(ended[1])
