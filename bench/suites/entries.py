"""What many database entries and clusters cost."""

import time
from contextlib import ExitStack

from bench.contenders import Greenpool
from bench.results import Results, Sample
from bench.rig import Rig
from greenpool.lab.servers.instance import Instance
from greenpool.lab.servers.postgres import PostgresCluster
from tests.support.client import Client

START, IDLE, MEMORY = "seconds until every cluster has answered", "% of a CPU when idle", "memory MB"
ENTRIES, CLUSTERS = 200, 20
_SETTLING, _WATCHING = 12, 20  # seconds. A cluster counts as idle after 10, and is then asked every 10


class _WithEntries(Greenpool):
    """Each cluster is the same servers under an address of its own, which greenpool cannot tell from separate ones."""

    def __init__(self, ports: list[int]) -> None:
        super().__init__([], health_check_period=10)
        self._ports = ports

    def new_instance(self) -> Instance:
        sections = []
        for entry in range(ENTRIES):
            hosts = ",".join([_address(entry % CLUSTERS)] * len(self._ports))
            sections.append(
                f"[db{entry}]\nhost = {hosts}\nport = {','.join(map(str, self._ports))}\ndbname = postgres\n"
            )
        return Instance([], self.parameters, {"pools.conf": "".join(sections)})


def _address(cluster: int) -> str:
    return f"127.0.0.{cluster + 1}"


def _measure(rig: Rig, ports: list[int]) -> Sample:
    began = time.perf_counter()
    with _WithEntries(ports) as proxy, ExitStack() as clients:
        for entry in range(CLUSTERS):
            clients.enter_context(Client(proxy, f"db{entry}")).query("SELECT 1")
        started = time.perf_counter() - began
        clients.close()
        time.sleep(1 if rig.quick else _SETTLING)
        seconds, before = 1 if rig.quick else _WATCHING, proxy.cpu_seconds()
        time.sleep(seconds)
        return {START: started, IDLE: (proxy.cpu_seconds() - before) / seconds * 100, MEMORY: proxy.memory_kb() / 1000}


def entries(rig: Rig) -> None:
    """200 database entries over 20 clusters: the time to start, and the CPU that all processes use at rest."""
    settings = {"listen_addresses": ",".join(map(_address, range(CLUSTERS))), "max_connections": 200}
    with PostgresCluster(1, settings, ["host all all 127.0.0.0/8 trust"], "/tmp") as servers:
        for kind, hosts in (("of one server", servers.servers[:1]), ("of a primary and a standby", servers.servers)):
            results = Results(f"{ENTRIES} entries over {CLUSTERS} clusters {kind}")
            if rig.wants(results.load):
                results.samples["greenpool"] = [_measure(rig, [host.port for host in hosts]) for _ in range(rig.rounds)]
                rig.record(results)
                rig.limit(results, START, most=5)
                rig.limit(results, IDLE, most=3)
                rig.limit(results, MEMORY)
