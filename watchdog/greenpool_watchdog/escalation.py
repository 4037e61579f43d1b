"""Follows the leadership: runs the escalation commands, and holds the virtual IP for as long as the lease lasts."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gevent
from gevent.event import Event

from greenpool.config import Settings
from greenpool_watchdog import clock, programs
from greenpool_watchdog.core.machine import Machine
from greenpool_watchdog.core.rules import NEVER
from greenpool_watchdog.surroundings import Surroundings

if TYPE_CHECKING:
    from greenpool_watchdog.address.virtual_ip import VirtualIp

log = logging.getLogger(__name__)

_HOOK_PATIENCE = 5.0  # how long one transition waits for the command of another
_ANNOUNCE_PAUSES = (0.2, 0.8, 2.0, 4.0)  # frames get lost
_RETRY_AFTER = 10.0


class Escalation:
    def __init__(
        self,
        machine: Machine,
        address: "VirtualIp | None",
        settings: Settings,
        surroundings: Surroundings,
        changed: Callable[[], None],
    ) -> None:
        self.settings = settings
        self.escalated = False
        self._machine = machine
        self._address = address
        self._surroundings = surroundings
        self._changed = changed
        self._stirred = Event()
        self._lease_end = NEVER  # the last one that this member had
        self._in_touch = 0
        self._hook: gevent.Greenlet[..., Any] = gevent.spawn(gevent.sleep)
        self._announcer: gevent.Greenlet[..., Any] = gevent.spawn(gevent.sleep)

    def follow(self) -> None:
        """After each step of the machine."""
        machine = self._machine
        if machine.leads:
            machine.holding = True  # from before it is true, so that nobody takes over while we are about to add it
            self._lease_end = machine.election.lease_end
        if self.escalated and machine.roll.in_touch > self._in_touch:
            self._announce(again=True)  # whoever comes back may have taught the neighbours otherwise
        self._in_touch = machine.roll.in_touch
        self._stirred.set()

    def run(self) -> None:
        while True:
            self._until(lambda: self._machine.holding)
            try:
                self._hold()
            except OSError as error:
                log.error("cannot hold the virtual IP: %s", error)
                self._surroundings.set("address", "it cannot hold the virtual IP")  # so that another member tries
                gevent.spawn_later(_RETRY_AFTER, self._surroundings.set, "address", "")
                self._until(lambda: not self._machine.leads)
            finally:
                self._let_go()

    def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._stirred.clear()
            self._stirred.wait()

    def _run_hook(self, parameter: str) -> None:
        self._hook = gevent.spawn(programs.run_in_shell, parameter, getattr(self.settings, parameter))
        self._hook.link(lambda _: self._stirred.set())

    def _hold(self) -> None:
        machine, address = self._machine, self._address
        self._hook.join(_HOOK_PATIENCE)
        self._run_hook("wd_escalation_command")  # it may be what fences the last holder, so it has no time limit
        self._until(lambda: self._hook.ready() or not machine.leads)
        self._until(lambda: not machine.leads or address is None or address.take(lambda: machine.election.lease_end))
        if not machine.leads:
            return
        self.escalated = True
        self._changed()
        if address:
            log.info("this member holds the virtual IP %s", address.address)
            self._announce(again=False)
            self._renew(address)
        self._until(lambda: not machine.leads)

    def _renew(self, address: "VirtualIp") -> None:
        renewed, lapsed = self._lease_end, False
        while self._machine.leads:
            if self._lease_end > renewed:
                renewed, was_lapsed = self._lease_end, lapsed
                lapsed = not address.renew(renewed)
                if was_lapsed and not lapsed:
                    self._announce(again=True)
            self._stirred.clear()
            self._stirred.wait()

    def _announce(self, again: bool) -> None:
        def repeat(address: "VirtualIp") -> None:
            address.announce(again)
            for pause in _ANNOUNCE_PAUSES:
                gevent.sleep(pause)
                if not (self._machine.leads and clock.now() < self._lease_end):  # we may have been frozen
                    return
                address.announce(again=True)

        if self._address:
            self._announcer.kill(block=False)
            self._announcer = gevent.spawn(repeat, self._address)

    def _let_go(self) -> None:
        self._announcer.kill(block=False)
        was_escalated, self.escalated = self.escalated, False
        self._hook.join(self._patience())
        self._run_hook("wd_de_escalation_command")
        self._hook.join(self._patience())
        if address := self._address:
            try:
                address.release()
                if was_escalated:
                    log.info("this member has given up the virtual IP %s", address.address)
            except OSError as error:
                log.error("cannot remove the virtual IP: %s", error)
                gevent.sleep(max(0.0, self._lease_end - clock.now()))  # the kernel has removed it by then
        self._machine.holding = self._machine.leads
        self._changed()

    def _patience(self) -> float:
        """A slow command may not keep the address here beyond the lease."""
        slack = self._machine.roll.rules.timing.address_slack
        return max(0.1, min(_HOOK_PATIENCE, self._lease_end - slack - clock.now()))

    def finish(self) -> None:
        """At exit: give a command that is still running its time."""
        self._hook.join(_HOOK_PATIENCE)
