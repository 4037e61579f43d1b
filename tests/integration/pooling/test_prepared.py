"""Prepared statements belong to the client, whichever connection runs them."""

import pytest

from tests.support.client import checked, rows_of, sqlstates
from tests.support.differential import Conversation, leave, q, synced
from tests.support.messages import SYNC, bind, close_statement, describe_statement, execute, extended, parse, run
from tests.support.modes import every_mode

SETUP = """
CREATE TABLE t AS SELECT 1 AS i;
CREATE SCHEMA other; CREATE TABLE other.t AS SELECT 2 AS i;
"""

CONVERSATIONS = {
    "two clients use one name": Conversation(
        [
            synced(parse("SELECT 'of a'", "s0")),
            synced(parse("SELECT 'of b', $1::int", "s0"), who="b"),
            *[synced(run("s0")), synced(describe_statement("s0"), run("s0", 1), who="b")] * 3,
            synced(parse("SELECT 'again'", "s0")),
            synced(close_statement("s0"), parse("SELECT 'anew'", "s0"), run("s0")),
            synced(run("s0", 2), who="b"),
            leave("b"),
            synced(run("s0", 3), who="b"),
        ],
        expect="42P05.*anew.*26000",
    ),
    "described in a failed transaction": Conversation(
        [
            synced(parse("SELECT 1", "s0"), parse("DELETE FROM t WHERE i = $1", "s1")),
            "PREPARE s2 AS DELETE FROM t WHERE i = $1",
            *(q("DEALLOCATE ALL", "b"), "BEGIN", "SELECT 1 / 0", synced(describe_statement("s2"))),
            *(synced(describe_statement("s1")), synced(describe_statement("s0")), "ROLLBACK"),
        ],
        SETUP,
        expect="NoData.*25P02",
    ),
    "the unnamed statement": Conversation(
        [
            synced(parse("SELECT $1::int + 1")),
            synced(run("", 1)),
            synced(describe_statement(), run("", 2)),
            synced(parse("SELECT 'named'", "s0"), run("s0"), run("", 3)),
            "SELECT 'a query destroys it'",
            synced(run("", 4)),
            synced(extended("SET work_mem = '5MB'")),
            synced(run("")),
            synced(parse("nonsense")),
            synced(run("")),
        ],
        expect="'4'.*26000.*42601.*26000",
    ),
    "dropped by sql": Conversation(
        [
            synced(parse("SELECT 'first'", "pdo_stmt_00000001")),
            synced(parse("SELECT 'first'", "pdo_stmt_00000001"), who="b"),
            "DEALLOCATE pdo_stmt_00000001",
            "DEALLOCATE pdo_stmt_00000001",
            synced(parse("SELECT 'second'", "pdo_stmt_00000001"), run("pdo_stmt_00000001")),
            *["BEGIN", "DEALLOCATE ALL", synced(parse("SELECT 'third'", "s0"), run("s0")), "COMMIT"] * 2,
            synced(run("pdo_stmt_00000001")),
            synced(run("pdo_stmt_00000001"), who="b"),
            synced(extended("DEALLOCATE s0"), parse("SELECT 'fourth'", "s0"), run("s0")),
            "DISCARD ALL",
            synced(run("s0")),
        ],
        expect="26000.*second.*third.*26000.*first.*fourth.*26000",
    ),
    "preparing it again takes no snapshot": Conversation(
        ["PREPARE one AS SELECT 1", "BEGIN ISOLATION LEVEL SERIALIZABLE; EXECUTE one; COMMIT"], expect="COMMIT"
    ),
    "prepared by sql": Conversation(
        [
            "PREPARE s0 (int) AS SELECT $1 + i FROM t",
            *("EXECUTE s0 (1)", synced(run("s0", 2)), "PREPARE s0 AS SELECT 1", "EXECUTE s0"),
            *('PREPARE "Add" AS INSERT INTO t VALUES ($1); EXECUTE "Add" (5)', 'EXECUTE "Add" (6)', "EXECUTE s0 (0)"),
            *("BEGIN", "PREPARE s1 AS SELECT 'outlives a rollback'", "ROLLBACK", "EXECUTE s1"),
            *(synced(parse("SELECT 'by parse'", "s2")), "EXECUTE s2", "EXPLAIN (COSTS OFF) EXECUTE s2"),
            *(synced(extended("EXECUTE s2")), "CREATE TABLE made AS EXECUTE s2"),
            *("PREPARE s3 AS SELECT * FROM missing", "EXECUTE s3", "SELECT 1 / 0; DEALLOCATE s1", "EXECUTE s1"),
            *("DEALLOCATE s1; SELECT 1 / 0", "EXECUTE s1", "DEALLOCATE PREPARE ALL", "EXECUTE s0 (1)"),
        ],
        SETUP,
        expect="42P05.*outlives.*by parse.*42P01.*26000",
    ),
    "a skipped or failed parse prepares nothing": Conversation(
        [
            synced(parse("SELECT * FROM missing", "s0"), parse("SELECT 1", "s1")),
            *(synced(run("s0")), synced(run("s1"))),
            synced(parse("SELECT 'kept'", "s0"), extended("SELECT 1 / 0"), close_statement("s0"), SYNC, run("s0")),
            *("BEGIN", "SELECT 1 / 0", synced(parse("SELECT 'kept'", "s1")), synced(run("s0")), "ROLLBACK"),
            *(synced(run("s1")), synced(run("s0"))),
        ],
        expect="42P01.*26000.*26000.*kept.*25P02.*25P02.*26000.*kept",
    ),
    "one text under other settings and types": Conversation(
        [
            q("SET search_path = other; SET DateStyle = 'ISO, DMY'", "b"),
            *(synced(parse("SELECT i FROM t", "s0"), run("s0"), who=who) for who in "ab"),
            *(synced(parse("SELECT date '01/02/2020'", "s1"), run("s1"), who=who) for who in "ab"),
            synced(parse("SELECT $1", "s2", [23])),
            synced(parse("SELECT $1", "s2", [25]), who="b"),
            *(synced(run("s0"), run("s1"), run("s2", "07"), who=who) for who in "abab"),
            "SET search_path = other",
            synced(run("s0")),
        ],
        SETUP,
        expect="2020-01-02.*2020-02-01.*'7'.*'07'",
    ),
    "the table goes away": Conversation(
        [
            synced(parse("SELECT i FROM t", "s0"), run("s0")),
            "DROP TABLE t",
            synced(run("s0")),
            synced(parse("SELECT i FROM t", "s1")),
            "CREATE TABLE t AS SELECT 3 AS i",
            synced(run("s0")),
        ],
        SETUP,
        expect="42P01.*42P01.*'3'",
    ),
}


