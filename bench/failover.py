"""Failover, measured on real servers: `python -m bench.failover [resume] [ledger] [kills] [faults] [switchover]`."""

import argparse
import itertools
import json
import os
import random
import re
import secrets
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import psycopg

from bench.results import Target, print_table
from greenpool.admin.pcp.client import Endpoint, PcpClient
from greenpool.lab.servers.host import free_port, release_port, send_signal, wait_until
from greenpool.lab.servers.instance import Instance
from greenpool.lab.servers.postgres import (
    CommandFailed,
    PostgresCluster,
    PostgresServer,
    clean_environment,
    program,
    run,
)

PROMOTE = f"{Path(__file__).parents[1] / 'etc/scripts/failover.sh'} %d %P %H %r"
CHECKS = {"health_check_period": 1, "sr_check_period": 1, "worker_processes": 2}
STOCK = {"wal_retrieve_retry_interval": "5s", "wal_keep_size": "64MB"}  # the lab's own interval would flatter us
_LAG = "SELECT coalesce(max(extract(epoch FROM replay_lag)), 0) FROM pg_stat_replication"
_STORED = "SELECT count(*) FROM pgbench_history WHERE NOT pg_is_in_recovery()"


class Address(Protocol):
    @property
    def host(self) -> str: ...

    @property
    def port(self) -> int: ...


def connect(target: Address) -> psycopg.Connection[Any]:
    return psycopg.connect(host=target.host, port=target.port, user="postgres", dbname="postgres", autocommit=True)


def status(proxy: Instance) -> dict[str, Any]:
    with PcpClient(Endpoint(str(proxy.directory), proxy.pcp_port)) as client:
        report: dict[str, Any] = client.call("status")
    return report


def command(proxy: Instance, *words: object) -> dict[str, Any]:
    done = proxy.command(*map(str, words), "--json")
    if done.returncode:
        raise CommandFailed(f"greenpool {words[0]} failed:\n{done.stdout}{done.stderr}")
    answer: dict[str, Any] = json.loads(done.stdout)
    return answer


@contextmanager
def running(cluster: PostgresCluster, **parameters: object) -> Iterator[Instance]:
    with Instance(cluster.servers, {**CHECKS, **parameters}) as proxy:
        try:
            yield proxy.start()
        except Exception as error:
            error.add_note(f"greenpool's log ends:\n{proxy.log()[-4000:]}")
            raise
        if crash := re.search("Traceback|internal error", proxy.log()):
            raise CommandFailed(f"greenpool logged a crash:\n{proxy.log()[crash.start() :][:3000]}")


def form_watchdog(stack: ExitStack, proxies: Sequence[Instance], deadtime: int) -> None:
    """Configure instances that have not started yet as the members of one watchdog."""
    common: dict[str, object] = {"use_watchdog": True, "wd_authkey": secrets.token_hex(16)}
    for number, proxy in enumerate(proxies):
        stack.callback(release_port, port := free_port())
        own = {"hostname": proxy.host, "wd_port": port, "pgpool_port": proxy.port}
        own |= {"heartbeat_hostname": proxy.host, "heartbeat_port": port}
        common |= {f"{name}{number}": value for name, value in own.items()}
        proxy.write("pgpool_node_id", f"{number}\n")
    for proxy in proxies:
        proxy.configure(**common, wd_heartbeat_deadtime=deadtime, wd_ipc_socket_dir=proxy.directory)


