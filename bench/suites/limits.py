"""How a worker's time and memory grow with the size of what a client brings, and with time."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from bench.contenders import Greenpool
from bench.results import Results, Sample
from bench.rig import Rig
from tests.support import messages as m
from tests.support.client import Client, checked

CPU, PEAK, MEMORY, STALL = "CPU ms", "peak growth MB", "memory MB", "a neighbour's longest wait, ms"


def _send(client: Client, requests: list[bytes]) -> None:
    """Each request ends in one ReadyForQuery."""
    for start in range(0, len(requests), 100):
        batch = requests[start : start + 100]
        client.send(*batch)
        checked(client.until(count=len(batch)))


def _asking(requests: Callable[[int], list[bytes]]) -> Callable[[Greenpool, Client, int], None]:
    return lambda _, client, size: _send(client, requests(size))


def _pending_logins(proxy: Greenpool, _: Client, count: int) -> None:
    with ExitStack() as stack:
        for _number in range(count):
            client = stack.enter_context(Client(proxy, login=False))
            client.send(m.GSS_REQUEST)
            client.sock.recv(1)


def _pairs(count: int, name: int = 0) -> bytes:
    # PostgreSQL gives up at the unknown column, so the list costs time only in the proxy.
    return m.query(f"SELECT no_{name}, (a, b) IN ({','.join(f'({n},{n + name})' for n in range(count))})")


# What grows, its usual size, and how to bring that much of it.
LOADS = {
    "Bytes in a literal": (90_000, _asking(lambda n: [m.query(f"SELECT length('{'x' * n}')")] * 20)),
    "Bytes in a statement too large to parse": (
        2_000_000,
        _asking(lambda n: [m.query(f"SELECT length('{'x' * n}')")] * 5),
    ),
    "Bytes in a prepared statement": (
        2_000_000,
        _asking(lambda n: [m.parse(f"SELECT length('{'x' * n}')", "s") + m.run("s") + m.SYNC]),
    ),
    "Bytes in a bound value": (
        10_000_000,
        _asking(lambda n: [m.extended("SELECT length($1::text)", b"x" * n) + m.SYNC]),
    ),
    "Terms in a new statement": (
        200,
        _asking(lambda n: [m.query("SELECT " + " OR ".join(f"pi() = {k}" for k in range(n)))]),
    ),
    "Depth of brackets": (500, _asking(lambda n: [m.query(f"SELECT {'(' * n}1{')' * n}")] * 20)),
    "Statements in one Query": (1000, _asking(lambda n: [m.query("SELECT 1;" * n)])),
    "Prepared statements of a session": (
        1000,
        _asking(lambda n: [m.parse(f"SELECT {k}", f"s{k}") + m.run(f"s{k}") + m.SYNC for k in range(n)]),
    ),
    "Settings of a session": (90, _asking(lambda n: [m.query(f"SET app.s{k} = {k}") for k in range(n)])),
    "Pending logins": (90, _pending_logins),
}


def _cost(rig: Rig, bring: Callable[[Greenpool, Client, int], None], size: int) -> Sample:
    with rig.greenpool(worker_processes=1) as proxy, Client(proxy) as client:
        client.query("SELECT length('warm')")
        for pid in proxy.processes():
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # forget the peak of the start
        cpu, peaks = proxy.cpu_seconds(), proxy.peaks_kb()
        bring(proxy, client, size)
        growth = max(after - before for before, after in zip(peaks, proxy.peaks_kb(), strict=True))
        return {CPU: (proxy.cpu_seconds() - cpu) * 1000, PEAK: growth / 1000}


def growth(rig: Rig) -> None:
    """CPU and memory at a usual size and at ten times that, for each thing that a client can make large."""
    for load, (usual, bring) in LOADS.items():
        if not rig.wants(load):
            continue
        size = max(usual // 100, 1) if rig.quick else usual
        small, large = f"{size:,}", f"{size * 10:,}"
        sizes = {small: size, large: size * 10}
        results = Results(load, {name: [_cost(rig, bring, n) for _ in range(rig.rounds)] for name, n in sizes.items()})
        rig.record(results, small)
        rig.target(results, CPU, small, large, most=15)


def endless(rig: Rig) -> None:
    """A million queries in one session, beside ever new IN lists of up to 5,000 pairs: memory, and others' waits."""
    results = Results("One worker, after each fifth of a million queries and 2,500 new statements")
    queries, statements = (2000, 10) if rig.quick else (200_000, 500)
    with rig.greenpool(worker_processes=1) as proxy, ThreadPoolExecutor(1) as threads, ExitStack() as stack:
        steady, varied, neighbour = (stack.enter_context(Client(proxy)) for _ in range(3))

        def vary(first: int) -> None:
            for name in range(first, first + statements):
                varied.exchange(_pairs(1 + name * 7919 % 5000, name))

        for fifth in range(5):
            _send(steady, [m.query(f"SELECT {n}") for n in range(queries)])
            busy, longest = threads.submit(vary, fifth * statements), 0.0
            while not busy.done():
                began = time.perf_counter()
                neighbour.query("SELECT 1")
                longest = max(longest, time.perf_counter() - began)
                time.sleep(0.001)
            busy.result()
            results.samples[f"{fifth + 1}/5"] = [{MEMORY: proxy.memory_kb() / 1000, STALL: longest * 1000}]
    rig.record(results)
    rig.target(results, MEMORY, "3/5", "5/5", most=1.1)
