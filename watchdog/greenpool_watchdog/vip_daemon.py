"""The daemon under an outside DCS: it holds no election, and keeps the address inside the lease that it is given.

Control sends `lead`, with the lease's end and a number. The daemon sends `state`, which echoes the last number.
"""

import logging
from contextlib import suppress
from typing import Any, NoReturn

from gevent import socket
from gevent.event import Event

from greenpool.config import Settings
from greenpool.errors import UserError
from greenpool_watchdog import clock, ipc, member_config, tasks
from greenpool_watchdog.core.rules import NEVER
from greenpool_watchdog.escalation import Escalation, virtual_ip
from greenpool_watchdog.network_checks import NetworkChecks

log = logging.getLogger(__name__)


class VipDaemon:
    in_touch = 1

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.lease_end = NEVER
        self.holding = False
        self._wakeup = Event()
        self._local = ipc.LocalSocket(member_config.socket_path(settings), self)
        self._network_checks = NetworkChecks(settings, self._wakeup.set)
        self._escalation = Escalation(self, virtual_ip(settings), settings, self._network_checks, self._wakeup.set)
        self._control: socket.socket | None = None
        self._number = -1
        self._told: dict[str, Any] = {}
        self._leaving = False

    @property
    def _unfit(self) -> str:
        return "it is stopping" if self._leaving else self._network_checks.trouble

    @property
    def leads(self) -> bool:
        return clock.now() < self.lease_end and not self._unfit

    def run(self) -> None:
        try:
            with tasks.running([self._escalation.run, *self._local.tasks(), *self._network_checks.tasks()]):
                while self.holding or not self._leaving:
                    self._wakeup.wait(self.lease_end - clock.now() if self.leads else None)
                    self._wakeup.clear()
                    self._escalation.follow()
                    self._tell()
                self._escalation.finish()
        finally:
            self._local.close()

    def stop(self) -> None:
        self._leaving = True
        self._wakeup.set()

    def reload(self, settings: Settings) -> None:
        self.settings = self._network_checks.settings = self._escalation.settings = settings

    def _tell(self) -> None:
        state = {
            "op": "state",
            "number": self._number,
            "claims": self.holding,
            "holding": self._escalation.escalated,
            "unfit": self._unfit,
            "leaving": self._leaving,
        }
        if self._control is not None and state != self._told:
            self._told = state
            with suppress(OSError):  # the reader notices too
                self._control.sendall(ipc.message(ipc.ATTACH, state))

    # The local socket

    @property
    def authkey(self) -> str:
        return self.settings.wd_authkey

    def attach(self, connection: socket.socket) -> None:
        """A lease outlives the control process that took it."""
        if self._control is not None:
            self._control.close()
        self._control, self._number, self._told = connection, -1, {}
        try:
            while True:
                self._wakeup.set()
                _, request = ipc.read_message(connection)
                self._number, self.lease_end = int(request["number"]), float(request["until"])
        except (KeyError, TypeError) as error:
            log.error("the control process sent what this watchdog does not understand (%r); restart both", error)
        finally:
            if self._control is connection:
                self._control = None

    def _refuse(self, *_: object) -> NoReturn:
        raise UserError("wd_arbiter is not builtin, so the watchdog knows no members; `greenpool status` shows them")

    describe = set_liveness = serve_alone = _refuse
