"""Every part of the protocol, compared message by message with PostgreSQL."""

import pytest

from tests.support.client import END
from tests.support.differential import Conversation, Step, flushed, q, synced
from tests.support.messages import (
    COPY_DONE,
    FLUSH,
    SYNC,
    bind,
    close_portal,
    close_statement,
    copy_data,
    copy_fail,
    describe_portal,
    describe_statement,
    execute,
    extended,
    function_call,
    message,
    parse,
    query,
    run,
)
from tests.support.modes import modes

TABLE = "CREATE TABLE t (i int PRIMARY KEY, s text); INSERT INTO t SELECT i, 'row ' || i FROM generate_series(1, 25) i"
COPY_IN = parse("COPY t FROM STDIN") + bind() + execute()
COUNT = "SELECT count(*) FROM t"
INT4_PLUS, INT4_DIVIDE = 177, 154  # the oids of two built-in functions
MOST_PARAMETERS = 65535

CONVERSATIONS = {
    "simple queries": Conversation(
        [
            "SELECT 1",
            "SELECT * FROM t ORDER BY i",
            "SELECT NULL, '', 'é', repeat('x', 300000)",
            "",
            " ; -- nothing",
            "SELECT",
            "SELECT 1; INSERT INTO t VALUES (100) RETURNING *; SELECT count(*) FROM t",
            "INSERT INTO t VALUES (101); SELECT 1 / 0",
            "SELEC 1",
            "SELECT 'never closed",
            q(b"SELECT '\xff'"),
            "SELECT 10 / (5 - i) FROM generate_series(1, 9) i",
            "INSERT INTO t VALUES (1)",
            "DO $$ BEGIN RAISE NOTICE 'one'; RAISE WARNING 'two' USING HINT = 'three'; END $$",
            Step(query("SELECT 1") + query("INSERT INTO t VALUES (102)") + query("nonsense") + query(COUNT), count=4),
        ],
        TABLE,
        expect="22012.*42601.*22021.*23505.*three.*'27'",
    ),
    "transactions": Conversation(
        [
            *("COMMIT", "BEGIN", "BEGIN", COUNT, "INSERT INTO t VALUES (100)", COUNT, "SAVEPOINT s", "SELECT 1 / 0"),
            *(COUNT, "ROLLBACK TO s", "COMMIT AND CHAIN", COUNT, "DELETE FROM t", "ROLLBACK AND CHAIN", "END", COUNT),
            *("BEGIN", "SELECT 1 / 0", "INSERT INTO t VALUES (101)", "COMMIT", "BEGIN", "COMMIT", "SAVEPOINT s"),
            *("BEGIN; INSERT INTO t VALUES (102)", COUNT, "COMMIT; BEGIN; SELECT 1", "ROLLBACK", COUNT),
            *("BEGIN READ ONLY", COUNT, "DELETE FROM t", "ROLLBACK"),
            *("BEGIN", "INSERT INTO t VALUES (103)", "PREPARE TRANSACTION 'two-phase'", COUNT),
            *("COMMIT PREPARED 'two-phase'", COUNT),
        ],
        TABLE,
        expect="25P01.*25001.*25P02.*25006.*COMMIT PREPARED.*'28'",
    ),
    "statements that take no snapshot": Conversation(
        [
            step
            for sql in (
                *("LOCK t", "LOCK TABLE t, pg_am IN ACCESS SHARE MODE", "SET CONSTRAINTS ALL DEFERRED", "NOTIFY n"),
                *("UNLISTEN *", "CHECKPOINT", "SHOW work_mem", "SET LOCAL search_path = public; LOCK public.t"),
            )
            for step in ("BEGIN READ WRITE", sql, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "COMMIT")
        ],
        TABLE,
        expect="LOCK TABLE.*CHECKPOINT",
    ),
    "pipelines that end a transaction which has written": Conversation(
        [
            step
            for ending in (
                synced(extended("UPDATE t SET s = 'b'"), extended("COMMIT")),
                synced(extended("INSERT INTO t VALUES (1)"), extended("COMMIT")),
                synced(extended("INSERT INTO t VALUES (1)"), SYNC, extended("COMMIT")),
                synced(extended("UPDATE t SET s = 'c'"), extended("COMMIT"), extended("BEGIN"), extended(COUNT)),
                Step(query("UPDATE t SET s = 'd'") + query("SELECT 1 / 0") + query("COMMIT"), count=3),
                Step(extended("UPDATE t SET s = 'e'") + query("COMMIT")),
                synced(COPY_IN, copy_data("50\tf\n"), COPY_DONE, extended("COMMIT")),
                synced(COPY_IN, copy_data("50\tg\n"), COPY_DONE, extended("COMMIT")),
            )
            for step in (
                "BEGIN",
                "UPDATE t SET s = 'a' WHERE i = 1",
                ending,
                "ROLLBACK",
                "SELECT min(s), max(s) FROM t",
            )
        ],
        TABLE,
        expect="23505.*23505.*ROLLBACK.*22012.*COPY 1.*23505",
    ),
    "extended queries": Conversation(
        [
            synced(),
            synced(extended("SELECT * FROM t WHERE i = $1", 3)),
            synced(extended("SELECT $1::text, $2::int", None, 5)),
            synced(parse("SELECT $1 + 1", types=[23]), bind("", [b"\0\0\0\7"], "", [1], [1]), execute()),
            synced(extended("")),
            synced(parse("UPDATE t SET s = $2 WHERE i = $1", "s0"), describe_statement("s0")),
            synced(run("s0", 1, "changed"), extended("SELECT s FROM t WHERE i = 1")),
            synced(run("s0", "too few"), run("s0", 2, "skipped")),
            synced(parse("SELECT 1; SELECT 2")),
            synced(describe_statement("missing")),
            synced(describe_portal("missing")),
            synced(execute("missing")),
            synced(bind("missing")),
            synced(close_statement("missing"), close_portal("missing"), close_statement("s0")),
            synced(run("s0", 1, "closed")),
        ],
        TABLE,
        expect="changed.*08P01.*42601.*26000.*34000",
    ),
    "replies come at each flush": Conversation(
        [
            flushed(parse("SELECT * FROM t ORDER BY i", "s0"), describe_statement("s0"), stops="T"),
            flushed(bind("s0", portal="p"), execute("p", 10), stops="s"),
            flushed(execute("p", 10), stops="s"),
            flushed(execute("p", 10), stops="C"),
            synced(),
            flushed(parse("SELECT 1 / (i - 15) FROM generate_series(1, 20) i"), stops="1"),
            flushed(bind(), execute("", 10), stops="s"),
            flushed(execute("", 10), stops="s"),
            synced(execute("", 10), extended("SELECT 'skipped'")),
            Step(FLUSH, count=0),
            Step(parse("SELECT 'in pieces'"), count=0),
            Step(bind()[:3], count=0),
            synced(bind()[3:], execute()),
        ],
        TABLE,
        expect="PortalSuspended.*row 25.*22012.*in pieces",
    ),
    "portals live until the transaction ends": Conversation(
        [
            "BEGIN",
            synced(parse("SELECT i FROM t ORDER BY i", "s0"), bind("s0", portal="p"), execute("p", 3)),
            synced(bind("s0", portal="other"), execute("other", 1), execute("p", 3)),
            "INSERT INTO t VALUES (0)",
            synced(describe_portal("p"), execute("p", 3), close_portal("other")),
            "FETCH 2 FROM p",
            "COMMIT",
            synced(execute("p", 3)),
        ],
        TABLE,
        expect="'11'.*34000",
    ),
    "a pipeline is one transaction": Conversation(
        [
            synced(
                extended("CREATE TEMP TABLE brief (i int) ON COMMIT DROP"),
                extended("SELECT set_config('DateStyle', 'German', false), set_config('application_name', 'x', false)"),
                extended("SELECT * FROM brief"),
            ),
            "SELECT date '2020-02-01', current_setting('application_name')",
            "SELECT * FROM brief",
            synced(extended("INSERT INTO t VALUES (100)"), extended("SELECT 1 / 0"), extended(COUNT)),
            synced(extended(COUNT), extended("INSERT INTO t VALUES (101)"), extended(COUNT)),
            synced(extended("BEGIN"), extended("DELETE FROM t"), SYNC, extended(COUNT), extended("ROLLBACK")),
            synced(extended("SELECT 1 / 0"), query("SELECT 'skipped'"), SYNC, extended(COUNT)),
            Step(extended("INSERT INTO t VALUES (102)") + query(COUNT)),
        ],
        TABLE,
        expect=r"01\.02\.2020.*42P01.*22012.*'25'.*'26'.*'27'",
    ),
    "deep pipelines": Conversation(
        [
            synced(*(extended("SELECT $1::int, repeat('x', 500)", n) for n in range(3000))),
            synced(*(part for n in range(500) for part in (extended("SELECT 7 / ($1::int % 7)", n), SYNC))),
            synced(*(extended(f"INSERT INTO t VALUES ({n})") for n in range(100, 1100))),
            COUNT,
        ],
        TABLE,
        expect="'2999'.*22012.*'1025'",
    ),
    "copy by simple query": Conversation(
        [
            "COPY t TO STDOUT",
            "COPY (SELECT 1 / (3 - i) FROM generate_series(1, 5) i) TO STDOUT (FORMAT binary)",
            Step(query("COPY t FROM STDIN"), "G"),
            Step(copy_data("100\tsplit ") + FLUSH + SYNC + copy_data("row\n") + COPY_DONE),
            Step(query("COPY t FROM STDIN") + copy_data("101\tx\n") + copy_fail("changed my mind")),
            Step(query("COPY t FROM STDIN") + copy_data("not a number\tx\n")),
            Step(copy_data("102\tafter the error\n") + COPY_DONE + query(COUNT)),
            Step(query("COPY t FROM STDIN; COPY t FROM STDIN; SELECT 'after'"), "G"),
            Step(copy_data("103\tx\n") + COPY_DONE, "G"),
            Step(copy_data("104\tx\n") + COPY_DONE),
            Step(query("COPY missing FROM STDIN") + copy_data("1\n") + COPY_DONE),
            "SELECT * FROM t WHERE i >= 100 ORDER BY i",
        ],
        TABLE,
        expect="changed my mind.*22P02.*42P01.*split row.*'104'",
    ),
    "copy by extended query": Conversation(
        [
            # The server ignores a Sync that it meets during the copy, so each pair of them has one ReadyForQuery.
            Step(COPY_IN + SYNC, "G"),
            synced(copy_data("100\tx\n"), FLUSH, COPY_DONE),
            Step(COPY_IN + SYNC + copy_data("101\tx\n") + FLUSH + COPY_DONE + SYNC),
            Step(COPY_IN + SYNC + copy_data("102\tx\n") + copy_fail("no") + SYNC),
            Step(COPY_IN + SYNC, "G"),
            Step(copy_data("not a number\tx\n"), "E"),
            synced(copy_data("103\tx\n"), COPY_DONE),
            synced(COPY_IN, copy_data("104\tx\n"), COPY_DONE, extended(COUNT)),
            # Here no copy begins, so both are answered.
            synced(extended("COPY missing FROM STDIN"), SYNC, copy_data("1\n"), COPY_DONE),
            synced(extended("COPY t TO STDOUT")),
        ],
        TABLE,
        expect="57014.*22P02.*'28'.*42P01.*CopyDone",
    ),
    "the most parameters that a bind can carry": Conversation(
        [
            synced(
                parse(f"SELECT cardinality(ARRAY[{','.join(f'${n + 1}::int' for n in range(MOST_PARAMETERS))}])"),
                run("", *range(MOST_PARAMETERS)),
            )
        ],
        expect="'65535'",
    ),
    "function calls": Conversation(
        [
            Step(function_call(INT4_PLUS, 40, 2)),
            Step(function_call(INT4_DIVIDE, 1, 0)),
            *("BEGIN", "SELECT 1", Step(function_call(INT4_PLUS, 1, 2)), Step(function_call(1)), "ROLLBACK"),
        ],
        expect="FunctionCallResponse.*42.*22012.*42883",
    ),
    "notifications reach an idle listener": Conversation(
        [
            "LISTEN news",
            q("NOTIFY news, 'first'", "b"),
            Step(b"", "A"),
            q("SELECT pg_notify('news', 'second')", "b"),
            Step(b"", "A"),
            "NOTIFY news, 'to myself'",
            "UNLISTEN news",
            q("NOTIFY news, 'unheard'", "b"),
        ],
        expect="Notification.*first.*second.*to myself",
    ),
    "a fatal error ends the session": Conversation(
        [
            "BEGIN",
            "INSERT INTO t VALUES (100)",
            Step(query("SELECT pg_terminate_backend(pg_backend_pid())"), END),
            COUNT,
        ],
        TABLE,
        expect="57P01.*'25'",
    ),
    "an unknown message ends the session": Conversation(["SELECT 1", Step(message("?"), END)], expect="08P01"),
}


@modes("session-standby", "transaction-standby", "transaction-tls")
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_replies_match_postgres(same_as_postgres, name, mode):
    same_as_postgres(CONVERSATIONS[name], mode)