def resume(pool_mode: str, sessions: int = 10) -> tuple[int, float]:
    """`kill -9` of the primary: how many idle sessions still work as they were set, and the time to the next write."""
    with PostgresCluster(1, STOCK) as cluster, ExitStack() as stack:
        cluster.primary.psql("CREATE TABLE t (i int)")
        cluster.catch_up()
        proxy = stack.enter_context(running(cluster, pool_mode=pool_mode, failover_command=PROMOTE))
        writer, *idle = (stack.enter_context(connect(proxy)) for _ in range(sessions + 1))
        writer.execute("INSERT INTO t VALUES (-1)")
        for number, session in enumerate(idle):
            session.execute(f"SET work_mem = '{100 + number}MB'")
            session.execute("PREPARE put(int) AS INSERT INTO t VALUES ($1) RETURNING current_setting('work_mem')")
            session.execute("EXECUTE put(0)")
        processes = cluster.primary.processes()
        began = time.monotonic()
        send_signal(processes, signal.SIGKILL)
        while True:
            try:
                writer.execute("INSERT INTO t VALUES (-2)")
                break
            except psycopg.Error as error:
                if error.sqlstate != "08007":  # sent before the loss was known: only the client can try again
                    raise
        seconds, alive = time.monotonic() - began, 0
        for number, session in enumerate(idle):
            try:
                alive += session.execute("EXECUTE put(1)").fetchone() == (f"{100 + number}MB",)
            except psycopg.Error:
                continue
        return alive, seconds


@dataclass
class Ledger:
    """What clients were told, against what the last primary holds."""

    acknowledged: set[int] = field(default_factory=set)
    refused: set[int] = field(default_factory=set)  # told that it was rolled back
    unknown: set[int] = field(default_factory=set)  # told 08007
    surprises: list[str] = field(default_factory=list)  # any other error, a lost session included
    stored: Counter[int] = field(default_factory=Counter)
    pauses: list[float] = field(default_factory=list)  # from each kill to the next acknowledgement
    methods: Counter[str] = field(default_factory=Counter)  # of the rejoins

    @property
    def lost(self) -> int:
        return len(self.acknowledged - self.stored.keys())

    @property
    def doubled(self) -> int:
        return sum(count > 1 for count in self.stored.values())

    @property
    def phantoms(self) -> int:
        return len(self.refused & self.stored.keys())


def _keep_books(proxy: Instance, book: Ledger, numbers: Iterator[int], stop: threading.Event, style: int) -> None:
    with connect(proxy) as session:
        while not stop.wait(0.002) and not session.closed:
            number = next(numbers)
            try:
                with session.transaction() if style % 2 else ExitStack():
                    if style // 2 % 2:
                        session.execute("INSERT INTO ledger VALUES (%s)", [number], prepare=True)
                    else:
                        session.execute(f"INSERT INTO ledger VALUES ({number})")
            except psycopg.Error as error:
                (book.unknown if error.sqlstate == "08007" else book.refused).add(number)
                if error.sqlstate not in ("08007", "40001") or session.closed:
                    book.surprises.append(f"{error.sqlstate}: {error}")
            else:
                book.acknowledged.add(number)


def _is_whole(report: dict[str, Any]) -> bool:
    return len(report["synchronous"]) == 2 and all(node["serving"] for node in report["nodes"])


def kill(_proxy: Instance, primary: PostgresServer, _standby: PostgresServer) -> None:
    primary.kill()


def shut_down(_proxy: Instance, primary: PostgresServer, _standby: PostgresServer) -> None:
    primary.stop()


def hang_and_wake(proxy: Instance, primary: PostgresServer, _standby: PostgresServer) -> None:
    old = status(proxy)["primary"]
    primary.freeze()
    wait_until(lambda: status(proxy)["primary"] != old, "the primary to be given up", 60)
    primary.thaw()


def kill_with_a_standby(proxy: Instance, primary: PostgresServer, standby: PostgresServer) -> None:
    """The standby returns. Until then it may be the only one to hold the last commits."""
    primary.freeze()
    standby.kill()
    primary.kill()
    wait_until(lambda: status(proxy)["in_progress"], "the failover to begin")
    standby.start()


def kill_with_the_control_process(proxy: Instance, primary: PostgresServer, _standby: PostgresServer) -> None:
    (control,) = (pid for pid in proxy.processes() if "ctl" in Path(f"/proc/{pid}/comm").read_text())
    primary.kill()
    time.sleep(random.uniform(0, 0.15))  # to land in different steps of the failover
    os.kill(control, signal.SIGKILL)


def switch(proxy: Instance, _primary: PostgresServer, _standby: PostgresServer) -> None:
    command(proxy, "switchover")


