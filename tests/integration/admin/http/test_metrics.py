import re

from tests.integration.cluster.helpers import MANAGED, await_synchronous
from tests.integration.runtime.helpers import settled
from tests.support import REPOSITORY, free_port, wait_until
from tests.support.marks import long
from tests.support.modes import SPREAD
from tests.support.observe import client_on, workers


def test_traffic_is_summed_over_workers_and_outlasts_an_online_restart(serve, make_database):
    database = make_database("CREATE TABLE t (n int)")
    web = serve(pool_mode="transaction", backend_weight0=0, read_your_writes="off", **SPREAD)
    pids = workers(settled(web.instance))
    for worker in pids:
        with client_on(web.instance, worker, pids, database) as client:
            for sql in ("SELECT * FROM t", "SELECT * FROM t", "INSERT INTO t SELECT 1 FROM pg_sleep(0.14)"):
                client.query(sql)
    assert web.instance.command("restart", "--online").returncode == 0

    assert web.metric("queries_total", database=database) == 6
    assert web.metric("node_statements_total", node="0", kind="insert") == 2
    assert web.metric("node_statements_total", node="1", kind="select") == 4
    assert web.metric("query_duration_seconds_count", database=database) == 6
    assert web.metric("query_duration_seconds_bucket", database=database, le="0.128") <= 4
    assert 0.28 <= web.metric("query_duration_seconds_sum", database=database) < 60
    assert web.metric("transaction_duration_seconds_count", database=database) == 6
    assert web.metric("transaction_duration_seconds_bucket", database=database, le="0.128") <= 4
    assert 0.28 <= web.metric("transaction_duration_seconds_sum", database=database) < 60
    assert (web.metric("node_primary", node="0"), web.metric("node_up")) == (1, 2)


def test_a_full_pool_shows_who_is_pinned_and_who_waits(serve, connect, database):
    web = serve(pool_mode="transaction", max_db_connections=1, backend_weight1=0)
    pinned, waiting = connect(web.instance, database), connect(web.instance, database)
    pinned.query("LISTEN news")
    waiting.begin("SELECT 1")
    wait_until(lambda: web.metric("pool_clients", database=database, state="waiting") == 1, "the wait to be counted")
    assert web.metric("pool_pinned_clients", database=database, user="postgres") == 1
    assert web.metric("pool_servers", database=database, state="active") == 1
    assert web.metric("pool_longest_wait_seconds", database=database) > 0
    pinned.query("UNLISTEN *")
    waiting.finish()
    waited = web.metric("wait_seconds_total", database=database)
    assert web.metric("wait_duration_seconds_sum", database=database) == waited > 0
    assert web.metric("wait_duration_seconds_count", database=database) >= 1


def test_listeners_are_counted(serve, connect, database):
    web = serve(pool_mode="transaction")
    for channels in ("LISTEN news", "LISTEN news; LISTEN alerts"):
        connect(web.instance, database).query(channels)
    names = "channels", "subscriptions", "queued_bytes", "longest_queue_bytes"
    assert [web.metric(f"listen_{name}", database=database) for name in names] == [2, 3, 0, 0]


def test_odd_names_stay_labels(serve, connect, cluster):
    name = 'a"} 1\n\\é'
    cluster.primary.psql('CREATE DATABASE "{}"'.format(name.replace('"', '""')))
    web = serve(backend_weight1=0)
    try:
        connect(web.instance, name).query("SELECT 1")
        assert web.metric("queries_total", database=name) == 1
    finally:
        cluster.primary.psql('DROP DATABASE "{}" WITH (FORCE)'.format(name.replace('"', '""')))


def test_the_manual_names_the_metrics_that_there_are(serve):
    member = {"hostname0": "127.0.0.1", "wd_port0": free_port(), "pgpool_port0": 9999, "wd_authkey": "key"}
    web = serve(
        files={"pgpool_node_id": "0"}, use_watchdog=True, wd_ipc_socket_dir=".", wd_heartbeat_deadtime=5, **member
    )
    wait_until(lambda: web.metric("watchdog_leader") == web.metric("watchdog_quorum") == 1, "the only member to lead")
    assert (web.metric("watchdog_members_alive"), web.metric("watchdog_holds_address")) == (1, 0)
    families = web.families()
    served = {family.name.removeprefix("greenpool_") + "_total" * (family.type == "counter") for family in families}
    manual = set(re.findall(r"`(\w+)`", (REPOSITORY / "docs/monitoring.md").read_text()))
    assert served <= manual


@long
def test_what_a_failover_would_lack_is_counted(serve, make_cluster):
    cluster = make_cluster(wal_level="logical")
    web = serve(cluster, **MANAGED)
    await_synchronous(web.instance, 1)
    assert (web.metric("lacks_synchronous_standby"), web.metric("slots_at_risk")) == (0, 0)
    cluster.primary.psql("SELECT pg_create_logical_replication_slot('feed', 'test_decoding')")
    wait_until(lambda: web.metric("slots_at_risk") == 1, "the slot to be counted")
    cluster.standby.kill()
    wait_until(lambda: web.metric("lacks_synchronous_standby") == 1, "the standby to be dropped")
