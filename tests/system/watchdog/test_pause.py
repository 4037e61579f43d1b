"""A PAUSE that is given to one member holds on all of them."""

import pytest

from tests.integration.cluster.helpers import BUILTIN, await_checks, states, status
from tests.support import wait_until
from tests.support.client import END, sqlstates
from tests.support.marks import long
from tests.support.observe import backends, waiting_clients

SETTINGS = {**BUILTIN, "pool_mode": "transaction", "load_balance_mode": False}


@pytest.mark.parametrize("dcs", ["watchdog", pytest.param("etcd", marks=long)])
def test_a_pause_holds_on_every_member_and_keeps_off_a_failover(make_cluster, serving_trio, connect, dcs):
    cluster = make_cluster()
    cluster.primary.psql("CREATE TABLE t (i int)")
    members = serving_trio(cluster, dcs, **SETTINGS)
    first, second, third = members
    console, pinned = connect(second, "pgbouncer"), connect(third)
    pinned.query("SELECT pg_advisory_lock_shared(1)")
    console.begin("PAUSE")
    assert f":{third.port}" in console.until("N")[-1].fields["D"]
    pinned.close()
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


@long
def test_kill_ends_the_clients_of_every_member(cluster, database, serving_trio, connect):
    members = serving_trio(cluster, "watchdog", pool_mode="transaction", load_balance_mode=False)
    clients = [connect(member, database) for member in members]
    for client in clients:
        client.query("BEGIN; SELECT txid_current()")
    connect(members[1], "pgbouncer").query(f"KILL {database}")
    assert [sqlstates(client.until(END)) for client in clients] == [["57P01"]] * 3
    wait_until(lambda: not backends(cluster.primary, database), "the server connections to close")
    late = connect(members[2], database)
    late.begin("SELECT 1")
    console = connect(members[2], "pgbouncer")
    wait_until(lambda: waiting_clients(console) == 1, "a new client to wait")
    connect(members[0], "pgbouncer").query(f"RESUME {database}")
    assert late.finish() == [("1",)]
