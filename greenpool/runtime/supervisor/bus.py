"""The supervisor's end of the bus. It has no hub, so its loop asks for messages and retries what did not fit."""

import itertools
import logging
import select
import time
from collections import deque
from collections.abc import Iterable, Iterator

from greenpool.ipc.inbox import (
    CALL,
    CAST,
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

log = logging.getLogger(__name__)


class SupervisorBus:
    def __init__(self, inboxes: dict[int, Inbox]) -> None:
        self.inboxes = inboxes
        self._own = inboxes[SUPERVISOR]
        self._set_aside: deque[Message] = deque()
        self._tokens = itertools.count(time.monotonic_ns())  # unlike any from before an online restart

    def cast(self, address: int, name: str, *args: object) -> None:
        self._put(address, CAST, 0, (name, args))

    def answer(self, call: Message, result: object) -> None:
        if call.kind == CALL:
            self._put(call.sender, FAILURE if isinstance(result, Exception) else RESULT, call.token, result)

    def call_all(self, addresses: Iterable[int], name: str, *args: object, timeout: float) -> list[str]:
        """Wait until each has handled the message. Returns a sentence for each that failed or took too long."""
        waiting = {next(self._tokens): address for address in addresses}
        for token, address in waiting.items():
            self._put(address, CALL, token, (name, args))
        problems = []
        poll = select.poll()
        poll.register(self._own.reader, select.POLLIN)
        deadline = time.monotonic() + timeout
        while waiting and (left := deadline - time.monotonic()) > 0:
            poll.poll(1000 * (left if self.flush() else RETRY_SECONDS))
            while message := self._own.take():
                if message.kind in (CAST, CALL):
                    self._set_aside.append(message)
                elif waiting.pop(message.token, None) is not None and message.kind == FAILURE:
                    problems.append(f"{process_name(message.sender)}: {message.unpack()}")
        return problems + [f"{process_name(late)} has not answered within {timeout:g} s" for late in waiting.values()]

    def requests(self) -> Iterator[Message]:
        while message := self._set_aside.popleft() if self._set_aside else self._own.take():
            close_all(message.fds)
            if message.kind in (CAST, CALL):
                yield message

    def flush(self) -> bool:
        """True if nothing is left to send."""
        return not [inbox for inbox in self.inboxes.values() if not inbox.flush()]

    def _put(self, address: int, kind: int, token: int, content: object) -> None:
        try:
            self.inboxes[address].put(kind, SUPERVISOR, token, content)
        except BusError as error:
            log.warning("could not reach %s: %s", process_name(address), error)
