"""The two-node lab: two hosts with PostgreSQL and greenpool, a third voter, and a client."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Self

from greenpool.errors import PgError, UserError
from greenpool.lab.clients import TABLE, LabConnection
from greenpool.lab.layout import VIP_PARAMETERS, VIRTUAL_IP, Layout, note
from greenpool.lab.network import Lab, Site
from greenpool.lab.servers import host as machine
from greenpool.lab.services import DATABASE_PORT, PROXY_PORT, Database, Proxy

WD_PORT, HEARTBEAT_PORT = 9000, 9694
_NUMBERS = {"a": 11, "b": 12, "c": 13, "witness": 13}

# etc/ha/pgpool.conf has the same watchdog settings, for real hosts.
PARAMETERS: Mapping[str, object] = {
    "listen_addresses": "*",
    "port": PROXY_PORT,
    "pool_mode": "transaction",
    "max_db_connections": 40,
    "read_your_writes": "all",
    "failover_method": "builtin",
    "sr_check_user": "postgres",
    "sr_check_period": 1,
    "health_check_user": "postgres",
    "health_check_period": 1,
    "health_check_timeout": 2,
    "connect_timeout": 2000,
    "recovery_user": "postgres",
    "auto_failback": True,
    "auto_failback_interval": 5,
    "use_watchdog": True,
    "wd_heartbeat_keepalive": 1,
    "wd_heartbeat_deadtime": 3,
    **VIP_PARAMETERS,
}


class PairLayout(Layout):
    """`third` names the third host: "witness" only votes, "c" is a proxy with no database, and "" leaves it out.

    At first a leads, and has the primary.
    """

    def __init__(self, lab: Lab, third: str = "witness", parameters: Mapping[str, object] | None = None) -> None:
        super().__init__(lab)
        self.third = third
        self.parameters = dict(parameters or {})
        self.address = str(self.parameters.get("delegate_ip", VIRTUAL_IP))
        self._key = secrets.token_hex(16)

    @classmethod
    def find(cls, lab: Lab) -> Self:
        return cls(lab, next((name for name in ("witness", "c") if (lab.directory / name).is_dir()), ""))

    @cached_property
    def members(self) -> list[Site]:
        return [self.lab.site(name, _NUMBERS[name]) for name in ("a", "b", self.third) if name]

    @cached_property
    def proxies(self) -> dict[Site, Proxy]:
        """Every member's greenpool, a witness's too."""
        return {site: Proxy(site) for site in self.members}

    @cached_property
    def databases(self) -> dict[Site, Database]:
        return {site: Database(site) for site in self.members[:2]}

    @property
    def serving_members(self) -> list[Site]:
        return [site for site in self.members if site.name != "witness"]

    # Building

    def build(self) -> None:
        primary, standby = self.databases.values()
        primary.initdb().start().psql(TABLE)
        standby.standby_of(primary).start()
        for site in self.members:
            self.configure(site)
            self.start_dcs(site)
        self.start_proxies(*self.members)
        self.await_health()
        self.move_lead(self.members[0])  # on a busy machine it may have started too late for the election

    def configure(self, site: Site, **changes: object) -> None:
        parameters = {**PARAMETERS, "worker_processes": 1, **self.backends(), **self.dcs_parameters(site)}
        files = {"pgpool_node_id": f"{self.members.index(site)}\n"}
        self.proxies[site].configure({**parameters, **self.parameters, **changes}, files)

    def backends(self) -> dict[str, object]:
        parameters: dict[str, object] = {}
        for node, (site, database) in enumerate(self.databases.items()):
            values = {"hostname": site.address, "port": DATABASE_PORT, "weight": 1, "application_name": site.name}
            values["data_directory"] = database.data
            parameters |= {f"backend_{name}{node}": value for name, value in values.items()}
        return parameters

    def dcs_parameters(self, site: Site) -> dict[str, object]:
        parameters: dict[str, object] = {"wd_authkey": self._key, "wd_priority": 2 if site.name == "a" else 1}
        for number, member in enumerate(self.members):
            values: dict[str, object] = {"hostname": member.address, "wd_port": WD_PORT}
            values |= {"heartbeat_hostname": member.address, "heartbeat_port": HEARTBEAT_PORT}
            values |= {"pgpool_port": PROXY_PORT} if member in self.serving_members else {"wd_witness": True}
            parameters |= {f"{name}{number}": value for name, value in values.items()}
        return parameters if self.third else parameters | {"enable_consensus_with_half_votes": True}

    def start_dcs(self, site: Site) -> None:
        """Start this host's part of an outside DCS, unless it runs. The built-in one is part of greenpool."""

    def move_lead(self, wanted: Site) -> None:
        """Restart each leader until it is the wanted one's turn."""
        for _ in range(2 * len(self.members)):
            if (holder := self.holder()) is wanted:
                return
            self.proxies[holder].stop()
            self.holder()
            self.start_proxies(holder)
            self.await_health()
        raise UserError(f"the lead could not be moved to {wanted}")

    # Looking

    def primary_through(self, address: str, site: Site | None = None, timeout: float = 2) -> str:
        """The name of the host to which a proxy sends writes; empty if it takes none."""
        with suppress(OSError, PgError), LabConnection(site or self.client, address, timeout) as session:
            return session.query("SELECT current_setting('cluster_name'), txid_current()")
        return ""

    def primary(self) -> Site:
        """Waits until the virtual IP leads to one."""
        name = machine.wait_until(lambda: self.primary_through(self.address), "a write on the virtual IP", 60)
        return next(site for site in self.members if site.name == name)

    def on_primary(self, sql: str) -> str:
        return self.databases[self.primary()].psql(sql)

    def problem(self) -> str:
        """What keeps the lab from being whole; empty if nothing does."""
        for site in self.serving_members:
            status = self.proxies[site].status()
            if not (members := status.get("watchdog")):
                return f"greenpool does not answer on {site}"
            if members["AliveNodeCount"] < members["RemoteNodeCount"] or not members["Serving"]:
                return f"{site} misses a member, or has no serving lease"
            for node in status["nodes"]:
                if not node["serving"]:
                    return f"{site} does not use node {node['id']}: {node['note']}"
        if len(found := self.holders()) != 1:
            return f"{len(found)} hosts hold {self.address}"
        return "" if self.primary_through(self.address) else f"no write is taken on {self.address}"

    def is_healthy(self) -> bool:
        return not self.problem()

    def await_health(self) -> None:
        try:
            machine.wait_until(self.is_healthy, timeout=60)
        except TimeoutError:
            ends = "".join(f"\n\nThe log on {site} ends:\n{self.proxies[site].log()[-1500:]}" for site in self.members)
            raise UserError(f"the lab has not come to serve: {self.problem()}{ends}") from None

    def _host_notes(self) -> dict[Site, list[str]]:
        notes = {site: [note("greenpool", proxy.processes())] for site, proxy in self.proxies.items()}
        for site, database in self.databases.items():
            notes[site].append(note("PostgreSQL", database.processes()))
        return notes

    # Mending

    def repair(self) -> None:
        """Undo every fault, and make a replaced primary a standby of the new one."""
        self.lab.heal()
        for site in self.members:
            site.thaw()
            self.start_dcs(site)
        for database in self.databases.values():
            if database.pid is None:
                database.start()
        self.start_proxies(*(site for site in self.members if not self.proxies[site].processes()))
        primary = self.primary()
        for node, (site, database) in enumerate(self.databases.items()):
            if site is not primary and database.psql("SELECT pg_is_in_recovery()") == "f":
                database.stop("immediate")
                database.standby_of(self.databases[primary]).start()
            if site is not primary:
                machine.wait_until(lambda node=node: self._attach(node), f"node {node} to be attached")  # type: ignore[misc]
        self.await_health()

    def _attach(self, node: int) -> bool:
        with suppress(UserError):
            return bool(self.proxies[self.members[0]].call("attach", node, False))
        return False
