"""The virtual IP, by whichever mix of native steps and the operator's programs the settings ask for."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from greenpool.errors import UserError
from greenpool_watchdog import clock, privileges, programs
from greenpool_watchdog.address import announce, connections, netlink
from greenpool_watchdog.address.commands import Announcement, Commands, ExternalCommand, Placement
from greenpool_watchdog.core.rules import Timing

log = logging.getLogger(__name__)

_PROGRAM_TIMEOUT = 60.0


class VirtualIp:
    def __init__(self, commands: Commands, timing: Timing, marker: Path) -> None:
        """Checks what can be checked, and drops what an earlier run left."""
        self.address = commands.address
        self._commands = commands
        self._timing = timing
        self._marker = marker  # exists while the operator's program may be holding the address
        stock = next((step for step in (commands.up, commands.down) if isinstance(step, Placement)), None)
        self._interface = netlink.Interface(self.address, stock) if stock else None
        self.has_lifetime = isinstance(commands.up, Placement)
        self._check()
        self._drop_leftover()

    def _check(self) -> None:
        commands = self._commands
        if self._interface:
            privileges.require("CAP_NET_ADMIN", f"to add and remove {self.address}")
        if isinstance(commands.announce, Announcement):
            privileges.require("CAP_NET_RAW", f"to announce {self.address}")
        if isinstance(commands.up, ExternalCommand):
            log.warning(
                "if_up_cmd is not a plain `ip addr add`, so it runs as given and the kernel cannot expire %s: "
                "that the address has one holder now rests on if_up_cmd and if_down_cmd",
                self.address,
            )
        for step in (commands.down, commands.announce):
            if isinstance(step, ExternalCommand):
                log.warning("%s is not of the stock form, so it runs as given", step.parameter)

    def _drop_leftover(self) -> None:
        """Before this member says anything: its first message tells the others that it holds nothing."""
        try:
            if self._marker.exists():
                self.release()
            elif self.has_lifetime and self._interface:
                if self._interface.lifetime() == netlink.FOR_EVER:
                    raise UserError(
                        f"delegate_ip {self.address} is already a permanent address of this host. If it is left from "
                        "Pgpool-II, remove it with `ip addr del`; otherwise choose an unused address."
                    )
                self._interface.remove()
                if (left := self._interface.lifetime()) is not None:  # added with another prefix than today's
                    time.sleep(left + 1 + self._timing.address_slack)
        except OSError as error:
            raise UserError(f"cannot manage delegate_ip as if_up_cmd says: {error.strerror}") from None

    def take(self, lease_end: Callable[[], float]) -> bool:
        """False if too little of the lease is left. Raises OSError."""
        if isinstance(self._commands.up, ExternalCommand):
            self._marker.touch()
            if not self._run(self._commands.up):
                raise OSError("if_up_cmd failed")
            return True
        assert self._interface
        if not self.renew(lease_end()):
            return False
        if self._interface.lifetime() == netlink.FOR_EVER:
            raise OSError("the kernel ignored the address's lifetime")
        return True

    def renew(self, lease_end: float) -> bool:
        """Have the kernel keep it for as long as the lease allows. This also puts it back if someone removed it."""
        if not (self.has_lifetime and self._interface):
            return True
        lifetime = self._timing.address_lifetime(lease_end - clock.now())
        # Half of the slack is for the kernel's lateness, and half for ours.
        before = lease_end - lifetime - self._timing.address_slack / 2
        return lifetime > 0 and self._interface.add(lifetime, before)

    def release(self) -> None:
        """Raises OSError."""
        succeeded = not isinstance(self._commands.down, ExternalCommand) or self._run(self._commands.down)
        if self._interface:
            self._interface.remove()
        self._marker.unlink(missing_ok=True)
        if not (succeeded or self.has_lifetime):
            log.error("%s may still be on this host, since if_down_cmd failed", self.address)

    def reset_connections(self, port: int) -> None:
        """Best before release(), while the resets can still reach the clients."""
        try:
            if count := connections.reset(self.address, port):
                log.info("reset %d connection(s) to %s", count, self.address)
        except OSError as error:
            log.warning("connections to %s will linger, since they cannot be reset: %s", self.address, error.strerror)

    def announce(self, again: bool) -> None:
        step = self._commands.announce
        if isinstance(step, ExternalCommand) and not again:
            self._run(step)
        elif isinstance(step, Announcement):
            # Where the address is counts for more than arping's -I, which people leave at its default of eth0.
            device = self._interface.placement.device if self._interface and self.has_lifetime else step.device
            try:
                announce.announce(self.address, device)
            except OSError as error:
                log.log(logging.DEBUG if again else logging.WARNING, "cannot announce %s: %s", self.address, error)

    def _run(self, program: ExternalCommand) -> bool:
        return programs.run(program.parameter, list(program.words), _PROGRAM_TIMEOUT)
