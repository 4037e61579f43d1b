"""Mixed load for a long time, through reloads, killed workers and failovers."""

import itertools
import os
import re
import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from bench.failover import STOCK, command, running, status
from bench.results import Results, Sample
from bench.rig import Rig
from bench.saving import TRIALS
from bench.traffic import SCHEMA, Traffic
from greenpool.lab.servers.host import is_alive, wait_until
from greenpool.lab.servers.instance import Instance
from greenpool.lab.servers.postgres import PostgresCluster

MINUTE, MEMORY, DESCRIPTORS = "minute", "memory MB", "descriptors"
HANG_SECONDS = 60
_PAUSE_SECONDS = 10  # between events
_PARAMETERS = {
    "pool_mode": "transaction",
    "default_pool_size": 8,  # fewer than the clients, so that they queue and connections change workers
    "client_placement": "spread",
    "failover_method": "builtin",
    "health_check_timeout": 5,
    "auto_failback": True,
    "auto_failback_interval": 0,
}


class _Soak:
    """Only one worker and its successors are killed, since a new process would hide a leak."""

    def __init__(self, cluster: PostgresCluster, proxy: Instance) -> None:
        self.cluster, self.proxy, self.traffic = cluster, proxy, Traffic(proxy)
        self.victim = self._workers()[0]
        self.veterans = [pid for pid in proxy.processes() if pid != self.victim]
        self.events: Counter[str] = Counter()
        self.samples: list[Sample] = []
        self.began = time.monotonic()

    def _workers(self) -> list[int]:
        return [pid for pid in self.proxy.processes() if Path(f"/proc/{pid}/comm").read_text().endswith("-work\n")]

    def _await_writes(self) -> None:
        acknowledged = self.traffic.book.acknowledged
        goal = len(acknowledged) + 20
        wait_until(lambda: len(acknowledged) >= goal, "acknowledged writes", HANG_SECONDS)

    def await_whole_cluster(self) -> None:
        def is_whole() -> bool:
            report = status(self.proxy)
            return len(report["synchronous"]) == 2 and all(node["serving"] for node in report["nodes"])

        wait_until(is_whole, "all nodes to serve", HANG_SECONDS)

    def reloads(self) -> None:
        odd = self.events["reloads"] % 2
        placement = "spread" if odd else "packed"
        self.proxy.reload(
            default_pool_size=8 if odd else 6, backend_weight1=1 if odd else 3, client_placement=placement
        )

    def killed_workers(self) -> None:
        self.traffic.expect_errors(True)
        os.kill(self.victim, signal.SIGKILL)
        self.traffic.killed = time.monotonic()
        (self.victim,) = wait_until(lambda: {*self.proxy.processes()} - {self.victim, *self.veterans}, "a new worker")
        self._await_writes()
        self.traffic.expect_errors(False)

    def failovers(self) -> None:
        old = status(self.proxy)["primary"]
        self.traffic.expect_errors(True)
        self.cluster.servers[old].kill()
        wait_until(lambda: status(self.proxy)["primary"] not in (None, old), "a new primary", HANG_SECONDS)
        self._await_writes()
        self.traffic.expect_errors(False)
        command(self.proxy, "rejoin", old, "--accept-loss", "--log", self.cluster.servers[old].log_file)
        self.await_whole_cluster()

    def sample(self) -> None:
        texts = [Path(f"/proc/{pid}/status").read_text() for pid in self.veterans]
        memory = sum(int(size) for text in texts for size in re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", text))
        descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in self.veterans)
        minute = round((time.monotonic() - self.began) / 60, 2)
        self.samples.append({MINUTE: minute, MEMORY: memory / 1000, DESCRIPTORS: descriptors})

    def run(self, seconds: float, pause: float) -> None:
        """At least one event of each kind."""
        for number, event in enumerate(itertools.cycle((self.reloads, self.killed_workers, self.failovers))):
            for _ in range(4):
                time.sleep(pause / 4)
                self.sample()
            if (number >= 3 and time.monotonic() - self.began > seconds) or self.traffic.longest_step() > HANG_SECONDS:
                return
            event()
            self.events[event.__name__] += 1
            if event == self.failovers:
                print(", ".join(f"{name} {value:g}" for name, value in self.samples[-1].items()), flush=True)


def quarters(values: Sequence[float]) -> tuple[float, float]:
    """The medians of the second quarter, when caches and pools have filled, and of the last."""
    size = max(len(values) // 4, 1)
    return statistics.median(values[size : 2 * size] or values), statistics.median(values[-size:])


def _judge(rig: Rig, load: str, run: _Soak) -> None:
    traffic, book = run.traffic, run.traffic.book
    for note in [*traffic.wrong[:10], *book.surprises[:10]]:
        print(note, file=sys.stderr)
    results = Results(load, {"processes that were never killed": run.samples})
    rig.results.append(results)
    memory, descriptors = (quarters([sample[metric] for sample in run.samples]) for metric in (MEMORY, DESCRIPTORS))
    for what, value, most in (
        *((name.replace("_", " "), count, None) for name, count in run.events.items()),
        ("steps of clients", traffic.steps.total(), None),
        ("acknowledged writes", len(book.acknowledged), None),
        ("errors during a kill or a failover", len(traffic.expected_errors), None),
        ("errors at other times", len(book.surprises), 0),
        ("wrong answers", len(traffic.wrong), 0),
        ("longest step, seconds", traffic.longest_step(), HANG_SECONDS),
        ("processes that ended by themselves", sum(not is_alive(pid) for pid in (run.victim, *run.veterans)), 0),
        ("memory: last quarter ÷ second", memory[1] / memory[0], 1.05),
        ("descriptors: last quarter less second", descriptors[1] - descriptors[0], 20),
    ):
        rig.state(load, what, [value], **({} if most is None else {"most": most}))


def soak(rig: Rig) -> None:
    """Mixed load for --minutes, with reloads, killed workers, failovers and rejoins."""
    load = "a short soak" if rig.quick else f"soak of {rig.minutes} min"
    cluster = rig.stack.enter_context(
        PostgresCluster(2, {**STOCK, "synchronous_standby_names": "ANY 1 (node0, node1, node2)"})
    )
    cluster.primary.psql(SCHEMA)
    cluster.catch_up()
    with running(cluster, **{**_PARAMETERS, **rig.parameters}) as proxy:
        run = _Soak(cluster, proxy)
        run.await_whole_cluster()
        run.traffic.start()
        try:
            run.run(*((0, 2) if rig.quick else (60 * rig.minutes, _PAUSE_SECONDS)))
        finally:
            run.traffic.stop(HANG_SECONDS + 1)
            TRIALS.mkdir(parents=True, exist_ok=True)
            (TRIALS / "soak.log").write_text(proxy.log())
            if run.samples:
                _judge(rig, load, run)
        book, last = run.traffic.book, cluster.servers[status(proxy)["primary"]]
        book.refused.add(-1)  # the write of the clients that vanished
        book.stored.update(map(int, last.psql("SELECT number FROM ledger").split()))
    rig.state(load, "acknowledged writes lost", [book.lost], most=0)
    rig.state(load, "writes stored twice", [book.doubled], most=0)
    rig.state(load, "writes rolled back, yet stored", [book.phantoms], most=0)
