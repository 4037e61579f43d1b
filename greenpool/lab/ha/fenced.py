"""Two hosts and no witness, as in etc/ha/two-hosts.conf. Run as a program, this is their power switch."""

import shlex
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import greenpool
from greenpool.errors import UserError
from greenpool.lab.ha import fence_agent, power
from greenpool.lab.ha.layout import PairLayout
from greenpool.lab.layout import note
from greenpool.lab.network import Lab, Site
from greenpool.lab.servers import host as machine
from greenpool.runtime.system import python_command

_FENCE_TIMEOUT = 1  # the switch takes a few hundredths of a second, far less than the sample allows
_SAMPLES = (Path(greenpool.__file__).parents[1] / "etc", Path("/usr/share/doc/greenpool/examples"))


def _sample_script() -> Path:
    for folder in _SAMPLES:
        if (script := folder / "scripts/fence.sh").exists():
            return script
    raise UserError("the fenced lab needs the sample scripts/fence.sh: run it from a checkout or the Debian package")


class FencedPair(PairLayout):
    def __init__(self, lab: Lab, parameters: Mapping[str, object] | None = None) -> None:
        super().__init__(lab, "", parameters)

    @cached_property
    def switch(self) -> Site:
        return self.lab.site("power", 20)

    def build(self) -> None:
        _sample_script()
        self.start_switch()
        super().build()

    def start_switch(self) -> None:
        """Also writes the agent, and the files in which the sample script finds each host's plug."""
        agent = self.switch.directory / "fence_lab"
        agent.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, '-IS', fence_agent.__file__])}\n")
        agent.chmod(0o755)
        for site in self.members:
            options = {"agent": agent, "ip": self.switch.address, "ipport": power.PORT, "plug": site.name}
            text = "".join(f"{name}={value}\n" for name, value in options.items())
            (self.switch.directory / f"{site.address}.conf").write_text(text)
        self.switch.spawn("power", [*python_command(__name__), self.lab.name])
        machine.wait_until(self._switch_listens, "the power switch to start")

    def _switch_listens(self) -> bool:
        with self.switch.new_socket(self.switch.address) as sock:
            return sock.connect_ex((self.switch.address, power.PORT)) == 0

    def fence_words(self, host: str) -> list[str]:
        return [str(_sample_script()), host, str(self.switch.directory)]

    def _without_third(self) -> dict[str, object]:
        command = " ".join(f'"{word}"' for word in self.fence_words("%h"))
        return {"wd_fencing": True, "fence_command": command, "wd_fence_timeout": _FENCE_TIMEOUT}

    def fences(self) -> list[power.Fence]:
        return power.read_journal(self.switch.directory)

    def flaw(self) -> str:
        return super().flaw() or self._fencing_flaw()

    def _fencing_flaw(self) -> str:
        reports = [self.proxies[site].status().get("watchdog") or {} for site in self.members]
        if any(report.get("HoldsBothVotes") for report in reports):
            return "one member holds both votes"
        turns = {report.get("FenceTurn") for report in reports}
        return "" if turns == {0, 1} else "the members have not agreed which of them would fence first"

    def _host_notes(self) -> dict[Site, list[str]]:
        return {**super()._host_notes(), self.switch: [note("the power switch", self.switch.processes())]}


if __name__ == "__main__":
    pair = FencedPair(Lab(sys.argv[1]))
    power.PowerSwitch(pair.switch, pair.members, pair.power_off, pair.boot).serve()
