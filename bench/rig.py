"""The servers, the load generator, and the rounds in which contenders take turns."""

import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bench.contenders import CPU, Contender, Direct, Greenpool, PgBouncer, Pgpool
from bench.pgbench_log import MEAN, MEDIAN, P99, Transaction, latencies, read_log
from bench.results import Results, Sample, Target, print_table
from greenpool.errors import UserError
from greenpool.lab.servers.postgres import PostgresServer, program, run

# Each of Pgpool-II's 900 children keeps a connection of its own.
SERVER_SETTINGS = {"shared_buffers": "256MB", "max_connections": 1200, "max_wal_size": "4GB"}
SCALE = 8  # pgbench's; one branch for each client of the read-write run
TPS = "per second"
FAIRNESS = "least served ÷ median client"
METRIC_NAMES = {
    TPS: "throughput",
    MEAN: "mean latency",
    MEDIAN: "median latency",
    P99: "p99 latency",
    CPU: "CPU per query",
}
FAILURES = (UserError, OSError, subprocess.TimeoutExpired)

Measure = Callable[[Contender], Sample]


@dataclass
class Rig:
    """What the suites share. Nothing starts until it is needed; close() ends all of it."""

    rounds: int
    seconds: int
    quick: bool  # tiny sizes: shows that a suite runs, and measures nothing worth quoting
    threads: int
    output: Path  # for what a suite writes besides its results
    minutes: float = 30  # of the soak
    parameters: Mapping[str, object] = field(default_factory=dict)  # for every greenpool
    only: str = ""  # a pattern for the contenders to measure
    rows: str = ""  # and one for the loads
    baseline: Path | None = None  # another checkout, to count instructions beside
    blocks: int = 1  # of short turns, at most (bench/alternation.py)
    results: list[Results] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    setup: dict[str, str] = field(default_factory=dict)  # what a suite adds to the machine's description
    stack: ExitStack = field(default_factory=ExitStack)  # closed when a suite ends
    _lasting: ExitStack = field(default_factory=ExitStack)
    _running: set[Contender] = field(default_factory=set)

    def close(self) -> None:
        self._lasting.close()

    @contextmanager
    def suite(self) -> Iterator[None]:
        self.results, self.targets, self.setup = [], [], {}
        with self.stack:
            yield

    @cached_property
    def primary(self) -> PostgresServer:
        server = self._lasting.enter_context(PostgresServer(SERVER_SETTINGS, name="primary")).initdb().start()
        self._fill(server, "postgres")
        return server

    def make_tables(self, database: str) -> None:
        """Another database with pgbench's tables, until the suite ends."""
        self.primary.psql(f"CREATE DATABASE {database}")
        self.stack.callback(self.primary.psql, f"DROP DATABASE {database} WITH (FORCE)")
        self._fill(self.primary, database)

    def _fill(self, server: PostgresServer, database: str) -> None:
        run([program("pgbench"), *Direct(server).place, "-iq", "-s", 1 if self.quick else SCALE, database])
        server.psql("CHECKPOINT")

    def standby(self) -> PostgresServer:
        """Only until the suite ends: its replay would take CPU from the others."""
        standby = (
            self.stack.enter_context(PostgresServer(SERVER_SETTINGS, name="standby")).standby_of(self.primary).start()
        )
        standby.psql("SELECT count(*) FROM pgbench_accounts WHERE filler <> ''")
        return standby

    def greenpool(self, servers: Sequence[PostgresServer] = (), **parameters: object) -> Greenpool:
        return Greenpool(servers or [self.primary], **{**self.parameters, **parameters})

    @cached_property
    def _usual(self) -> dict[str, Contender]:
        return {
            "direct": Direct(self.primary),
            "greenpool": self.greenpool(),
            "PgBouncer": PgBouncer(self.primary),
            "Pgpool-II": Pgpool([self.primary]),
        }

    def usual(self, *names: str) -> dict[str, Contender]:
        """The contenders, or those named, with their usual settings. These start once for all suites."""
        return {name: self._usual[name] for name in names or self._usual}

    def start(self, contender: Contender, warm: bool = True) -> None:
        """Unless it runs. It then does until the suite ends, or the last one if it is a usual contender."""
        if contender not in self._running:
            (self._lasting if contender in self._usual.values() else self.stack).enter_context(contender)
            self._running.add(contender)
            if warm:
                load = ["-n", "-S", "-c20", "-t", 5 if self.quick else 100]
                run([program("pgbench"), *contender.place, *load, "postgres"])

    def wants(self, load: str) -> bool:
        return bool(re.search(self.rows, load))

    def chosen(self, contenders: Mapping[str, Contender]) -> dict[str, Contender]:
        return {name: each for name, each in contenders.items() if re.search(self.only, name, re.IGNORECASE)}

    def pgbench(
        self,
        clients: int,
        *options: str,
        queries: int = 1,
        database: str = "postgres",
        transactions: int = 0,
        seconds: int = 0,
        more: Callable[[Sequence[Transaction]], Sample] | None = None,
    ) -> Measure:
        """`queries` are in one transaction of the script. With `transactions` for each client, a turn is not timed.

        `more` takes further figures from pgbench's log.
        """
        seconds = seconds or self.seconds
        length = ["-t", transactions] if transactions else ["-T", seconds + clients // 500]  # -T includes logins

        def measure(contender: Contender) -> Sample:
            with tempfile.TemporaryDirectory() as logs:
                load = ["-n", "-c", clients, "-j", min(clients, self.threads), *length, *options]
                command = [program("pgbench"), *contender.place, "-l", f"--log-prefix={logs}/log", *load, database]
                before = contender.spent()
                output = run(command, timeout=seconds + 60)
                spent = {name: (total - before[name]) / queries for name, total in contender.spent().items()}
                log = read_log(Path(logs), output)
                return summarise(output, log, clients, spent) | (more(log) if more else {})

        return measure

    def interleave(self, load: str, contenders: Mapping[str, Contender], measure: Measure, baseline: str) -> Results:
        """Measure each running contender once a round. One that fails drops out, and the rest go on."""
        if not self.wants(load):
            return Results(load)
        results = Results(load, {name: [] for name in self.chosen(contenders)})
        for name in turns(list(results.samples), self.rounds):
            try:
                if name in results.samples:
                    results.samples[name].append(measure(contenders[name]))
            except FAILURES as error:
                print(f"{load}: {name} failed: {str(error)[-1500:]}", file=sys.stderr)
                results.failures[name] = str(error)[-1500:]
                del results.samples[name]
        self.record(results, baseline)
        return results

    def compare(
        self, load: str, contenders: Mapping[str, Contender], measure: Measure, baseline: str = "PgBouncer"
    ) -> Results:
        """Start the contenders, warm their pools and caches, and interleave them."""
        for contender in self.chosen(contenders).values() if self.wants(load) else ():
            self.start(contender)
        return self.interleave(load, contenders, measure, baseline)

    def record(self, results: Results, baseline: str = "") -> None:
        results.baseline = baseline
        self.results.append(results)
        print_table(results.load, results.table())

    def target(self, results: Results, metric: str, to: str, name: str = "greenpool", **bounds: float) -> None:
        """Note a target for the ratio of two contenders, if both were chosen."""
        if {name, to} <= {*results.samples, *results.failures}:
            what = f"{METRIC_NAMES.get(metric, metric)}: {name} ÷ {to}"
            self.state(results.load, what, results.ratios(metric, name, to), **bounds)

    def limit(self, results: Results, metric: str, name: str = "greenpool", **bounds: float) -> None:
        """Note a target for one contender's own figure."""
        if name in {*results.samples, *results.failures}:
            self.state(results.load, f"{metric}: {name}", results.values(name, metric), **bounds)

    def state(self, load: str, what: str, rounds: Sequence[float], **bounds: float) -> None:
        self.targets.append(Target.of(load, what, rounds, **bounds))


def turns(names: Sequence[str], rounds: int) -> Iterator[str]:
    """Every name once a round. The order turns, so that a drift favours none."""
    for turn in range(rounds):
        yield from (names[(turn + place) % len(names)] for place in range(len(names)))


def summarise(output: str, log: Sequence[Transaction], clients: int, spent: Mapping[str, float]) -> Sample:
    """From pgbench's output and its log."""
    if not log:
        raise UserError(f"none of pgbench's transactions ended:\n{output}")
    times = latencies(log)
    sample = {
        TPS: float(re.findall(r"tps = ([\d.]+)", output)[0]),
        MEAN: times[MEAN],
        P99: times[P99],
        **{name: total / len(log) for name, total in spent.items()},
    }
    if clients > 100:
        counts = Counter(each.client for each in log)
        served = [counts[client] for client in range(clients)]
        sample[FAIRNESS] = min(served) / max(statistics.median(served), 1)
    return sample
