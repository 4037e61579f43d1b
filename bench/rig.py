"""The servers, the load generator, and the rounds in which contenders take turns."""

import re
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench.contenders import Contender, Greenpool
from bench.results import Results, Sample, Target
from greenpool.lab.postgres import Server, program, run

SERVER_SETTINGS = {"shared_buffers": "256MB", "max_connections": 200, "max_wal_size": "4GB"}
TPS, MEAN, P99, CPU = "per second", "mean ms", "p99 ms", "CPU µs per query"
FAIRNESS = "least served ÷ median client"
METRIC_NAMES = {TPS: "throughput", MEAN: "mean latency", P99: "p99 latency", CPU: "CPU per query"}

Measure = Callable[[Contender], Sample]


@dataclass
class Rig:
    primary: Server
    rounds: int
    seconds: int
    quick: bool  # tiny sizes: shows that a suite runs, and measures nothing worth quoting
    workers: int | None
    threads: int
    results: list[Results] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    def greenpool(self, servers: Sequence[Server] = (), **parameters: object) -> Greenpool:
        return Greenpool(servers or [self.primary], **{"worker_processes": self.workers, **parameters})

    @contextmanager
    def standby(self, of: Server | None = None) -> Iterator[Server]:
        """Only while a suite needs one: its replay would take CPU from the others."""
        primary = of or self.primary
        with Server(primary.settings, name="standby") as standby:
            yield standby.standby_of(primary).start()

    def pgbench(self, clients: int, *options: str, queries: int = 1, database: str = "postgres") -> Measure:
        """`queries` is the number of statements in one transaction of the script."""

        def measure(contender: Contender) -> Sample:
            with tempfile.TemporaryDirectory() as logs:
                place = ["-h", contender.host, "-p", contender.port, "-U", "postgres", "-l", f"--log-prefix={logs}/log"]
                load = ["-n", "-c", clients, "-j", min(clients, self.threads), "-T", self.seconds, *options]
                before = contender.cpu_seconds()
                output = run([program("pgbench"), *place, *load, database], timeout=self.seconds + 300)
                cpu = contender.cpu_seconds() - before
                lines = [line.split() for log in Path(logs).iterdir() for line in log.read_text().splitlines()]
            latencies = sorted(int(line[2]) / 1000 for line in lines)
            sample = {
                TPS: float(re.findall(r"tps = ([\d.]+)", output)[0]),
                MEAN: statistics.fmean(latencies),
                P99: latencies[len(latencies) * 99 // 100],
            }
            if cpu:
                sample[CPU] = cpu * 1e6 / len(lines) / queries
            if clients > 100:
                counts = Counter(int(line[0]) for line in lines)
                served = [counts[client] for client in range(clients)]
                sample[FAIRNESS] = min(served) / max(statistics.median(served), 1)
            return sample

        return measure

    def interleave(self, load: str, contenders: Mapping[str, Contender], measure: Measure, baseline: str) -> Results:
        """Measure each running contender once a round. The order turns, so that a drift favours none."""
        results = Results(load, {name: [] for name in contenders})
        names = list(contenders)
        for turn in range(self.rounds):
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                results.samples[name].append(measure(contenders[name]))
        self.record(results, baseline)
        return results

    def compare(
        self, load: str, contenders: Mapping[str, Contender], measure: Measure, baseline: str = "PgBouncer"
    ) -> Results:
        """Start the contenders, warm their pools and caches, and interleave them."""
        with ExitStack() as stack:
            for contender in contenders.values():
                warm_up(stack.enter_context(contender))
            return self.interleave(load, contenders, measure, baseline)

    def record(self, results: Results, baseline: str = "") -> None:
        self.results.append(results)
        results.show(baseline)

    def target(self, results: Results, metric: str, to: str, name: str = "greenpool", **bounds: float) -> None:
        """Note a target for the ratio of two contenders' medians."""
        what = f"{METRIC_NAMES.get(metric, metric)}: {name} ÷ {to}"
        self.targets.append(Target(results.load, what, results.ratio(metric, name, to), **bounds))

    def limit(self, results: Results, metric: str, name: str = "greenpool", **bounds: float) -> None:
        """Note a target for one contender's median."""
        self.targets.append(Target(results.load, f"{metric}: {name}", results.median(name, metric), **bounds))


def warm_up(contender: Contender) -> None:
    place = ["-h", contender.host, "-p", contender.port, "-U", "postgres"]
    run([program("pgbench"), *place, "-n", "-S", "-c16", "-t100", "postgres"])
