"""A PAUSE that is given to one member holds on all of them."""

import pytest

from tests.integration.cluster.helpers import BUILTIN, await_checks, states, status
from tests.support import wait_until
from tests.support.client import sqlstates
from tests.support.fleet import etcd_parameters, in_touch, start_all
from tests.support.marks import long
from tests.support.observe import waiting_clients

SETTINGS = {**BUILTIN, "pool_mode": "transaction", "load_balance_mode": False}


@pytest.mark.parametrize("dcs", ["watchdog", pytest.param("etcd", marks=long)])
def test_a_pause_holds_on_every_member_and_keeps_off_a_failover(request, make_cluster, proxy, connect, dcs):
    cluster = make_cluster()
    cluster.primary.psql("CREATE TABLE t (i int)")
    if dcs == "watchdog":
        members = request.getfixturevalue("trio")(cluster, **SETTINGS)
    else:
        etcd = request.getfixturevalue("make_etcd")()
        members = start_all(proxy, cluster, [{}, {}, {}], **etcd_parameters(etcd), **SETTINGS)
        in_touch(members)
    wait_until(lambda: all(status(member)["writes"]["state"] == "served" for member in members), "writes to be served")
    first, second, third = members
    console, listener = connect(second, "pgbouncer"), connect(third)
    listener.query("LISTEN news")
    console.begin("PAUSE")
    assert f":{third.port}" in console.until("N")[-1].fields["D"]
    listener.close()
    assert sqlstates(console.until()) == []

    third.stop()
    third.start()
    clients = [connect(member) for member in members]
    cluster.primary.stop()
    for client in clients:
        client.begin("INSERT INTO t VALUES (1)")
    for member in members:
        await_checks(member, 0, 2)
        assert status(member)["writes"]["reason"] == "all databases are paused"
    cluster.primary.start()
    for member in members:
        wait_until(lambda member=member: status(member)["nodes"][0]["serving"], "the primary to answer")
        assert waiting_clients(connect(member, "pgbouncer")) == 1

    connect(first, "pgbouncer").query("RESUME")
    for client in clients:
        client.finish()
    assert cluster.primary.psql("SELECT count(*) FROM t") == "3"
    assert [(status(member)["primary"], states(member)) for member in members] == [(0, ["up", "up"])] * 3
