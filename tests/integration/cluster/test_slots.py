"""Replication slots follow the primary."""

import subprocess
from contextlib import contextmanager

import pytest

from greenpool.errors import UserError
from greenpool.lab.servers.postgres import clean_environment, program, run
from tests.integration.cluster.helpers import MANAGED, await_primary, await_synchronous, call, rejoin, status
from tests.support import wait_until
from tests.support.marks import long, needs_postgres, postgres_version

CHANGES = ["switchover", pytest.param("failover", marks=long)]


def slots(server, condition="true"):
    return server.psql(f"SELECT slot_name FROM pg_replication_slots WHERE {condition} ORDER BY 1").split()


def position(server, name):
    return int(server.psql(f"SELECT restart_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = '{name}'") or 0)


def place(server):
    return "-h", server.host, "-p", str(server.port), "-U", "postgres"


def change_primary(instance, cluster, how):
    if how == "switchover":
        call(instance, "switchover", 1)
    else:
        cluster.primary.kill()
        await_primary(instance, 1)


def write_a_segment(server):
    server.psql("INSERT INTO t VALUES (0)")
    server.psql("SELECT pg_switch_wal()")


def receive_wal(server, folder):
    """All of it, up to a new segment."""
    end = server.psql("SELECT pg_current_wal_lsn()")
    write_a_segment(server)
    run([program("pg_receivewal"), *place(server), "-D", folder, "-S", "archive", "-n", "--synchronous", "-E", end])


@contextmanager
def decoding(servers, path):
    """A consumer that looks for the primary among the servers."""
    hosts, ports = (",".join(str(getattr(server, part)) for server in servers) for part in ("host", "port"))
    source = f"host={hosts} port={ports} user=postgres dbname=postgres target_session_attrs=read-write"
    command = [program("pg_recvlogical"), "-d", source, "-S", "feed", "--start", "-F", "1", "-s", "1", "-f", path]
    with subprocess.Popen(command, env=clean_environment(), stderr=subprocess.DEVNULL) as consumer:
        try:
            yield
        finally:
            consumer.kill()


@pytest.mark.parametrize("how", CHANGES)
def test_pg_receivewal_misses_no_segment(make_cluster, proxy, tmp_path, how):
    old, new = (cluster := make_cluster(wal_keep_size=0)).servers
    old.psql("CREATE TABLE t (i int)")
    old.psql("SELECT pg_create_physical_replication_slot('archive', true)")
    instance = proxy(cluster, **MANAGED)
    await_synchronous(instance, 1)
    (folder := tmp_path / "wal").mkdir()
    first = wait_until(lambda: position(new, "archive"), "a copy")
    for _ in range(2):  # its last report may not reach the server
        receive_wal(old, folder)
    assert position(old, "archive") > first
    wait_until(lambda: position(new, "archive") == position(old, "archive"), "the copy to follow")
    for _ in range(2):
        write_a_segment(old)
    change_primary(instance, cluster, how)
    for _ in range(2):
        write_a_segment(new)
        new.psql("CHECKPOINT")  # which removes the WAL that no slot keeps
    receive_wal(new, folder)
    whole = sorted(path.name for path in folder.glob("?" * 24))
    numbers = [int(name[8:], 16) for name in whole]
    assert numbers == list(range(numbers[0], numbers[-1] + 1)) and len(numbers) >= 6
    assert (whole[0][:8], whole[-1][:8]) == ("00000001", "00000002")


