"""What it costs to know the catalog: the shared cache, a primary that is far away, functions, and many partitions."""

import re
import tempfile
from collections import Counter
from pathlib import Path

from bench.contenders import Contender, Direct, Pgpool
from bench.delay import far_away
from bench.pgbench_log import MEAN
from bench.results import Sample
from bench.rig import TPS, Measure, Rig

LOOK_UPS, VISIT = "catalog queries", "ms to connect and read"
_ENTRY = re.compile(r" LOG:  (?:statement|execute [^:\n]*): (.*(?:\n\t.*)*)")
_CATALOG = re.compile(r"/\* greenpool catalog \*/|\bpg_(?:class|proc|namespace)\b|\bto_regclass\b")
_FUNCTIONS = {
    "computes": "RETURN n + 1",
    "reads a row": "RETURN (SELECT abalance FROM pgbench_accounts WHERE aid = n)",
    "updates a row": "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = n; RETURN n",
    "runs dynamic SQL": "EXECUTE 'SELECT $1' INTO n USING n; RETURN n",
}


def catalog_queries(log: str) -> int:
    """In what a server wrote under log_statement = all."""
    return sum(bool(_CATALOG.search(statement)) for statement in _ENTRY.findall(log))


def _over_new_tables(rig: Rig, count: int, script: Path) -> Measure:
    """Each turn reads tables that the contender has not seen, so that it begins cold without a restart."""
    turns: Counter[Contender] = Counter()

    def measure(contender: Contender) -> Sample:
        turns[contender] += 1
        prefix = f"t{count}_{turns[contender]}_"
        create = f"EXECUTE format('CREATE TABLE IF NOT EXISTS {prefix}%s AS SELECT 1 AS v', n)"
        rig.primary.psql(f"DO $$ BEGIN FOR n IN 1..{count} LOOP {create}; END LOOP; END $$", "relcache")
        script.write_text(f"\\set n random(1, {count})\nSELECT v FROM {prefix}:n;\n")
        options = ["-C", "-f", str(script), "--random-seed=1"]
        clients, each = (4, 10) if rig.quick else (30, 30)
        with rig.primary.log_file.open(errors="replace") as log:
            log.seek(0, 2)
            sample = rig.pgbench(clients, *options, database="relcache", transactions=each)(contender)
            return {LOOK_UPS: catalog_queries(log.read()), **sample}

    return measure


def relcache(rig: Rig) -> None:
    """pgbench -C -c30 over 1 to 256 tables, with the shared relation cache on and off."""
    rig.primary.psql("CREATE DATABASE relcache")
    rig.primary.psql("ALTER DATABASE relcache SET log_statement = 'all'")
    script = Path(rig.stack.enter_context(tempfile.TemporaryDirectory()), "read.sql")
    contenders = {
        "greenpool": rig.usual()["greenpool"],
        "greenpool, not shared": rig.greenpool(enable_shared_relcache=False),
        "Pgpool-II": Pgpool([rig.primary], enable_shared_relcache=True),
        "Pgpool-II, not shared": Pgpool([rig.primary], enable_shared_relcache=False),
    }
    for count in (1, 4) if rig.quick else (1, 16, 256):
        load = f"-C -c30 over {count} table{'s' * (count > 1)}"
        results = rig.compare(load, contenders, _over_new_tables(rig, count, script), "Pgpool-II")
        rig.limit(results, LOOK_UPS)
        rig.target(results, LOOK_UPS, "Pgpool-II", most=1)
        rig.target(results, TPS, "Pgpool-II")


