"""What it costs to know the catalog: look-ups with and without the shared cache, and a primary that is far away."""

import re
import tempfile
from collections import Counter
from pathlib import Path

from bench.contenders import Contender, Pgpool
from bench.delay import far_away
from bench.results import Sample
from bench.rig import TPS, Measure, Rig

LOOK_UPS, VISIT = "catalog queries", "ms to connect and read"
_ENTRY = re.compile(r" LOG:  (?:statement|execute [^:\n]*): (.*(?:\n\t.*)*)")
_CATALOG = re.compile(r"/\* greenpool catalog \*/|\bpg_(?:class|proc|namespace)\b|\bto_regclass\b")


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
