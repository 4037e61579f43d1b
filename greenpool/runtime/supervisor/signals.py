"""Signals only enqueue; the supervisor's loop acts on them."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

HANDLED = (
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGHUP,
    signal.SIGCHLD,
    signal.SIGUSR1,  # to PgBouncer these are PAUSE and RESUME, and Pgpool's own use of them must not kill us
    signal.SIGUSR2,
)


def do_nothing(*_: object) -> None:
    """Unlike SIG_IGN, a handler is not passed on to the programs that we run."""


class SignalQueue:
    def __init__(self) -> None:
        self.fd, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in HANDLED:
            signal.signal(number, do_nothing)
        unblock()  # an online restart leaves them blocked

    def take(self) -> list[int]:
        try:
            return list(dict.fromkeys(os.read(self.fd, 4096)))
        except BlockingIOError:
            return []

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        os.close(self.fd)
        os.close(self._writer)


def unblock() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED)


@contextmanager
def blocked() -> Iterator[None]:
    """For a fork or an exec: a signal waits until the new process has handlers of its own."""
    signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)
    try:
        yield
    finally:
        unblock()
