"""By default (read_your_writes = strict) a read sees every commit that was acknowledged before it was sent."""

from functools import partial

import pytest

from tests.support import messages, wait_until
from tests.support.client import rows_of, sqlstates
from tests.support.marks import long
from tests.support.observe import backends, replay_paused, stopped

COUNTER = "CREATE TABLE counter AS SELECT 0 AS n; CREATE TABLE other (n int)"
READ = "SELECT n, inet_server_port() FROM counter"
STRICT = {"backend_weight0": 0, "pool_mode": "transaction"}
ASKER = "query LIKE 'PREPARE question%pg_current_snapshot%'"


def read(client):
    value, port = client.query(READ)[0]
    return int(value), int(port)


def await_reads_from(client, server):
    wait_until(lambda: read(client)[1] == server.port, f"reads to go to {server.name}")


def read_until_sent_ahead(client, standby):
    """Reads are sent ahead of the primary's answer once that has stayed the same for a tenth of a second."""
    sql = "SELECT extract(epoch FROM statement_timestamp()) FROM counter"
    await_reads_from(client, standby)
    began = float(client.value(sql))
    while float(client.value(sql)) < began + 0.2:
        pass


@pytest.mark.parametrize("synchronous_commit", ["on", "off"])
def test_a_direct_write_is_seen_by_the_next_read(proxy, cluster, make_database, connect, synchronous_commit):
    database = make_database(COUNTER)
    client, direct = connect(proxy(**STRICT), database), connect(cluster.primary, database)
    direct.query(f"SET synchronous_commit = {synchronous_commit}")
    await_reads_from(client, cluster.standby)
    for number in range(1, 100):
        direct.query(f"UPDATE counter SET n = {number}")
        assert read(client)[0] == number
    await_reads_from(client, cluster.standby)


@pytest.mark.parametrize("request_", [messages.query(READ), messages.extended(READ) + messages.SYNC])
def test_a_read_that_was_sent_ahead_is_not_answered_stale(proxy, cluster, make_database, connect, request_):
    database = make_database(COUNTER)
    client, direct = connect(proxy(**STRICT), database), connect(cluster.primary, database)
    with replay_paused(cluster.standby):
        direct.query("UPDATE counter SET n = 1")
        assert read(client) == (1, cluster.primary.port)
    read_until_sent_ahead(client, cluster.standby)
    with replay_paused(cluster.standby):
        read(client)
        direct.query("UPDATE counter SET n = 2")
        assert rows_of(client.exchange(request_)) == [("2", str(cluster.primary.port))]


def test_a_read_after_a_write_through_greenpool_waits_for_the_standby(proxy, cluster, make_database, connect):
    instance, database = proxy(**STRICT, standby_wait_timeout=1000), make_database(COUNTER)
    reader, writer = connect(instance, database), connect(instance, database)
    for number in range(1, 4):
        read_until_sent_ahead(reader, cluster.standby)
        writer.query(f"UPDATE counter SET n = {number}")
        assert read(reader) == (number, cluster.standby.port)


def test_each_statement_of_a_transaction_sees_new_commits(proxy, cluster, make_database, connect):
    database = make_database(COUNTER)
    client = connect(proxy(**STRICT, standby_wait_timeout=1000), database)
    await_reads_from(client, cluster.standby)
    client.query("BEGIN")
    assert read(client)[0] == 0
    with replay_paused(cluster.standby):
        cluster.primary.psql("UPDATE counter SET n = 1", database)
        assert read(client) == (1, cluster.primary.port)
    client.query("COMMIT")


def test_a_write_that_has_not_committed_keeps_no_read_waiting(proxy, cluster, make_database, connect):
    database = make_database(COUNTER)
    client, direct = connect(proxy(**STRICT), database), connect(cluster.primary, database)
    await_reads_from(client, cluster.standby)
    direct.query("BEGIN; INSERT INTO other VALUES (1)")
    await_reads_from(client, cluster.standby)


