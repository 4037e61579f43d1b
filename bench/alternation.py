"""Short turns in rotation, until the ratio of two contenders is known closely enough to show a change of 3%.

Each contender has a pgbench of its own, which is stopped outside its turns. So no turn includes the logins, and
the turns of one round are so close together that the machine is in the same state for all.
"""

import bisect
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bench.contenders import CPU, Contender
from bench.pgbench_log import Transaction, latencies, read_log
from bench.results import Results, Sample, interval
from bench.rig import TPS, Rig, turns
from greenpool.errors import UserError
from greenpool.lab.servers.postgres import clean_environment, program, run

CALLS, SWITCHES = "system calls per query", "context switches per query"
_EVENTS = {"raw_syscalls:sys_enter": CALLS, "context-switches": SWITCHES}
_TURN, _LEAD_IN = 0.2, 0.03  # seconds
_ROUNDS_IN_BLOCK = 10  # each block has new connections
_PRECISION = 0.015  # of the ratios of throughput and of CPU, to either side


@dataclass(frozen=True)
class Load:
    name: str
    clients: int
    options: Sequence[object] = ()
    queries: int = 1  # in a transaction
    connection: str = ""  # more of libpq's parameters
    databases: Mapping[str, str] = field(default_factory=dict)  # by contender, if a stopped one could block the others
    warm_up: float = 0.3  # seconds before the first block


class Turn(NamedTuple):
    began: float
    ended: float
    spent: dict[str, float]
    timed: bool = True


class _Pgbench:
    def __init__(self, rig: Rig, load: Load, name: str, contender: Contender, stack: ExitStack) -> None:
        self.contender, self.turns = contender, list[Turn]()
        self._logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options = ["-n", "-c", load.clients, "-j", min(load.clients, rig.threads), "-T", 3600, *load.options]
        database = f"dbname={load.databases.get(name, 'postgres')} {load.connection}"
        command = [program("pgbench"), *contender.place, "-l", f"--log-prefix={self._logs}/log", *options, database]
        self._process = stack.enter_context(
            subprocess.Popen(
                list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=clean_environment()
            )
        )
        stack.callback(self._process.kill)

    def warm_up(self, seconds: float) -> None:
        """pgbench begins to log when all its clients have logged in."""
        while self._process.poll() is None and not any(log.stat().st_size for log in self._logs.iterdir()):
            time.sleep(0.02)
        time.sleep(seconds)
        self._process.send_signal(signal.SIGSTOP)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._process.send_signal(signal.SIGCONT)
        time.sleep(_LEAD_IN)
        yield
        self._process.send_signal(signal.SIGSTOP)

    def timed_turn(self) -> None:
        with self._running():
            before, began = self.contender.spent(), time.time()
            time.sleep(_TURN)
            ended, after = time.time(), self.contender.spent()
        self.turns.append(Turn(began, ended, {name: after[name] - before[name] for name in after}))

    def counted_turn(self) -> None:
        """Counting slows a system call down, so this turn is not timed. perf runs `date` as it begins and ends."""
        pids = ",".join(map(str, self.contender.processes()))
        span = ["sh", "-c", f"date +%s.%N; sleep {2 * _TURN}; date +%s.%N"]
        with self._running():
            output = run(["perf", "stat", "--log-fd=1", "-x,", "-e", ",".join(_EVENTS), "-p", pids, "--", *span])
        began, ended = map(float, output.split()[:2])
        counts = {_EVENTS[event]: float(count) for count, event in re.findall(r"^(\d+),,([^,]+)", output, re.MULTILINE)}
        self.turns.append(Turn(began, ended, counts, timed=False))

    def finish(self) -> list[Transaction]:
        self._process.send_signal(signal.SIGALRM)  # its time is up
        self._process.send_signal(signal.SIGCONT)
        output = self._process.communicate(timeout=60)[0].decode(errors="replace")
        if self._process.returncode:
            raise UserError(f"pgbench failed, with the status {self._process.returncode}:\n{output}")
        return read_log(self._logs, output)


def sample_of(turn: Turn, transactions: Sequence[Transaction], load: Load) -> Sample:
    """`transactions` are in order. One that began before the turn may have stood still, so its latency is left out."""
    done = transactions[bisect.bisect(transactions, (turn.began,)) : bisect.bisect(transactions, (turn.ended,))]
    whole = [each for each in done if each.ended - each.seconds > turn.began - _LEAD_IN / 2]
    if not whole:
        raise UserError("no transaction was done within a turn: the machine is too busy")
    sample = {name: total / len(done) / load.queries for name, total in turn.spent.items()}
    if not turn.timed:
        return sample
    return {TPS: len(done) / (turn.ended - turn.began), **latencies(whole), **sample}


def _can_count() -> bool:
    command = ["perf", "stat", "-e", ",".join(_EVENTS), "true"]
    return bool(shutil.which("perf")) and subprocess.run(command, capture_output=True).returncode == 0


def _block(rig: Rig, load: Load, contenders: Mapping[str, Contender], results: Results, first: bool) -> None:
    with ExitStack() as stack:
        runs = {}
        for name, contender in contenders.items():
            runs[name] = _Pgbench(rig, load, name, contender, stack)
            runs[name].warm_up(load.warm_up if first and not rig.quick else 0.1)
        for name in turns(list(runs), 2 if rig.quick else _ROUNDS_IN_BLOCK):
            runs[name].timed_turn()
        for pgbench in runs.values() if first and _can_count() else ():
            if pgbench.contender.processes():
                pgbench.counted_turn()
        for name, pgbench in runs.items():
            transactions = pgbench.finish()
            results.samples[name] += [sample_of(turn, transactions, load) for turn in pgbench.turns]


def is_precise(results: Results, name: str, to: str) -> bool:
    spans = [interval(ratios) for metric in (TPS, CPU) if (ratios := results.ratios(metric, name, to))]
    return all(high - low <= (high + low) * _PRECISION for low, high in spans)


def alternate(rig: Rig, load: Load, contenders: Mapping[str, Contender], baseline: str = "PgBouncer") -> Results:
    """Runs two blocks, and then more while the first contender's ratios are not precise, up to `rig.blocks`."""
    contenders = rig.chosen(contenders) if rig.wants(load.name) else {}
    results = Results(load.name, {name: [] for name in contenders})
    if not contenders:
        return results
    for contender in contenders.values():
        rig.start(contender, warm=False)
    for block in range(rig.blocks):
        _block(rig, load, contenders, results, first=not block)
        if block and is_precise(results, next(iter(contenders)), baseline):
            break
    rig.record(results, baseline)
    return results
