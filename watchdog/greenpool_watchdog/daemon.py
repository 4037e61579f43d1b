"""The shell around the state machine: it feeds in what happens, and carries out what is decided."""

import logging
import secrets
import time
from typing import Any

from gevent import socket
from gevent.event import Event

from greenpool.config import Settings
from greenpool.errors import UserError
from greenpool_watchdog import clock, plan, report
from greenpool_watchdog.attachment import Attachment
from greenpool_watchdog.calls import Calls, Respond, failure
from greenpool_watchdog.core.machine import Machine
from greenpool_watchdog.core.messages import Call, Envelope
from greenpool_watchdog.core.peer import Verdict
from greenpool_watchdog.escalation import Escalation, virtual_ip
from greenpool_watchdog.ipc import LocalSocket
from greenpool_watchdog.links import Links
from greenpool_watchdog.network_checks import Surroundings
from greenpool_watchdog.packet_filter import PacketFilter
from greenpool_watchdog.probes import Probes
from greenpool_watchdog.store import Store
from greenpool_watchdog.tasks import running, wait_for

log = logging.getLogger(__name__)

_DISPUTED = "its settings conflict with another member's"
_FAREWELL = 0.25  # how long a stop waits for the proxy to part with its clients, and then for our goodbye to leave


class Daemon:
    def __init__(self, settings: Settings) -> None:
        """Raises UserError if this member cannot start."""
        self.settings = settings
        rules = plan.rules(settings)
        self._stirred = Event()
        changed = self._stirred.set
        # The ports first: they keep a second daemon away from the first one's address and file.
        self._links = Links(settings, plan.myself(settings), rules.timing, self._deliver)
        self._local = LocalSocket(plan.socket_path(settings), self)
        self._store = Store(plan.state_path(settings), rules.me)
        stored = self._store.load()
        self._store.save(stored)  # to find out now if we cannot
        self._surroundings = Surroundings(settings, changed)
        address = virtual_ip(settings)
        self.machine = Machine(rules, stored, secrets.randbits(62) + 1, time.time(), clock.now())
        self._doorman = PacketFilter(settings)
        self._calls = Calls(self.machine.roll, self._send_call, self._execute)
        self._probes = Probes(settings, changed)
        self._escalation = Escalation(self.machine, address, settings, self._surroundings, changed)
        self._control: Attachment | None = None
        self._inbox: list[Envelope] = []
        self._states: list[int] = []
        self._revoked: set[int] = set()
        self._stays_out = False  # it neither votes nor grants a lease
        self._gone = False

    def run(self) -> None:
        """Until stop() has done its work."""
        parts = [self._escalation.run, *self._links.tasks(), *self._local.tasks(), *self._surroundings.tasks()]
        try:
            with running(parts):
                while not self._gone:
                    self._stirred.clear()
                    self._stirred.wait(max(0.0, self._step() - clock.now()))
                self._step()
                wait_for(self._links.is_flushed, _FAREWELL)
                self._escalation.finish()
        finally:
            self._local.close()

    def stop(self) -> None:
        """Hand over. Waits a moment first: without the address, the proxy's last words would not reach its clients."""
        wait_for(lambda: self._control is None, _FAREWELL)
        self.machine.leaving = True
        self._stirred.set()
        wait_for(lambda: self._control is None or self.machine.retired, _FAREWELL)
        wait_for(lambda: not self.machine.leads and not self.machine.holding)
        self._gone = True
        self._stirred.set()

    def reload(self, settings: Settings) -> None:
        self.settings = self._surroundings.settings = self._probes.settings = self._escalation.settings = settings
        self.machine.roll.rules = plan.rules(settings)
        self._doorman.reload(settings)
        self._stirred.set()

    # One turn

    def _step(self) -> float:
        machine, now = self.machine, clock.now()
        self._gather_inputs(now)
        step = machine.step(now)
        if machine.roll.can_tie and now >= machine.roll.proof.check_due:
            self._surroundings.check_now()
        if step.store:
            self._store.save(step.store)
        for envelope in step.send:
            self._links.send(envelope.recipient, self._doorman.seal(envelope))
        for note in step.notes:
            log.info("%s", note)
        self._escalation.follow()
        self._publish(now)
        # Only now, so that control knows of any view that came before a call or its reply.
        inbox, self._inbox = self._inbox, []
        for envelope in inbox:
            if envelope.call:
                self._calls.receive(envelope.sender, envelope.run, envelope.call)
        self._calls.advance(now)
        return step.wake

    def _gather_inputs(self, now: float) -> None:
        machine, control = self.machine, self._control
        suspects = {node for status in machine.roll.present.values() for node, _ in status.down}
        if control and machine.proxy_answers(now):
            suspects = {node for node in suspects if not self.settings.for_node("health_check_period", node)}
        # When a host falls silent its database may be next: begin now, so that our opinion is there when it is asked.
        wary = not machine.proxy_answers(now) and machine.roll.someone_is_late(now)
        self._probes.watch(set(self.settings.backends) if wary else suspects, machine.view.record)
        machine.down = dict.fromkeys(self._probes.down & suspects, 1) | (control.down if control else {})
        machine.impaired = control is not None and control.impaired
        self._surroundings.set("settings", _DISPUTED if self._is_disputed(now) else "")
        machine.trouble = self._surroundings.trouble
        machine.roll.proof.network_sound_at = self._surroundings.sound_at

    def _is_disputed(self, now: float) -> bool:
        """Members with conflicting settings must not form a majority of their own beside the sitting one."""
        machine, rules = self.machine, self.machine.roll.rules
        recent = [refusal for refusal in self._doorman.refused.values() if refusal.heard > now - rules.timing.promise]
        self._stays_out = machine.leader is None and any(refusal.claims for refusal in recent)
        outnumbered = 2 * machine.in_touch <= len(rules.members)
        return self._stays_out or (bool(recent) and outnumbered and not machine.leads)

    def _publish(self, now: float) -> None:
        machine, info = self.machine, self.describe()
        states = [member["State"] for member in info["WatchdogNodes"]]
        if states != self._states:
            self._states = states
            self._local.notify(info)
        for member in machine.roll.revoked.keys() - self._revoked:
            log.warning(
                "member %d no longer counts towards the quorum: if it runs, there may be two majorities", member
            )
        self._revoked = set(machine.roll.revoked)
        if self._control:
            self._control.publish(info, now)

    # Other members

    def _deliver(self, frame: bytes, source: str) -> bool:
        now = clock.now()
        if (packet := self._doorman.admit(frame, source, now)) is None:
            return False
        if self._stays_out and packet.envelope.sender not in self._doorman.refused:
            return True
        envelope = packet.envelope
        verdict = self.machine.receive(envelope, now)
        if verdict is Verdict.ACCEPTED:
            self._doorman.believe(envelope.sender, packet.terms)
            self._inbox += [envelope] if envelope.call else []
        elif verdict is Verdict.STALE and envelope.echo_run:  # a first contact has nothing to echo
            self._doorman.dropped["too old, or replayed"] += 1
        if verdict is not Verdict.DUPLICATE:
            self._stirred.set()
        return True

    def _send_call(self, member: int, call: Call) -> None:
        self._links.send(member, self._doorman.seal(self.machine.enclose(member, call, clock.now())))

    def _execute(self, body: str, respond: Respond) -> None:
        if self._control:
            self._control.execute(body, respond)
        else:
            respond(failure(f"the proxy of watchdog member {self.machine.me} is not running"))

    # The local socket

    @property
    def authkey(self) -> str:
        return self.settings.wd_authkey

    def describe(self) -> dict[str, Any]:
        return report.describe(self.machine, self.settings, self._doorman, self._escalation.escalated, clock.now())

    def judge(self, member: int, dead: bool, why: str) -> None:
        if member not in self.settings.members:
            raise UserError(f"there is no watchdog member {member}")
        if self.settings.wd_lifecheck_method != "external":
            raise UserError("members can be reported dead or alive only when wd_lifecheck_method is external")
        log.info(
            "the external life check finds member %d %s%s", member, "dead" if dead else "alive", why and f": {why}"
        )
        if member == self.machine.me:
            self._surroundings.set("external", "the external life check finds it dead" if dead else "")
        else:
            self.machine.roll.peers[member].condemned = dead
        self._stirred.set()

    def serve_alone(self) -> None:
        roll = self.machine.roll
        if self.machine.me in roll.rules.witnesses:
            raise UserError("this member is a witness, which serves nothing")
        if roll.in_touch >= roll.regular_quorum:
            raise UserError(f"{roll.in_touch} of {roll.voters} members are in touch, which is a quorum already")
        if others := [member for member, status in roll.present.items() if status.alone]:
            raise UserError(f"member {others[0]} is serving alone already")
        self.machine.serve_alone()
        self._stirred.set()

    def attach(self, connection: socket.socket) -> None:
        if self._control:
            self._control.close()
        control = self._control = Attachment(connection, self.machine, self._calls, self._stirred.set)
        self.machine.took(None)
        self.machine.retired = False
        self._stirred.set()
        try:
            control.serve()
        finally:
            if self._control is control:
                self._control = None
                self.machine.took(None)
                self._stirred.set()