def test_another_standby_is_tried_before_the_primary(proxy, make_cluster, connect):
    cluster = make_cluster(standbys=2)
    cluster.primary.psql(COUNTER)
    cluster.catch_up()
    client = connect(proxy(cluster, **STRICT, database_redirect_preference_list="postgres:1"))
    await_reads_from(client, cluster.servers[1])
    with replay_paused(cluster.servers[1]):
        cluster.primary.psql("UPDATE counter SET n = 1")
        assert read(client)[0] == 1
        await_reads_from(client, cluster.servers[2])
    await_reads_from(client, cluster.servers[1])


def test_with_no_primary_a_read_fails_rather_than_be_stale(proxy, make_cluster, connect):
    cluster = make_cluster()
    cluster.primary.psql(COUNTER)
    cluster.catch_up()
    client = connect(instance := proxy(cluster, **STRICT, failover_wait_timeout=1))
    await_reads_from(client, cluster.standby)
    cluster.primary.stop()
    assert sqlstates(client.exchange(messages.query(READ))) == ["57P03"]
    cluster.primary.start()
    wait_until(lambda: rows_of(client.exchange(messages.query(READ))) == [("0", str(cluster.standby.port))])
    assert "internal error" not in instance.log()


def test_if_the_primary_refuses_the_question_it_answers_and_the_log_says_why(proxy, make_cluster, connect):
    cluster = make_cluster()
    cluster.primary.psql(
        f"{COUNTER}; CREATE ROLE watcher LOGIN; REVOKE ALL ON FUNCTION pg_current_snapshot FROM public"
    )
    cluster.catch_up()
    client = connect(instance := proxy(cluster, **STRICT, sr_check_user="watcher"))
    assert {read(client) for _ in range(5)} == {(0, cluster.primary.port)}
    wait_until(lambda: "cannot be asked for its WAL position: permission denied" in instance.log())


def test_a_cancel_is_not_lost_with_a_reply_that_is_dropped(proxy, make_cluster, connect):
    cluster = make_cluster()
    cluster.primary.psql(COUNTER)
    cluster.catch_up()
    client = connect(proxy(cluster, **STRICT, read_only_function_list="pg_sleep,inet_server_port", worker_processes=1))
    client.query("SELECT pg_sleep(0) FROM counter")
    read_until_sent_ahead(client, cluster.standby)
    with stopped(backends(cluster.primary, "postgres", ASKER)):
        client.begin("SELECT pg_sleep(60) FROM counter")
        wait_until(lambda: any(backends(server, "postgres", "wait_event = 'PgSleep'") for server in cluster.servers))
        client.cancel()
        assert sqlstates(client.until()) == ["57014"]


@pytest.mark.parametrize("begin", ["", "BEGIN"])
def test_a_commit_seen_on_a_standby_is_not_missed_on_the_primary(proxy, make_cluster, connect, begin):
    cluster = make_cluster()
    cluster.primary.psql(COUNTER)
    cluster.catch_up()
    instance = proxy(cluster, **STRICT)
    client, impatient, writer = connect(instance), connect(instance), connect(cluster.primary)
    cluster.primary.configure(synchronous_standby_names="absent")
    wait_until(lambda: writer.value("SHOW synchronous_standby_names") == "absent")
    writer.begin("UPDATE counter SET n = 1")

    def sees_it_on_the_standby(each):
        each.query("ROLLBACK")
        each.query(begin)
        return read(each) == (1, cluster.standby.port)

    for each in (client, impatient):
        wait_until(partial(sees_it_on_the_standby, each))
        each.begin(f"/*NO LOAD BALANCE*/ {READ}")
    admin = connect(instance)
    wait_until(lambda: [row["state"] for row in admin.table("SHOW CLIENTS")].count("waiting") == 2)
    impatient.cancel()
    assert sqlstates(impatient.until()) == ["57014"]
    cluster.primary.configure(synchronous_standby_names="")
    assert rows_of(client.until()) == [("1", str(cluster.primary.port))]


