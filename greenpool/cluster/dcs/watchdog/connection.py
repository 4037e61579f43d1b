"""The control process's standing connection with the watchdog, which may start later than it, and may restart."""

import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

import gevent
from gevent.event import AsyncResult
from gevent.queue import Queue

from greenpool.cluster.dcs.watchdog.client import ATTACH, WatchdogSocket
from greenpool.config import Settings
from greenpool.errors import UserError

log = logging.getLogger(__name__)

Message = dict[str, Any]
NOT_RUNNING = "the watchdog is not running"
NO_REPLY = -1  # the number of a request whose reply nobody waits for
_OTHER_RELEASE = "its messages are not understood. If it is of another release, stop greenpool and start it again"
_RETRY = 0.1


class WatchdogConnection:
    def __init__(self, settings: Settings, receive: Callable[[Message], None], lost: Callable[[], None]) -> None:
        self._settings = settings
        self._receive = receive
        self._lost = lost
        self._outbox: Queue[Message] | None = None
        self._numbers = count()
        self._replies: dict[int, AsyncResult[Any]] = {}
        self.session = 0  # changes with each connection

    def send(self, op: str, **fields: Any) -> None:
        """Never switches greenlets. Dropped while the watchdog is away."""
        if self._outbox is not None:
            self._outbox.put_nowait({"op": op, **fields})

    def is_backed_up(self) -> bool:
        return self._outbox is not None and not self._outbox.empty()

    def request(self, op: str, **fields: Any) -> Any:
        if self._outbox is None:
            raise UserError(NOT_RUNNING)
        number = next(self._numbers)
        reply = self._replies[number] = AsyncResult()
        try:
            self.send(op, number=number, **fields)
            return reply.get()
        finally:
            del self._replies[number]

    def run(self) -> None:
        complaint = ""
        while True:
            try:
                with WatchdogSocket(self._settings) as watchdog:
                    self._converse(watchdog)
            except (FileNotFoundError, ConnectionError):
                pass  # it is starting or stopping, which the supervisor reports
            except (OSError, UserError) as error:
                if complaint != str(error):
                    log.error("cannot talk to the watchdog: %s", complaint := str(error))
            except (KeyError, TypeError):
                if complaint != _OTHER_RELEASE:
                    log.error("cannot talk to the watchdog: %s", complaint := _OTHER_RELEASE)
            gevent.sleep(_RETRY)

    def _converse(self, watchdog: WatchdogSocket) -> None:
        watchdog.send(ATTACH, {})
        self._outbox = Queue()
        self.session += 1
        writer = gevent.spawn(self._write, watchdog, self._outbox)
        try:
            while True:
                message = watchdog.receive()
                if message["op"] != "reply":
                    self._receive(message)
                elif (reply := self._replies.get(message["number"])) is not None:
                    reply.set(message["body"])
        finally:
            writer.kill(block=False)
            self._outbox = None
            for reply in self._replies.values():
                if not reply.ready():
                    reply.set_exception(UserError("the watchdog stopped; the request may or may not have been done"))
            self._lost()

    @staticmethod
    def _write(watchdog: WatchdogSocket, outbox: "Queue[Message]") -> None:
        with suppress(OSError):  # the reader notices too
            while True:
                watchdog.send(ATTACH, outbox.peek())
                outbox.get()  # only now, so that an empty outbox means that all was sent
