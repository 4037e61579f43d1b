"""The instructions that a worker runs for a query, counted by callgrind, beside PgBouncer's and another checkout's.

Time is too noisy to show a change of 3%. A count is not, but under valgrind a worker serves fewer queries a second, so
the work that it does by the clock would weigh too much on each. The two kinds of work are therefore told apart.
"""

import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from bench.contenders import Contender, Greenpool, PgBouncer
from bench.pgbench_log import read_log
from bench.results import Sample
from bench.rig import Measure, Rig
from bench.saving import ROOT
from greenpool.errors import UserError
from greenpool.lab.servers import host
from greenpool.lab.servers.instance import Instance
from greenpool.lab.servers.postgres import PostgresServer, clean_environment, program, run

TOTAL, BY_QUERY, BY_SECOND = "instructions per query", "of which the query's own", "instructions a second by the clock"
USUAL_RATE = 10_000  # queries a second without valgrind, over which the work by the clock is spread
CLIENTS = 1  # so that the messages that a turn of the relay finds do not depend on the machine's load
_SLOW_RATE = 400  # queries a second: still so many that the relay paces itself as it does under load
_THROUGH_ENTRY = "through a database entry"
_SETTLING = 2  # seconds for the logins, the first sight of each statement, and the relay's change of pace


class Count(NamedTuple):
    instructions: float
    queries: float
    seconds: float


def costs(fast: Count, slow: Count) -> Sample:
    """Each count is taken to be a part for each query and a part for each second."""
    determinant = fast.queries * slow.seconds - slow.queries * fast.seconds
    by_query = (fast.instructions * slow.seconds - slow.instructions * fast.seconds) / determinant
    by_second = (fast.queries * slow.instructions - slow.queries * fast.instructions) / determinant
    return {TOTAL: by_query + by_second / USUAL_RATE, BY_QUERY: by_query, BY_SECOND: by_second}


def _callgrind(directory: Path) -> list[str]:
    """It counts nothing until it is told to."""
    files = [f"--callgrind-out-file={directory}/count.%p", f"--vgdb-prefix={directory}/vgdb"]
    return ["valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no", "--trace-children=yes", *files]


class _UnderCallgrind(Instance):
    def command_line(self, *words: str) -> list[str]:
        """-P keeps the current directory's greenpool from being imported."""
        return [*_callgrind(self.directory), sys.executable, "-P", *super().command_line(*words)[1:]]


class _Countable(Contender):
    directory: Path
    worker: int
    as_its_user: Sequence[str] = ()

    def _tell(self, *words: str) -> None:
        run([*self.as_its_user, "vgdb", f"--vgdb-prefix={self.directory}/vgdb", f"--pid={self.worker}", *words])

    def _between_queries(self, pgbench: subprocess.Popen[bytes], command: str) -> float:
        """Give callgrind a command while pgbench stands still, and return when that was."""
        pgbench.send_signal(signal.SIGSTOP)
        try:
            self._tell(command)
            return time.time()
        finally:
            pgbench.send_signal(signal.SIGCONT)

    def count(self, seconds: int, each: int, *options: object) -> Count:
        """In the middle of a run of pgbench, whose transactions have `each` queries."""
        run([program("pgbench"), *self.place, "-n", "-t", 10, *options, "postgres"])  # a first login takes seconds
        with tempfile.TemporaryDirectory() as logs:
            load = ["-n", "-c", CLIENTS, "-T", seconds + 120, "-l", f"--log-prefix={logs}/log", *options]
            words = [program("pgbench"), *self.place, *map(str, load), "postgres"]
            with subprocess.Popen(
                words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=clean_environment()
            ) as pgbench:
                try:
                    time.sleep(_SETTLING)
                    began = self._between_queries(pgbench, "zero")
                    time.sleep(seconds)
                    ended = self._between_queries(pgbench, "dump")
                    outlasted = pgbench.poll() is None
                finally:
                    pgbench.send_signal(signal.SIGALRM)  # its time is up
                output = pgbench.communicate()[0].decode(errors="replace")
            ends = [transaction.ended for transaction in read_log(Path(logs), output)]
        (dump,) = self.directory.glob(f"count.{self.worker}.*")
        instructions = int(re.findall(r"^totals: (\d+)", dump.read_text(errors="replace"), re.MULTILINE)[0])
        dump.unlink()
        if pgbench.returncode or not (outlasted and ends and ends[0] < began):
            raise UserError(f"pgbench failed, or did not run for as long as the count:\n{output}")
        return Count(instructions, each * sum(began < end < ended for end in ends), ended - began)


