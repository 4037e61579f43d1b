"""Matches names that clients choose against the operator's regular expressions, in bounded time."""

import logging
import re
import signal
import time

from greenpool.errors import PgError

log = logging.getLogger(__name__)

CPU_SECONDS = 0.1


class _TooSlow(Exception):
    pass


def search(pattern: re.Pattern[str], name: str) -> re.Match[str] | None:
    """Unlike PostgreSQL's engine, Python's can take for ever over one like (a+)+$. Only a signal interrupts it."""
    limit = time.thread_time() + CPU_SECONDS

    def check(*_: object) -> None:
        if time.thread_time() > limit:  # the timer also counts what other threads use
            raise _TooSlow

    before = signal.signal(signal.SIGVTALRM, check)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS, CPU_SECONDS)
        try:
            return pattern.search(name)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _TooSlow:
        hint = "Write it without a repeat inside a repeat."
        log.warning("the regular expression %s takes too long to match", pattern.pattern, extra={"hint": hint})
        raise PgError("28000", "greenpool could not apply its access rules", severity="FATAL") from None
    finally:
        signal.signal(signal.SIGVTALRM, before)
