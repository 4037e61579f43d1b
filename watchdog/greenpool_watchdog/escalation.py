"""Follows the leadership: runs the escalation commands, and holds the virtual IP for as long as the lease lasts."""

import importlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import gevent
from gevent.event import Event

from greenpool.config import Settings
from greenpool_watchdog import clock, member_config, programs
from greenpool_watchdog.core.rules import ADDRESS_SLACK, NEVER
from greenpool_watchdog.network_checks import NetworkChecks

if TYPE_CHECKING:
    from greenpool_watchdog.address.virtual_ip import VirtualIp

log = logging.getLogger(__name__)

_HOOK_PATIENCE = 5.0  # how long one transition waits for the command of another
_ANNOUNCE_PAUSES = (0.0, 0.2, 0.8, 2.0, 4.0)  # frames get lost
_RETRY_AFTER = 10.0


class LeaderLease(Protocol):
    """Whether this member may hold the address: by the members' election, or by an outside DCS's lease."""

    holding: bool  # set by the escalation: the address is here, or about to be

    @property
    def leads(self) -> bool: ...
    @property
    def lease_end(self) -> float: ...
    @property
    def in_touch(self) -> int: ...


def load_libraries(settings: Settings) -> bool:
    """Only if there is an address to hold, since scapy and pyroute2 take a second and tens of megabytes to load."""
    wanted = bool(settings.delegate_ip) and not member_config.is_witness(settings)
    if wanted:
        importlib.import_module("greenpool_watchdog.address.virtual_ip")
    return wanted


def virtual_ip(settings: Settings) -> "VirtualIp | None":
    if not load_libraries(settings):
        return None
    from greenpool_watchdog.address.commands import read_commands
    from greenpool_watchdog.address.virtual_ip import VirtualIp

    state = member_config.state_path(settings)
    return VirtualIp(read_commands(settings), member_config.timing(settings), state.with_name(f"{state.name}.holding"))


class Escalation:
    def __init__(
        self,
        lease: LeaderLease,
        address: "VirtualIp | None",
        settings: Settings,
        network_checks: NetworkChecks,
        changed: Callable[[], None],
    ) -> None:
        self.settings = settings
        self.escalated = False
        self._lease = lease
        self._address = address
        self._network_checks = network_checks
        self._changed = changed
        self._wakeup = Event()
        self._lease_end = NEVER  # the last one that this member had
        self._in_touch = 0
        self._hook: gevent.Greenlet[..., Any] = gevent.spawn(gevent.sleep)
        self._announcer: gevent.Greenlet[..., Any] = gevent.spawn(gevent.sleep)

    def follow(self) -> None:
        """Whenever the lease may have changed."""
        lease = self._lease
        if lease.leads:
            lease.holding = True  # from before it is true, so that nobody takes over while we are about to add it
            self._lease_end = lease.lease_end
        if self.escalated and lease.in_touch > self._in_touch:
            self._announce(again=True)  # whoever comes back may have taught the neighbours otherwise
        self._in_touch = lease.in_touch
        self._wakeup.set()

    def run(self) -> None:
        while True:
            self._until(lambda: self._lease.holding)
            try:
                self._hold()
            except OSError as error:
                log.error("cannot hold the virtual IP: %s", error)
                self._network_checks.set("address", "it cannot hold the virtual IP")  # so that another member tries
                gevent.spawn_later(_RETRY_AFTER, self._network_checks.set, "address", "")
                self._until(lambda: not self._lease.leads)
            finally:
                self._let_go()

    def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._wakeup.clear()
            self._wakeup.wait()

    def _run_hook(self, parameter: str) -> None:
        self._hook = gevent.spawn(programs.run_in_shell, parameter, getattr(self.settings, parameter))
        self._hook.link(lambda _: self._wakeup.set())

    def _hold(self) -> None:
        lease, address = self._lease, self._address
        self._hook.join(_HOOK_PATIENCE)
        self._run_hook("wd_escalation_command")  # it may be what fences the last holder, so it has no time limit
        self._until(lambda: self._hook.ready() or not lease.leads)
        self._until(lambda: not lease.leads or address is None or address.take(lambda: lease.lease_end))
        if not lease.leads:
            return
        self.escalated = True
        self._changed()
        if address:
            log.info("this member holds the virtual IP %s", address.address)
            self._announce(again=False)
            self._renew(address)
        self._until(lambda: not lease.leads)

    def _renew(self, address: "VirtualIp") -> None:
        renewed, lapsed = self._lease_end, False
        while self._lease.leads:
            if self._lease_end > renewed:
                renewed, was_lapsed = self._lease_end, lapsed
                lapsed = not address.renew(renewed)
                if was_lapsed and not lapsed:
                    self._announce(again=True)
            self._wakeup.clear()
            self._wakeup.wait()

    def _announce(self, again: bool) -> None:
        def repeat(address: "VirtualIp") -> None:
            for pause in _ANNOUNCE_PAUSES:
                gevent.sleep(pause)
                if not (self._lease.leads and clock.now() < self._lease_end):  # we may have been frozen
                    return
                address.announce(again or pause > 0)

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
            if was_escalated:
                address.reset_connections(self.settings.port)
            try:
                address.release()
                if was_escalated:
                    log.info("this member has given up the virtual IP %s", address.address)
            except OSError as error:
                log.error("cannot remove the virtual IP: %s", error)
                gevent.sleep(max(0.0, self._lease_end - clock.now()))  # the kernel has removed it by then
        self._lease.holding = self._lease.leads
        self._changed()

    def _patience(self) -> float:
        """A slow command may not keep the address here beyond the lease."""
        return max(0.1, min(_HOOK_PATIENCE, self._lease_end - ADDRESS_SLACK - clock.now()))

    def finish(self) -> None:
        """At exit: give a command that is still running its time."""
        self._hook.join(_HOOK_PATIENCE)