@needs_postgres(17)
@pytest.mark.parametrize("how", CHANGES)
def test_pg_recvlogical_misses_no_change(make_cluster, proxy, connect, tmp_path, how):
    old, new = (cluster := make_cluster(wal_level="logical")).servers
    old.psql("CREATE TABLE t (i int)")
    old.psql("SELECT pg_create_logical_replication_slot('feed', 'test_decoding', false, false, true)")
    instance = proxy(cluster, **MANAGED)
    await_synchronous(instance, 1)
    client, path = connect(instance), tmp_path / "changes"

    def ready():
        old.psql("SELECT pg_log_standby_snapshot()")
        new.psql("SELECT pg_reload_conf()")
        return slots(new, "synced AND NOT temporary")

    def await_row(number):
        wait_until(lambda: path.exists() and f"i[integer]:{number}\n" in path.read_text(), f"row {number} to arrive")

    with decoding(cluster.servers, path):
        client.query("INSERT INTO t VALUES (1)")
        await_row(1)
        wait_until(ready, "the slot to be synchronized")
        wait_until(lambda: old.psql("SHOW synchronized_standby_slots").strip() == "greenpool_node1")
    client.query("INSERT INTO t VALUES (2)")
    change_primary(instance, cluster, how)
    client.query("INSERT INTO t VALUES (3)")
    with decoding(cluster.servers, path):
        await_row(2)
        await_row(3)
    assert slots(new) == ["feed"]

    done = rejoin(instance, cluster, 0, "--accept-loss", "--conninfo", "user=postgres")
    assert done.returncode == 0, done.stderr
    wait_until(lambda: slots(old) == ["feed"] == slots(old, "synced"), "the old primary to synchronize it")
    wait_until(lambda: new.psql("SHOW synchronized_standby_slots").strip() == "greenpool_node0")
    new.psql("SELECT pg_drop_replication_slot('feed')")
    wait_until(lambda: old.psql("SELECT pg_reload_conf()") and not slots(old) + slots(new), "the set-up to be undone")
    assert (old.psql("SHOW hot_standby_feedback"), new.psql("SHOW synchronized_standby_slots")) == ("off", "")


def test_a_switchover_names_the_slots_that_cannot_move(make_cluster, proxy):
    cluster = make_cluster(wal_level="logical")
    cluster.primary.psql("SELECT pg_create_logical_replication_slot('feed', 'test_decoding')")
    cluster.primary.psql("SELECT pg_create_physical_replication_slot('unused')")
    instance = proxy(cluster, **MANAGED)
    reason = "without the option failover" if postgres_version() >= 17 else "only from version 17"
    wait_until(lambda: [each["slot"] for each in status(instance)["slots_at_risk"]] == ["feed"])
    assert reason in instance.command("status").stdout
    refused = instance.command("switchover")
    assert refused.returncode == 1 and '"feed", since it is logical' in refused.stderr and reason in refused.stderr
    assert "unused" not in refused.stderr and status(instance)["primary"] == 0
    assert instance.command("switchover", "--lose-slots").returncode == 0
    assert slots(cluster.standby) == ["unused"]


@long
def test_the_standbys_own_slots_move_and_no_copy_is_left_behind(make_cluster, proxy):
    old, new, other = (cluster := make_cluster(2)).servers
    for standby in (new, other):
        old.psql(f"SELECT pg_create_physical_replication_slot('{standby.name}', true)")
        standby.configure(primary_slot_name=standby.name)
    old.psql("SELECT pg_create_physical_replication_slot('archive', true)")
    other.psql("SELECT pg_create_physical_replication_slot('local', true)")
    instance = proxy(cluster, **MANAGED)
    wait_until(lambda: (slots(new), slots(other)) == (["archive", "node2"], ["archive", "local", "node1"]))
    instance.stop()
    old.psql("SELECT pg_drop_replication_slot('archive')")
    instance.arguments = ["-D"]
    instance.start()
    wait_until(lambda: slots(new) == ["node2"])
    call(instance, "switchover", 1)
    wait_until(lambda: (slots(new, "active"), slots(other)) == (["node2"], ["local"]))

    new.psql("SELECT pg_create_physical_replication_slot('archive', true)")
    wait_until(lambda: slots(other) == ["archive", "local"])
    instance.reload(failover_slots=False)
    wait_until(lambda: slots(other) == ["local"])
    with pytest.raises(UserError, match='"archive", since it has no copy there'):
        call(instance, "switchover", 2)
