"""What would limit greenpool on many cores: messages between workers, and cache lines that they share."""

import statistics
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from bench import sites
from bench.alternation import Load, alternate
from bench.contenders import CPU, Contender
from bench.probe import Probed, changed_lines
from bench.results import Results, Sample
from bench.rig import TPS, Rig
from greenpool.lab.servers.host import wait_until
from tests.support.client import Client

REACHED = "workers sampled"
QUERIES = {"a read": "SELECT v FROM watched", "a write": "UPDATE watched SET v = v + 1"}
_SAMPLES = 3  # of each query in each worker


def _one_client_a_worker(proxy: Probed, workers: int, stack: ExitStack) -> list[Client]:
    found: dict[int, Client] = {}
    for _ in range(50 * workers):
        client = stack.enter_context(Client(proxy))
        found.setdefault(int.from_bytes(client.key[:4]) >> 23, client)  # a cancel key begins with its worker
        if len(found) == workers:
            break
    return list(found.values())


def _lines_of(proxy: Probed, client: Client, direct: Client, sql: str) -> set[int]:
    """The query is held up at the server half-way, to catch a word that it sets and then puts back."""
    direct.query("BEGIN; LOCK watched")
    before = proxy.snapshot()
    client.begin(sql)
    wait_until(lambda: direct.query("SELECT FROM pg_locks WHERE NOT granted"), "the query to reach the server")
    during = proxy.snapshot()
    direct.query("COMMIT")
    client.finish()
    return changed_lines(before, during) | changed_lines(during, proxy.snapshot())


def _lines(rig: Rig, proxy: Probed, workers: int) -> Sample:
    """One query at a time. A line counts if most of a worker's queries change it, which leaves out the timers'."""
    with ExitStack() as stack:
        direct, clients = stack.enter_context(Client(rig.primary)), _one_client_a_worker(proxy, workers, stack)
        sample: Sample = {REACHED: len(clients)}
        for name, sql in QUERIES.items():
            written = []
            for client in clients:
                client.query(sql)
                seen = Counter(line for _ in range(_SAMPLES) for line in _lines_of(proxy, client, direct, sql))
                written.append([line for line, count in seen.items() if count > _SAMPLES / 2])
            writers = Counter(line for lines in written for line in lines)
            sample[f"lines written by {name}"] = statistics.median(map(len, written))
            sample[f"of {name}'s, by other workers too"] = statistics.median(
                sum(writers[line] > 1 for line in lines) for lines in written
            )
        return sample


def overload(rig: Rig) -> None:
    """More than one worker can serve: long statements that the cache answers. Packed clients must spread out."""
    script = Path(rig.stack.enter_context(tempfile.TemporaryDirectory()), "long.sql")
    script.write_text(f"SELECT abalance FROM pgbench_accounts WHERE aid IN ({','.join('1' * 3000)})")
    contenders = {
        "greenpool": rig.greenpool(memory_cache_enabled=True),
        "greenpool, one worker": rig.greenpool(memory_cache_enabled=True, worker_processes=1),
    }
    measure = rig.pgbench(64, "-f", str(script), seconds=3 * rig.seconds)  # the clients begin each turn packed
    results = rig.compare("-c64, cached statements of 6 kB", contenders, measure, "greenpool, one worker")
    rig.target(results, TPS, "greenpool, one worker", least=1)


def workers(rig: Rig) -> None:
    """256 clients on 20 connections, with 2, 4 and 16 workers against one."""
    for site in (sites.SECURE, sites.PLAIN):
        counts = {"16 workers": 16, "4 workers": 4, "2 workers": 2, "1 worker": 1}
        contenders = {name: sites.greenpool(rig, site, worker_processes=count) for name, count in counts.items()}
        load = Load(f"-S -c256 on 20 connections{site.words}", 256, ["-S"], connection=site.connection)
        results = alternate(rig, load, contenders, "1 worker")
        for name in list(counts)[-2::-1]:
            rig.target(results, TPS, "1 worker", name, least=0.95)


def scaling(rig: Rig) -> None:
    """With every one of 1, 2, 4 and 16 workers in use: the messages, sockets and cache lines that they share."""
    counts = {f"{count} worker{'s' * (count > 1)}": count for count in ((1, 2) if rig.quick else (1, 2, 4, 16))}

    def spread(workers: int, connections: int) -> Probed:
        parameters = {"client_placement": "spread", "worker_processes": workers, "default_pool_size": connections}
        return Probed([rig.primary], **{**rig.parameters, **parameters})

    def in_proportion(proxy: Contender) -> Sample:
        assert isinstance(proxy, Probed)
        return rig.pgbench(8 * int(str(proxy.parameters["worker_processes"])), "-S")(proxy)

    proxies = {name: spread(count, 12 * count) for name, count in counts.items()}
    results = rig.compare("8 clients and 12 connections for each worker", proxies, in_proportion, "1 worker")
    if costs := results.values(list(counts)[-1], CPU):
        rig.state(results.load, "projected queries a second on 16 CPUs", [16e6 / cost for cost in costs])
    for connections in (20, 4):
        crowded = {name: spread(count, connections) for name, count in counts.items()}
        measure = rig.pgbench(256, "-S", seconds=2 * rig.seconds)  # so that the logins weigh little
        rig.compare(f"256 clients on {connections} connections", crowded, measure, "1 worker")
    results = Results("Cache lines of shared memory that one query changes")
    if rig.wants(results.load):
        rig.primary.psql("CREATE TABLE watched AS SELECT 0 AS v")
        for name in rig.chosen(proxies):
            rig.start(proxies[name])
            results.samples[name] = [_lines(rig, proxies[name], counts[name])]
        rig.record(results)
