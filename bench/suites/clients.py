"""What many clients cost, and many different statements."""

import resource
import time
from collections.abc import Sequence
from contextlib import ExitStack

from bench.contenders import POOL_SIZE, Contender, PgBouncer
from bench.results import Results, Sample
from bench.rig import TPS, Rig
from greenpool.errors import UserError
from tests.support import messages as m
from tests.support.client import Client, checked

IDLE_KB, BURST_KB = "kB for each idle client", "kB for each after all asked at once"
ANSWERED, BACKENDS, BURST_SECONDS = "right answers", "server connections", "seconds to answer all"
MEMORY, NEW, KNOWN = "memory MB", "CPU µs for a new shape", "CPU µs for a known shape"
_BATCH = 100


def _ask_at_once(clients: Sequence[Client]) -> tuple[int, set[str]]:
    """How many got their own answer, and from which backends."""
    for number, client in enumerate(clients):
        client.begin(f"SELECT {number}, pg_backend_pid()")
    rows = [client.finish()[0] for client in clients]
    return sum(row[0] == str(number) for number, row in enumerate(rows)), {row[1] for row in rows}


def _fill(contender: Contender, count: int, stack: ExitStack) -> Sample:
    """Connect the clients, which stay until the stack is closed. Each has run a query before it counts as idle."""
    before, clients = contender.memory_kb(), []
    for _ in range(count // POOL_SIZE):
        clients += [stack.enter_context(Client(contender)) for _ in range(POOL_SIZE)]
        _ask_at_once(clients[-POOL_SIZE:])
    idle_kb, began = contender.memory_kb() - before, time.perf_counter()
    answered, backends = _ask_at_once(clients)
    seconds, burst_kb = time.perf_counter() - began, contender.memory_kb() - before
    sizes = {IDLE_KB: idle_kb / count, BURST_KB: burst_kb / count}
    return {**sizes, ANSWERED: answered, BACKENDS: len(backends), BURST_SECONDS: seconds}


def idle(rig: Rig) -> None:
    """10,000 clients on 20 connections: memory, an answer for each, and what they cost the busy ones."""
    count = 200 if rig.quick else 10_000
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < count + 1000:
        raise UserError(f"{count:,} clients need a hard limit of {count + 1000:,} open files (ulimit -Hn)")
    crowded = rig.greenpool()
    results = Results(f"{count:,} clients")
    for name, contender in rig.chosen({"PgBouncer": PgBouncer(rig.primary), "greenpool": crowded}).items():
        rig.start(contender)
        with ExitStack() as clients:  # one crowd at a time, to stay under the limit on descriptors
            results.samples[name] = [_fill(contender, count, rig.stack if contender is crowded else clients)]
    rig.record(results, "PgBouncer")
    rig.limit(results, IDLE_KB, most=2.6)
    rig.limit(results, BURST_KB, most=16)
    rig.limit(results, ANSWERED, least=count)
    rig.limit(results, BACKENDS, most=POOL_SIZE)
    contenders = {"greenpool": crowded, "greenpool, none idle": rig.greenpool()}
    load = f"-S -c16 beside {count:,} idle clients"
    results = rig.compare(load, contenders, rig.pgbench(16, "-S"), "greenpool, none idle")
    rig.target(results, TPS, "greenpool, none idle", least=0.95)


def _cpu_each(contender: Contender, client: Client, names: Sequence[int]) -> float:
    """In microseconds. A column's name is part of a statement's shape, as a literal is not."""
    before = contender.cpu_seconds()
    for start in range(0, len(names), _BATCH):
        batch = names[start : start + _BATCH]
        client.send(*(m.query(f"SELECT abalance AS c{name} FROM pgbench_accounts WHERE aid = 1") for name in batch))
        checked(client.until(count=len(batch)))
    return (contender.cpu_seconds() - before) * 1e6 / len(names)


def shapes(rig: Rig) -> None:
    """100,000 statements of different shapes from one client: memory, and the cost of each."""
    step = 200 if rig.quick else 20_000
    results = Results(f"{5 * step:,} statement shapes")
    proxy = rig.greenpool()
    rig.start(proxy)
    with Client(proxy) as client:
        results.samples["at the start"] = [{MEMORY: proxy.memory_kb() / 1000}]
        for start in range(0, 5 * step, step):
            new = _cpu_each(proxy, client, range(start, start + step))
            known = _cpu_each(proxy, client, [start] * (step // 10))
            results.samples[f"after {start + step:,}"] = [{MEMORY: proxy.memory_kb() / 1000, NEW: new, KNOWN: known}]
    rig.record(results)
    *_, before, last = results.samples
    rig.target(results, MEMORY, before, last, most=1.05)
    for metric in (NEW, KNOWN):
        rig.state(results.load, metric, [value for name in results.samples for value in results.values(name, metric)])
