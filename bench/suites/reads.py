"""What reads gain from standbys, and what it costs to keep them fresh.

Reads and questions are counted by pg_stat_statements on the servers, and not by greenpool.
"""

import random
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from bench import checker
from bench.checker import ERRORS, READS, STALE, WRITES, Client, Crowd, Judge
from bench.contenders import Contender, Direct, PgBouncer, Pgpool
from bench.failover import connect
from bench.pgbench_log import MEDIAN, Transaction, latencies
from bench.results import Results, Sample
from bench.rig import SCALE, TPS, Measure, Rig
from greenpool.errors import UserError
from greenpool.lab.servers.postgres import PostgresCluster, PostgresServer, program, run

QUESTIONS, SHARE, STALE_SHARE = "questions to the primary per second", "% of reads on standbys", "% of reads stale"
MEDIAN_READ, READS_DONE = "median read ms", "reads"
_ONE_NODE, _OFF = "greenpool, one node", "greenpool, off"
_MOST_QUESTIONS = 2000
_SETTINGS = {"shared_preload_libraries": "pg_stat_statements", "shared_buffers": "256MB", "max_connections": 300}
_STATISTICS = "template1"  # the database with the extension's view, which shows the statements of all
# The replication check asks for the position too, among much else, every sr_check_period and whatever the load.
_QUESTION = r"query ~ 'pg_current_wal_' AND query !~ 'pg_control_system'"

_POOL, _CLIENTS = 4, 48
_SLOW_READ = f"SELECT id, n, inet_server_port() FROM {checker.TABLES[0]}, pg_sleep(0.02)"
_HARMLESS = {"read_only_function_list": "pg_sleep,inet_server_port"}

_READ = "SELECT abalance FROM pgbench_accounts"
_KEY = "\\set aid random(1, 100000 * :scale)\n"
_WRITE = "UPDATE pgbench_accounts SET abalance = abalance + 1"


@contextmanager
def _cluster(standbys: int) -> Iterator[PostgresCluster]:
    with PostgresCluster(standbys, _SETTINGS) as cluster:
        cluster.primary.psql("CREATE EXTENSION pg_stat_statements", _STATISTICS)
        yield cluster


def _calls(server: PostgresServer, condition: str) -> int:
    others = "dbid <> (SELECT oid FROM pg_database WHERE datname = current_database())"
    sql = f"SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE {others} AND {condition}"
    return int(server.psql(sql, _STATISTICS))


def standby_share(reads: float, on_primary: int, on_standbys: int) -> float:
    """In percent. A read that ran on a standby and then again on the primary counts for the primary."""
    return 100 * max(min(on_standbys, reads - on_primary), 0) / reads


def _counted(cluster: PostgresCluster, read: str, seconds: int, measure: Measure) -> Measure:
    """Adds what the servers saw in a turn of `seconds`. Reads are the statements that begin with `read`."""

    def counts() -> list[int]:
        return [_calls(server, f"starts_with(query, '{read}')") for server in cluster.servers]

    def counting(contender: Contender) -> Sample:
        before, asked = counts(), _calls(cluster.primary, _QUESTION)
        sample = measure(contender)
        rate = (_calls(cluster.primary, _QUESTION) - asked) / seconds
        on_primary, *others = (now - then for now, then in zip(counts(), before, strict=True))
        return sample | {SHARE: standby_share(sample[READS_DONE], on_primary, sum(others)), QUESTIONS: rate}

    return counting


def _compare(rig: Rig, load: str, contenders: Mapping[str, Contender], measure: Measure, warm: Measure) -> Results:
    """The contenders run for this load alone, or their questions would be counted under the next."""
    with ExitStack() as stack:
        for contender in rig.chosen(contenders).values() if rig.wants(load) else ():
            warm(stack.enter_context(contender))
        return rig.interleave(load, contenders, measure, list(contenders)[-1])


def _slow_reads(primary: PostgresServer, seconds: float, contender: Contender) -> Sample:
    """The checker's clients, since pgbench cannot tell a stale read. Logins and the last answers are not timed."""
    crowd = Crowd(judge := Judge(primary))

    def steps(client: Client) -> Iterator[None]:
        if random.random() < 0.1:
            client.write(0)
        else:
            client.read(_SLOW_READ.encode())
        yield

    with ExitStack() as stack:
        for _ in range(_CLIENTS):
            client = stack.enter_context(closing(Client(judge, contender)))
            client.open()
            crowd.add(partial(steps, client))
        with crowd.running():
            before, began = judge.counts(), time.monotonic()
            time.sleep(seconds)
            timed, took = judge.counts() - before, time.monotonic() - began
    counts = judge.counts()
    if counts[ERRORS] or not counts[READS]:
        raise UserError(f"statements failed, or no read ended: {dict(judge.errors)}")
    stale = 100 * counts[STALE] / counts[READS]
    return {TPS: (timed[READS] + timed[WRITES]) / took, READS_DONE: counts[READS], STALE_SHARE: stale}


