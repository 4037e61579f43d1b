"""A bounded queue between a process and a log destination that may block."""

import _thread
import signal
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

MAX_QUEUED_BYTES = 4 * 1024 * 1024
_IDLE_SECONDS = 0.5


def _unpatched(module: Any, name: str) -> Any:
    """gevent turns threads into greenlets, and a greenlet that blocks in write() stops the whole worker."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original(module.__name__, name) if monkey else getattr(module, name)


_start_thread = _unpatched(_thread, "start_new_thread")
_new_lock = _unpatched(_thread, "allocate_lock")
_sleep = _unpatched(time, "sleep")


class Sink(Protocol):
    batch_bytes: int  # entries are gathered into writes of up to this size

    def may_block(self) -> bool: ...

    def write(self, data: bytes) -> None: ...


class Spool:
    """Never makes its caller wait: entries that cannot be queued or written are dropped, and the log says so later.

    The writing thread exists only while there is something to write, so an idle process has no second thread.
    """

    def __init__(self, sink: Sink, describe_loss: Callable[[int], bytes]) -> None:
        self.sink = sink
        self._describe_loss = describe_loss
        self.reset()

    def reset(self) -> None:
        """Also for a forked child, which has its parent's queue but not the thread."""
        self._queue: deque[bytes] = deque()
        self._running = _new_lock()
        self._wake = _new_lock()
        # Callers add to one counter of each pair and the writer to the other, so they need no lock between them.
        self._bytes_in = self._bytes_out = 0
        self._refused = self._failed = 0
        self._losses_told = 0

    @property
    def dropped(self) -> int:
        return self._refused + self._failed

    def put(self, entry: bytes) -> None:
        if not self._running.locked() and not self.sink.may_block():
            self._deliver([entry])
        elif self._bytes_in - self._bytes_out + len(entry) > MAX_QUEUED_BYTES:
            self._refused += 1
        else:
            self._bytes_in += len(entry)
            self._queue.append(entry)
            self._rouse()

    def flush(self, deadline: float) -> None:
        while self._bytes_in > self._bytes_out and self._running.locked() and time.monotonic() < deadline:
            _sleep(0.002)

    def _rouse(self) -> None:
        if not self._running.acquire(False):
            try:  # noqa: SIM105 (this runs for every line)
                self._wake.release()
            except RuntimeError:
                pass  # it is awake already
            return
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # signals are for the main thread
        try:
            _start_thread(self._run, ())
        except RuntimeError:  # no more threads: the next entry tries again
            self._running.release()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _run(self) -> None:
        while True:
            try:
                while self._queue or self._wake.acquire(True, _IDLE_SECONDS):
                    self._write_batch()
            finally:
                self._running.release()
            if not (self._queue and self._running.acquire(False)):  # an entry may have come since the last look
                return

    def _write_batch(self) -> None:
        batch, size = list[bytes](), 0
        while self._queue and (not batch or size + len(self._queue[0]) <= self.sink.batch_bytes):
            batch.append(self._queue.popleft())
            size += len(batch[-1])
        try:
            if batch:
                self._deliver(batch)
        finally:
            self._bytes_out += size

    def _deliver(self, batch: list[bytes]) -> None:
        try:
            self.sink.write(b"".join(batch))
        except (OSError, ValueError):  # the latter for a file name that cannot be encoded
            self._failed += len(batch)
            return
        if (dropped := self.dropped) > self._losses_told and not self._queue:
            try:
                self.sink.write(self._describe_loss(dropped - self._losses_told))
            except OSError:
                return
            self._losses_told = dropped
