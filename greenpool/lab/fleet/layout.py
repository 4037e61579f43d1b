"""The fleet lab: HAProxy before three instances, and three hosts that each have etcd and a member of Patroni."""

import json
import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property

from greenpool.errors import PgError, UserError
from greenpool.lab.clients import TABLE, LabConnection
from greenpool.lab.fleet.services import Balancer, EtcdMember, PatroniMember, missing
from greenpool.lab.layout import VIP_PARAMETERS, Layout, note
from greenpool.lab.network import Site
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.postgres import CommandFailed
from greenpool.lab.services import PROXY_PORT, Proxy

BUDGET = 12
HTTP_PORT = 9180
MONITOR = "monitor"
_PATIENCE = 120

PARAMETERS: Mapping[str, object] = {
    "listen_addresses": "*",
    "port": PROXY_PORT,
    "http_listen_addresses": "*",
    "http_port": HTTP_PORT,
    "worker_processes": 1,
    "pool_mode": "transaction",
    "read_your_writes": "all",
    "memory_cache_enabled": True,
    "cache_unsafe_memqcache_table_list": "pgbench_.*",  # so that a drill's load reaches the servers
    "max_db_connections": BUDGET,
    "fleet_share_connections": True,
    "failover_method": "follow",
    "sr_check_user": MONITOR,
    "health_check_period": 1,
    "health_check_timeout": 2,
    "connect_timeout": 2000,
    "use_watchdog": True,
    "wd_arbiter": "etcd",
    "wd_heartbeat_deadtime": 4,
    # A fleet needs no virtual IP. This one has it, to show that there is one leader.
    **VIP_PARAMETERS,
}


def etcd_on(sites: Collection[Site]) -> dict[Site, EtcdMember]:
    """One cluster, with a member on each host."""
    peers = {site.name: f"http://{site.address}:2380" for site in sites}
    return {
        site: EtcdMember(
            site.directory / "etcd",
            site.name,
            f"http://{site.address}:2379",
            peers,
            prefix=site.prefix,
            outlive=True,
        )
        for site in sites
    }


class FleetLayout(Layout):
    @cached_property
    def proxies(self) -> dict[Site, Proxy]:
        return {site: Proxy(site) for site in (self.lab.site(f"pool{n}", 10 + n) for n in (1, 2, 3))}

    @cached_property
    def databases(self) -> dict[Site, PatroniMember]:
        return {
            site: PatroniMember(site.directory / "patroni", site.name, site.address, prefix=site.prefix, outlive=True)
            for site in (self.lab.site(f"db{n}", 20 + n) for n in (1, 2, 3))
        }

    @cached_property
    def etcd(self) -> dict[Site, EtcdMember]:
        return etcd_on(self.databases)

    @cached_property
    def front(self) -> Site:
        return self.lab.site("balancer", 30)

    @cached_property
    def balancer(self) -> Balancer:
        return Balancer(self.front.directory / "haproxy", prefix=self.front.prefix, outlive=True)

    @property
    def client_address(self) -> str:
        return self.front.address

    # Building and mending

    def build(self) -> None:
        if problem := missing():
            raise UserError(f"the fleet lab cannot be built: {problem}")
        urls = [member.start().url for member in self.etcd.values()]
        machine.wait_until(lambda: all(member.role() for member in self.etcd.values()), "etcd to elect a leader", 60)
        for member in self.databases.values():
            member.configure(urls).start()
        machine.wait_until(self._replicates, "Patroni to start three servers", _PATIENCE)
        self.on_primary(f"{TABLE}; CREATE ROLE {MONITOR} LOGIN IN ROLE pg_monitor")
        parameters = {
            **PARAMETERS,
            "wd_authkey": secrets.token_hex(16),
            "wd_etcd_endpoints": ",".join(urls),
            "patroni_urls": ",".join(member.url for member in self.databases.values()),
            "proxy_protocol_from": self.front.address,
        }
        for proxy in self.proxies.values():
            proxy.configure(parameters)
        servers = {site.name: (site.address, PROXY_PORT, HTTP_PORT) for site in self.proxies}
        self.balancer.configure(self.front.address, PROXY_PORT, servers)
        self.repair()

    def repair(self) -> None:
        """Undo every fault. Patroni brings its own servers back."""
        self.lab.heal()
        for daemon in (*self.etcd.values(), *self.databases.values(), self.balancer):
            daemon.start()
        self.start_proxies(*(site for site, proxy in self.proxies.items() if not proxy.processes()))
        try:
            machine.wait_until(lambda: not self.problem(), timeout=_PATIENCE)
        except TimeoutError:
            raise TimeoutError(f"is not whole after {_PATIENCE} s: {self.problem()}") from None

    # Looking

    def roles(self) -> dict[str, str]:
        """Of Patroni's running members, by name: Leader, Sync Standby or Replica."""
        for site, member in self.databases.items():
            with suppress(OSError, ValueError), site.new_socket(site.address) as sock:
                sock.settimeout(2)
                sock.connect((site.address, member.api_port))
                sock.sendall(b"GET /cluster HTTP/1.0\r\n\r\n")
                with sock.makefile("rb") as reply:
                    members = json.loads(reply.read().partition(b"\r\n\r\n")[2])["members"]
                running = (each for each in members if each["state"] in ("running", "streaming"))
                return {each["name"]: each["role"].replace("_", " ").title() for each in running}
        return {}

    def role(self, role: str) -> Site:
        name = machine.wait_until(lambda: next((n for n, r in self.roles().items() if r == role), None), f"a {role}")
        return next(site for site in self.databases if site.name == name)

    def _replicates(self) -> bool:
        if sorted(self.roles().values()) != ["Leader", "Replica", "Sync Standby"]:
            return False
        with suppress(CommandFailed):
            count = "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"
            return self.on_primary(count) == "2"
        return False

    def primary(self) -> Site:
        return self.role("Leader")

    def on_primary(self, sql: str) -> str:
        return self.databases[self.primary()].psql(sql)

    def problem(self) -> str:
        """What keeps the lab from being whole; empty if nothing does."""
        if len(self.holders()) != 1:
            return "the virtual IP has no holder"
        for site, proxy in self.proxies.items():
            status = proxy.status()
            if not (status and status["watchdog"] and status["watchdog"]["Serving"]):
                return f"greenpool does not serve on {site}"
            if sum(node["serving"] for node in status["nodes"]) < len(self.databases):
                return f"greenpool on {site} does not use every node"
            if status["fleet"]["share"]["ours"] != BUDGET // len(self.proxies):
                return f"greenpool on {site} does not have its share of the connections"
            if not status["fleet"]["hears_everyone"]:
                return f"greenpool on {site} is not in touch with the other instances"
        if not self._replicates():
            return f"Patroni's members are {self.roles()}"
        if not all(member.role() for member in self.etcd.values()):
            return "a member of etcd knows no leader"
        try:
            with LabConnection(self.client, self.front.address, 3) as session:
                session.query("SELECT txid_current()")
        except (OSError, PgError) as error:
            return f"a write through HAProxy fails: {error}"
        return ""

    def _host_notes(self) -> dict[Site, list[str]]:
        roles = self.roles()
        notes = {self.front: [note("HAProxy", self.balancer.pid)]}
        notes |= {site: [note("greenpool", proxy.processes())] for site, proxy in self.proxies.items()}
        for site, member in self.databases.items():
            patroni = f"Patroni ({roles[site.name]})" if site.name in roles else note("Patroni", member.pid)
            notes[site] = [f"etcd ({self.etcd[site].role() or 'not serving'})", patroni]
        return notes