class Counted(Greenpool, _Countable):
    """A checkout's code on our own interpreter and libraries, so that nothing else differs."""

    def __init__(
        self, checkout: Path, servers: Sequence[PostgresServer], pools: str = "", **parameters: object
    ) -> None:
        self.pools = pools
        self.checkout, self.servers, self.parameters = checkout, servers, {"worker_processes": 1, **parameters}

    def new_instance(self) -> Instance:
        environment = {"PYTHONPATH": str(self.checkout), "PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
        return _UnderCallgrind(self.servers, self.parameters, {"pools.conf": self.pools}, environment=environment)

    def __enter__(self) -> Self:
        super().__enter__()
        self.directory = self.instance.directory
        try:
            names = {pid: Path(f"/proc/{pid}/comm").read_text().strip() for pid in self.processes()}
            (self.worker,) = [pid for pid, name in names.items() if name == "greenpool-work"]
            if f"{self.checkout}/greenpool/relay/" not in Path(f"/proc/{self.worker}/maps").read_text():
                raise UserError(f"the compiled modules of {self.checkout} are not built for this Python")
            self._tell("instrumentation", "on")
        except BaseException:
            self.instance.destroy()
            raise
        return self


class CountedPgBouncer(PgBouncer, _Countable):
    def prepare(self) -> list[str]:
        return [*_callgrind(self.directory), *super().prepare()]

    def __enter__(self) -> Self:
        super().__enter__()
        self.worker, self.as_its_user = self.process.pid, host.launcher(host.unprivileged_user())
        try:
            self._tell("instrumentation", "on")
        except BaseException:
            self.__exit__()
            raise
        return self


def counting(rig: Rig, each: int, *options: str) -> Measure:
    seconds = rig.seconds if rig.quick else max(rig.seconds, 4)

    def measure(contender: Contender) -> Sample:
        assert isinstance(contender, _Countable)
        fast = contender.count(seconds, each, *options)
        slow = contender.count(seconds, each, "-R", _SLOW_RATE / each, *options)
        if fast.queries < 2 * slow.queries:
            raise UserError(f"the machine is too busy: only {fast.queries / fast.seconds:.0f} queries a second")
        return costs(fast, slow)

    return measure


def instructions(rig: Rig) -> None:
    """A worker's instructions for each query, beside PgBouncer's and those of the checkout that --baseline names."""
    if not shutil.which("valgrind"):
        raise UserError("valgrind was not found: install Debian's valgrind")
    if rig.baseline is None:
        raise UserError("--baseline must name a built checkout to compare with, such as one of the last release")
    reads, writes = ("-S", counting(rig, 1, "-S")), ("read-write", counting(rig, 7))
    transaction = {"pool_mode": "transaction"}
    for settings, parameters, loads in (
        ("built-in defaults", {}, (reads, writes)),
        ("transaction mode", transaction, (reads, writes)),
        (_THROUGH_ENTRY, transaction, (reads,)),
        ("transaction mode, on a standby", {**transaction, "backend_weight0": 0}, (reads,)),
    ):
        if not any(rig.wants(f"{load}, {settings}") for load, _ in loads):
            continue
        servers = [rig.primary, rig.standby()] if "backend_weight0" in parameters else [rig.primary]
        contenders: dict[str, Contender] = {
            "greenpool": Counted(ROOT, servers, **{**rig.parameters, **parameters}),
            "baseline": Counted(rig.baseline, servers, **parameters),
        }
        if settings == _THROUGH_ENTRY:  # the baseline has the same server as its node
            entry = f"[postgres]\nhost = {rig.primary.host}\nport = {rig.primary.port}\n"
            contenders["greenpool"] = Counted(ROOT, [], entry, **{**rig.parameters, **parameters})
        if settings == "transaction mode":
            contenders["PgBouncer"] = CountedPgBouncer(rig.primary)
        for contender in rig.chosen(contenders).values():
            rig.start(contender, warm=False)
        for load, measure in loads:
            results = rig.interleave(f"{load}, {settings}", contenders, measure, "baseline")
            rig.target(results, TOTAL, "baseline", most=1.03)
            rig.target(results, TOTAL, "PgBouncer")
