"""The query cache: from which hit ratio on it pays, and what a hit costs."""

import re
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import combinations
from pathlib import Path

from bench.contenders import Contender, Direct, Pgpool
from bench.results import Results
from bench.rig import TPS, Rig, turns
from greenpool.lab.servers.memcached import MemcachedServer
from greenpool.lab.servers.postgres import program, psql_command, run

ROUND = 1000  # queries
BREAK_EVEN, MISS, HIT = "break-even hit ratio %", "a miss ÷ no cache", "a hit ÷ no cache"
PROXIES, STORES = ("greenpool", "Pgpool-II"), ("shmem", "memcached")

Point = tuple[float, float]  # a round's hit ratio, and its queries per second


@contextmanager
def _script(keys: int) -> Iterator[str]:
    """pgbench -S, over this many accounts."""
    with tempfile.NamedTemporaryFile("w", suffix=".sql") as file:
        file.write(f"\\set aid random(1, {keys})\nSELECT abalance FROM pgbench_accounts WHERE aid = :aid;\n")
        file.flush()
        yield file.name


def _contenders(rig: Rig, stack: ExitStack, children: int) -> dict[str, Contender]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o777)
    contenders: dict[str, Contender] = {"direct": Direct(rig.primary)}
    for proxy in PROXIES:
        for store in ("no cache", *STORES):
            cache = stack.enter_context(MemcachedServer()).parameters if store == "memcached" else {}
            cache["memory_cache_enabled"] = store != "no cache"
            contenders[f"{proxy}, {store}"] = (
                rig.greenpool([rig.primary], **cache)
                if proxy == "greenpool"
                else Pgpool([rig.primary], num_init_children=children, memqcache_oiddir=folder / store, **cache)
            )
    return rig.chosen(contenders)


def _hits(contender: Contender) -> int:
    return int(run(psql_command(contender.host, contender.port, "SHOW POOL_CACHE")).split("|")[0])


def _round(contender: Contender, script: str, seed: int) -> float:
    load = ["-n", "-f", script, "-t", ROUND, f"--random-seed={seed}"]
    output = run([program("pgbench"), *contender.place, *load, "postgres"])
    return float(re.findall(r"tps = ([\d.]+)", output)[0])


def fit(cached: Sequence[Point], plain: Sequence[Point]) -> dict[str, float]:
    """A query's time is linear in the hit ratio. Theil and Sen's line is not swayed by the odd disturbed round."""
    points = [(ratio, without / speed) for (ratio, speed), (_, without) in zip(cached, plain, strict=True)]
    slope = statistics.median((b[1] - a[1]) / (b[0] - a[0]) for a, b in combinations(points, 2) if a[0] != b[0])
    miss = statistics.median(time - slope * ratio for ratio, time in points)
    even = 1.0 if miss + slope >= 1 else 0.0 if miss <= 1 else (1 - miss) / slope
    return {BREAK_EVEN: 100 * even, MISS: miss, HIT: miss + slope}


def cache_cold(rig: Rig) -> None:
    """The query cache from cold to warm: one client, rounds of 1,000 reads, throughput against hit ratio."""
    keys, rounds = (2000, 4) if rig.quick else (100_000, 200)
    with ExitStack() as stack:
        script = stack.enter_context(_script(keys))
        contenders = {name: stack.enter_context(each) for name, each in _contenders(rig, stack, 2).items()}
        curves: dict[str, list[Point]] = {name: [] for name in contenders}
        hits = dict.fromkeys(contenders, 0)
        for name in turns(list(contenders), rounds):
            speed, before = _round(contenders[name], script, len(curves[name]) + 1), hits[name]
            hits[name] = _hits(contenders[name]) if name.endswith(STORES) else 0
            curves[name].append((min(1, (hits[name] - before) / ROUND), speed))
    results = Results("cold to warm, -S -c1")
    for name, curve in curves.items():
        if name.endswith(STORES) and (plain := curves.get(f"{name.partition(',')[0]}, no cache")):
            results.samples[name] = [fit(curve, plain)]
    rig.record(results)
    rig.limit(results, BREAK_EVEN, "greenpool, shmem", most=15)
    for theirs in results.values("Pgpool-II, memcached", BREAK_EVEN):
        rig.limit(results, BREAK_EVEN, "greenpool, memcached", most=theirs)
    _plot(curves, rig.output / "cache.png")


def _plot(curves: dict[str, list[Point]], path: Path) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print("\nThere is no plot, because matplotlib is not installed.")
        return
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    colors = {"direct": "black", "greenpool": "tab:green", "Pgpool-II": "tab:blue"}
    for name, points in curves.items():
        ratios, speeds = [100 * ratio for ratio, _ in points], [speed for _, speed in points]
        color = colors[name.partition(",")[0]]
        if name.endswith(STORES):
            axes.scatter(ratios, speeds, s=12, color=color, marker="o" if name.endswith("shmem") else "x", label=name)
        else:
            axes.axhline(statistics.median(speeds), color=color, linestyle="--", linewidth=1, label=name)
    axes.set(xlabel="hit ratio, %", ylabel="queries per second", xlim=(0, 100), ylim=(0, None))
    axes.set_title("From a cold cache to a warm one: one client, a point for each 1,000 reads")
    axes.legend()
    figure.savefig(path, dpi=90)
    print(f"\nThe plot is in {path}.")


def cache_warm(rig: Rig) -> None:
    """Hits in the query cache: 16 clients on 1,000 keys."""
    with ExitStack() as stack:
        script, everyone = stack.enter_context(_script(1000)), _contenders(rig, stack, 32)
        contenders = {name: stack.enter_context(each) for name, each in everyone.items() if "no cache" not in name}
        for contender in contenders.values():
            for seed in range(1, 3 if rig.quick else 9):
                _round(contender, script, seed)
        results = rig.interleave("-S -c16 on 1,000 keys", contenders, rig.pgbench(16, "-f", script), "direct")
    rig.target(results, TPS, "Pgpool-II, shmem", "greenpool, shmem", least=1.5)
    rig.target(results, TPS, "direct", "greenpool, shmem", least=2)
