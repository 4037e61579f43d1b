"""The ledger through restarts of greenpool and power cuts of hosts, at random moments.

Each of three hosts has a PostgreSQL server. A power cut is SIGKILL for all of a host's processes at once, so what they
had handed to the kernel survives it. Nobody promotes by hand: the only repair is `greenpool rejoin`.
"""

import itertools
import random
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import psycopg

from bench.failover import CHECKS, STOCK, Ledger, command, connect, form_watchdog, status
from bench.results import Target
from greenpool.errors import UserError
from greenpool.lab.servers.host import wait_until
from greenpool.lab.servers.instance import Instance
from greenpool.lab.servers.postgres import PostgresCluster, PostgresServer

MAX_LAG = 256 * 1024
_HOSTS = range(3)
_PATIENCE = 180
_FILLER = f"SELECT pg_logical_emit_message(true, 'filler', repeat('x', {4 * MAX_LAG}))"
_SETUPS = {True: "synchronous, three members", False: "asynchronous, one greenpool"}
_SETTINGS = {
    **CHECKS,
    "worker_processes": 1,
    "pool_mode": "transaction",
    "failover_method": "builtin",
    "synchronous_mode": "off",
    "failover_max_lag": MAX_LAG,
    "health_check_timeout": 5,
    "auto_failback_interval": 0,
}


@dataclass
class Tally:
    book: Ledger = field(default_factory=Ledger)
    promised: set[int] = field(default_factory=set)  # the acknowledged rows that the settings promise to keep
    events: Counter[str] = field(default_factory=Counter)
    crashes: int = 0  # logs that hold a traceback or an internal error

    @property
    def broken(self) -> int:
        return len(self.promised - self.book.stored.keys())


class Site:
    """With `synchronous`, each host also runs a member of a watchdog. Otherwise host 0 runs the only greenpool."""

    def __init__(self, stack: ExitStack, synchronous: bool) -> None:
        names = "ANY 1 (node0, node1, node2)" if synchronous else ""
        self.servers = stack.enter_context(PostgresCluster(2, {**STOCK, "synchronous_standby_names": names})).servers
        self.servers[0].psql("CREATE TABLE ledger (number bigint)")  # no key, so that a double would get in
        self.proxies = [stack.enter_context(Instance(self.servers, _SETTINGS)) for _ in range(3 if synchronous else 1)]
        if synchronous:
            form_watchdog(stack, self.proxies, deadtime=3)

    def start_proxy(self, host: int) -> None:
        for proxy in self.proxies[host : host + 1]:
            if not proxy.processes():
                proxy.start(wait=False)

    def start_server(self, host: int) -> None:
        if not self.servers[host].pid:
            self.servers[host].start()

    def stop_proxy(self, host: int) -> None:
        """Not while Python is still loading, since the signal would then be the interpreter's to handle."""
        proxy = self.proxies[host]
        if proxy.processes():
            wait_until(lambda: len(proxy.processes()) != 1, "greenpool to start its processes", _PATIENCE)
            proxy.stop(timeout=_PATIENCE)

    def cut_power(self, *hosts: int) -> None:
        for host in hosts:
            self.servers[host].freeze()
        for host in hosts:
            for proxy in self.proxies[host : host + 1]:
                proxy.kill()
            self.servers[host].kill()

    def reports(self) -> list[dict[str, Any]]:
        """Empty unless every greenpool answers, and all name one primary."""
        with suppress(UserError):
            reports = [status(proxy) for proxy in self.proxies]
            if {report["primary"] for report in reports} in ({0}, {1}, {2}) and not reports[0]["in_progress"]:
                return reports
        return []

    def primary(self) -> int:
        primary: int = wait_until(self.reports, "a primary", _PATIENCE)[0]["primary"]
        return primary

    def revive(self, events: Counter[str]) -> None:
        """Start any server that has ended by itself, as a service manager would."""
        for server in self.servers:
            if not server.pid:
                print(f"{server.name} ended by itself. Its log ends:\n{server.log()[-6000:]}", file=sys.stderr)
                events["servers that ended by themselves"] += 1
                server.start()

    def repair(self, events: Counter[str]) -> None:
        """Rejoin the nodes for which `greenpool status` keeps advising that, until all serve."""
        advised: dict[int, float] = {}

        def is_whole() -> bool:
            self.revive(events)
            reports, now = self.reports(), time.monotonic()
            for node in reports[0]["nodes"] if reports else ():
                number = node["id"]
                if "greenpool rejoin" not in node["note"]:
                    advised.pop(number, None)
                elif node["pg_role"] == "primary" or now > advised.setdefault(number, now) + 10:
                    command(self.proxies[0], "rejoin", number, "--accept-loss", "--log", self.servers[number].log_file)
                    events["rejoins"] += 1
            time.sleep(0.2)
            return bool(reports) and all(node["serving"] for report in reports for node in report["nodes"])

        wait_until(is_whole, "all nodes to serve", _PATIENCE)


