"""Whether this member's own network is sound: its trusted servers and its monitored interfaces."""

import fcntl
import logging
import shutil
import socket
import struct
from collections.abc import Callable

import gevent

from greenpool.config import Settings
from greenpool.errors import UserError
from greenpool_watchdog import programs

log = logging.getLogger(__name__)

_SIOCGIFFLAGS = 0x8913
_UP, _LOOPBACK, _RUNNING = 0x1, 0x8, 0x40
_INTERFACE_PERIOD = 0.5
_COMMAND_TIMEOUT = 15.0  # `ping -c3` takes 12 s to give up


class Surroundings:
    def __init__(self, settings: Settings, changed: Callable[[], None]) -> None:
        self.settings = settings
        self._changed = changed
        self._troubles: dict[str, str] = {}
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

    def set(self, check: str, trouble: str) -> None:
        before, self._troubles[check] = self.trouble, trouble
        if self.trouble and self.trouble != before:
            log.warning("this member will not lead for now: %s", self.trouble)
        elif before and not self.trouble:
            log.info("this member may lead again")
        if self.trouble != before:
            self._changed()

    def tasks(self) -> list[Callable[[], None]]:
        return [self._watch_servers, self._watch_interfaces]

    def _watch_servers(self) -> None:
        while hosts := self.settings.trusted_servers:
            probes = [gevent.spawn(self._reaches, host) for host in hosts]
            reached = any(probe.value for probe in gevent.iwait(probes))
            self.set("servers", "" if reached else "none of the trusted_servers answers")
            gevent.joinall(probes)
            gevent.sleep(max(1, self.settings.wd_interval))

    def _reaches(self, host: str) -> bool:
        words = [word.replace("%h", host) for word in self.settings.trusted_server_command.split()]
        return bool(words) and programs.run("trusted_server_command", words, _COMMAND_TIMEOUT, quiet=True)

    def _watch_interfaces(self) -> None:
        while names := self.settings.wd_monitoring_interfaces_list:
            self.set("interfaces", "" if _any_is_up(names) else "none of the monitored interfaces is up")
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
