"""The shell around the state machine: it feeds in what happens, and carries out what is decided."""

import json
import logging
import secrets
import time
from functools import lru_cache
from typing import Any

from gevent import socket
from gevent.event import Event

from greenpool.config import Member, Settings
from greenpool.errors import UserError
from greenpool_watchdog import clock, member_config, report
from greenpool_watchdog.calls import Calls, Respond, failure
from greenpool_watchdog.control_connection import ControlConnection
from greenpool_watchdog.core.machine import Machine
from greenpool_watchdog.core.messages import Call, Envelope
from greenpool_watchdog.core.peer import Admission
from greenpool_watchdog.escalation import Escalation, virtual_ip
from greenpool_watchdog.fencer import Fencer
from greenpool_watchdog.ipc import LocalSocket
from greenpool_watchdog.links import Links
from greenpool_watchdog.network_checks import NetworkChecks
from greenpool_watchdog.packet_filter import PacketFilter
from greenpool_watchdog.probes import Probes, time_to_fail
from greenpool_watchdog.state_file import StateFile
from greenpool_watchdog.tasks import running, wait_for

log = logging.getLogger(__name__)

_DISPUTED = "its settings conflict with another member's"
_VOTE_WAIT = 2.0
_SHUTDOWN_WAIT = 0.25  # how long a stop waits for the proxy to part with its clients, and then for our goodbye to leave


