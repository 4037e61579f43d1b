"""Runs the operator's commands, with Pgpool's % escapes."""

import contextlib
import logging
import os
import signal
import subprocess
import time
from collections.abc import Mapping

from greenpool.cluster.context import ClusterContext
from greenpool.config.escapes import expand

_FIRST_COMPLAINT = 10.0  # seconds until a command that is still running is reported; then ever more seldom


class ShellCommand:
    """One run of the command in a parameter, begun at once and watched in the background."""

    def __init__(self, cluster: ClusterContext, parameter: str, values: Mapping[str, str]) -> None:
        self._cluster, self._title = cluster, f"{parameter} for node {values['d']}"
        self._process: subprocess.Popen[bytes] | None = None
        self.status: int | None = None  # None while it runs
        self._watcher = cluster.spawn(self._run, *expand(getattr(cluster.settings, parameter), values))

    def wait(self, timeout: float | None = None) -> int | None:
        self._watcher.join(timeout)
        return self.status

    def kill(self) -> None:
        if self._process and self.status is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _run(self, command: str, variables: dict[str, str]) -> None:
        events = self._cluster.events
        events.tell(f"running {self._title}")  # not its text, which may hold a password
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", command],
                stdin=subprocess.DEVNULL,
                env={**os.environ, **variables},
                close_fds=True,
                start_new_session=True,  # so that a signal meant for us does not cut a promotion short
            )
        except (OSError, ValueError) as error:
            self.status = 127
            events.tell(f"{self._title} could not be started: {error}", logging.ERROR)
            return
        self.status = status = self._watch(self._process)
        if status:
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            events.tell(f"{self._title} {how}", logging.WARNING)
        else:
            events.tell(f"{self._title} has finished")

    def _watch(self, process: "subprocess.Popen[bytes]") -> int:
        began, limit = time.monotonic(), self._cluster.settings.failover_command_timeout or float("inf")
        mark = min(_FIRST_COMPLAINT, self._cluster.settings.failover_wait_timeout or _FIRST_COMPLAINT)
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(max(began + min(mark, limit) - time.monotonic(), 0.001))
            if limit <= mark:
                self._cluster.events.tell(f"{self._title} has passed failover_command_timeout", logging.ERROR)
                self.kill()
                return process.wait()
            text = f"{self._title} is still running after {mark:g} s, as process {process.pid}"
            self._cluster.events.tell(text, logging.WARNING, "failover_command_timeout ends commands that hang.")
            mark *= 3
