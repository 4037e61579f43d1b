"""What a query costs, under pgbench."""

import tempfile
from pathlib import Path

from bench.contenders import PgBouncer, Pgpool
from bench.rig import CPU, FAIRNESS, P99, TPS, Rig
from greenpool.lab.servers.postgres import run

PROTOCOLS = ("simple", "extended", "prepared")
_LENIENT = "greenpool, login_check_interval = 1"


def protocols(rig: Rig) -> None:
    """pgbench -S -c16 in the simple, extended and prepared protocols."""
    for protocol in PROTOCOLS:
        load, contenders = f"-S -c16 -M {protocol}", rig.usual()
        if protocol != "simple":
            del contenders["direct"]
        if protocol == "prepared" and not PgBouncer.tracks_prepared_statements():
            load += " (PgBouncer in session mode)"
            contenders["PgBouncer"] = PgBouncer(rig.primary, pool_mode="session")
        results = rig.compare(load, contenders, rig.pgbench(16, "-S", "-M", protocol))
        rig.target(results, TPS, "PgBouncer", least=1)
        rig.target(results, CPU, "PgBouncer", most=1)
        rig.target(results, TPS, "Pgpool-II", least=2)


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
    """pgbench's read-write run, -c8."""
    results = rig.compare("read-write -c8", rig.usual(), rig.pgbench(8, queries=7))
    rig.target(results, TPS, "PgBouncer", least=1)
    if results.samples:
        rig.primary.psql("VACUUM ANALYZE")  # or the loads that follow would read through the dead rows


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
    """A new connection for every query: pgbench -S -C -c10, also with num_init_children = 900."""
    measure = rig.pgbench(10, "-S", "-C")
    lenient = {_LENIENT: rig.greenpool(login_check_interval=1)}
    results = rig.compare("-S -C -c10", rig.usual("greenpool", "PgBouncer", "Pgpool-II") | lenient, measure)
    rig.target(results, TPS, "PgBouncer", least=0.8)
    rig.target(results, TPS, "PgBouncer", _LENIENT)
    rig.target(results, TPS, "Pgpool-II", least=5)
    children = 40 if rig.quick else 900
    contenders = {
        "greenpool": rig.greenpool(num_init_children=children),
        "Pgpool-II": Pgpool([rig.primary], num_init_children=children),
    }
    results = rig.compare(f"-S -C -c10, num_init_children = {children}", contenders, measure, "Pgpool-II")
    rig.target(results, TPS, "Pgpool-II", least=5)


def workers(rig: Rig) -> None:
    """Few clients, -c1 and -c8: several workers against one, and the latency's tail."""
    contenders = rig.usual("greenpool", "PgBouncer") | {"greenpool, one worker": rig.greenpool(worker_processes=1)}
    for clients in (1, 8):
        results = rig.compare(f"-S -c{clients}", contenders, rig.pgbench(clients, "-S"))
        rig.target(results, TPS, "greenpool, one worker", least=1)
        rig.target(results, P99, "PgBouncer", most=1.2)


def crowd(rig: Rig) -> None:
    """256 and 1,000 busy clients on 20 connections."""
    for clients in (101,) if rig.quick else (256, 1000):
        load = f"-S -c{clients} on 20 connections"
        results = rig.compare(load, rig.usual("greenpool", "PgBouncer"), rig.pgbench(clients, "-S"))
        rig.target(results, TPS, "PgBouncer", least=1)
        rig.target(results, P99, "PgBouncer", most=1)
        rig.limit(results, FAIRNESS, least=0.5)


def session(rig: Rig) -> None:
    """pgbench -S -c16 in session mode."""
    contenders = rig.usual() | {
        "greenpool": rig.greenpool(pool_mode="session"),
        "PgBouncer": PgBouncer(rig.primary, pool_mode="session"),
    }
    results = rig.compare("-S -c16, session mode", contenders, rig.pgbench(16, "-S"))
    rig.target(results, CPU, "PgBouncer", most=1.3)
    rig.target(results, TPS, "Pgpool-II", least=1.5)


def tls(rig: Rig) -> None:
    """pgbench -S -c16 when clients use TLS."""
    directory = rig.stack.enter_context(tempfile.TemporaryDirectory())
    key, certificate = Path(directory, "server.key"), Path(directory, "server.crt")
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    run([*request, "-subj", "/CN=localhost", "-keyout", key, "-out", certificate])
    # The peers may run as another user, and a key must belong to the one who reads it.
    peer_key, peer_certificate = (rig.primary.write(path.name, path.read_text()) for path in (key, certificate))
    files = {"client_tls_key_file": peer_key, "client_tls_cert_file": peer_certificate}
    contenders = {
        "greenpool": rig.greenpool(ssl=True, ssl_key=key, ssl_cert=certificate),
        "PgBouncer": PgBouncer(rig.primary, client_tls_sslmode="allow", **files),
        "Pgpool-II": Pgpool([rig.primary], ssl=True, ssl_key=peer_key, ssl_cert=peer_certificate),
    }
    measure = rig.pgbench(16, "-S", database="dbname=postgres sslmode=require")
    rig.target(rig.compare("-S -c16, TLS to the clients", contenders, measure), CPU, "PgBouncer", most=1.3)
