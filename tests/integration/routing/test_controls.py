"""Pgpool's load-balancing parameters."""

import re

import pytest

from tests.support import messages, wait_until
from tests.support.client import Client
from tests.support.modes import PATIENT, ROLES, session_mode_when_long

PORT = "SELECT inet_server_port()"
SETUP = f"""{ROLES}
CREATE TABLE t AS SELECT 1 AS i;
CREATE FUNCTION steady() RETURNS int STABLE LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION fickle() RETURNS int VOLATILE LANGUAGE sql AS 'SELECT 1';
"""
# Of 100 fair draws, fewer than 20 or more than 80 go one way about once in four billion runs.
ABOUT_HALF = range(20, 81)


@pytest.fixture
def database(make_database):
    return make_database(SETUP)


@pytest.fixture
def balancer(proxy):
    def make(**parameters):
        return proxy(**{"backend_weight0": 0, "read_your_writes": "off", **parameters})

    return make


@pytest.fixture
def sessions_on_standby(where, database):
    def count(instance, sessions=100, **startup):
        nodes = []
        for _ in range(sessions):
            with Client(instance, **{"database": database, **startup}) as client:
                nodes.append(where(client, "SELECT current_setting('port')"))
        return nodes.count("standby")

    return count


@session_mode_when_long
def test_sessions_are_spread_by_weight_and_weights_change_on_reload(proxy, sessions_on_standby, pool_mode):
    instance = proxy(pool_mode=pool_mode, **PATIENT)
    assert sessions_on_standby(instance) in ABOUT_HALF
    instance.reload(backend_weight0=0)
    assert sessions_on_standby(instance, 20) == 20
    instance.reload(backend_weight0=1, backend_weight1=0)
    assert sessions_on_standby(instance, 20) == 0


def test_load_balance_mode_off(balancer, sessions_on_standby):
    assert sessions_on_standby(balancer(load_balance_mode=False), 10) == 0


def test_a_session_keeps_its_node_unless_balancing_is_by_statement(proxy, connect, where):
    instance = proxy(**PATIENT)
    client = connect(instance)
    assert len({where(client) for _ in range(40)}) == 1
    instance.reload(statement_level_load_balance=True)
    client = connect(instance)
    assert [where(client) for _ in range(100)].count("standby") in ABOUT_HALF


def test_function_lists_and_query_patterns(balancer, database, connect, where):
    instance = balancer()
    client = connect(instance, database)

    def nodes():
        return [where(client, f"{PORT}, {call}") for call in ("steady()", "fickle()", "'plain'")]

    assert nodes() == ["standby", "primary", "standby"]
    instance.reload(write_function_list="nextval,STEAD.*")
    assert nodes() == ["primary", "standby", "standby"]
    instance.reload(write_function_list=None, read_only_function_list="inet_server_port,fickle")
    assert nodes() == ["primary", "standby", "standby"]
    instance.reload(read_only_function_list=None, primary_routing_query_pattern_list=r"nothing;.*\'plain\'")
    assert nodes() == ["standby", "primary", "primary"]
    assert where(client, f"{PORT}, 'other'") == "standby"  # a pattern sees the literals


def test_redirect_lists(balancer, database, sessions_on_standby):
    instance = balancer(
        backend_weight0=1,
        user_redirect_preference_list="ann:standby,b.n:0",
        database_redirect_preference_list="postgres:primary",
        app_name_redirect_preference_list="report.*:1,reports:primary,half:standby(0.5)",
    )
    assert sessions_on_standby(instance, 15, user="ann") == 15
    assert sessions_on_standby(instance, 15, user="ben") == 0
    assert sessions_on_standby(instance, 15, user="ann", database="postgres") == 0
    assert sessions_on_standby(instance, 15, database="postgres", application_name="reports") == 15
    assert sessions_on_standby(instance, user="ben", application_name="half") in ABOUT_HALF


def test_disable_load_balance_on_write(balancer, database, connect, where):
    # Where a read goes after a transaction that wrote: inside it, outside any, and in the next.
    expected = {
        "off": ["primary", "standby", "standby"],
        "transaction": ["primary", "standby", "standby"],
        "dml_adaptive": ["primary", "standby", "standby"],
        "trans_transaction": ["primary", "standby", "primary"],
        "always": ["primary", "primary", "primary"],
    }
    instance, actual = balancer(), {}
    for mode in expected:
        instance.reload(disable_load_balance_on_write=mode)
        client = connect(instance, database)
        assert where(client) == "standby"
        client.query("BEGIN")
        actual[mode] = []
        for sql in ("UPDATE t SET i = i", "COMMIT", "BEGIN"):
            explained = client.query(f"PGPOOL EXPLAIN {sql}")[0][1]
            client.query(sql)
            actual[mode].append(where(client, f"{PORT} FROM t"))
        assert explained.startswith(actual[mode][-1])
    assert actual == expected


def test_comments(balancer, connect, where):
    client = connect(balancer())

    def nodes():
        return [where(client, comment + PORT) for comment in ("", "/* from a tool */ ", "/*NO LOAD BALANCE*/ ")]

    assert nodes() == ["standby", "primary", "primary"]
    client.query("PGPOOL SET allow_sql_comments = on")
    assert nodes() == ["standby", "standby", "primary"]


def test_statements_are_logged_and_noticed_with_their_node(balancer, database, connect):
    instance = balancer(log_per_node_statement=True, notice_per_node_statement=True)
    client = connect(instance, database)
    for node, sql in [(1, "SELECT i FROM t"), (0, "DELETE FROM t")] * 2:
        line = re.compile(f"DB node id: {node} .*statement: {sql}")
        logged = len(line.findall(instance.log()))
        notices = [reply.fields["M"] for reply in client.exchange(messages.query(sql)) if reply.kind == "N"]
        assert [bool(line.match(notice)) for notice in notices] == [True]
        wait_until(lambda line=line, logged=logged: len(line.findall(instance.log())) == logged + 1, "the log line")


def test_pool_nodes_counts_selects(balancer, database, connect):
    client = connect(balancer(), database)
    for sql in ["SELECT i FROM t"] * 5 + ["SELECT random()"] * 2 + ["UPDATE t SET i = i"]:
        client.query(sql)
    client.query("SELECT $1::int", 1)
    nodes = client.table("SHOW POOL_NODES")
    assert [(node["select_cnt"], node["load_balance_node"]) for node in nodes] == [("2", "false"), ("6", "true")]
