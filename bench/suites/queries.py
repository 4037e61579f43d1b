"""What a query costs, under pgbench."""

import tempfile
from pathlib import Path

from bench import orm as scripts
from bench import sites
from bench.alternation import Load, alternate
from bench.contenders import PgBouncer
from bench.pgbench_log import MEDIAN, P99
from bench.results import Results
from bench.rig import CPU, FAIRNESS, TPS, Rig
from bench.sites import PLAIN, SECURE, Site
from greenpool.errors import UserError

PROTOCOLS = ("simple", "extended", "prepared")


def _against_pgbouncer(rig: Rig, results: Results, throughput: float = 1, cpu: float = 1) -> None:
    rig.target(results, TPS, "PgBouncer", least=throughput)
    rig.target(results, CPU, "PgBouncer", most=cpu)


def _reads(site: Site, protocol: str) -> Load:
    return Load(f"-S -c16 -M {protocol}{site.words}", 16, ["-S", "-M", protocol], connection=site.connection)


def protocols(rig: Rig) -> None:
    """pgbench -S -c16 in the simple, extended and prepared protocols, with TLS and SCRAM and without."""
    if not PgBouncer.tracks_prepared_statements():
        raise UserError("this needs PgBouncer 1.21 or later; scripts/peers fetches Debian 13's")
    for site in (SECURE, PLAIN):
        contenders = (
            rig.usual("greenpool", "PgBouncer", "Pgpool-II", "direct") if site == PLAIN else sites.contenders(rig, site)
        )
        for protocol in PROTOCOLS:
            _against_pgbouncer(rig, alternate(rig, _reads(site, protocol), contenders), 1.1, 0.85)
            contenders.pop("direct", None)


def session(rig: Rig) -> None:
    """The same reads in session mode."""
    for site in (SECURE._replace(pool_mode="session"), Site(pool_mode="session")):
        contenders = sites.contenders(rig, site)
        for protocol in PROTOCOLS:
            _against_pgbouncer(rig, alternate(rig, _reads(site, protocol), contenders))


def balanced(rig: Rig) -> None:
    """The same reads, spread over a primary and a standby."""
    if loads := {name: load for name in PROTOCOLS if rig.wants(load := f"-S -c16 -M {name}, with a standby")}:
        contenders = {
            "greenpool": rig.greenpool([rig.primary, rig.standby()]),
            "greenpool, one node": rig.usual()["greenpool"],
        }
        for protocol, load in loads.items():
            results = rig.compare(load, contenders, rig.pgbench(16, "-S", "-M", protocol), "greenpool, one node")
            rig.target(results, CPU, "greenpool, one node", most=1.15)


def writes(rig: Rig) -> None:
    """pgbench's read-write run, -c8. Each proxy has a database of its own."""
    databases = {name: f"writes_{name.lower()}" for name in ("greenpool", "PgBouncer")}
    for database in databases.values():
        rig.make_tables(database)
    for site in (SECURE, PLAIN):
        load = Load(f"read-write -c8{site.words}", 8, queries=7, connection=site.connection, databases=databases)
        _against_pgbouncer(rig, alternate(rig, load, sites.contenders(rig, site)))


def orm(rig: Rig) -> None:
    """An ORM's transactions: 3,000 long statements with IN lists and comments, and SET LOCAL."""
    options = scripts.write_scripts(Path(rig.stack.enter_context(tempfile.TemporaryDirectory())))
    for site in (SECURE, PLAIN):
        load = Load(f"ORM -c16{site.words}", 16, options, scripts.QUERIES, site.connection, warm_up=8)
        _against_pgbouncer(rig, alternate(rig, load, sites.contenders(rig, site)))


def commits(rig: Rig) -> None:
    """The cost of resolve_commits, where it asks the primary questions and where it asks none."""
    loads = {
        "read-write -c1": (2, rig.pgbench(1, queries=7)),
        "read-write -c8": (2, rig.pgbench(8, queries=7)),
        "-S -c8": (2, rig.pgbench(8, "-S")),
        "read-write -c8, one node": (1, rig.pgbench(8, queries=7)),
    }
    servers = [rig.primary, rig.standby()]
    proxies = {
        nodes: {on: rig.greenpool(servers[:nodes], load_balance_mode=False, resolve_commits=on) for on in ("on", "off")}
        for nodes in (1, 2)
    }
    for load, (nodes, measure) in loads.items():
        rig.target(rig.compare(load, proxies[nodes], measure, "off"), CPU, "off", "on")
    rig.primary.psql("VACUUM ANALYZE")


def logins(rig: Rig) -> None:
    """A new connection for every query: pgbench -S -C -c10."""
    with_scram = [Site(tls, scram=True, verifier=verifier) for verifier in (False, True) for tls in (True, False)]
    for site in (*with_scram, PLAIN):
        load = Load(f"-S -C -c10{site.words}", 10, ["-S", "-C"], connection=site.connection)
        bounds = {"least": 1.3} if site.scram else {}
        rig.target(alternate(rig, load, sites.contenders(rig, site)), TPS, "PgBouncer", **bounds)


def latency(rig: Rig) -> None:
    """One client: pgbench -S -c1."""
    for site in (SECURE, PLAIN):
        load = Load(f"-S -c1{site.words}", 1, ["-S"], connection=site.connection)
        results = alternate(rig, load, sites.contenders(rig, site))
        rig.target(results, MEDIAN, "PgBouncer", most=1)
        rig.target(results, P99, "PgBouncer", most=1)


def crowd(rig: Rig) -> None:
    """256 and 1,000 busy clients on 20 connections."""
    for clients in (101,) if rig.quick else (256, 1000):
        load = f"-S -c{clients} on 20 connections"
        results = rig.compare(load, rig.usual("greenpool", "PgBouncer"), rig.pgbench(clients, "-S"))
        rig.target(results, TPS, "PgBouncer", least=1)
        rig.target(results, P99, "PgBouncer", most=1)
        rig.limit(results, FAIRNESS, least=0.5)
