"""What one application gets from a pool that another has filled."""

import itertools
import random
import selectors
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from bench.contenders import Contender, Greenpool, PgBouncer
from bench.results import Results, Sample
from bench.rig import Rig
from tests.support import messages as m
from tests.support.client import Client, sqlstates

POOL = 8
MEDIAN, P90, P99 = "median ms", "90th percentile ms", "99th percentile ms"
_REPORT, _REPORT_MS, _REPORTS, _WEB_CLIENTS = "SELECT pg_sleep(0.2)", 200, 64, 16
_WORK, _CAPACITY, _TOP_CLIENTS = "SELECT pg_sleep(0.05)", POOL / 0.05, 3
_TWO_WORKERS = {"worker_processes": 2, "client_placement": "spread"}
_RESERVED = "[class web]\napplications = web\nreserved_connections = 1\n"
_WEIGHTED = "[class web]\napplications = web\nweight = 10\n"


def _greenpool(rig: Rig, classes: str = "", **parameters: object) -> Greenpool:
    proxy = rig.greenpool(default_pool_size=POOL, **parameters)
    rig.start(proxy)
    if classes:
        proxy.instance.write("pools.conf", classes)
        proxy.instance.reload()
    return proxy


def _clients(stack: ExitStack, target: Contender, application: str, count: int) -> list[Client]:
    return [stack.enter_context(Client(target, application_name=application)) for _ in range(count)]


@contextmanager
def _crowd(clients: list[Client], sql: str, per_second: float = 0) -> Iterator[Counter[str]]:
    """Each client sends its next statement at once, or else free clients send them at this rate.

    The counter has the statements by SQLSTATE, with "" for success.
    """
    outcomes, done, request = Counter[str](), threading.Event(), m.query(sql)

    def drive(selector: selectors.BaseSelector) -> None:
        free, due = list(clients), time.monotonic()
        while not done.is_set() or len(free) < len(clients):
            while not done.is_set() and (due <= time.monotonic() if per_second else free):
                due += random.expovariate(per_second) if per_second else 0
                if free:
                    free.pop().send(request)
            for key, _ in selector.select(0.002 if per_second else 0.1):
                outcomes["".join(sqlstates(key.data.until()))] += 1
                free.append(key.data)

    with selectors.DefaultSelector() as selector, ThreadPoolExecutor(1) as threads:
        for client in clients:
            selector.register(client.sock, selectors.EVENT_READ, client)
        driver = threads.submit(drive, selector)
        try:
            yield outcomes
        finally:
            done.set()
            driver.result()


def _latencies(clients: list[Client], seconds: float) -> Sample:
    """Each client pauses for a random time, so that it does not fall into step with the other application."""
    end = time.monotonic() + seconds

    def probe(client: Client) -> list[float]:
        times = []
        while time.monotonic() < end:
            time.sleep(random.uniform(0, _REPORT_MS / 1000))
            began = time.perf_counter()
            client.query("SELECT 1")
            times.append((time.perf_counter() - began) * 1000)
        return times

    with ThreadPoolExecutor(len(clients)) as threads:
        times = sorted(itertools.chain.from_iterable(threads.map(probe, clients)))
    return {name: times[len(times) * part // 100] for name, part in ((MEDIAN, 50), (P90, 90), (P99, 99))}


def _beside(reports: int, seconds: float) -> Callable[[Contender], Sample]:
    def measure(target: Contender) -> Sample:
        with ExitStack() as stack:
            web, crowd = _clients(stack, target, "web", _WEB_CLIENTS), _clients(stack, target, "reports", reports)
            for client in web:
                client.query("SELECT 1")
            if crowd:
                stack.enter_context(_crowd(crowd, _REPORT))
                time.sleep(0.4)
            return _latencies(web, seconds)

    return measure


def fair_waits(rig: Rig) -> None:
    """The time of one application's SELECT 1, while 64 clients of another fill a pool of 8 with 200 ms statements."""
    bouncer, seconds = PgBouncer(rig.primary, default_pool_size=POOL), rig.seconds + 1
    rig.start(bouncer)
    plain = {"greenpool": _greenpool(rig), "greenpool, two workers": _greenpool(rig, **_TWO_WORKERS)}
    reserving = {
        "one reserved connection": _greenpool(rig, _RESERVED),
        "one reserved connection, two workers": _greenpool(rig, _RESERVED, **_TWO_WORKERS),
    }
    everyone = {"PgBouncer": bouncer, **plain, **reserving}
    full = rig.interleave("`SELECT 1` in a full pool", everyone, _beside(_REPORTS, seconds), "PgBouncer")
    idle = rig.interleave("`SELECT 1` in an idle pool", {"greenpool": plain["greenpool"]}, _beside(0, seconds), "")
    for name in full.samples:
        rig.state(name, MEDIAN, full.values(name, MEDIAN))
        rig.state(name, P90, full.values(name, P90), **({"most": _REPORT_MS} if name in plain else {}))
        rig.state(name, P99, full.values(name, P99))
        if name in reserving and idle.samples:
            pairs = zip(full.values(name, P99), idle.values("greenpool", P99), strict=True)
            rig.state(name, "that less an idle pool's", [busy - calm for busy, calm in pairs], most=5)
    for metric in (MEDIAN, P90, P99) if idle.samples else ():
        rig.state("an idle pool", metric, idle.values("greenpool", metric))


def fair_overload(rig: Rig) -> None:
    """The top class's throughput, and greenpool's memory, while three times what a pool of 8 can do is asked of it."""
    for load, parameters in (("Default placement", {}), ("Two workers", _TWO_WORKERS)):
        if rig.wants(load):
            _overload(rig, load, _greenpool(rig, _WEIGHTED, **parameters))


def _overload(rig: Rig, load: str, proxy: Greenpool) -> None:
    def rates(*counters: Counter[str]) -> list[dict[str, float]]:
        before, began = [counter.copy() for counter in counters], time.monotonic()
        time.sleep(2 * rig.seconds)
        seconds = time.monotonic() - began
        return [
            {outcome: (counter[outcome] - old[outcome]) / seconds for outcome in ("", "53300")}
            for counter, old in zip(counters, before, strict=True)
        ]

    kept, served, refused, memory = "top class's throughput ÷ alone", "others served a second", "refused", "memory MB"
    results = Results(load, {"greenpool": []})
    with ExitStack() as stack:
        others = _clients(stack, proxy, "batch", 100 if rig.quick else 900)
        top = stack.enter_context(_crowd(_clients(stack, proxy, "web", _TOP_CLIENTS), _WORK))
        time.sleep(0.3)
        alone = rates(top)[0][""]
        low = stack.enter_context(_crowd(others, _WORK, 3 * _CAPACITY - alone))
        time.sleep(0 if rig.quick else 5)  # until refusals have begun
        level = proxy.memory_kb() / 1000
        for _ in range(rig.rounds):
            of_top, of_low = rates(top, low)
            sample = {kept: of_top[""] / alone, served: of_low[""], refused: of_low["53300"]}
            results.samples["greenpool"].append(sample | {memory: proxy.memory_kb() / 1000})
    rig.record(results)
    rig.state(load, kept, results.values("greenpool", kept), least=0.95)
    rig.state(load, served, results.values("greenpool", served))
    rig.state(load, "others refused a second", results.values("greenpool", refused))
    rig.state(load, "memory at the end ÷ after 5 s", [results.values("greenpool", memory)[-1] / level], most=1.02)
