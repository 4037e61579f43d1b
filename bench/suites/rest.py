"""What an instance takes while it has nothing to do."""

import time

from bench import sites
from bench.results import Results, Sample
from bench.rig import Rig
from greenpool.lab.servers.postgres import program, run

IDLE, USED = "memory MB", "memory MB after 1,000 queries"
IDLE_PSS, USED_PSS = "PSS MB", "PSS MB after 1,000 queries"
_SETTLING = 2  # seconds


def _measure(rig: Rig, site: sites.Site) -> Sample:
    with sites.greenpool(rig, site, worker_processes=2) as proxy:
        time.sleep(_SETTLING)
        idle = {IDLE: proxy.memory_kb() / 1000, IDLE_PSS: proxy.pss_kb() / 1000}
        run([program("pgbench"), *proxy.place, "-n", "-S", "-c10", "-t100", f"dbname=postgres {site.connection}"])
        time.sleep(_SETTLING)
        return idle | {USED: proxy.memory_kb() / 1000, USED_PSS: proxy.pss_kb() / 1000}


def rest(rig: Rig) -> None:
    """The memory of an instance with two workers: just started, and idle again after some queries."""
    for site in (sites.PLAIN, sites.SECURE):
        results = Results(f"an idle instance with two workers{site.words}")
        if rig.wants(results.load):
            results.samples["greenpool"] = [_measure(rig, site) for _ in range(1 if rig.quick else 3)]
            rig.record(results)
            rig.limit(results, IDLE, **({"most": 50} if site == sites.PLAIN else {}))
            for metric in (USED, IDLE_PSS, USED_PSS):
                rig.limit(results, metric)
