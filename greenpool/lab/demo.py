"""A throw-away primary and standby with greenpool in front, to look at and to break."""

import secrets
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from greenpool.admin.pcp.frames import stored_form
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.instance import Instance
from greenpool.lab.servers.postgres import PostgresCluster, clean_environment, program, run

DATABASE, ADMIN = "demo", "admin"
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PARAMETERS = {
    "pool_mode": "transaction",
    "worker_processes": 2,
    "default_pool_size": 8,
    "max_db_connections": 40,
    "failover_method": "builtin",
    "recovery_user": "postgres",
    "health_check_period": 1,
    "sr_check_period": 1,
}


def demonstrate(seconds: int, stay: bool, http_port: int | None = None) -> None:
    password = secrets.token_hex(6)
    with ExitStack() as stack:
        for number in _ENDINGS:
            signal.signal(number, _interrupt)
        try:
            cluster, proxy = _start(stack, password, http_port)
            _show_off(proxy, seconds)
            _explain(proxy, password)
            if stay:
                _stay(cluster, proxy)
            else:
                _say("This is not a terminal, so the demo ends here; --stay would keep it running.")
        finally:
            _let_us_finish()
    _say("The servers and their files are gone.")


def _interrupt(*_: object) -> None:
    _let_us_finish()
    raise KeyboardInterrupt


def _let_us_finish() -> None:
    """A second Ctrl-C must not cut the clearing up short."""
    for number in _ENDINGS:
        signal.signal(number, signal.SIG_IGN)


def _say(text: str) -> None:
    print(text, flush=True)


def _start(stack: ExitStack, password: str, http_port: int | None) -> tuple[PostgresCluster, Instance]:
    _say("Starting a primary and a standby, and greenpool in front of them...")
    cluster = stack.enter_context(PostgresCluster())
    cluster.primary.psql(f"CREATE DATABASE {DATABASE}")
    cluster.catch_up()
    parameters = {**_PARAMETERS, "http_listen_addresses": "127.0.0.1", "http_port": http_port or machine.free_port()}
    proxy = Instance(cluster.servers, parameters, {"pcp.conf": f"{ADMIN}:{stored_form(password)}\n"})
    return cluster, stack.enter_context(proxy).start()


def _client(name: str, proxy: Instance, *options: object) -> list[str]:
    return [program(name), "-h", proxy.host, "-p", str(proxy.port), "-U", "postgres", *map(str, options), DATABASE]


def _show_off(proxy: Instance, seconds: int) -> None:
    _say(f"\npgbench for {seconds} s, nine reads to one write, with 32 clients on 8 connections to each server:")
    run(_client("pgbench", proxy, "--initialize", "--quiet"))
    mix = ("-b", "select-only@9", "-b", "simple-update@1")
    report = run(_client("pgbench", proxy, "-n", *mix, "-c", 32, "-T", seconds), timeout=seconds + 120)
    for line in report.splitlines():
        if line.startswith(("number of transactions actually", "number of failed", "latency average", "tps")):
            _say(f"  {line}")
    _say("\nSHOW POOL_NODES:")
    _say(run(_client("psql", proxy, "-X", "-P", "footer=off", "-c", "SHOW POOL_NODES")).rstrip())


def _explain(proxy: Instance, password: str) -> None:
    command = sys.argv[0] if sys.argv[0].endswith("greenpool") else f"{sys.executable} -m greenpool"
    _say(f"""
Connect       psql -h {proxy.host} -p {proxy.port} -U postgres {DATABASE}
Status page   http://{proxy.host}:{proxy.parameters["http_port"]}/  (for its actions: user {ADMIN}, password {password})
Nodes         {command} -f {shlex.quote(str(proxy.conf))} status
Switch over   {command} -f {shlex.quote(str(proxy.conf))} switchover
Rejoin        {command} -f {shlex.quote(str(proxy.conf))} rejoin 0 --conninfo user=postgres
Log           {proxy.log_file}
""")


def _stay(cluster: PostgresCluster, proxy: Instance) -> None:
    assert proxy.process is not None
    try:
        with _light_load(proxy):
            _say("A light load keeps the charts moving. Ctrl-C ends the demo.")
            while proxy.process.poll() is None:
                for server in cluster.servers:
                    server.reap()
                time.sleep(0.2)
        _say("greenpool has stopped.")
    except KeyboardInterrupt:
        pass


@contextmanager
def _light_load(proxy: Instance) -> Iterator[None]:
    options = ("-n", "-b", "select-only@9", "-b", "simple-update@1", "-c", 8, "--rate", 100, "-T", 7 * 86400)
    command = [*machine.launcher(death_signal="KILL"), *_client("pgbench", proxy, *options)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, env=clean_environment()) as load:
        try:
            yield
        finally:
            load.kill()
