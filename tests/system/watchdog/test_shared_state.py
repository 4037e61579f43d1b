"""What a promotion rests on reaches every member, and so does a PAUSE."""

import json

import pytest

from greenpool.lab.servers.host import wait_until
from tests.integration.cluster.helpers import BUILTIN, break_replication, in_recovery, status
from tests.integration.cluster.test_routine_work import restart_under_pause
from tests.support.fleet import etcd_parameters, start_all
from tests.support.marks import long
from tests.system.fleet.test_etcd_dcs import leader_of


@long
@pytest.mark.parametrize("dcs", ["watchdog", "etcd"])
def test_a_member_that_never_saw_the_primarys_last_position_learns_it(request, trio, proxy, make_cluster, dcs):
    cluster, settings = make_cluster(), {**BUILTIN, "failover_max_lag": "10kB"}
    if dcs == "etcd":
        members = start_all(proxy, cluster, [{}, {}], **etcd_parameters([request.getfixturevalue("etcd")]) | settings)
        leader = leader_of(members)
        (late,) = set(members) - {leader}
    else:
        leader, late, third = trio(cluster, **settings)
    late.stop()
    break_replication(cluster.primary)
    cluster.primary.psql("CREATE TABLE t AS SELECT generate_series(1, 10000)")
    end = int(cluster.primary.psql("SELECT pg_current_wal_flush_lsn() - '0/0'"))
    witness = leader if dcs == "etcd" else third
    saved = witness.directory / f"greenpool_cluster.{witness.port}.json"
    wait_until(lambda: (json.loads(saved.read_text())["evidence"]["position"] or 0) > end - 10_000)
    leader.kill()
    if dcs == "watchdog":
        third.kill()
    cluster.primary.kill()
    late.start()
    if dcs == "watchdog":
        third.start()
    wait_until(lambda: status(late)["in_progress"], "the failover to begin", 60)
    assert status(late)["primary_position"] > end - 10_000
    running = [late] if dcs == "etcd" else [late, third]
    wait_until(lambda: any("failover_max_lag" in status(each)["problem"] for each in running), "a refusal", 60)
    assert in_recovery(cluster.standby)


@long
def test_no_member_fails_over_during_a_pause_that_one_of_them_was_given(trio, make_cluster, connect):
    cluster = make_cluster()
    members = trio(cluster, **BUILTIN, pool_mode="transaction", auto_failback=True)
    restart_under_pause(cluster, connect(members[-1]), members)
