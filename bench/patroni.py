"""Patroni on the lab's two hosts, with a third for etcd's quorum, and with no proxy in front."""

import json
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from greenpool.errors import PgError, UserError
from greenpool.lab.clients import TABLE, LabConnection
from greenpool.lab.drill import longest_pause
from greenpool.lab.fleet.clients import fleet_writer
from greenpool.lab.fleet.layout import etcd_on
from greenpool.lab.fleet.services import PatroniMember, missing, tool
from greenpool.lab.ha.layout import outwait
from greenpool.lab.network import Lab, Site, free_segment
from greenpool.lab.servers.host import wait_until
from greenpool.lab.servers.postgres import run
from greenpool.lab.services import DATABASE_PORT

_PATIENCE = 90
_STANDBYS = "SELECT string_agg(state || ' ' || sync_state, ',') FROM pg_stat_replication"


def versions() -> dict[str, str]:
    if problem := missing("etcd", "etcdctl", "patroni"):
        raise UserError(problem)
    return {
        "Patroni": run([tool("patroni"), "--version"]).split()[1],
        "etcd": run([tool("etcd"), "--version"]).split()[2],
    }


class PatroniPair:
    def __init__(self, lab: Lab, server_settings: Mapping[str, object]) -> None:
        sites = [lab.site("a", 11), lab.site("b", 12), lab.site("witness", 13)]
        self.client, self.etcd = lab.site("client", 50), etcd_on(sites)
        self.members = {
            site: PatroniMember(site.directory / "patroni", site.name, site.address, prefix=site.prefix, outlive=True)
            for site in sites[:2]
        }
        self._server_settings, self._synchronous = server_settings, True

    def build(self) -> None:
        urls = [member.start().url for member in self.etcd.values()]
        wait_until(lambda: all(member.role() for member in self.etcd.values()), "etcd to elect a leader", 60)
        for member in self.members.values():
            member.configure(urls, strict=False, server_settings=self._server_settings).start()
        self._await_wholeness()
        self.members[self.primary()].psql(TABLE)

    def _ask(self, site: Site, sql: str) -> str:
        with suppress(OSError, PgError), LabConnection(site, site.address, 2, DATABASE_PORT) as session:
            return session.query(sql)
        return ""

    def _find_primary(self) -> Site | None:
        return next((site for site in self.members if self._ask(site, "SELECT pg_is_in_recovery()") == "f"), None)

    def primary(self) -> Site:
        return wait_until(self._find_primary, "Patroni's primary", _PATIENCE)

    def _request(self, site: Site, method: str, path: str, body: str = "") -> str:
        with site.new_socket(site.address) as sock:
            sock.settimeout(10)
            sock.connect((site.address, self.members[site].api_port))
            sock.sendall(f"{method} {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            with sock.makefile() as reply:
                return reply.read()

    def _flaw(self) -> str:
        primary = self.primary()
        if (found := self._ask(primary, _STANDBYS)) != f"streaming {'sync' if self._synchronous else 'async'}":
            return f"its standbys are {found or 'none'}"
        with suppress(OSError):
            if not self._synchronous or "sync_standby" in self._request(primary, "GET", "/cluster"):
                return ""
        return "etcd does not name the synchronous standby"

    def _await_wholeness(self) -> None:
        if flaw := outwait(self._flaw, _PATIENCE):
            raise UserError(f"Patroni's cluster has not become whole: {flaw}")

    def configure(self, **settings: object) -> None:
        """Change its dynamic configuration."""
        reply = self._request(self.primary(), "PATCH", "/config", json.dumps(settings))
        if reply.split()[1:2] != ["200"]:
            raise UserError(f"Patroni refused {settings}: {reply}")
        self._synchronous = bool(settings.get("synchronous_mode", self._synchronous))
        if "ttl" in settings:
            time.sleep(3)  # a few loops, in which the leader key gets the new lifetime
        self._await_wholeness()

    def lose_primarys_host(self) -> tuple[float, int]:
        """The seconds without writes, and the acknowledged writes that were lost. The host then boots and rejoins.

        The clients try both servers, so they find the new primary sooner than a balancer would.
        """
        victim = self.primary()
        writers = {site: fleet_writer(self.client, site.address, port=DATABASE_PORT) for site in self.members}
        (survivor,) = writers.keys() - {victim}
        with ExitStack() as stack:
            for writer in writers.values():
                stack.enter_context(writer)
            time.sleep(1)
            struck = time.monotonic()
            victim.power_off()
            wait_until(lambda: writers[survivor].served(struck), "a write on Patroni's new primary", _PATIENCE)
        served = [attempt for writer in writers.values() for attempt in writer.served()]
        kept = set(map(int, self.members[survivor].psql("SELECT id FROM writes").split()))
        outage = longest_pause(served, struck, max(attempt.ended for attempt in served) + 0.001)
        assert outage is not None
        free_segment(self.members[victim].data / "postmaster.pid")
        self.etcd[victim].kill()  # only to reap them
        self.members[victim].kill()
        victim.power_on()
        self.etcd[victim].start()
        self.members[victim].start()
        self._await_wholeness()
        return outage, sum(attempt.id not in kept for attempt in served)