@lru_cache(maxsize=1)
def _primary_in(record: str) -> int | None:
    try:
        primary = json.loads(record)["primary"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return primary if isinstance(primary, int) else None


class Daemon:
    def __init__(self, settings: Settings) -> None:
        """Raises UserError if this member cannot start."""
        self.settings = settings
        rules = member_config.rules(settings)
        self._wakeup = Event()
        changed = self._wakeup.set
        # The ports first: they keep a second daemon away from the first one's address and file.
        self._links = Links(settings, member_config.myself(settings), rules.timing, self._deliver)
        self._local = LocalSocket(member_config.socket_path(settings), self)
        self._store = StateFile(member_config.state_path(settings), rules.me)
        stored = self._store.load()
        self._store.save(stored)  # to find out now if we cannot
        self._network_checks = NetworkChecks(settings, changed)
        address = virtual_ip(settings)
        self.machine = Machine(rules, stored, secrets.randbits(62) + 1, time.time(), clock.now())
        self._packet_filter = PacketFilter(settings, self.machine.reconfiguration)
        self._calls = Calls(self.machine.quorum, self._send_call, self._execute)
        self._probes = Probes(settings, changed)
        self._escalation = Escalation(self.machine, address, settings, self._network_checks, changed)
        self._fencer = Fencer(self.machine.fencing, changed)
        self._control: ControlConnection | None = None
        self._inbox: list[Envelope] = []
        self._states: list[int] = []
        self._revoked: set[int] = set()
        self._stays_out = False  # it neither votes nor grants a lease
        self._gone = False
        self._filed = settings.members
        self._follow_members()

    def run(self) -> None:
        """Until stop() has done its work."""
        parts = [self._escalation.run, *self._links.tasks(), *self._local.tasks(), *self._network_checks.tasks()]
        try:
            with running(parts):
                while not self._gone:
                    self._wakeup.clear()
                    self._wakeup.wait(max(0.0, self._step() - clock.now()))
                self._step()
                wait_for(self._links.is_flushed, _SHUTDOWN_WAIT)
                self._escalation.finish()
        finally:
            self._local.close()

    def stop(self) -> None:
        """Hand over. Waits a moment first: without the address, the proxy's last words would not reach its clients."""
        wait_for(lambda: self._control is None, _SHUTDOWN_WAIT)
        self.machine.leaving = True
        self._wakeup.set()
        wait_for(lambda: self._control is None or self.machine.retired, _SHUTDOWN_WAIT)
        wait_for(lambda: not self.machine.leads and not self.machine.holding)
        wait_for(self._has_left_its_vote, _VOTE_WAIT)
        self._gone = True
        self._wakeup.set()

    def _has_left_its_vote(self) -> bool:
        """If the goodbye were lost, the other member of a pair would power this host off."""
        return all(
            status.both_votes or status.leaving or not status.fence_timeout
            for status in self.machine.quorum.present.values()
        )

    def reload(self, settings: Settings) -> None:
        self._network_checks.settings = self._probes.settings = self._escalation.settings = settings
        self._filed, self.settings = settings.members, settings.replace(members=self.settings.members)
        self.machine.configure(member_config.rules(settings))
        self._packet_filter.reload(settings)
        self._follow_members()
        self._wakeup.set()

    def _follow_members(self) -> None:
        """`settings.members` keeps one that has gone from the file for as long as it counts."""
        lists, known = self.machine.reconfiguration, self.settings.members | self._filed
        numbers = sorted(lists.in_force.members | lists.coming.members | self._filed.keys())
        members = {number: known.get(number) or Member(number, "unknown", 0) for number in numbers}
        self.settings = self.settings.replace(members=members)
        self._links.reach(member for member in members.values() if member.wd_port and member.id != self.machine.me)
        self._packet_filter.forget_all_but(numbers)

    # One turn

    def _step(self) -> float:
        machine, now = self.machine, clock.now()
        self._gather_inputs(now)
        if self._control:
            self._control.propose(now)
        step = machine.step(now)
        if machine.quorum.can_tie and now >= machine.quorum.half.check_due:
            self._network_checks.check_now()
        if step.store:
            self._store.save(step.store)
            self._follow_members()
        for envelope in step.send:
            self._links.send(envelope.recipient, self._packet_filter.seal(envelope))
        for note in step.notes:
            log.info("%s", note)
        self._fencer.follow(self.settings, _primary_in(machine.view.record))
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
        suspects = {node for status in machine.quorum.present.values() for node, _ in status.down}
        if control and machine.proxy_answers(now):
            suspects = {node for node in suspects if not self.settings.for_node("health_check_period", node)}
        # When a host falls silent its database may be next: begin now, so that our opinion is there when it is asked.
        wary = not machine.proxy_answers(now) and machine.quorum.someone_is_late(now, time_to_fail(self.settings))
        self._probes.watch(set(self.settings.backends) if wary else suspects, machine.view.record)
        machine.down = dict.fromkeys(self._probes.down & suspects, 1) | (control.down if control else {})
        hosts = {node: member for member, node in machine.quorum.rules.nodes}
        primary = _primary_in(machine.view.record)
        machine.fencing.primary_host = None if primary is None else hosts.get(primary)
        machine.escalated = self._escalation.escalated
        machine.impaired = control is not None and control.impaired
        self._network_checks.set("settings", _DISPUTED if self._is_disputed(now) else "")
        machine.trouble = self._network_checks.trouble
        machine.quorum.half.network_sound_at = self._network_checks.sound_at

    def _is_disputed(self, now: float) -> bool:
        """Members with conflicting settings must not form a majority of their own beside the sitting one."""
        machine, rules = self.machine, self.machine.quorum.rules
        recent = [
            refusal for refusal in self._packet_filter.refused.values() if refusal.heard > now - rules.timing.promise
        ]
        self._stays_out = machine.leader is None and any(refusal.claims for refusal in recent)
        outnumbered = 2 * machine.in_touch <= len(rules.members)
        return self._stays_out or (bool(recent) and outnumbered and not machine.leads)

    def _publish(self, now: float) -> None:
        machine, info = self.machine, self.describe()
        states = [member["State"] for member in info["WatchdogNodes"]]
        if states != self._states:
            self._states = states
            self._local.notify(info)
        for member in machine.quorum.revoked.keys() - self._revoked:
            log.warning(
                "member %d no longer counts towards the quorum: if it runs, there may be two majorities", member
            )
        self._revoked = set(machine.quorum.revoked)
        if self._control:
            self._control.publish(info, now)

    # Other members

    def _deliver(self, frame: bytes, source: str) -> bool:
        now = clock.now()
        if (packet := self._packet_filter.admit(frame, source, now)) is None:
            return False
        if self._stays_out and packet.envelope.sender not in self._packet_filter.refused:
            return True
        envelope = packet.envelope
        verdict = self.machine.receive(envelope, now)
        if verdict is Admission.ACCEPTED:
            self._packet_filter.accept_settings(envelope.sender, packet.terms)
            self._inbox += [envelope] if envelope.call else []
        elif verdict is Admission.STALE and envelope.echo_run:  # a first contact has nothing to echo
            self._packet_filter.dropped["too old, or replayed"] += 1
        if verdict is not Admission.DUPLICATE:
            self._wakeup.set()
        return True

    def _send_call(self, member: int, call: Call) -> None:
        self._links.send(member, self._packet_filter.seal(self.machine.wrap_call(member, call, clock.now())))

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
        return report.describe(
            self.machine, self.settings, self._packet_filter, self._escalation.escalated, clock.now()
        )

    def set_liveness(self, member: int, dead: bool, why: str) -> None:
        if member not in self.machine.quorum.rules.members:
            raise UserError(f"there is no watchdog member {member}")
        if self.settings.wd_lifecheck_method != "external":
            raise UserError("members can be reported dead or alive only when wd_lifecheck_method is external")
        log.info(
            "the external life check finds member %d %s%s", member, "dead" if dead else "alive", why and f": {why}"
        )
        if member == self.machine.me:
            self._network_checks.set("external", "the external life check finds it dead" if dead else "")
        else:
            self.machine.quorum.peers[member].declared_dead = dead
        self._wakeup.set()

    def serve_alone(self) -> None:
        quorum = self.machine.quorum
        if self.machine.me in quorum.rules.witnesses:
            raise UserError("this member is a witness, which serves nothing")
        if quorum.in_touch >= quorum.normally_needed:
            raise UserError(f"{quorum.in_touch} of {quorum.voters} members are in touch, which is a quorum already")
        if others := [member for member, status in quorum.present.items() if status.alone]:
            raise UserError(f"member {others[0]} is serving alone already")
        self.machine.serve_alone()
        self._wakeup.set()

    def attach(self, connection: socket.socket) -> None:
        if self._control:
            self._control.close()
        control = self._control = ControlConnection(connection, self.machine, self._calls, self._wakeup.set)
        self.machine.took(None)
        self.machine.retired = False
        self._wakeup.set()
        try:
            control.serve()
        finally:
            if self._control is control:
                self._control = None
                self.machine.took(None)
                self._wakeup.set()
