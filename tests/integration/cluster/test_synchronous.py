"""synchronous_mode: greenpool keeps synchronous_standby_names."""

import signal

import pytest

from greenpool.cluster.model.standby_names import is_ours, listed
from greenpool.lab.servers.host import send_signal
from tests.integration.cluster.helpers import (
    MANAGED,
    await_checks,
    await_log,
    await_primary,
    await_problem,
    await_synchronous,
    break_replication,
    call,
    in_recovery,
    node,
    point,
    status,
)
from tests.support import wait_until
from tests.support.marks import long, needs_postgres
from tests.support.observe import stopped

WRITE = "INSERT INTO t VALUES (1)"


def setting(server):
    return server.psql("SHOW synchronous_standby_names")


def await_waiting_commit(server):
    query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE 'INSERT%'"
    wait_until(lambda: server.psql(query) != "0", "a commit to wait for a standby")


def change(server, name, value):
    server.psql(f"ALTER SYSTEM SET {name} = {value}")
    server.psql("SELECT pg_reload_conf()")


def with_table(cluster):
    cluster.primary.psql("CREATE TABLE t (i int)")
    cluster.catch_up()
    return cluster


def test_a_frozen_standby_is_dropped_and_a_failover_needs_it_back(make_cluster, proxy, connect):
    old, new = with_table(cluster := make_cluster(wal_sender_timeout=0)).servers
    instance = proxy(cluster, **MANAGED, synchronous_timeout=1)
    await_synchronous(instance, 1)
    assert "Synchronous: node 1 has every acknowledged commit" in instance.command("status").stdout
    client = connect(instance)
    with stopped([int(new.psql("SELECT pid FROM pg_stat_wal_receiver"))]):
        client.query(WRITE)
        assert (status(instance)["synchronous"], setting(old)) == ([], "")
        old.kill()
        await_problem(instance, "no standby was synchronous")
    assert in_recovery(new)

    old.start()
    await_synchronous(instance, 1)
    change(new, "synchronous_standby_names", f"'{setting(old)}'")  # as a base backup leaves it
    wait_until(lambda: setting(new))
    client.query(WRITE)
    old.kill()
    await_primary(instance, 1)
    client.query(WRITE)
    assert (client.value("SELECT count(*) FROM t"), node(instance, 0)["rewindable"]) == ("3", True)

    old.start()
    connect(old).begin(WRITE)
    await_waiting_commit(old)
    old.kill()
    old.standby_of(new).start()
    await_synchronous(instance, 0)
    assert not node(instance, 0)["rewindable"]


def test_after_a_switchover_the_old_primary_becomes_the_synchronous_standby(make_cluster, proxy, connect):
    old, new = with_table(cluster := make_cluster()).servers
    instance = proxy(cluster, **MANAGED)
    await_synchronous(instance, 1)
    call(instance, "switchover", 1)
    connect(instance).query(WRITE)
    assert node(instance, 0)["rewindable"] and is_ours(setting(old))
    old.stop()
    old.standby_of(new).start()
    await_synchronous(instance, 0)
    instance.reload(synchronous_mode="off")
    wait_until(lambda: not setting(new), "the setting to be undone")
    assert "synchronous" not in (new.data / "postgresql.auto.conf").read_text()


@long
def test_strict_never_commits_alone(make_cluster, proxy, connect):
    old, new = with_table(cluster := make_cluster()).servers
    instance = proxy(cluster, **MANAGED | {"synchronous_mode": "strict"}, synchronous_timeout=0.5)
    await_synchronous(instance, 1)
    new.kill()
    client = connect(instance)
    client.begin(WRITE)
    await_log(instance, "its commits wait")
    assert not client.has_input() and status(instance)["synchronous"] == [1]
    new.start()
    client.finish()
    wait_until(lambda: node(instance, 1)["serving"])
    old.kill()
    await_primary(instance, 1)
    client.begin(WRITE)
    await_waiting_commit(new)
    instance.reload(synchronous_mode="on")
    client.finish()


def test_an_operators_setting_is_left_alone_even_where_ours_hides_it(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **MANAGED)
    await_synchronous(instance, 1)
    cluster.primary.configure(synchronous_standby_names="FIRST 1 (node1)")
    wait_until(lambda: "by the operator's" in status(instance)["synchronous_state"])
    assert setting(cluster.primary) == "FIRST 1 (node1)"
    cluster.primary.configure(synchronous_standby_names="")
    wait_until(lambda: is_ours(setting(cluster.primary)))
    cluster.primary.configure(synchronous_commit="local")
    await_log(instance, "synchronous_commit = off or local")
    wait_until(lambda: "a failover can lose commits" in status(instance)["synchronous_state"])


@long
def test_standbys_are_listed_under_names_of_their_own(make_cluster, proxy):
    cluster = make_cluster(3)
    primary, unnamed, odd, remote = cluster.servers
    change(unnamed, "primary_conninfo", f"'host={primary.host} port={primary.port} user=postgres'")
    odd.name = "''A \"b\", (15/main)''"
    point(odd, primary)
    wait_until(lambda: primary.psql("SELECT count(*) FROM pg_stat_replication WHERE application_name ~ '^A'") == "1")
    instance = proxy(
        cluster, **MANAGED, backend_application_name1="", backend_application_name2="", backend_synchronous3=False
    )
    await_synchronous(instance, 1, 2)
    assert listed(setting(primary)) == {"greenpool_node1", 'a "b", (15/main)'}

    remote.name = "greenpool_node1"  # as a copy of node 1 has it
    point(remote, primary)
    await_log(instance, "is given the application_name", 2)
    await_synchronous(instance, 1, 2)
    confirming = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'quorum'"
    wait_until(lambda: primary.psql(confirming) == "2" and "greenpool_node1" not in listed(setting(primary)))


@long
def test_a_primary_that_only_greenpool_has_lost_can_acknowledge_nothing(make_cluster, proxy, connect):
    old, *standbys = with_table(cluster := make_cluster(2)).servers
    instance = proxy(cluster, **MANAGED, health_check_timeout=2)
    await_synchronous(instance, 1, 2)
    direct = connect(old)
    pids = old.freeze()
    wait_until(lambda: status(instance)["primary"] in (1, 2))
    send_signal(pids, signal.SIGCONT)
    direct.begin(WRITE)
    await_waiting_commit(old)
    await_synchronous(instance, 3 - status(instance)["primary"])
    assert not direct.has_input()
    assert [server.psql("SELECT count(*) FROM t") for server in standbys] == ["0", "0"]


@long
def test_the_setting_is_undone_when_the_last_standby_leaves_the_configuration(make_cluster, proxy, connect):
    cluster = with_table(make_cluster())
    instance = proxy(cluster, **MANAGED)
    await_synchronous(instance, 1)
    instance.reload(backend_port1=0)
    break_replication(cluster.primary)
    connect(instance).query(WRITE)
    assert not setting(cluster.primary)


@pytest.mark.parametrize("cause", ["no superuser", pytest.param("allow_alter_system = off", marks=needs_postgres(17))])
def test_a_setting_that_cannot_be_changed_is_reported(make_cluster, proxy, cause):
    cluster = make_cluster(**({} if cause == "no superuser" else {"allow_alter_system": False}))
    cluster.primary.psql(f"CREATE ROLE helper LOGIN {'' if cause == 'no superuser' else 'SUPERUSER'}")
    cluster.catch_up()
    instance = proxy(cluster, **MANAGED, recovery_user="helper")
    await_log(instance, cause)
    await_checks(instance, count=1)
    assert "no standby, so no failover is automatic" in instance.command("status").stdout
    assert not setting(cluster.primary)
