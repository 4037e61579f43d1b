"""Requests between the members' control processes. Links lose frames, so a request is repeated, and run once."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from greenpool_watchdog.core.messages import Call
from greenpool_watchdog.core.quorum import Quorum

Respond = Callable[[str], None]
_REMEMBERED = 1024


def failure(text: str) -> str:
    """A reply's body, in the form in which the control process reports an error."""
    return json.dumps({"error": text})


@dataclass(slots=True)
class _Pending:
    member: int
    run: int
    call: Call
    respond: Respond
    repeat_at: float


class Calls:
    def __init__(
        self, quorum: Quorum, send: Callable[[int, Call], None], execute: Callable[[str, Respond], None]
    ) -> None:
        self._quorum = quorum
        self._send = send
        self._execute = execute
        self._numbers = count()
        self._pending: dict[int, _Pending] = {}
        self._replies: dict[tuple[int, int, int], Call | None] = {}  # None while it runs

    def ask(self, member: int, body: str, respond: Respond, now: float) -> None:
        if not ((status := self._quorum.present.get(member)) and status.proxy_answers):
            respond(failure(f"the proxy of watchdog member {member} is not in touch"))
            return
        call = Call(next(self._numbers), False, body)
        self._pending[call.number] = _Pending(member, self._quorum.peers[member].run, call, respond, now)
        self.advance(now)

    def advance(self, now: float) -> None:
        for number, pending in list(self._pending.items()):
            member = pending.member
            status = self._quorum.present.get(member)
            if not (status and status.proxy_answers) or self._quorum.peers[member].run != pending.run:
                del self._pending[number]
                pending.respond(failure(f"watchdog member {member} went away; it may or may not have acted"))
            elif now >= pending.repeat_at:
                pending.repeat_at = now + self._quorum.rules.timing.beat
                self._send(member, pending.call)

    def receive(self, member: int, run: int, call: Call) -> None:
        if call.is_reply:
            if (pending := self._pending.get(call.number)) and pending.member == member:
                self._pending.pop(call.number).respond(call.body)
            return
        key = (member, run, call.number)
        if key not in self._replies:
            self._replies[key] = None
            self._execute(call.body, lambda body: self._reply(key, body))
        elif reply := self._replies[key]:
            self._send(member, reply)

    def _reply(self, key: tuple[int, int, int], body: str) -> None:
        member, run, number = key
        reply = self._replies[key] = Call(number, True, body)
        if (peer := self._quorum.peers.get(member)) and peer.run == run:  # a later run has numbers of its own
            self._send(member, reply)
        if len(self._replies) > _REMEMBERED:
            del self._replies[next(old for old, answer in self._replies.items() if answer)]
