"""What a query costs, under pgbench."""

import tempfile
from pathlib import Path

from bench.contenders import Direct, PgBouncer, Pgpool
from bench.rig import CPU, FAIRNESS, P99, TPS, Rig
from greenpool.lab.postgres import run


def relay(rig: Rig) -> None:
    """pgbench -S -c16 in session and in transaction mode."""
    for mode in ("session", "transaction"):
        contenders = {
            "direct": Direct(rig.primary),
            "greenpool": rig.greenpool(pool_mode=mode),
            "PgBouncer": PgBouncer(rig.primary, pool_mode=mode),
            "Pgpool-II": Pgpool([rig.primary]),
        }
        results = rig.compare(f"-S -c16, {mode} mode", contenders, rig.pgbench(16, "-S"))
        rig.target(results, CPU, "PgBouncer", most=1.3)
        rig.target(results, TPS, "Pgpool-II", least=1.5)


def protocols(rig: Rig) -> None:
    """pgbench -S -c16 in the simple, extended and prepared protocols."""
    for protocol in ("simple", "extended", "prepared"):
        able = protocol != "prepared" or PgBouncer.tracks_prepared_statements()
        contenders = {
            "direct": Direct(rig.primary),
            "greenpool": rig.greenpool(),
            "PgBouncer": PgBouncer(rig.primary, pool_mode="transaction" if able else "session"),
            "Pgpool-II": Pgpool([rig.primary]),
        }
        load = f"-S -c16 -M {protocol}" + ("" if able else " (this PgBouncer needs session mode)")
        results = rig.compare(load, contenders, rig.pgbench(16, "-S", "-M", protocol))
        rig.target(results, TPS, "PgBouncer", least=1)
        rig.target(results, CPU, "PgBouncer", most=1)
        rig.target(results, TPS, "Pgpool-II", least=2)


def balanced(rig: Rig) -> None:
    """The same reads, spread over a primary and a standby."""
    with rig.standby() as standby:
        both = [rig.primary, standby]
        for protocol in ("simple", "extended", "prepared"):
            contenders = {"one node": rig.greenpool(), "greenpool": rig.greenpool(both), "Pgpool-II": Pgpool(both)}
            measure = rig.pgbench(16, "-S", "-M", protocol)
            results = rig.compare(f"-S -c16 -M {protocol}, with a standby", contenders, measure, "one node")
            rig.target(results, CPU, "one node", most=1.15)


def writes(rig: Rig) -> None:
    """pgbench's read-write run, -c8."""
    contenders = {
        "direct": Direct(rig.primary),
        "greenpool": rig.greenpool(),
        "PgBouncer": PgBouncer(rig.primary),
        "Pgpool-II": Pgpool([rig.primary]),
    }
    results = rig.compare("read-write -c8", contenders, rig.pgbench(8, queries=7))
    rig.target(results, TPS, "PgBouncer", least=1)
    rig.primary.psql("VACUUM FULL")  # or the suites that follow would read through the dead rows


def logins(rig: Rig) -> None:
    """A new connection for every query: pgbench -S -C -c10."""
    for children in (32, 100 if rig.quick else 900):
        contenders = {
            "direct": Direct(rig.primary),
            "greenpool": rig.greenpool(num_init_children=children),
            "PgBouncer": PgBouncer(rig.primary),
            "Pgpool-II": Pgpool([rig.primary], num_init_children=children, connection_life_time=2 * (children > 150)),
        }
        # Each of Pgpool's children keeps a connection of its own.
        with rig.room_for(children + 100):
            load = f"-S -C -c10, num_init_children = {children}"
            results = rig.compare(load, contenders, rig.pgbench(10, "-S", "-C"))
        rig.target(results, TPS, "PgBouncer", least=0.8)
        rig.target(results, TPS, "Pgpool-II", least=5)


def workers(rig: Rig) -> None:
    """Few clients, -c1 and -c8: several workers against one, and the latency's tail."""
    for clients in (1, 8):
        contenders = {
            "direct": Direct(rig.primary),
            "greenpool": rig.greenpool(),
            "one worker": rig.greenpool(worker_processes=1),
            "PgBouncer": PgBouncer(rig.primary),
        }
        results = rig.compare(f"-S -c{clients}", contenders, rig.pgbench(clients, "-S"))
        rig.target(results, TPS, "one worker", least=1)
        rig.target(results, P99, "PgBouncer", most=1.2)


def crowd(rig: Rig) -> None:
    """256 and 1,000 busy clients on 20 connections."""
    for clients in (256, 1000):
        contenders = {"greenpool": rig.greenpool(), "PgBouncer": PgBouncer(rig.primary)}
        results = rig.compare(f"-S -c{clients} on 20 connections", contenders, rig.pgbench(clients, "-S"))
        rig.target(results, TPS, "PgBouncer", least=1)
        rig.target(results, P99, "PgBouncer", most=1)
        rig.limit(results, FAIRNESS, least=0.5)


def tls(rig: Rig) -> None:
    """pgbench -S -c16, and with -C, when clients use TLS."""
    with tempfile.TemporaryDirectory() as directory:
        key, certificate = Path(directory, "server.key"), Path(directory, "server.crt")
        request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        run([*request, "-subj", "/CN=localhost", "-keyout", key, "-out", certificate])
        # The peers may run as another user, and a key must belong to the one who reads it.
        peer_key, peer_certificate = (rig.primary.write(path.name, path.read_text()) for path in (key, certificate))
        files = {"client_tls_key_file": peer_key, "client_tls_cert_file": peer_certificate}
        for clients, options in ((16, ["-S"]), (10, ["-S", "-C"])):
            contenders = {
                "greenpool": rig.greenpool(ssl=True, ssl_key=key, ssl_cert=certificate),
                "PgBouncer": PgBouncer(rig.primary, client_tls_sslmode="allow", **files),
                "Pgpool-II": Pgpool([rig.primary], ssl=True, ssl_key=peer_key, ssl_cert=peer_certificate),
            }
            measure = rig.pgbench(clients, *options, database="dbname=postgres sslmode=require")
            results = rig.compare(f"{' '.join(options)} -c{clients}, TLS to the clients", contenders, measure)
            if "-C" not in options:
                rig.target(results, CPU, "PgBouncer", most=TLS_BOUND)
