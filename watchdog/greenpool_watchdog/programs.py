"""Runs the operator's commands."""

import logging
import os
import signal
from contextlib import suppress

from gevent import subprocess

log = logging.getLogger(__name__)


def run(parameter: str, words: list[str], timeout: float | None = None, quiet: bool = False) -> bool:
    """Whether it succeeded. Its output goes where ours does, unless `quiet`. The words are never logged."""
    output = subprocess.DEVNULL if quiet else None
    try:
        process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    except (OSError, ValueError) as error:
        log.error("cannot run %s: %s", parameter, error)
        return False
    try:
        status: int = process.wait(timeout)
    except subprocess.TimeoutExpired:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        log.log(logging.DEBUG if quiet else logging.ERROR, "%s was ended after %g s", parameter, timeout)
        return False
    if status and not quiet:
        log.error("%s exited with status %d", parameter, status)
    return status == 0


def run_in_shell(parameter: str, command: str) -> None:
    if command:
        log.info("running %s", parameter)
        run(parameter, ["/bin/sh", "-c", command])