@every_mode
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_replies_match_postgres(same_as_postgres, name, mode):
    same_as_postgres(CONVERSATIONS[name], mode)


@pytest.fixture
def small_pool(shared_proxy):
    return shared_proxy(
        pool_mode="transaction", load_balance_mode=False, default_pool_size=1, max_prepared_statements=5
    )


def test_more_statements_than_a_connection_keeps(small_pool, database, connect):
    clients = {who: connect(small_pool, database) for who in "ab"}
    for who, client in clients.items():
        for n in range(20):
            checked(client.exchange(parse(f"SELECT '{who}{n}'", f"s{n}"), SYNC))
    for n in [*range(20), *range(20)]:
        for who, client in clients.items():
            assert rows_of(client.exchange(run(f"s{n}"), SYNC)) == [(f"{who}{n}",)]
    in_one_pipeline = clients["a"].exchange(*(run(f"s{n}") for n in range(20)), SYNC)
    assert rows_of(in_one_pipeline) == [(f"a{n}",) for n in range(20)]
    assert 0 < max(int(row["prepared_statements"]) for row in clients["b"].table("SHOW SERVERS")) <= 5
    assert clients["b"].value("SELECT count(*) FROM pg_prepared_statements") == "20"  # its own, as on PostgreSQL


def test_equal_statements_share_one_plan(small_pool, database, connect):
    for n in range(4):
        client = connect(small_pool, database)
        assert rows_of(client.exchange(parse("SELECT 'shared'", f"name{n}"), run(f"name{n}"), SYNC)) == [("shared",)]
    assert client.value("SELECT count(*) FROM pg_prepared_statements WHERE statement = 'SELECT ''shared'''") == "1"


@pytest.mark.parametrize("altered", ["through the proxy", "behind its back"])
def test_a_new_column_shows_in_new_statements_only(small_pool, cluster, make_database, connect, altered):
    database = make_database(SETUP)
    old, new = connect(small_pool, database), connect(small_pool, database)
    assert rows_of(old.exchange(parse("SELECT * FROM t", "s0"), run("s0"), SYNC)) == [("1",)]
    target = small_pool if altered == "through the proxy" else cluster.primary
    target.psql("ALTER TABLE t ADD COLUMN j int DEFAULT 2", database)

    assert rows_of(new.exchange(parse("SELECT * FROM t", "s0"), describe_statement("s0"), run("s0"), SYNC)) == [
        ("1", "2")
    ]
    for _ in range(2):
        # This client was told of one column, and has not asked again.
        replies = old.exchange(bind("s0"), execute(), SYNC)
        assert sqlstates(replies) == ["0A000"] or rows_of(replies) == [("1",)]
    assert rows_of(new.exchange(run("s0"), SYNC)) == [("1", "2")]


def test_a_known_statement_is_prepared_while_every_connection_is_held(proxy, database, connect):
    instance = proxy(pool_mode="transaction", load_balance_mode=False, default_pool_size=1, worker_processes=1)
    holder, other = connect(instance, database), connect(instance, database)
    checked(holder.exchange(parse("SELECT $1::int + 1", "mine"), SYNC))
    holder.query("BEGIN")
    assert [reply.kind for reply in other.exchange(parse("SELECT $1::int + 1", "theirs"), SYNC)] == ["1", "Z"]
    holder.query("DEALLOCATE ALL; COMMIT")
    assert rows_of(other.exchange(run("theirs", 1), SYNC)) == [("2",)]
