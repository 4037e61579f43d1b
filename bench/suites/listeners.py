"""What many listeners cost, and how long a notification takes to reach the last of them."""

import resource
import select
import statistics
import time

from bench.contenders import Contender, Direct
from bench.pgbench_log import MEDIAN
from bench.results import Results, Sample
from bench.rig import Rig
from greenpool.errors import UserError
from tests.support.client import TIMEOUT, Client
from tests.support.listeners import Crowd

SLOWEST = "slowest ms"
KB, CONNECTIONS = "kB for each listener", "connections that listen"
_NOTIFICATIONS = 30  # in a turn
_REST = 0.02  # seconds between them


def _delays(rig: Rig, contender: Contender, count: int) -> Sample:
    """From the sending of NOTIFY until the last socket is readable. It is read only afterwards."""
    delays = []
    with Crowd(contender, "postgres", count, 1) as crowd, Client(rig.primary) as sender, select.epoll() as poller:
        for client in crowd.clients:
            poller.register(client.sock, select.EPOLLIN | select.EPOLLET)
        for number in range(_NOTIFICATIONS):
            time.sleep(_REST)
            waiting, began = count, time.perf_counter()
            sender.begin(f"NOTIFY c0, '{number}'")
            while waiting > 0 and (ready := poller.poll(TIMEOUT)):
                waiting -= len(ready)
            delays.append((time.perf_counter() - began) * 1000)
            sender.finish()
            crowd.await_all(number + 1)
    return {MEDIAN: statistics.median(delays), SLOWEST: max(delays)}


def _cost(rig: Rig, count: int) -> Sample:
    with rig.greenpool() as proxy:
        before = proxy.memory_kb()
        with Crowd(proxy, "postgres", count, 100) as crowd:
            rig.primary.psql(crowd.notifying(0))
            crowd.await_all(1)
            shared = rig.primary.psql("SELECT count(*) FROM pg_stat_activity WHERE application_name ~ 'listener'")
            return {KB: (proxy.memory_kb() - before) / count, CONNECTIONS: int(shared)}


def listeners(rig: Rig) -> None:
    """The delay to the last of 1,000 listeners, shared and direct; and what 10,000 cost."""
    few, many = (20, 200) if rig.quick else (1000, 10_000)
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < many + 1000:
        raise UserError(f"{many:,} listeners need a hard limit of {many + 1000:,} open files (ulimit -Hn)")
    if rig.wants(load := f"{many:,} listeners on 100 channels"):
        results = Results(load, {"greenpool": [_cost(rig, many)]})
        rig.record(results)
        rig.limit(results, KB, most=4)
        rig.limit(results, CONNECTIONS, most=rig.threads)
    contenders = {"direct": Direct(rig.primary), "greenpool": rig.greenpool()}
    load = f"Delay to the last of {few:,} listeners"
    results = rig.compare(load, contenders, lambda contender: _delays(rig, contender, few), "direct")
    for metric in (MEDIAN, SLOWEST):
        for name in contenders:
            rig.limit(results, metric, name)
    rig.target(results, MEDIAN, "direct", most=1)
