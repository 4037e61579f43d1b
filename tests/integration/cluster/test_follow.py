"""failover_method = follow: another manager promotes."""

import pytest

from greenpool.errors import UserError
from tests.integration.cluster.helpers import (
    FOLLOW,
    await_checks,
    await_serving,
    call,
    in_recovery,
    point,
    states,
    status,
)
from tests.support import wait_until
from tests.support.observe import port_of

WRITE = "INSERT INTO t VALUES (1) RETURNING current_setting('port')"


def swap(old, new):
    old.stop()
    new.promote()
    point(old, new)
    old.start()


def test_writes_find_the_primary_after_each_swap(make_cluster, proxy, connect):
    cluster = make_cluster()
    cluster.primary.psql("CREATE TABLE t (i int)")
    instance = proxy(cluster, **{**FOLLOW, "health_check_period": 0, "sr_check_period": 10})
    client = connect(instance)
    old, new = cluster.servers
    for _ in range(2):
        assert port_of(client, WRITE) == old.port
        swap(old, new)
        assert port_of(client, WRITE) == new.port
        await_serving(instance, 0, 1)
        old, new = new, old
    with pytest.raises(UserError, match="ask the manager"):
        call(instance, "switchover", 1)


def test_service_returns_after_all_nodes_were_stopped(make_cluster, proxy, connect):
    cluster = make_cluster()
    cluster.primary.psql("CREATE TABLE t (i int)")
    instance = proxy(cluster, **FOLLOW)
    client = connect(instance)
    cluster.primary.stop()
    wait_until(lambda: status(instance)["primary"] is None)
    await_checks(instance, 1, count=1)
    assert in_recovery(cluster.standby)
    cluster.standby.stop()
    wait_until(lambda: not any(each["serving"] for each in status(instance)["nodes"]))
    assert len(client.table("SHOW pool_nodes")) == 2
    assert len(connect(instance).table("SHOW pool_nodes")) == 2
    for server in cluster.servers:
        server.start()
    assert port_of(client, WRITE) == cluster.primary.port
    await_serving(instance, 0, 1)

    call(instance, "detach", 1)
    await_checks(instance)
    assert states(instance) == ["up", "down"], "an operator's word holds"
