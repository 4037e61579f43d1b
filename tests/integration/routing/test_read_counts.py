"""Each read is counted once, on the node that answered it, and with the reason if that was the primary."""

from collections import Counter

import pytest

from tests.integration.admin.http.conftest import serve  # noqa: F401
from tests.support import messages as m
from tests.support import wait_until
from tests.support.client import checked

SETUP = "CREATE TABLE t AS SELECT 1 AS i"
TO_STANDBY = {"backend_weight0": 0, "read_your_writes": "off", "pool_mode": "transaction"}
READ, WRITE, LOCKING = "SELECT i FROM t", "UPDATE t SET i = 1", "SELECT i FROM t FOR UPDATE"


def counts(client):
    """By role and by reason."""
    return Counter({role or reason: int(reads) for _, role, reason, reads, *_ in client.query("SHOW POOL_READS")})


def pipeline(*statements):
    return b"".join(m.parse(sql) + m.bind() + m.execute() for sql in statements) + m.SYNC


def test_what_counts_as_a_read_and_under_which_reason(shared_proxy, make_database, connect, cluster):
    instance, database = shared_proxy(**TO_STANDBY), make_database(SETUP)
    fails_on_standby = f"SELECT 1 / (current_setting('port')::int - {cluster.standby.port})"
    cases = [
        ([READ, pipeline(READ), pipeline(READ, READ), "SHOW work_mem"], {"standby": 4}),
        (["BEGIN", READ, READ, "COMMIT"], {"standby": 2}),
        (["PREPARE p AS " + READ, "EXECUTE p"], {"standby": 1}),
        ([WRITE, pipeline(READ, WRITE), pipeline(WRITE, READ), "BEGIN", "COMMIT", "SET work_mem = 999", ""], {}),
        ([LOCKING, pipeline(READ, LOCKING), "SELECT random()"], {"statement": 3}),
        (["BEGIN", READ, WRITE, READ, "COMMIT"], {"standby": 1, "transaction": 1}),
        (["BEGIN", LOCKING, READ, "COMMIT"], {"statement": 1, "transaction": 1}),
        (["BEGIN ISOLATION LEVEL REPEATABLE READ", READ, "COMMIT"], {"transaction": 1}),
        (["SET default_transaction_isolation = 'repeatable read'", "BEGIN", READ, READ, "END"], {"isolation": 2}),
        (["SET default_transaction_isolation = 'serializable'", READ], {"isolation": 1}),
        (["CREATE TEMP TABLE scratch ()", READ], {"pinned": 1}),
        ([fails_on_standby, pipeline(fails_on_standby)], {"retried": 2}),
        (["BEGIN", fails_on_standby, "COMMIT"], {"retried": 1}),
    ]
    for requests, expected in cases:
        client = connect(instance, database)
        before = counts(client)
        for request in requests:
            checked(client.exchange(request if isinstance(request, bytes) else m.query(request)))
        primary = sum(expected.values()) - expected.get("standby", 0)
        assert counts(client) - before == +Counter(expected, primary=primary), requests


def test_reads_that_wait_for_a_connection_or_are_sent_together_count_once_each(proxy, make_database, connect):
    instance, database = proxy(**TO_STANDBY, default_pool_size=1), make_database(SETUP)
    clients = [connect(instance, database, application_name=f"client{number}") for number in range(4)]
    for sql in (READ, LOCKING):
        for client in clients:
            client.send(*[m.query(sql), pipeline(sql)] * 5)
        for client in clients:
            checked(client.until("Z", 10))
    found = counts(clients[0])
    assert found["standby"] + found["primary"] == 80
    assert found["primary"] == found["statement"] + found["follows_request"] >= 40


@pytest.mark.parametrize(
    ("parameters", "nodes", "reason"),
    [
        ({"load_balance_mode": False}, 2, "balancing_off"),
        ({"backend_weight1": 0}, 2, "read_node"),
        ({}, 1, "no_standby"),
    ],
)
def test_why_a_session_has_no_standby(proxy, connect, cluster, parameters, nodes, reason):
    client = connect(proxy(cluster.servers[:nodes], **parameters))
    for sql in ("SELECT 1", "BEGIN", "SELECT 1", "COMMIT"):
        client.query(sql)
    assert +counts(client) == {"primary": 2, reason: 2}


def test_show_the_metrics_and_the_page_agree_and_reads_cease_to_be_recent(serve, connect):  # noqa: F811
    web = serve(**TO_STANDBY, stats_period=1)
    client = connect(web.instance)
    for sql in ("SELECT 1", "SELECT 1", "SELECT 1", "SELECT random()"):
        client.query(sql)
    rows = client.query("SHOW POOL_READS")
    assert [row[:5] for row in rows] == [
        ("0", "primary", "", "1", "0.250"),
        ("1", "standby", "", "3", "0.750"),
        ("", "", "statement", "1", "0.250"),
    ]
    assert "PGPOOL EXPLAIN" in rows[2][-1]
    assert [web.metric("node_reads_total", node=node) for node in "01"] == [1, 3]
    assert [web.metric("primary_reads_total", reason=name) for name in ("statement", "pinned")] == [1, 0]
    reads = web.status()["reads"]
    assert [node["share"] for node in reads["nodes"]] == [0.25, 0.75]
    assert [(reason["name"], reason["reads"]) for reason in reads["reasons"]] == [("statement", 1)]
    wait_until(lambda: {row[5] for row in client.query("SHOW POOL_READS")} == {"0"}, "the reads to grow old")
