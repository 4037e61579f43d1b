"""The two-node lab: two hosts with PostgreSQL and greenpool, a third voter, and a client."""

import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property

from greenpool.errors import PgError, UserError
from greenpool.lab.clients import TABLE, LabConnection
from greenpool.lab.ha.power import Fence
from greenpool.lab.layout import VIP_PARAMETERS, VIRTUAL_IP, Layout, note
from greenpool.lab.network import Lab, Site
from greenpool.lab.servers import host as machine
from greenpool.lab.services import DATABASE_PORT, PROXY_PORT, Database, Proxy

WD_PORT, HEARTBEAT_PORT = 9000, 9694
_NUMBERS = {"a": 11, "b": 12, "c": 13, "witness": 13}

_SELF_REPAIR = 20  # seconds for which repair() leaves the work to auto_rejoin
# PostgreSQL's own, where a throw-away server's would make recovery look quicker than it is.
STOCK_SETTINGS: Mapping[str, object] = {"wal_retrieve_retry_interval": "5s", "wal_receiver_status_interval": "10s"}
DEAD_TIME = 3

# Those of etc/ha/pgpool.conf, but for ports and roles.
PARAMETERS: Mapping[str, object] = {
    "listen_addresses": "*",
    "port": PROXY_PORT,
    "pool_mode": "transaction",
    "max_db_connections": 40,
    "failover_method": "builtin",
    "sr_check_user": "postgres",
    "sr_check_period": 1,
    "health_check_user": "postgres",
    "health_check_period": 1,
    "health_check_timeout": 2,
    "health_check_max_retries": 1,
    "health_check_retry_delay": 0,
    "connect_timeout": 2000,
    "recovery_user": "postgres",
    "auto_rejoin": True,
    "auto_failback_interval": 5,
    "use_watchdog": True,
    "wd_heartbeat_keepalive": 1,
    "wd_heartbeat_deadtime": DEAD_TIME,
    **VIP_PARAMETERS,
}


