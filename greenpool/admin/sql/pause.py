"""The PAUSE command: asks the control process for the pause, and waits until every server connection has closed."""

import time
from typing import Any

import gevent

from greenpool.errors import PgError, UserError
from greenpool.ipc.bus import CONTROL, Bus
from greenpool.session.console import Caller

_POLL = 0.02
_NOTICE_SECONDS = 1.0  # before the first notice of what it waits for
_REPEAT_SECONDS = 5.0
_UNDO_SECONDS = 5.0
_NAMED = 10


def pause(bus: Bus, caller: Caller, database: str | None, timeout: float, is_new: bool) -> None:
    """If it does not succeed, a pause that `is_new` is undone, so that no client is left waiting for nothing."""
    waiting = _Waiting(caller, timeout)
    request = gevent.spawn(_outcome, bus, "pause", database)
    try:
        waiting.for_answer(request)
        while waiting.take_in(waiting.for_answer(gevent.spawn(_outcome, bus, "pause_holders", database))):
            waiting.nap()
        # Once more, since the workers then note which transactions their listeners have heard. See listen/seal.py
        waiting.for_answer(gevent.spawn(_outcome, bus, "pause_holders", database))
    except _Resumed:
        raise PgError("57014", "PAUSE was ended by another session before it was complete") from None
    except PgError as error:
        undone = is_new and _undo(bus, request, database)
        state = "Clients are served as before." if undone else "The pause may still hold, and RESUME ends it."
        hint = f"{state} {error.hint}".strip()
        raise PgError(error.sqlstate, error.message, waiting.blockers(), hint) from None
    except BaseException:  # the administrator's connection has gone
        if is_new:
            _undo(bus, request, database)
        raise


def _outcome(bus: Bus, name: str, database: str | None) -> Any:
    try:
        return bus.call(CONTROL, name, database, timeout=None)
    except UserError as error:
        return PgError("58000", f"PAUSE could not be carried out: {error}")


def _undo(bus: Bus, request: "gevent.Greenlet[..., Any]", database: str | None) -> bool:
    """It goes on in the background if the cluster is slow to answer."""

    def after_request() -> bool:
        request.join()
        return _outcome(bus, "unpause", database) is None

    undoing = gevent.spawn(after_request)
    undoing.join(_UNDO_SECONDS)
    return bool(undoing.value)


class _Resumed(Exception):
    pass


class _Waiting:
    def __init__(self, caller: Caller, timeout: float) -> None:
        self._caller, self._timeout = caller, timeout
        self._began = time.monotonic()
        self._next_notice = self._began + _NOTICE_SECONDS
        self._connections = 0
        self._clients: list[str] = []

    def for_answer(self, call: "gevent.Greenlet[..., Any]") -> Any:
        while not call.ready():
            call.join(_POLL)
            if not call.ready():
                self.nap()
        if isinstance(answer := call.get(), PgError):
            raise answer
        return answer

    def take_in(self, members: list[dict[str, Any] | None]) -> bool:
        """Whether there is more to wait for. A member that has no such pause answers None."""
        answers = [member for member in members if member is not None]
        if not answers:
            raise _Resumed
        self._connections = sum(member["connections"] for member in answers)
        self._clients = [client for member in answers for client in member["clients"]][:_NAMED]
        return bool(self._connections) or len(answers) < len(members)

    def blockers(self) -> str:
        if not self._connections:
            return ""
        count = f"{self._connections} server connection{'s are' if self._connections > 1 else ' is'} still open"
        return "\n".join([f"{count}, held by:", *self._clients]) if self._clients else f"{count}."

    def nap(self) -> None:
        """Raises the error of a cancel request, or of the timeout."""
        now = time.monotonic()
        if self._timeout and now > self._began + self._timeout:
            hint = "End the sessions that it waits for, or allow more time with PAUSE TIMEOUT."
            raise PgError("55006", f"PAUSE was not complete within {self._timeout:g} s", hint=hint)
        if now >= self._next_notice and self._connections:
            self._next_notice = now + _REPEAT_SECONDS
            self._caller.notice("PAUSE is waiting", self.blockers())
        self._caller.nap(_POLL if now < self._began + _NOTICE_SECONDS else 5 * _POLL)