Fault = Callable[[Instance, PostgresServer, PostgresServer], None]
FAULTS = (shut_down, hang_and_wake, kill_with_a_standby, kill_with_the_control_process, switch)


def ledger(rounds: int, faults: Sequence[Fault] = (kill,), pool_mode: str = "transaction", clients: int = 4) -> Ledger:
    """Rounds of a fault, a promotion and a rejoin, on three nodes of which one standby confirms each commit."""
    book, numbers, stop = Ledger(), itertools.count(), threading.Event()

    def await_writes(count: int) -> None:
        goal = len(book.acknowledged) + count
        wait_until(lambda: len(book.acknowledged) >= goal or book.surprises, "acknowledged writes", 60)

    how = {"failover_method": "builtin", "health_check_timeout": 5, "auto_failback": True, "auto_failback_interval": 0}
    with PostgresCluster(2, {**STOCK, "synchronous_standby_names": "ANY 1 (node0, node1, node2)"}) as cluster:
        cluster.primary.psql("CREATE TABLE ledger (number bigint)")  # no key, so that a double would get in
        cluster.catch_up()
        with running(cluster, pool_mode=pool_mode, **how) as proxy:
            threads = [
                threading.Thread(target=_keep_books, args=(proxy, book, numbers, stop, n)) for n in range(clients)
            ]
            try:
                for thread in threads:
                    thread.start()
                for fault in itertools.islice(itertools.cycle(faults), rounds):
                    wait_until(lambda: _is_whole(status(proxy)), "all nodes to serve")
                    await_writes(100)
                    old, began = status(proxy)["primary"], time.monotonic()
                    fault(proxy, cluster.servers[old], cluster.servers[(old + random.choice((1, 2))) % 3])
                    wait_until(lambda old=old: status(proxy)["primary"] not in (None, old), "a new primary", 60)
                    await_writes(clients + 1)  # more than can have been on their way
                    book.pauses.append(time.monotonic() - began)
                    # It may hold commits that no standby received, and so no client was told of. `lost` shows that.
                    done = command(proxy, "rejoin", old, "--accept-loss", "--log", cluster.servers[old].log_file)
                    book.methods[done["method"]] += 1
                await_writes(100)
            finally:
                stop.set()
                for thread in threads:
                    thread.join(60)
            last = cluster.servers[status(proxy)["primary"]]
            book.stored.update(map(int, last.psql("SELECT number FROM ledger").split()))
    return book


@dataclass(frozen=True)
class Switch:
    errors: int
    acknowledged: int
    stored: int
    longest: float  # the slowest transaction, in seconds


def switchover(method: str, pool_mode: str, transactions: int = 1000) -> Switch:
    """pgbench's read-write run, through a switchover to an asynchronous standby that replays one second late.

    It goes on until the new primary has taken that many more `transactions`.
    """
    with PostgresCluster(1, STOCK) as cluster:
        primary, standby = cluster.servers
        run([program("pgbench"), "-iq", "-h", primary.host, "-p", primary.port, "-U", "postgres", "postgres"])
        cluster.catch_up()
        standby.configure(recovery_min_apply_delay="1s")
        how = {"failover_method": method, "failover_command": PROMOTE if method == "command" else None}
        with running(cluster, pool_mode=pool_mode, **how) as proxy:
            place = ["-h", proxy.host, "-p", str(proxy.port), "-U", "postgres", "postgres"]
            load = ["-n", "-c4", "-j4", "-Mprepared", "-R200", "-T600", "-l", f"--log-prefix={proxy.directory}/times"]
            with subprocess.Popen(
                [program("pgbench"), *load, *place],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                env=clean_environment(),
            ) as pgbench:
                try:
                    wait_until(lambda: float(primary.psql(_LAG)) > 0.9, "the standby to lag by a second")
                    with PcpClient(Endpoint(str(proxy.directory), proxy.pcp_port)) as client:
                        client.call("switchover", 1, False)
                    goal = int(standby.psql(_STORED)) + transactions
                    wait_until(lambda: pgbench.poll() or int(standby.psql(_STORED)) >= goal, "writes to go on", 120)
                finally:
                    pgbench.send_signal(signal.SIGALRM)  # as when its time is up
                output = pgbench.communicate(timeout=60)[0]
            lines = [line.split() for log in proxy.directory.glob("times*") for line in log.read_text().splitlines()]
        errors = len(re.findall("error:", output, re.IGNORECASE)) + sum(not line[2].isdigit() for line in lines)
        took = [int(line[2]) - int(line[6]) for line in lines if line[2].isdigit()]
        return Switch(errors or pgbench.returncode, len(took), int(standby.psql(_STORED)), max(took) / 1e6)