def _plan(
    site: Site, primary: int, dice: random.Random, events: Counter[str]
) -> list[tuple[float, Callable[[], None]]]:
    """One to three faults within two seconds, each undone a few seconds later. The primary's host is hit most."""
    steps: list[tuple[float, Callable[[], None]]] = []
    for _ in range(dice.randint(1, 3)):
        kind = dice.choice(["restarts of greenpool", "kills of PostgreSQL", *["power cuts of a host"] * 2, "blackouts"])
        hosts, at = [dice.choice([primary, primary, *_HOSTS])], dice.uniform(0, 2)
        if kind == "restarts of greenpool":
            hosts = [dice.randrange(len(site.proxies))]
            steps.append((at, dice.choice([partial(site.stop_proxy, hosts[0]), site.proxies[hosts[0]].kill])))
        elif kind == "kills of PostgreSQL":
            steps.append((at, site.servers[hosts[0]].kill))
        else:
            hosts = list(_HOSTS) if kind == "blackouts" else hosts
            steps.append((at, partial(site.cut_power, *hosts)))
        for host in hosts:
            steps.append((at + dice.uniform(0.01, 3), partial(site.start_proxy, host)))
            steps.append((at + dice.uniform(0.01, 12 if host == primary else 4), partial(site.start_server, host)))
        events[kind] += 1
    return sorted(steps, key=lambda step: step[0])


def _keep_books(proxy: Instance, book: Ledger, numbers: Iterator[int], stop: threading.Event, explicit: bool) -> None:
    while not stop.wait(0.1):
        with suppress(psycopg.OperationalError), connect(proxy) as session:
            while not stop.wait(0.02) and not session.closed:
                number = next(numbers)
                try:
                    with session.transaction() if explicit else ExitStack():
                        session.execute(f"INSERT INTO ledger VALUES ({number})")
                except psycopg.Error as error:
                    (book.unknown if error.sqlstate == "08007" or session.closed else book.refused).add(number)
                else:
                    book.acknowledged.add(number)


def _rows(server: PostgresServer) -> list[int]:
    return list(map(int, server.psql("SELECT number FROM ledger").split()))


def _move_past_the_limit(site: Site, primary: int, tally: Tally, starve: bool) -> None:
    """Bury the rows so far under more than failover_max_lag of WAL. With `starve`, the standbys get none of it."""
    server, proxy = site.servers[primary], site.proxies[0]
    if starve:
        server.hba.insert(0, "host replication all all reject")
        server.configure()
        server.hba.pop(0)  # as of its next start or reload
        server.psql("SELECT pg_terminate_backend(pid) FROM pg_stat_replication")
        _await_writes(tally.book, 10)
        tally.events["rounds with replication broken"] += 1
    tally.promised |= tally.book.acknowledged.copy().intersection(_rows(server))
    end = int(server.psql(f"{_FILLER} - '0/0'"))
    wait_until(lambda: (status(proxy)["primary_position"] or 0) >= end, "greenpool to see the position", _PATIENCE)


def _await_writes(book: Ledger, count: int) -> None:
    goal = len(book.acknowledged) + count
    wait_until(lambda: len(book.acknowledged) >= goal, "acknowledged writes", _PATIENCE)


def _round(site: Site, tally: Tally, dice: random.Random, synchronous: bool) -> None:
    _await_writes(tally.book, 30)
    primary = site.primary()
    if not synchronous:
        _move_past_the_limit(site, primary, tally, starve=dice.random() < 0.5)
    steps, began = _plan(site, primary, dice, tally.events), time.monotonic()
    for at, step in steps:
        time.sleep(max(0, began + at - time.monotonic()))
        step()
    site.revive(tally.events)
    for server in site.servers:
        server.configure()
    site.repair(tally.events)
    tally.events["changes of primary"] += site.primary() != primary


def play(rounds: int, synchronous: bool, seed: int) -> Tally:
    tally, dice, numbers, stop = Tally(), random.Random(seed), itertools.count(), threading.Event()
    with ExitStack() as stack:
        site = Site(stack, synchronous)
        for host in _HOSTS:
            site.start_proxy(host)
        proxies = zip(range(4), itertools.cycle(site.proxies))
        threads = [threading.Thread(target=_keep_books, args=(p, tally.book, numbers, stop, n % 2)) for n, p in proxies]
        try:
            for thread in threads:
                thread.start()
            site.repair(tally.events)
            for _ in range(rounds):
                _round(site, tally, dice, synchronous)
            _await_writes(tally.book, 30)
        except Exception:
            for proxy in site.proxies:
                print(f"A greenpool's log ends:\n{proxy.log()[-4000:]}", file=sys.stderr)
            raise
        finally:
            stop.set()
            for thread in threads:
                thread.join(60)
        tally.book.stored.update(_rows(site.servers[site.primary()]))
        for proxy in site.proxies:
            if crash := re.search("Traceback|internal error", proxy.log()):
                tally.crashes += 1
                print(f"greenpool logged a crash:\n{proxy.log()[crash.start() :][:3000]}", file=sys.stderr)
    if synchronous:
        tally.promised = tally.book.acknowledged
    return tally


def targets(rounds: int, seed: int = 1) -> Iterator[Target]:
    for synchronous, setup in _SETUPS.items():
        tally, load = play(rounds, synchronous, seed), f"ledger, {rounds} rounds, {setup}"
        book = tally.book
        yield from (Target(load, what, count) for what, count in sorted(tally.events.items()))
        yield Target(load, "acknowledged", len(book.acknowledged))
        yield Target(load, "of those, promised to be kept", len(tally.promised))
        yield Target(load, "promised, and lost", tally.broken, most=0)
        if not synchronous:
            yield Target(load, "lost within failover_max_lag", book.lost - tally.broken)
        yield Target(load, "doubled", book.doubled, most=0)
        yield Target(load, "reported as rolled back, yet stored", book.phantoms, most=0)
        yield Target(load, "logs with an internal error", tally.crashes, most=0)