def test_an_open_transaction_does_not_keep_a_session_from_the_primary(proxy, cluster, make_database, connect):
    database = make_database(COUNTER)
    client, direct = connect(proxy(**STRICT), database), connect(cluster.primary, database)
    direct.query("BEGIN; INSERT INTO other VALUES (1)")
    for number in range(1, 4):
        await_reads_from(client, cluster.standby)
        assert client.value("UPDATE counter SET n = n + 1 RETURNING n") == str(number)


def test_a_cancel_reaches_a_read_that_waits_for_its_standby(proxy, cluster, make_database, connect):
    database = make_database(COUNTER)
    client = connect(
        proxy(**STRICT, standby_wait_timeout=1000, read_only_function_list="pg_sleep,inet_server_port"), database
    )
    client.query("SELECT pg_sleep(0) FROM counter")
    await_reads_from(client, cluster.standby)
    with replay_paused(cluster.standby):
        cluster.primary.psql("UPDATE counter SET n = 1", database)
        client.begin("SELECT pg_sleep(60) FROM counter")
        wait_until(lambda: client.cancel() or client.has_input(0.05))
        assert sqlstates(client.until()) == ["57014"]


def test_a_long_read_that_was_sent_ahead_in_vain_is_cancelled_on_the_standby(proxy, cluster, make_database, connect):
    database = make_database(COUNTER)
    client = connect(proxy(**STRICT, read_only_function_list="pg_sleep,inet_server_port"), database)
    direct, slow_if_stale = connect(cluster.primary, database), "SELECT n, pg_sleep(600 * (n = {})::int) FROM counter"
    client.query(slow_if_stale.format(5))
    read_until_sent_ahead(client, cluster.standby)
    with replay_paused(cluster.standby):
        read(client)
        direct.query("UPDATE counter SET n = 1")
        assert client.query(slow_if_stale.format(0)) == [("1", "")]


def test_a_pipeline_that_ends_a_failed_transaction_does_not_read_stale(proxy, cluster, make_database, connect):
    database = make_database(COUNTER)
    instance = proxy(**STRICT, standby_wait_timeout=1000, read_only_function_list="pg_sleep,inet_server_port")
    client = connect(instance, database)
    client.query("SELECT pg_sleep(0) FROM counter")
    await_reads_from(client, cluster.standby)
    client.query("BEGIN; SET LOCAL statement_timeout = 20")
    assert sqlstates(client.exchange(messages.query("SELECT pg_sleep(60) FROM counter"))) == ["57014"]
    with replay_paused(cluster.standby):
        cluster.primary.psql("UPDATE counter SET n = 1", database)
        client.send(messages.parse("ROLLBACK"), messages.FLUSH)
        client.until("1")
        replies = client.exchange(messages.bind(), messages.execute(), messages.extended(READ), messages.SYNC)
    assert rows_of(replies) == [("1", str(cluster.primary.port))]


def test_reads_stay_on_a_standby_when_another_is_detached(proxy, make_cluster, connect):
    cluster = make_cluster(standbys=2)
    cluster.primary.psql(COUNTER)
    cluster.catch_up()
    instance = proxy(
        cluster, **STRICT, statement_level_load_balance=True, standby_wait_timeout=1000, worker_processes=1
    )
    client = connect(instance)
    for server in cluster.servers[1:]:
        await_reads_from(client, server)
    instance.command("detach", "2")
    await_reads_from(client, cluster.servers[1])
    for number in range(1, 30):
        client.query(f"UPDATE counter SET n = {number}")
        assert read(client) == (number, cluster.servers[1].port)
    assert "cannot be asked" not in instance.log()


@long
def test_an_idle_instance_asks_nothing_and_keeps_no_connection_for_it(proxy, cluster, make_database, connect):
    await_reads_from(connect(proxy(**STRICT), make_database(COUNTER)), cluster.standby)
    assert backends(cluster.primary, "postgres", ASKER)
    wait_until(lambda: not backends(cluster.primary, "postgres", ASKER))
