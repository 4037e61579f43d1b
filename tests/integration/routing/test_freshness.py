"""With default settings no read is stale: not after another session's write, a restart, or a write made directly."""

import time

import pytest

from greenpool.ipc.write_times import MAX_AGE
from greenpool.lab.servers.postgres import PostgresServer
from tests.integration.runtime.helpers import named
from tests.support import wait_until
from tests.support.client import Client
from tests.support.marks import long, needs_postgres
from tests.support.observe import port_of, replay_paused, stopped

COUNTER = "CREATE TABLE counter AS SELECT 0 AS n; CREATE TABLE untouched AS SELECT 1; CHECKPOINT"
READ = "SELECT n FROM counter"
WHERE = "SELECT inet_server_port() FROM counter"


@pytest.fixture
def counting(make_cluster):
    cluster = make_cluster()
    cluster.primary.psql(COUNTER)
    cluster.catch_up()
    return cluster


def await_reads_from(client, server):
    wait_until(lambda: port_of(client, WHERE) == server.port, f"reads to go to {server.name}")


def let_the_promised_time_pass():
    time.sleep(MAX_AGE / 1e9)


def control_stopped(instance):
    (pid,) = named(instance, "greenpool-ctl")
    return stopped([pid])


@pytest.mark.parametrize("level", [None, "all"])
def test_twenty_sessions_count_to_twenty(proxy, counting, level):
    counting.standby.configure(recovery_min_apply_delay="300ms")
    instance = proxy(counting, backend_weight0=0, read_your_writes=level)
    for _ in range(20):
        with Client(instance) as client:
            client.query("UPDATE counter SET n = $1", int(client.value(READ)) + 1)
    assert counting.primary.psql(READ) == "20"


@pytest.mark.parametrize("level", [None, "all"])
def test_a_write_from_before_the_start_is_read(proxy, cluster, make_database, connect, level):
    database = make_database(COUNTER)
    with replay_paused(cluster.standby):
        cluster.primary.psql("UPDATE counter SET n = 1", database)
        client = connect(proxy(backend_weight0=0, read_your_writes=level), database)
        assert client.value(READ) == "1"
    await_reads_from(client, cluster.standby)


def test_under_all_a_write_made_directly_is_read_two_seconds_later(proxy, cluster, make_database, connect):
    database = make_database(COUNTER)
    client = connect(instance := proxy(backend_weight0=0, read_your_writes="all"), database)
    await_reads_from(client, cluster.standby)
    with replay_paused(cluster.standby), control_stopped(instance):  # the bound needs neither
        cluster.primary.psql("UPDATE counter SET n = 1", database)
        let_the_promised_time_pass()
        assert client.value(READ) == "1"
    await_reads_from(client, cluster.standby)


def test_under_all_a_standby_goes_on_answering_while_the_primary_is_stopped(proxy, counting, connect):
    client = connect(proxy(counting, read_your_writes="all", backend_weight0=0, failover_wait_timeout=1))
    await_reads_from(client, counting.standby)
    counting.primary.stop()
    let_the_promised_time_pass()
    assert port_of(client, WHERE) == counting.standby.port


@pytest.mark.parametrize(
    ("user", "parameters"),
    [
        ("postgres", {"memory_cache_enabled": True}),
        ("postgres", {"read_your_writes": "all"}),
        pytest.param("postgres", {"read_your_writes": "session"}, marks=long),
        pytest.param("barred", {}, marks=long),
    ],
    ids=["cache", "all", "session", "user who may not ask"],
)
def test_a_standby_that_reopens_at_an_earlier_position_is_not_read(proxy, counting, connect, user, parameters):
    primary, standby = counting.servers
    primary.psql(
        "CREATE ROLE barred LOGIN; GRANT ALL ON counter TO barred; "
        "REVOKE EXECUTE ON FUNCTION pg_last_wal_replay_lsn FROM PUBLIC; CHECKPOINT"
    )
    counting.catch_up()
    standby.psql("CHECKPOINT")
    instance = proxy(counting, backend_weight0=0, backend_flag1="DISALLOW_TO_FAILOVER", **parameters)
    client = connect(instance, user=user)
    client.query("UPDATE counter SET n = 1")
    await_reads_from(client, standby)
    standby.settings["recovery_min_apply_delay"] = "1h"  # holds it where it reopens
    with control_stopped(instance):  # so that no check can notice
        standby.kill()
        standby.start()
        assert standby.psql(READ) == "0"
        assert client.value(READ) == "1"
    assert client.value(READ) == "1"
    standby.configure(recovery_min_apply_delay=0)
    await_reads_from(client, standby)
    assert client.value(READ) == "1"


@pytest.mark.parametrize(
    ("function", "node"), [("pg_current_wal_flush_lsn", 0), pytest.param("pg_last_wal_replay_lsn", 1, marks=long)]
)
def test_a_refusal_of_the_wal_functions_is_logged_and_not_pressed(proxy, counting, connect, function, node):
    counting.primary.psql("CREATE ROLE checker LOGIN")
    counting.catch_up()
    instance = proxy(counting, backend_weight0=0, read_your_writes="all", sr_check_user="checker", sr_check_period=600)
    await_reads_from(client := connect(instance), counting.standby)
    counting.primary.psql(f"REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC")
    refusal = f"permission denied for function {function}"
    wait_until(lambda: refusal in instance.log(), "the refusal to be logged")
    client.query("UPDATE counter SET n = 1")
    let_the_promised_time_pass()
    assert client.value(READ) == "1"
    assert (instance.log().count(refusal), counting.servers[node].log().count(refusal)) == (1, 1)
    assert "read_your_writes = off" in instance.log()

    counting.primary.psql(f"GRANT EXECUTE ON FUNCTION {function} TO checker")
    counting.catch_up()
    instance.reload()
    await_reads_from(client, counting.standby)


@pytest.mark.parametrize("streaming", ["off", pytest.param("parallel", marks=needs_postgres(16))])
def test_reads_return_to_a_subscriber_after_a_large_transaction(proxy, make_cluster, connect, streaming):
    publisher = make_cluster(standbys=0, wal_level="logical", logical_decoding_work_mem="64kB").primary
    with PostgresServer(name="subscriber").initdb().start() as subscriber:
        subscriber.psql("CREATE TABLE counter (n int)")
        publisher.psql("CREATE TABLE counter (n int); CREATE PUBLICATION everything FOR ALL TABLES")
        subscriber.psql(
            f"CREATE SUBSCRIPTION everything CONNECTION 'host={publisher.host} port={publisher.port}' "
            f"PUBLICATION everything WITH (streaming = {streaming}, copy_data = off)"
        )
        instance = proxy([publisher, subscriber], backend_clustering_mode="logical_replication", backend_weight0=0)
        client = connect(instance)
        client.query("INSERT INTO counter SELECT generate_series(1, 20000)")
        await_reads_from(client, subscriber)
        assert subscriber.psql("SELECT count(*) FROM counter") == "20000"
        assert subscriber.psql("SELECT count(*) FROM pg_stat_subscription") == ("1" if streaming == "off" else "2")

        subscriber.psql("ALTER SUBSCRIPTION everything DISABLE")
        wait_until(lambda: subscriber.psql("SELECT count(pid) FROM pg_stat_subscription") == "0", "its workers to end")
        client.query("TRUNCATE counter")
        assert client.value("SELECT count(*) FROM counter") == "0"
