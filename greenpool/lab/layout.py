"""What the lab's layouts have in common: hosts that run greenpool, one of which holds a virtual IP, and a client."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property

from greenpool.lab.network import DEVICE, NETWORK, Lab, Site, holders
from greenpool.lab.servers import host as machine
from greenpool.lab.services import PROXY_PORT, Proxy

VIRTUAL_IP = f"{NETWORK}100"
VIP_PARAMETERS: Mapping[str, object] = {
    "delegate_ip": VIRTUAL_IP,
    "if_up_cmd": f"ip addr add $_IP_$/24 dev {DEVICE} label {DEVICE}:0",
    "if_down_cmd": f"ip addr del $_IP_$/24 dev {DEVICE}",
    "arping_cmd": f"arping -U $_IP_$ -w 1 -I {DEVICE}",
}


class Layout(ABC):
    address = VIRTUAL_IP

    def __init__(self, lab: Lab) -> None:
        self.lab = lab

    @cached_property
    def client(self) -> Site:
        return self.lab.site("client", 50)

    @property
    def client_address(self) -> str:
        """The one to which clients connect."""
        return self.address

    @property
    @abstractmethod
    def proxies(self) -> dict[Site, Proxy]: ...

    @abstractmethod
    def build(self) -> None: ...

    @abstractmethod
    def repair(self) -> None:
        """Undo every fault, and wait until the lab is whole."""

    @abstractmethod
    def primary(self) -> Site: ...

    @abstractmethod
    def on_primary(self, sql: str) -> str:
        """Run a query there directly."""

    @abstractmethod
    def _host_notes(self) -> Mapping[Site, list[str]]:
        """What runs on each host."""

    def start_proxies(self, *sites: Site) -> None:
        for site in sites:
            self.proxies[site].start(wait=False)
        for site in sites:
            self.proxies[site].await_start()

    def holders(self) -> list[Site]:
        return holders(list(self.proxies), self.address)

    def holder(self) -> Site:
        """Waits until there is exactly one."""
        return machine.wait_until(lambda: found[0] if len(found := self.holders()) == 1 else None, "one holder")

    def status(self) -> Iterator[str]:
        holding = self.holders()
        for site, notes in {**self._host_notes(), self.client: []}.items():
            words = [*notes, f"holds {self.address}"] if site in holding else notes
            yield f"{site.namespace:<26}{site.address:<13}{', '.join(words)}".rstrip()
        for site in [*holding, *self.proxies]:
            if self.proxies[site].status():
                yield f"\n`greenpool status` on {site}:\n\n{self.proxies[site].command('status').stdout}"
                break
        psql = f"psql -h {self.client_address} -p {PROXY_PORT} -U postgres"
        yield f"Connect: ip netns exec {self.client.namespace} {psql}"
        yield f"Files and logs: {self.lab.directory}"


def note(program: str, running: object) -> str:
    return program if running else f"{program} (not running)"
