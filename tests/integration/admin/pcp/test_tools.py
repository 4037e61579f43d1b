"""Debian's pcp_* programs drive greenpool."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.integration.cluster.helpers import (
    CHECKS,
    PROMOTE,
    await_checks,
    await_log,
    await_serving,
    in_recovery,
    states,
    status,
)
from tests.support.modes import SPREAD
from tests.support.observe import stopped, worker_of
from tests.support.pcp import layout, needs_tools, pcp, pcp_files

pytestmark = needs_tools


@pytest.fixture
def start(proxy):
    return lambda cluster=None, **more: proxy(cluster, pcp_files(), pcp_node_info_layout=layout(), **{**CHECKS, **more})


def test_the_programs_that_report(cluster, start, connect):
    instance = start(backend_weight1=3, **SPREAD)
    await_serving(instance, 0, 1)
    assert pcp(instance, "node_count") == pcp(instance, "node_count", host=instance.directory) == "2\n"

    first, second = (line.split() for line in pcp(instance, "node_info").splitlines())
    primary, standby = (f"{server.host} {server.port} 2" for server in cluster.servers)
    assert " ".join(first[:-2]) == f"{primary} 0.250000 up up primary primary 0 none none"
    assert " ".join(second[:8] + second[9:-2]) == f"{standby} 0.750000 up up standby standby streaming async"
    assert int(first[-2][:4]) >= time.gmtime().tm_year - 1
    assert "Backend Role           : standby" in pcp(instance, "node_info", "-v", "-n", 1)
    assert "there is no node 5" in pcp(instance, "node_info", "-n", 5)

    await_checks(instance, 1, count=1)
    stats = pcp(instance, "health_check_stats", "-n", 1).split()
    assert stats[:5] == ["1", cluster.standby.host, str(cluster.standby.port), "up", "standby"]
    assert int(stats[7]) == int(stats[8]) > 0

    workers = pcp(instance, "proc_count").split()
    assert len(workers) == 2
    assert set(map(int, workers)) < set(instance.processes())
    client = connect(instance)
    client.query("BEGIN; SELECT txid_current()")
    assert client.value("SELECT pg_backend_pid()") in pcp(instance, "proc_info").split()
    assert "no worker has the process id 1" in pcp(instance, "proc_info", "-P", 1)
    assert f"name : port\nvalue: {instance.port}\n" in pcp(instance, "pool_status")
    assert "use_watchdog is off" in pcp(instance, "watchdog_info")

    instance.write("pcppass", pcp_files("wrong")["pcppass"])
    assert 'authentication failed for user "admin"' in pcp(instance, "node_count")


def test_detach_attach_reload_and_stop(start, connect):
    instance = start(backend_flag0="DISALLOW_TO_FAILOVER", recovery_timeout=1)
    assert pcp(instance, "detach_node", "-n", 1) == "pcp_detach_node -- Command Successful\n"
    assert states(instance) == ["up", "down"]
    assert "detached already" in pcp(instance, "detach_node", "-n", 1)
    assert "DISALLOW_TO_FAILOVER" in pcp(instance, "detach_node", "-n", 0)
    for _ in range(2):
        pcp(instance, "attach_node", "-n", 1)
        assert states(instance) == ["up", "up"]

    client = connect(instance)
    assert "clients were still connected" in pcp(instance, "detach_node", "-g", "-n", 1)
    instance.configure(recovery_timeout=60)
    pcp(instance, "reload_config")
    assert client.value("PGPOOL SHOW recovery_timeout") in ("60", "1min")
    with ThreadPoolExecutor() as pool:
        with client:
            with stopped([worker_of(instance, client)]):  # so that it is slow to learn of the order
                detaching = pool.submit(pcp, instance, "detach_node", "-g", "-n", 1)
                newcomer = pool.submit(lambda: await_log(instance, "have left, for up to 60 s") or connect(instance))
                wait([newcomer], 0.5)
            await_log(instance, "have left, for up to 60 s")
            assert not wait([newcomer], 0.5).done
            assert states(instance) == ["up", "up"]
        detaching.result()
    assert [row["status"] for row in newcomer.result().table("SHOW pool_nodes")] == ["up", "down"]

    pcp(instance, "stop_pgpool", "-m", "fast")
    assert instance.process.wait(30) == 0


def test_promotion_with_and_without_a_switchover(make_cluster, start):
    cluster = make_cluster(2)
    instance = start(cluster, failover_command=PROMOTE)
    assert "the primary already" in pcp(instance, "promote_node", "-n", 0)
    pcp(instance, "promote_node", "--switchover", "-n", 2)
    assert (status(instance)["primary"], in_recovery(cluster.servers[2])) == (2, False)

    instance = start(make_cluster())
    pcp(instance, "promote_node", "-n", 1)
    assert (status(instance)["primary"], states(instance)) == (1, ["down", "up"])
    assert "is labelled the primary, but is still in recovery" in instance.log()
