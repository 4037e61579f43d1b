"""Runs fence_command when the state machine orders it, and for no longer than this member's turn."""

import ctypes
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress

import gevent
from gevent import subprocess

from greenpool.config import Settings
from greenpool.config.escapes import escapes, expand
from greenpool.config.fencing import nodes_of
from greenpool_watchdog import clock
from greenpool_watchdog.core.fencing import FenceOrder, Fencing

log = logging.getLogger(__name__)

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


class Fencer:
    def __init__(self, fencing: Fencing, changed: Callable[[], None]) -> None:
        self._fencing = fencing
        self._changed = changed
        self._order: FenceOrder | None = None
        self._task: gevent.Greenlet[..., None] | None = None
        self._problem = ""

    def follow(self, settings: Settings, primary: int | None) -> None:
        """After each step."""
        order, problem = self._fencing.order, self._fencing.problem
        if problem and problem != self._problem:
            log.error("%s", problem)
        self._problem = problem
        if order is not self._order:
            if self._task:
                self._task.kill(block=False)
            self._order, self._task = order, None
            if order:
                self._task = gevent.spawn(self._carry_out, order, *command_for(settings, order.member, primary))

    def _carry_out(self, order: FenceOrder, command: str, variables: dict[str, str]) -> None:
        self._fencing.ended(order, _run(command, variables, order.until - clock.now()))
        self._changed()


def command_for(settings: Settings, member: int, primary: int | None) -> tuple[str, dict[str, str]]:
    """The shell command and its variables. The escapes name the nodes on that member's host and on ours."""
    theirs, ours = nodes_of(settings, member), nodes_of(settings, settings.node_id or 0)
    node = primary if primary is not None and primary in theirs else min(theirs, default=-1)
    values = escapes(settings, node, min(ours, default=None), min(settings.backends, default=None), primary)
    host = settings.members[member].host
    if not values["h"] or values["h"].startswith("/"):
        values["h"] = host
    command, variables = expand(settings.fence_command, values)
    return command, variables | {"GREENPOOL_FENCE_MEMBER": str(member), "GREENPOOL_FENCE_HOST": host}


def _run(command: str, variables: dict[str, str], seconds: float) -> bool:
    """timeout(1) keeps the limit, since this process may be frozen or killed while the command runs."""
    if seconds < 0.001:  # 0 would mean no limit
        return False
    try:
        process = subprocess.Popen(
            ["timeout", "--signal=KILL", f"{seconds:.3f}", "/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            env={**os.environ, **variables},
            start_new_session=True,
            preexec_fn=_time_out_with_parent,
        )
    except (OSError, ValueError) as error:
        log.error("cannot run fence_command: %s", error)
        return False
    try:
        status: int = process.wait()
    finally:
        if process.returncode != 0:  # nothing of it may act in the other member's turn
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        hint = "If it needs longer, raise wd_fence_timeout on both members."
        log.warning("fence_command was ended with this member's turn, after %.1f s", seconds, extra={"hint": hint})
    elif status:
        log.warning("fence_command exited with status %d", status)
    return status == 0


def _time_out_with_parent() -> None:
    _prctl(*map(ctypes.c_ulong, (_PR_SET_PDEATHSIG, signal.SIGALRM, 0, 0, 0)))
