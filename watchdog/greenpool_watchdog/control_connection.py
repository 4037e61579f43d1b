"""The daemon's side of its connection with the control process.

Control sends messages named by `op`, one for each `_on_` method here. The daemon sends `state` whenever that changes,
`call` for another member's request, and `reply` for what control asked.

Either side may restart as a newer release, so the names in these messages never change. `record` is the cluster state,
and `spell` the leader's term.
"""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import gevent
from gevent import socket
from gevent.event import Event

from greenpool_watchdog import clock, ipc
from greenpool_watchdog.calls import Calls, Respond, failure
from greenpool_watchdog.core.machine import Machine
from greenpool_watchdog.core.messages import Version
from greenpool_watchdog.core.succession import NoSuccessor

log = logging.getLogger(__name__)

MAX_PAYLOAD = 100_000  # of the cluster state or of a call, so that it fits in a frame however it is escaped


@dataclass(frozen=True, slots=True)
class _Proposal:
    number: int
    spell: int
    record: str
    asked: float


class ControlConnection:
    def __init__(self, sock: socket.socket, machine: Machine, calls: Calls, changed: Callable[[], None]) -> None:
        self._sock = sock
        self._machine = machine
        self._calls = calls
        self._changed = changed
        self.down: dict[int, int] = {}
        self.impaired = False
        self._state: dict[str, Any] = {}
        self._state_is_new = False
        self._outbox: deque[dict[str, Any]] = deque()
        self._wanted = Event()
        self._numbers = count()
        self._running: dict[int, Respond] = {}
        self._proposal: _Proposal | None = None

    def serve(self) -> None:
        """Returns or raises OSError when control has gone."""
        handlers: dict[str, Callable[..., None]] = {
            "pulse": self._on_alive,
            "took": self._on_took,
            "report": self._on_report,
            "propose": self._on_propose,
            "call": self._on_call,
            "reply": self._on_reply,
            "judge": self._on_set_liveness,
            "retire": self._on_retire,
            "successor": self._on_successor,
        }
        writer = gevent.spawn(self._write)
        try:
            while True:
                _, request = ipc.read_message(self._sock)
                handlers[request.pop("op")](**request)
                self._changed()
        except (KeyError, TypeError, ValueError) as error:
            log.error("the control process sent what this watchdog does not understand (%r); restart both", error)
        finally:
            writer.kill(block=False)
            for respond in self._running.values():
                respond(failure(f"the proxy of member {self._machine.me} stopped; it may or may not have acted"))

    def close(self) -> None:
        self._sock.close()

    def propose(self, now: float) -> None:
        """Before each step. A change goes out only once a quorum has answered since control asked for it.

        A leader that has gone deaf is still heard. It takes its standby for dead, and would store that none is
        synchronous, after which the others could not fail over.
        """
        machine, proposal = self._machine, self._proposal
        if proposal is None:
            return
        if not machine.governs or machine.leader_term != proposal.spell:
            self._end_proposal(None)
        elif machine.is_answered_since(proposal.asked):
            self._end_proposal(machine.propose(proposal.record, now))

    def _end_proposal(self, version: Version | None) -> None:
        if proposal := self._proposal:
            self._proposal = None
            self._post({"op": "reply", "number": proposal.number, "body": version})

    def publish(self, info: dict[str, Any], now: float) -> None:
        """Only the latest state waits to be sent, so a control process that is stuck costs no memory."""
        machine = self._machine
        may_serve = machine.views.serving_by is not None and not machine.leaving
        state = {
            "version": machine.view.version,
            "record": machine.view.record,
            "serve_until": max(0.0, machine.views.serve_until) if may_serve else None,  # None: no news
            "informed": machine.in_touch >= machine.quorum.blocking,  # if not, the view may be an old one from disk
            "may_be_behind": machine.may_be_behind,
            "leaving": machine.leaving,
            "spell": machine.leader_term,
            "leads_until": max(0.0, machine.election.lease_end),
            "governs": machine.governs,
            "committed": machine.is_committed(),
            "settled": machine.is_settled(now),
            "agreed": machine.agreed_down(),
            "reports": machine.reports(),
            "leader": machine.leader,
            "proxies": [member for member, status in machine.quorum.present.items() if status.proxy_answers],
            "handing_over": machine.election.successor is not None,
            "escalated": [member for member, status in machine.quorum.present.items() if status.escalated],
            "accounted_for": machine.accounted_for(),
            "hears_everyone": machine.proxy_answers(now)
            and not (machine.quorum.change or machine.views.serving_unheard(now)),
            "beat": machine.quorum.rules.timing.beat,
            "info": info,
        }
        if state != self._state:
            self._state, self._state_is_new = state, True
            self._wanted.set()

    def execute(self, body: str, respond: Respond) -> None:
        self._running[number := next(self._numbers)] = respond
        self._post({"op": "call", "number": number, "body": body})

    def _post(self, message: dict[str, Any]) -> None:
        self._outbox.append(message)
        self._wanted.set()

    def _write(self) -> None:
        with suppress(OSError):  # the reader notices too
            while True:
                self._wanted.wait()
                self._wanted.clear()
                # The state goes first: a reply must not arrive before the view that its sender had committed.
                messages = [{"op": "state", **self._state}] if self._state_is_new else []
                messages += self._outbox
                self._state_is_new = False
                self._outbox.clear()
                self._sock.sendall(b"".join(ipc.message(ipc.ATTACH, message) for message in messages))

    def _on_alive(self, drained: bool = False) -> None:
        self._machine.proxy_answered(clock.now())
        self._machine.drained = bool(drained)

    def _on_successor(self, number: int, member: int | None, hand_over: bool) -> None:
        """Replies with who takes over, or would."""
        machine = self._machine
        try:
            body = {"member": machine.hand_over(member, clock.now()) if hand_over else machine.successor(member)}
        except NoSuccessor as error:
            self._post({"op": "reply", "number": number, "body": {"error": str(error)}})
        else:
            self._post({"op": "reply", "number": number, "body": body})

    def _on_took(self, version: list[int]) -> None:
        term, epoch, author = map(int, version)
        self._machine.took((term, epoch, author))

    def _on_report(self, down: list[list[int]], impaired: bool) -> None:
        self.down, self.impaired = {int(node): int(reports) for node, reports in down}, bool(impaired)

    def _on_retire(self) -> None:
        self._machine.retired = True

    def _on_set_liveness(self, member: int, dead: bool) -> None:
        if peer := self._machine.quorum.peers.get(member):  # the file may list one that does not count yet
            peer.declared_dead = bool(dead)

    def _on_propose(self, number: int, spell: int, record: str) -> None:
        """Replies with the new version, or with none if the proposal cannot be made just now."""
        self._end_proposal(None)  # control has given that one up
        self._proposal = _Proposal(number, spell, record, clock.now())
        if isinstance(record, str) and len(record) <= MAX_PAYLOAD:
            self._machine.beat_now(self._proposal.asked)
        else:
            self._end_proposal(None)

    def _on_call(self, number: int, member: int, body: str) -> None:
        def respond(reply: str) -> None:
            self._post({"op": "reply", "number": number, "body": reply})

        if len(body) > MAX_PAYLOAD:
            respond(failure("the request is too large to pass between members"))
        else:
            self._calls.ask(member, body, respond, clock.now())

    def _on_reply(self, number: int, body: str) -> None:
        too_large = len(body) > MAX_PAYLOAD
        self._running.pop(number)(failure("the answer is too large to pass between members") if too_large else body)