class PairLayout(Layout):
    """`third` names the third host: "witness" only votes, "c" is a proxy with no database, and "" leaves it out.

    At first a leads, and has the primary.
    """

    server_settings = STOCK_SETTINGS

    def __init__(self, lab: Lab, third: str = "witness", parameters: Mapping[str, object] | None = None) -> None:
        super().__init__(lab)
        self.third = third
        self.parameters = dict(parameters or {})
        self.address = str(self.parameters.get("delegate_ip", VIRTUAL_IP))
        self._key = secrets.token_hex(16)

    @cached_property
    def members(self) -> list[Site]:
        return [self.lab.site(name, _NUMBERS[name]) for name in ("a", "b", self.third) if name]

    @cached_property
    def proxies(self) -> dict[Site, Proxy]:
        """Every member's greenpool, a witness's too."""
        return {site: Proxy(site) for site in self.members}

    @cached_property
    def databases(self) -> dict[Site, Database]:
        return {site: Database(site, self.server_settings) for site in self.members[:2]}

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
        self.await_wholeness()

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
        return parameters if self.third else parameters | self._without_third()

    def _without_third(self) -> dict[str, object]:
        return {"enable_consensus_with_half_votes": True}

    def _setting(self, name: str, default: object = None) -> object:
        return {**PARAMETERS, **self.parameters}.get(name, default)

    @property
    def is_synchronous(self) -> bool:
        mode = self._setting("synchronous_mode", "on")
        return self._setting("failover_method") == "builtin" and mode not in (False, "off")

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
        """What keeps a member or a node from serving; empty if nothing does."""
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

    def flaw(self) -> str:
        """What keeps the lab from being whole, so that it could lose either host; empty if nothing does."""
        return self.problem() or self._replication_flaw()

    def _replication_flaw(self) -> str:
        states = "SELECT string_agg(concat_ws(' ', application_name, state, sync_state), ', ') FROM pg_stat_replication"
        try:
            standbys = [site for site in self.databases if _ask(site, "SELECT pg_is_in_recovery()") == "t"]
            if len(standbys) != 1:
                return f"{len(standbys)} of the servers are standbys"
            (standby,), (primary,) = standbys, self.databases.keys() - standbys
            found = _ask(primary, states).split(", ")
        except (OSError, PgError) as error:
            return f"a server does not answer: {error}"
        kinds = ("sync", "quorum") if self.is_synchronous else ("sync", "quorum", "async")
        if not any(f"{standby} streaming {kind}" in found for kind in kinds):
            return f"the primary on {primary} has these standbys: {', '.join(found) or 'none'}"
        for site in self.serving_members if self.is_synchronous else ():
            if self.proxies[site].status().get("synchronous") != [self.members.index(standby)]:
                return f"{site} does not know the standby to be synchronous"
        return ""

    def await_health(self) -> None:
        self._await(self.problem, "has not come to serve")

    def await_wholeness(self) -> None:
        self._await(self.flaw, "has not become whole")

    def _await(self, obstacle: Callable[[], str], failure: str) -> None:
        if last := outwait(obstacle, 60):
            ends = "".join(f"\n\nThe log on {site} ends:\n{self.proxies[site].log()[-1500:]}" for site in self.members)
            raise UserError(f"the lab {failure}: {last}{ends}")

    def fences(self) -> list[Fence]:
        """Every request to power a host off that a member has made."""
        return []

    def _host_notes(self) -> dict[Site, list[str]]:
        notes = {site: [note("greenpool", proxy.processes())] for site, proxy in self.proxies.items()}
        for site, database in self.databases.items():
            notes[site].append(note("PostgreSQL", database.processes()))
        return {site: words if site.is_on else ["powered off"] for site, words in notes.items()}

    # Power

    def power_off(self, *sites: Site) -> None:
        """All at the same moment."""
        with self.lab.power_lock():
            for site in sites:
                site.freeze()
            for site in sites:
                site.power_off()

    def boot(self, site: Site) -> None:
        """Unless it is on. As on Debian, PostgreSQL starts in the role that it last had, and greenpool follows."""
        with self.lab.power_lock():
            if site.is_on:
                return
            site.power_on()
            self.start_dcs(site)
            if database := self.databases.get(site):
                database.clear_remains()
            self.proxies[site].start(wait=False, after=database.boot_command() if database else "")

    def start_service(self, site: Site) -> None:
        """Start greenpool, unless a fence has turned its host off or has made it boot."""
        with self.lab.power_lock():
            if site.is_on and not self.proxies[site].is_started():
                self.proxies[site].start(wait=False)

    # Mending

    def repair(self) -> None:
        """Undo every fault, and make a replaced primary a standby of the new one."""
        self.lab.heal()
        for site in self.members:
            site.thaw()
            self.boot(site)
            self.start_dcs(site)
        if self._setting("auto_rejoin"):
            for site in self.members:
                self.start_service(site)
            if not outwait(self.flaw, _SELF_REPAIR):
                return
        for database in self.databases.values():
            if database.pid is None:
                database.start()
        self.start_proxies(*(site for site in self.members if not self.proxies[site].is_started()))
        primary = self.primary()
        for node, (site, database) in enumerate(self.databases.items()):
            if site is not primary and database.psql("SELECT pg_is_in_recovery()") == "f":
                database.stop("immediate")
                database.standby_of(self.databases[primary]).start()
            if site is not primary:
                machine.wait_until(lambda node=node: self._attach(node), f"node {node} to be attached")  # type: ignore[misc]
        self.await_wholeness()

    def _attach(self, node: int) -> bool:
        with suppress(UserError):
            return bool(self.proxies[self.members[0]].call("attach", node, False))
        return False


def _ask(site: Site, sql: str) -> str:
    with LabConnection(site, site.address, 2, DATABASE_PORT) as session:
        return session.query(sql)


def outwait(obstacle: Callable[[], str], seconds: float) -> str:
    """Waits for the obstacle to go. Returns what it still is after that time, or else an empty text."""
    deadline = time.monotonic() + seconds
    while (found := obstacle()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return found