def far(rig: Rig) -> None:
    """Connecting and reading from a near standby, with the primary near and 50 ms away."""
    standby, distant = rig.standby(), rig.stack.enter_context(far_away(rig.primary, 0.05))
    reading = {"backend_weight0": 0, "relcache_query_target": "load_balance_node"}
    contenders = {}
    for where, primary in (("far", distant), ("near", rig.primary)):
        contenders[f"greenpool, {where}"] = rig.greenpool([primary, standby], **reading)
        contenders[f"Pgpool-II, {where}"] = Pgpool([primary, standby], num_init_children=2, **reading)
    visits = rig.pgbench(1, "-S", "-C")
    for contender in rig.chosen(contenders).values():
        rig.start(contender, warm=False)
        rig.pgbench(1, "-S", "-C", transactions=10)(contender)
    load = "-S -C -c1, the primary 50 ms away"
    results = rig.interleave(load, contenders, lambda each: {VISIT: 1000 / visits(each)[TPS]}, "greenpool, near")
    rig.target(results, VISIT, "greenpool, near", "greenpool, far", most=1.1)  # equal, but for the noise
    rig.target(results, VISIT, "Pgpool-II, near", "Pgpool-II, far")


def _script(rig: Rig, text: str) -> str:
    path = Path(rig.stack.enter_context(tempfile.TemporaryDirectory()), "script.sql")
    path.write_text(text)
    return str(path)


def functions(rig: Rig) -> None:
    """A loop of calls to a volatile PL/pgSQL function."""
    for number, (does, body) in enumerate(_FUNCTIONS.items()):
        rig.primary.psql(f"CREATE FUNCTION f{number}(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN {body}; END $$")
        calls = rig.pgbench(16, "-f", _script(rig, f"\\set n random(1, 100000)\nSELECT f{number}(:n);\n"))
        results = rig.compare(f"-c16, a function that {does}", rig.usual("greenpool", "PgBouncer"), calls)
        rig.target(results, TPS, "PgBouncer", least=0.8)
    # A connection that ran a user's function is checked whenever it changes hands.
    calls = rig.pgbench(64, "-f", _script(rig, "\\set n random(1, 100000)\nSELECT f1(:n);\n"))
    load = "-c64 on 20 connections, a function that reads a row"
    rig.target(rig.compare(load, rig.usual("greenpool", "PgBouncer"), calls), TPS, "PgBouncer")


def _partitioned(rig: Rig, count: int) -> str:
    """The name of a new database, whose table has that many partitions."""
    rig.primary.psql(f"CREATE DATABASE {(database := f'partitions{count}')}")
    create = "EXECUTE format('CREATE TABLE part%s PARTITION OF whole FOR VALUES IN (%s)', n, n)"
    rig.primary.psql("CREATE TABLE whole (k int, v int) PARTITION BY LIST (k)", database)
    rig.primary.psql(f"DO $$ BEGIN FOR n IN 1..{count} LOOP {create}; COMMIT; END LOOP; END $$", database)
    rig.primary.psql("INSERT INTO whole VALUES (1, 0)", database)
    rig.primary.psql("VACUUM ANALYZE pg_class, pg_inherits, pg_attribute, pg_depend, pg_type", database)
    return database


def partitions(rig: Rig) -> None:
    """A DO block and then an UPDATE of one partition, in a table of 500 partitions and in one of 5,000."""
    few, many = (50, 500) if rig.quick else (500, 5000)
    # Nothing shows what this block runs, so it may have been DDL.
    script = _script(rig, "DO $$ BEGIN EXECUTE lower('SELECT'); END $$;\nUPDATE part1 SET v = v + 1;\n")
    contenders: dict[str, Contender] = {}
    measures = {}
    for count in (few, many):
        measure = rig.pgbench(1, "-f", script, queries=2, database=_partitioned(rig, count))
        for name, contender in (("greenpool", rig.greenpool()), ("direct", Direct(rig.primary))):
            contenders[f"{name}, {count:,}"], measures[contender] = contender, measure
    load = "DO, then UPDATE of one partition, by their number"
    results = rig.compare(load, contenders, lambda each: measures[each](each), f"greenpool, {few:,}")
    rig.target(results, MEAN, f"greenpool, {few:,}", f"greenpool, {many:,}", most=1.1)  # equal, but for the noise
    rig.target(results, MEAN, f"direct, {few:,}", f"direct, {many:,}")
