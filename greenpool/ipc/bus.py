"""Messages between processes, as a child sees them.

Messages from one process to another arrive in order. Sending never switches greenlets.
The supervisor imports this module before it forks, so gevent is imported only where it is used.
"""

import itertools
import logging
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from greenpool.errors import PgError, UserError
from greenpool.ipc.inbox import (
    CALL,
    CAST,
    CONTROL,
    FAILURE,
    RESULT,
    RETRY_SECONDS,
    SUPERVISOR,
    BusError,
    Inbox,
    Message,
    close_all,
    process_name,
)

__all__ = ["CONTROL", "SUPERVISOR", "Bus", "BusError"]

log = logging.getLogger(__name__)

DEFAULT_TIMEOUT = 10.0
_BATCH = 64  # messages taken before the hub looks at its other sockets


class Bus:
    def __init__(self, inboxes: dict[int, Inbox], address: int, workers: Callable[[], list[int]]) -> None:
        import gevent.event

        self.address = address
        self.workers = workers  # the indexes of the live workers
        self._inboxes = inboxes
        self._handlers: dict[str, Callable[..., object]] = {}
        self._calls: dict[int, tuple[int, gevent.event.AsyncResult[Any]]] = {}
        # Starting from the pid keeps a late reply to our predecessor from answering one of our calls.
        self._tokens = itertools.count(os.getpid() << 40)
        self._flushing: set[int] = set()
        self._spawn = gevent.spawn_raw
        self._new_result = gevent.event.AsyncResult
        self._watcher: Any = None

    def handle(self, name: str, handler: Callable[..., object]) -> None:
        """Run `handler(*args)` in a greenlet of its own for each message of that name.

        A message sent with descriptors adds `fds=[...]`, which the handler then owns. The list is empty if this
        process had no room for them; they are closed in that case.
        """
        self._handlers[name] = handler

    def start(self) -> None:
        """Begin to receive. Messages wait in the inbox until then, replies included."""
        import gevent

        if self._watcher is None:
            self._watcher = gevent.get_hub().loop.io(self._inboxes[self.address].reader.fileno(), 1)
            self._watcher.start(self._receive)

    def cast(self, address: int, name: str, *args: object, fds: Sequence[int] = ()) -> None:
        """Send without waiting. The receiver gets copies of `fds`; the caller closes its own."""
        self._put(address, CAST, 0, (name, args), fds)

    def call(self, address: int, name: str, *args: object, timeout: float | None = DEFAULT_TIMEOUT) -> Any:
        """The handler's result. Raises its UserError or PgError, or BusError if no answer comes."""
        if address >= 0 and address not in self.workers():
            raise BusError(f"{process_name(address)} is not running")
        token = next(self._tokens)
        result: Any = self._new_result()
        self._calls[token] = address, result
        try:
            self._put(address, CALL, token, (name, args))
            result.wait(timeout)
        finally:
            del self._calls[token]
        if not result.ready():
            raise BusError(f'{process_name(address)} did not answer "{name}" within {timeout:g} s')
        return result.get()

    def broadcast(self, name: str, *args: object) -> None:
        """Cast to every live worker, the sender too if it is one."""
        for address in self.workers():
            try:
                self.cast(address, name, *args)
            except BusError as error:
                log.warning('could not send "%s" to %s: %s', name, process_name(address), error)

    def gather(self, name: str, *args: object, timeout: float | None = DEFAULT_TIMEOUT) -> list[Any]:
        """Call every live worker at once. One that ends meanwhile is left out; any other failure is raised."""
        results, failures = self.gather_some(name, *args, timeout=timeout)
        for error in failures.values():
            raise error
        return list(results.values())

    def gather_some(
        self, name: str, *args: object, timeout: float | None = DEFAULT_TIMEOUT
    ) -> tuple[dict[int, Any], dict[int, Exception]]:
        """Like `gather`, but gives the results and the failures, each by worker."""
        import gevent

        def ask(address: int) -> tuple[Any, Exception | None]:
            try:
                return self.call(address, name, *args, timeout=timeout), None
            except (UserError, PgError) as error:
                return None, error

        asked = {address: gevent.spawn(ask, address) for address in self.workers()}
        results, failures = {}, {}
        try:
            for address, greenlet in asked.items():
                result, error = greenlet.get()
                if error is None:
                    results[address] = result
                elif not isinstance(error, _Ended) and address in self.workers():
                    failures[address] = error
        finally:
            gevent.killall(list(asked.values()), block=False)
        return results, failures

    def flush(self, timeout: float = 2.0) -> None:
        """Wait until what was cast has left this process. For a process that is about to end."""
        import gevent

        deadline = time.monotonic() + timeout
        while self._flushing and time.monotonic() < deadline:
            gevent.sleep(RETRY_SECONDS)

    def _put(self, address: int, kind: int, token: int, content: object, fds: Sequence[int] = ()) -> None:
        inbox = self._inboxes[address]
        inbox.put(kind, self.address, token, content, fds)
        if inbox.backlog and address not in self._flushing:
            self._flushing.add(address)
            self._spawn(self._flush_backlog, address)

    def _flush_backlog(self, address: int) -> None:
        import gevent

        # A timer, since too many descriptors in flight refuse a packet while the socket reads as writable.
        try:
            while not self._inboxes[address].flush():
                gevent.sleep(RETRY_SECONDS)
        finally:
            self._flushing.discard(address)

    def _receive(self) -> None:
        take = self._inboxes[self.address].take
        for _ in range(_BATCH):
            message = take()
            if message is None:
                return
            if message.kind in (CAST, CALL):
                self._spawn(self._run, message)
            elif call := self._calls.get(message.token):
                self._spawn(_settle, call[1], message)

    def _run(self, message: Message) -> None:
        name = "?"
        try:
            name, args = _unpack(message)
            if name == "ended":
                self._forget(*args)
            result = self._dispatch(message, name, args)
            if message.kind == CALL:
                self._put(message.sender, RESULT, message.token, result)
        except (UserError, PgError) as error:
            self._fail(message, name, error)
        except Exception as error:
            log.exception('internal error on the message "%s"', name)
            self._fail(message, name, BusError(f"internal error in {process_name(self.address)}: {error!r}"))

    def _dispatch(self, message: Message, name: str, args: tuple[object, ...]) -> object:
        handler = self._handlers.get(name)
        if handler is not None:
            return handler(*args) if message.fds is None else handler(*args, fds=message.fds)
        close_all(message.fds)
        if message.kind == CALL:
            raise BusError(f'{process_name(self.address)} does not take the message "{name}"')
        return None  # a notice that this process has no use for

    def _fail(self, message: Message, name: str, error: Exception) -> None:
        try:
            if message.kind == CALL:
                self._put(message.sender, FAILURE, message.token, error)
                return
        except BusError as failure:
            error = failure
        log.warning('the message "%s" from %s failed: %s', name, process_name(message.sender), error)

    def _forget(self, address: int) -> None:
        """The supervisor says that a process has ended: its answers will never come."""
        for callee, result in self._calls.values():
            if callee == address and not result.ready():
                result.set_exception(_Ended(f"{process_name(address)} ended before it answered"))


class _Ended(BusError):
    pass


def _unpack(message: Message) -> Any:
    try:
        return message.unpack()
    except ValueError as error:  # as when its memfd found no room
        close_all(message.fds)
        raise BusError(f"could not read a message from {process_name(message.sender)}: {error}") from None


def _settle(result: Any, reply: Message) -> None:
    try:
        content = _unpack(reply)
    except BusError as error:
        result.set_exception(error)
    else:
        (result.set if reply.kind == RESULT else result.set_exception)(content)
