"""Whether this member's own network is sound: its trusted servers and its monitored interfaces."""

import fcntl
import logging
import math
import shutil
import socket
import struct
from collections.abc import Callable

import gevent
from gevent.event import Event

from greenpool.config import Settings
from greenpool.errors import UserError
from greenpool_watchdog import clock, programs

log = logging.getLogger(__name__)

_SIOCGIFFLAGS = 0x8913
_UP, _LOOPBACK, _RUNNING = 0x1, 0x8, 0x40
_INTERFACE_PERIOD = 0.5
_REQUEST_PAUSE = 0.25
_COMMAND_TIMEOUT = 15.0  # `ping -c3` takes 12 s to give up


class NetworkChecks:
    def __init__(self, settings: Settings, changed: Callable[[], None]) -> None:
        self.settings = settings
        self._changed = changed
        self._troubles: dict[str, str] = {}
        checks = {"servers": settings.trusted_servers, "interfaces": settings.wd_monitoring_interfaces_list}
        self._passed = {check: -math.inf for check, wanted in checks.items() if wanted}  # when it began, the last time
        self._check_requested = Event()
        program = settings.trusted_server_command.split()[:1]
        if settings.trusted_servers and not (program and shutil.which(program[0])):
            raise UserError(
                f"trusted_servers is set, but the program of trusted_server_command ({''.join(program)}) was not found"
            )
        for name in set(settings.wd_monitoring_interfaces_list) - {"any", *_interfaces()}:
            log.warning("wd_monitoring_interfaces_list names %s, which does not exist and counts as down", name)

    @property
    def trouble(self) -> str:
        return "; ".join(filter(None, self._troubles.values()))

    @property
    def sound_at(self) -> float:
        """Every check has passed since this time. It is infinite if there are no checks."""
        return min(self._passed.values(), default=math.inf)

    def check_now(self) -> None:
        self._check_requested.set()

    def set(self, check: str, trouble: str) -> None:
        before, self._troubles[check] = self.trouble, trouble
        if self.trouble and self.trouble != before:
            log.warning("this member will not lead for now: %s", self.trouble)
        elif before and not self.trouble:
            log.info("this member may lead again")
        if self.trouble != before:
            self._changed()

    def tasks(self) -> list[Callable[[], None]]:
        return [self._watch_servers, self._check_on_request, self._watch_interfaces]

    def _watch_servers(self) -> None:
        while self.settings.trusted_servers:
            gevent.joinall(self._check_servers())
            gevent.sleep(max(1, self.settings.wd_interval))

    def _check_on_request(self) -> None:
        """Beside the regular check, which may have begun too early to tell, and may take long to fail."""
        while self.settings.trusted_servers:
            self._check_requested.wait()
            self._check_servers()
            gevent.sleep(_REQUEST_PAUSE)
            self._check_requested.clear()

    def _check_servers(self) -> "list[gevent.Greenlet[..., bool]]":
        """Returns at the first answer, with the probes, of which some may still be running."""
        began, probes = clock.now(), [gevent.spawn(self._reaches, host) for host in self.settings.trusted_servers]
        if any(probe.value for probe in gevent.iwait(probes)):
            self._pass("servers", began)
        elif began > self._passed["servers"]:
            self.set("servers", "none of the trusted_servers answers")
        return probes

    def _pass(self, check: str, began: float) -> None:
        self._passed[check] = max(self._passed[check], began)
        self.set(check, "")
        self._changed()

    def _reaches(self, host: str) -> bool:
        words = [word.replace("%h", host) for word in self.settings.trusted_server_command.split()]
        return bool(words) and programs.run("trusted_server_command", words, _COMMAND_TIMEOUT, quiet=True)

    def _watch_interfaces(self) -> None:
        while names := self.settings.wd_monitoring_interfaces_list:
            began = clock.now()
            if _any_is_up(names):
                self._pass("interfaces", began)
            else:
                self.set("interfaces", "none of the monitored interfaces is up")
            gevent.sleep(_INTERFACE_PERIOD)


def _interfaces() -> list[str]:
    return [name for _, name in socket.if_nameindex()]


def _any_is_up(names: tuple[str, ...]) -> bool:
    for name in _interfaces():
        flags = _flags(name)
        if (name in names or ("any" in names and not flags & _LOOPBACK)) and flags & _UP and flags & _RUNNING:
            return True
    return False


def _flags(name: str) -> int:
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            answer = fcntl.ioctl(sock, _SIOCGIFFLAGS, struct.pack("40s", name.encode()))
    except OSError:  # it has just gone
        return 0
    flags: int = struct.unpack_from("H", answer, 16)[0]
    return flags
