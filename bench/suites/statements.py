"""The statement statistics: what they cost, whether they count rightly, and whether their memory is bounded."""

import os
import re
import shutil
from pathlib import Path

from bench.contenders import Direct, Greenpool
from bench.results import Results
from bench.rig import SERVER_SETTINGS, Rig
from bench.saving import ROOT
from bench.suites.instructions import TOTAL, Counted, counting
from greenpool.errors import UserError
from greenpool.lab.servers.postgres import PostgresServer, program, run
from tests.support import messages as m
from tests.support.client import Client, checked

STATED_MB = 14  # for each worker, in docs/statements.md
SHARED, MEMORY = "statistics' shared memory MB", "all memory MB"
_BATCH = 200
_PGBENCH = re.compile(r"(UPDATE|INSERT|SELECT abalance)\b.*?(pgbench_\w+)")


def statement_cost(rig: Rig) -> None:
    """A worker's instructions for each query, with statement_statistics on and off."""
    if not shutil.which("valgrind"):
        raise UserError("valgrind was not found: install Debian's valgrind")
    contenders = {
        name: Counted(
            ROOT, [rig.primary], **{**rig.parameters, "pool_mode": "transaction", "statement_statistics": name}
        )
        for name in ("on", "off")
    }
    for contender in rig.chosen(contenders).values():
        rig.start(contender, warm=False)
    for load, each, options in (
        ("-S", 1, ["-S"]),
        ("-S -M prepared", 1, ["-S", "-M", "prepared"]),
        ("read-write", 7, []),
    ):
        results = rig.interleave(f"Statement statistics, {load}", contenders, counting(rig, each, *options), "off")
        rig.target(results, TOTAL, "off", "on", most=1.04)


def _by_statement(rows: list[tuple[str, str, str]]) -> dict[tuple[str, ...], tuple[int, int]]:
    """The calls and the rows of pgbench's statements, by their command and table."""
    totals: dict[tuple[str, ...], tuple[int, int]] = {}
    for text, calls, count in rows:
        if found := _PGBENCH.match(text):
            before = totals.get(found.groups(), (0, 0))
            totals[found.groups()] = before[0] + int(calls), before[1] + int(count)
    return totals


def statement_counts(rig: Rig) -> None:
    """The calls and rows of SHOW STATEMENTS beside those of pg_stat_statements, on a primary and a standby."""
    settings = {**SERVER_SETTINGS, "shared_preload_libraries": "pg_stat_statements"}
    primary = rig.stack.enter_context(PostgresServer(settings, name="primary")).initdb().start()
    run([program("pgbench"), *Direct(primary).place, "-iq", "postgres"])
    primary.psql("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()")
    standby = rig.stack.enter_context(PostgresServer(settings, name="standby")).standby_of(primary).start()
    proxy = rig.greenpool([primary, standby], worker_processes=2, client_placement="spread")
    rig.start(proxy, warm=False)
    for protocol in ("simple", "extended", "prepared"):
        load = ["-n", "-c", 16, "-t", 10 if rig.quick else 500, "-M", protocol, "-b", "select-only", "-b", "tpcb-like"]
        run([program("pgbench"), *proxy.place, *load, "postgres"], timeout=300)
    rows = []
    for server in (primary, standby):
        with Client(server) as direct:
            rows += direct.query("SELECT query, calls, rows FROM pg_stat_statements")
    with Client(proxy) as client:
        ours = _by_statement([(row["statement"], row["calls"], row["rows"]) for row in client.table("SHOW STATEMENTS")])
    theirs = _by_statement(rows)
    title = "SHOW STATEMENTS beside pg_stat_statements"
    rig.state(title, "calls compared", [sum(calls for calls, _ in theirs.values())], least=1)
    for place, what in enumerate(("calls", "rows")):
        gaps = [abs(ours.get(key, (0, 0))[place] - theirs.get(key, (0, 0))[place]) for key in {*ours, *theirs}]
        rig.state(title, f"difference in {what}", [sum(gaps)], most=0)


def _shared_mb(proxy: Greenpool) -> float:
    links = Path(f"/proc/{proxy.instance.pid}/fd").iterdir()
    return next(link for link in links if "greenpool-statistics" in os.readlink(link)).stat().st_blocks * 512 / 1e6


def statement_flood(rig: Rig) -> None:
    """A million statements of different shapes through one worker: memory, and what is left of the costly ones."""
    step, costly = 2000 if rig.quick else 200_000, [f"SELECT pg_sleep(0.05) AS costly{number}" for number in range(20)]
    results = Results(f"{5 * step:,} statement shapes, one worker")
    proxy = rig.greenpool(worker_processes=1)
    rig.start(proxy, warm=False)
    with Client(proxy) as client:
        for text in costly:
            client.query(text)
        at_first = proxy.memory_kb() / 1000
        for first in range(0, 5 * step, step):
            for start in range(first, first + step, _BATCH):
                client.send(*(m.query(f"SELECT 1 AS c{number}") for number in range(start, start + _BATCH)))
                checked(client.until(count=_BATCH))
            results.samples[f"after {first + step:,}"] = [{SHARED: _shared_mb(proxy), MEMORY: proxy.memory_kb() / 1000}]
        rows = client.table("SHOW STATEMENTS")
    rig.record(results)
    names = list(results.samples)
    rig.state(results.load, SHARED, [max(results.median(name, SHARED) for name in names)], most=STATED_MB)
    rig.state(results.load, "growth of all memory MB", [results.median(names[-1], MEMORY) - at_first])
    rig.target(results, MEMORY, names[0], names[-1], most=1.05)
    rig.state(results.load, "costly shapes kept, of 20", [sum("costly" in row["statement"] for row in rows)], least=20)
    missing = 5 * step + len(costly) - sum(int(row["calls"]) for row in rows)
    rig.state(results.load, "calls missing from the sum", [abs(missing)], most=0)