def _resume_targets(args: argparse.Namespace) -> Iterator[Target]:
    for mode in ("session", "transaction"):
        alive, seconds = zip(*(resume(mode) for _ in range(5)), strict=True)
        load = f"kill -9, {mode} mode, 5 runs"
        yield Target(load, "idle sessions of 10 that work, at worst", min(alive), least=10)
        yield Target(load, "seconds to the next write, median", statistics.median(seconds))
        yield Target(load, "seconds to the next write, at worst", max(seconds), most=3)


def _ledger_targets(args: argparse.Namespace) -> Iterator[Target]:
    from bench import power_cuts  # which builds on this module

    yield from power_cuts.targets(args.rounds or 50, args.seed)


def _kills_targets(args: argparse.Namespace) -> Iterator[Target]:
    rounds = args.rounds or 20
    book, load = ledger(rounds), f"ledger, {rounds} kills"
    yield from _balance(book, load)
    yield Target(load, "seconds to the next write, median", statistics.median(book.pauses))
    yield Target(load, "seconds to the next write, at worst", max(book.pauses))


def _faults_targets(args: argparse.Namespace) -> Iterator[Target]:
    rounds = args.rounds or 20
    yield from _balance(ledger(rounds, FAULTS, "session"), f"ledger, {rounds} other faults")


def _balance(book: Ledger, load: str) -> Iterator[Target]:
    for surprise in book.surprises[:5]:
        print(surprise, file=sys.stderr)
    yield Target(load, "acknowledged", len(book.acknowledged))
    yield Target(load, "outcome unknown (08007)", len(book.unknown))
    yield Target(load, "lost", book.lost, most=0)
    yield Target(load, "doubled", book.doubled, most=0)
    yield Target(load, "reported as rolled back, yet stored", book.phantoms, most=0)
    yield Target(load, "other errors", len(book.surprises), most=0)
    yield Target(load, "rejoins by pg_rewind", book.methods["rewind"])


def _switchover_targets(args: argparse.Namespace) -> Iterator[Target]:
    for method, mode in itertools.product(("builtin", "command"), ("session", "transaction")):
        done, load = switchover(method, mode), f"switchover, {method}, {mode} mode"
        yield Target(load, "client errors", done.errors, most=0)
        yield Target(load, f"lost of {done.acknowledged}", done.acknowledged - done.stored, least=0, most=0)
        yield Target(load, "slowest transaction, seconds", done.longest)


def main(argv: Sequence[str] | None = None) -> int:
    parts = {
        "resume": _resume_targets,
        "ledger": _ledger_targets,
        "kills": _kills_targets,
        "faults": _faults_targets,
        "switchover": _switchover_targets,
    }
    parser = argparse.ArgumentParser(prog="python -m bench.failover", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="which to run (default: all)")
    parser.add_argument("--rounds", type=int, help="of ledger (default: 50), and of kills and faults (20)")
    parser.add_argument("--seed", type=int, default=1, help="for the faults that ledger draws (default: 1)")
    args = parser.parse_args(argv)
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(parts)}")
    targets = [target for name in args.parts or parts for target in parts[name](args)]
    print_table("Failover", [["Run", "What", "Target", "Measured", ""], *(target.row() for target in targets)])
    return not all(target.met for target in targets)


if __name__ == "__main__":
    sys.exit(main())