def _limited_nodes(rig: Rig, seconds: int) -> None:
    load = f"three nodes, a pool of {_POOL}, 20 ms reads, -c{_CLIENTS}, one write in ten"
    if not rig.wants(load) and not rig.wants(f"{load}, a standby 0.5 s late"):
        return
    with _cluster(2) as cluster, ExitStack() as stack:
        cluster.primary.psql(checker.SCHEMA)
        cluster.catch_up()
        # Pgpool-II has a connection for each client, so a PgBouncer before each node gives it the same capacity.
        limits = [stack.enter_context(PgBouncer(server, default_pool_size=_POOL)) for server in cluster.servers]
        ports = {f"backend_port{node}": limit.port for node, limit in enumerate(limits)}
        pool = {"pool_mode": "transaction", "default_pool_size": _POOL, **_HARMLESS}
        contenders = {
            "greenpool": rig.greenpool(cluster.servers, **pool),
            "Pgpool-II": Pgpool(cluster.servers, num_init_children=2 * _CLIENTS, **ports, **_HARMLESS),
            _ONE_NODE: rig.greenpool([cluster.primary], **pool),
        }
        measure = _counted(cluster, "SELECT id, n,", seconds, partial(_slow_reads, cluster.primary, seconds))
        for late in (False, True):
            cluster.standby.configure(recovery_min_apply_delay="500ms" if late else 0)
            title = f"{load}, a standby 0.5 s late" if late else load
            results = _compare(rig, title, contenders, measure, partial(_slow_reads, cluster.primary, 0.5))
            rig.target(results, TPS, _ONE_NODE, **({} if late else {"least": 2.5}))
            rig.target(results, TPS, _ONE_NODE, "Pgpool-II")
            rig.limit(results, STALE_SHARE, most=0)
            rig.limit(results, STALE_SHARE, "Pgpool-II")


def read_times(log: Sequence[Transaction]) -> Sample:
    """The first script is the read."""
    reads = [each for each in log if each.script == 0]
    if not reads:
        raise UserError("pgbench ended no read")
    return {READS_DONE: len(reads), MEDIAN_READ: latencies(reads)[MEDIAN]}


class _Pair:
    """The loads that pgbench puts on a primary and one standby."""

    def __init__(self, rig: Rig, cluster: PostgresCluster, seconds: int) -> None:
        self._rig, self._cluster, self._seconds = rig, cluster, seconds
        scale = 1 if rig.quick else SCALE
        run([program("pgbench"), *Direct(cluster.primary).place, "-iq", "-s", scale, "postgres"])
        cluster.primary.psql("CHECKPOINT")
        cluster.catch_up()
        cluster.standby.psql("SELECT count(*) FROM pgbench_accounts WHERE filler <> ''")
        directory = Path(rig.stack.enter_context(tempfile.TemporaryDirectory()))
        self._mixed = ["-s", str(scale)]
        for name, statement, weight in (("read", _READ, 9), ("write", _WRITE, 1)):
            (directory / name).write_text(f"{_KEY}{statement} WHERE aid = :aid;\n")
            self._mixed += ["-f", f"{directory / name}@{weight}"]

    def _compare(self, load: str, clients: int, options: Sequence[str], off: bool = False, **own: object) -> Results:
        rig, servers = self._rig, self._cluster.servers
        contenders = {"greenpool": rig.greenpool(servers, **own)}
        if off:
            contenders[_OFF] = rig.greenpool(servers, **own, read_your_writes="off")
        turn = rig.pgbench(clients, *options, seconds=self._seconds, more=read_times)
        measure = _counted(self._cluster, _READ, self._seconds, turn)
        results = _compare(rig, load, contenders, measure, rig.pgbench(clients, *options, seconds=1))
        rig.limit(results, QUESTIONS, most=_MOST_QUESTIONS)
        return results

    def steady(self) -> None:
        load = "2,000 a second, one write in ten, the primary's weight 0"
        results = self._compare(load, 16, [*self._mixed, "-R2000"], backend_weight0=0)
        self._rig.limit(results, SHARE, least=90)
        self._rig.limit(results, TPS, least=1900)

    def read_only(self) -> None:
        results = self._compare("-S -c16 with a standby", 16, ["-S"], off=True)
        self._rig.target(results, TPS, _OFF, least=0.9)
        self._rig.limit(results, SHARE)

    def one_client(self) -> None:
        load = "-c1, one write in ten, the primary's weight 0"
        results = self._compare(load, 1, self._mixed, off=True, backend_weight0=0)
        if {"greenpool", _OFF} <= {*results.samples, *results.failures}:
            pairs = zip(results.values("greenpool", MEDIAN_READ), results.values(_OFF, MEDIAN_READ), strict=False)
            self._rig.state(load, f"{MEDIAN_READ}: greenpool less {_OFF}", [ours - off for ours, off in pairs], most=1)
        self._rig.limit(results, SHARE)

    def flat_out(self) -> None:
        """On several workers, since the limit on questions is for the whole instance."""
        load = "-c64 on four workers, one write in ten, the primary's weight 0"
        results = self._compare(load, 64, self._mixed, backend_weight0=0, worker_processes=4, client_placement="spread")
        self._rig.limit(results, SHARE)

    def idle(self) -> None:
        rig, primary = self._rig, self._cluster.primary

        def measure(contender: Contender) -> Sample:
            with connect(contender) as session:
                session.execute(f"{_WRITE} WHERE aid = 1")
                session.execute(f"{_READ} WHERE aid = 1")
                time.sleep(3)
                asked, began = _calls(primary, _QUESTION), time.monotonic()
                time.sleep(self._seconds)
                return {QUESTIONS: (_calls(primary, _QUESTION) - asked) / (time.monotonic() - began)}

        contenders = {"greenpool": rig.greenpool(self._cluster.servers, backend_weight0=0)}
        warm = rig.pgbench(16, *self._mixed, seconds=1)
        rig.limit(
            _compare(rig, "an idle client, from 3 s after its last read", contenders, measure, warm), QUESTIONS, most=0
        )


def reads(rig: Rig) -> None:
    """Throughput over three nodes, the standbys' share of reads, and the cost of read_your_writes."""
    seconds = rig.seconds if rig.quick else rig.seconds + 1
    _limited_nodes(rig, seconds)
    with _cluster(1) as cluster:
        pair = _Pair(rig, cluster, seconds)
        for load in (pair.steady, pair.read_only, pair.one_client, pair.flat_out, pair.idle):
            load()
