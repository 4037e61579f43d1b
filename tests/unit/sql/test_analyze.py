"""The facts of each kind of statement."""

import dataclasses
import threading

import greenlet
import pytest

from greenpool.sql.analyze import analyze, scan_unsure
from greenpool.sql.facts import Facts, Kind, Name
from greenpool.sql.parser import MAX_DEPTH

KINDS = {
    Kind.EMPTY: ["", " ; ;", "-- nothing"],
    Kind.READ: [
        *("SELECT abalance FROM pgbench_accounts WHERE aid = 1", "VALUES (1)", "TABLE t", "(SELECT 1) UNION SELECT 2"),
        *(
            "COPY t TO STDOUT",
            "COPY (SELECT 1) TO STDOUT",
            "SHOW port",
            "SELECT current_setting('port')",
            "SELECT now()",
        ),
        *("SELECT inet_server_port()", "SELECT set_config('a.b', '1', true)", "SELECT app.nextval()"),
    ],
    Kind.WRITE: [
        *("INSERT INTO t VALUES (1)", "UPDATE t SET a = 1", "DELETE FROM t", "TRUNCATE t", "COPY t FROM STDIN"),
        *("MERGE INTO t USING s ON true WHEN MATCHED THEN DELETE", "WITH d AS (DELETE FROM t) SELECT 1"),
        *("EXPLAIN ANALYZE DELETE FROM t", "COPY (DELETE FROM t RETURNING *) TO STDOUT", "COPY t FROM '/f'"),
    ],
    Kind.BEGIN: ["BEGIN", "START TRANSACTION READ ONLY"],
    Kind.COMMIT: ["COMMIT", "END"],
    Kind.ROLLBACK: ["ROLLBACK", "ABORT"],
    Kind.SET: ["SET a = 1", "RESET ALL", "SET ROLE x", "SET LOCAL a.b TO 1", "SET transaction_timeout = 1"],
    Kind.PREPARE: ["PREPARE p AS DELETE FROM t"],
    Kind.EXECUTE: ["EXECUTE p(1)", "EXPLAIN ANALYZE EXECUTE p"],
    Kind.DEALLOCATE: ["DEALLOCATE p", "DEALLOCATE ALL"],
    Kind.DISCARD: ["DISCARD PLANS"],
    Kind.DDL: [
        *("CREATE TABLE t ()", "SELECT 1 INTO t UNION SELECT 2", "GRANT ALL ON t TO x", "REFRESH MATERIALIZED VIEW v"),
        *("EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1", "ALTER SYSTEM SET a = 1", "CREATE VIEW v AS SELECT 1"),
    ],
    Kind.LOCAL: [
        *(
            "SELECT * FROM t FOR NO KEY UPDATE SKIP LOCKED",
            "SELECT (SELECT 1 FROM t FOR SHARE)",
            "LOCK t",
            "SAVEPOINT s",
        ),
        *("ROLLBACK TO s", "RELEASE s", "DECLARE c CURSOR FOR SELECT 1", "FETCH c", "MOVE c", "CLOSE c", "LISTEN x"),
        *("NOTIFY x", "VACUUM", "ANALYZE t", "CHECKPOINT", "EXPLAIN DELETE FROM t", "EXPLAIN ANALYZE SELECT 1"),
        *("SET TRANSACTION READ ONLY", "SET transaction_read_only = 0", "SET CONSTRAINTS ALL DEFERRED", "LOAD 'x'"),
        *("SHOW transaction_read_only", "SHOW In_Hot_Standby", "SELECT current_setting('transaction_read_only')"),
        *("SELECT pg_catalog.pg_is_in_recovery()", "SELECT pg_backend_pid()", "SELECT pg_current_wal_lsn()"),
        *("SELECT txid_current()", "SELECT pg_stat_get_numscans(1)", "SELECT lo_get(1)", "SELECT nextval('s')"),
        *("SELECT set_config('transaction_read_only', 'off', true)", "COPY t TO PROGRAM 'x'", "TABLE pg_temp.t"),
    ],
    Kind.OTHER: ["DO ''", "CALL p()", "COMMIT PREPARED 'x'", "PREPARE TRANSACTION 'x'"],
    Kind.ADMIN: ["SHOW pool_nodes", "PGPOOL SHOW ALL", "PAUSE"],
}


@pytest.mark.parametrize(("kind", "sql"), [(kind, sql) for kind, texts in KINDS.items() for sql in texts])
def test_kinds(kind, sql):
    facts = analyze(sql.encode())
    (statement,) = facts.statements
    assert (statement.kind, facts.unsure) == (kind, "")
    assert bool(statement.why) == (kind not in (Kind.READ, Kind.EMPTY, Kind.EXECUTE))
    assert facts.not_cacheable or kind is Kind.READ


def names(text):
    return {Name(*[None, *word.split(".")][-2:]) for word in text.split()}


@pytest.mark.parametrize(
    ("sql", "reads", "writes", "functions"),
    [
        ('SELECT s.f(g(1)) FROM db.s.A JOIN "B" ON true, h() x', "s.a B", "", "s.f g h"),
        ("WITH w AS (TABLE t) SELECT * FROM w, s.w", "t s.w", "", ""),
        ("WITH t AS (TABLE t) TABLE t", "t", "", ""),
        ("WITH a AS (TABLE b), b AS (TABLE a) TABLE b", "b", "", ""),
        ("WITH RECURSIVE a AS (TABLE b), b AS (TABLE a) TABLE b", "", "", ""),
        ("SELECT * FROM (WITH w AS (SELECT 1) TABLE w) x, w", "w", "", ""),
        ("(WITH w AS (SELECT 1) TABLE w) UNION TABLE w", "w", "", ""),
        ("WITH t AS (SELECT 1) INSERT INTO t TABLE t RETURNING f()", "", "t", "f"),
        ("SELECT * FROM t x FOR UPDATE OF x", "t", "", ""),
        ("UPDATE t SET a[f()] = (TABLE u) FROM v", "u v", "t", "f"),
        ("MERGE INTO t USING s ON f() WHEN NOT MATCHED THEN INSERT VALUES (g())", "s", "t", "f g"),
        ("COPY t FROM STDIN WHERE f()", "", "t", "f"),
        ("CREATE TEMP TABLE x AS WITH d AS (DELETE FROM t RETURNING f()) TABLE d", "", "t", "f"),
        ("EXPLAIN DELETE FROM t", "t", "", ""),
        ("PREPARE p AS DELETE FROM t WHERE f()", "", "", ""),
        ("CALL p(f()); EXECUTE q(g())", "", "", "p f g"),
        ("SELECT set_config('a', f(), true), app.set_config()", "", "", "f app.set_config"),
    ],
)
def test_names(sql, reads, writes, functions):
    facts = analyze(sql.encode())
    assert (facts.reads, facts.writes, facts.functions) == (names(reads), names(writes), names(functions))


def test_operators():
    facts = analyze(b"SELECT a <+> b, a OPERATOR(s.=) b, a BETWEEN 1 AND 2, a @@@ ALL (TABLE t) ORDER BY a USING <<<")
    assert facts.operators == names("<+> s.= @@@ <<< < <= > >=")


DESCRIBED_ELSEWHERE = {"statements", "reads", "writes", "operations", "functions", "operators", "uses"}
EFFECTS = {
    "SELECT a FROM t WHERE b = 'unknown'": {},
    "INSERT INTO t VALUES (1)": {},
    'SET "Work_Mem" = 1; SET TIME ZONE 1': {"sets": {"work_mem", "timezone"}},
    "SET LOCAL ROLE x": {"sets_locally": {"role"}},
    "SET SESSION AUTHORIZATION DEFAULT": {"sets": {"session_authorization", "role"}, "resets": True},
    "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY": {"sets": {"default_transaction_read_only"}},
    "RESET a.b": {"sets": {"a.b"}, "resets": True},
    "RESET ALL": {"resets": True, "resets_all": True},
    "DISCARD ALL": {"resets": True, "resets_all": True, "may_pin": True},
    "SELECT pg_catalog.set_config('search_path', '', false)": {"sets": {"search_path"}},
    "SELECT set_config('A.b'::text, $1, 't')": {"sets_locally": {"a.b"}},
    "SELECT set_config('a.b', '', $1)": {"sets": {"a.b"}, "sets_locally": {"a.b"}},
    "SELECT set_config(a, '', true) FROM t": {"sets_locally": {"*"}},
    "SELECT set_config('a.bc'::varchar(3), '', false)": {"sets": {"*"}, "computes_setting": True},
    "SELECT set_config($3, $4, true), set_config($1, $2, true)": {
        "setting_parameters": (1, 3),
        "parameters_set_locally": True,
    },
    "SELECT set_config($1, $2, false)": {"setting_parameters": (1,)},
    "UPDATE pg_settings SET setting = 1": {"sets": {"*"}},
    "DO $$ BEGIN SET a.b = 1; PERFORM set_config('C.d', '', false); UPDATE t SET e = 1; END $$": {
        "sets": {"a.b", "c.d"},
        **dict.fromkeys(("by_literal", "opaque", "may_pin"), True),
    },
    "SELECT pg_try_advisory_lock(1)": {"may_pin": True},
    "SELECT pg_advisory_unlock_all()": {"may_pin": True},
    "SELECT pg_advisory_xact_lock(1)": {"bound_to_transaction": True},
    "DECLARE c CURSOR WITH HOLD FOR SELECT 1": {"may_pin": True},
    "DECLARE c CURSOR FOR SELECT 1": {},
    "UNLISTEN *": {"may_pin": True},
    "DROP TABLE t": {"may_pin": True},
    "CREATE TEMP TABLE t (); SELECT 1 INTO pg_temp.u": {"may_pin": True, "only_temp_ddl": True},
    "CREATE TEMP TABLE t (); CREATE TABLE u ()": {"may_pin": True},
    "SELECT setseed(0)": {"pins_for_good": "setseed"},
    "SET seed = 0": {"pins_for_good": "setseed"},
    "SELECT lastval()": {"reads_sequence_state": True},
    "TABLE pg_prepared_statements": {"lists_prepared": True},
    "COPY t FROM STDIN": {"copies_in": True, "by_literal": True},
    "SELECT CURRENT_TIMESTAMP(0)": {"bound_to_transaction": True},
    "SELECT 'today'::date": {"bound_to_transaction": True},
    "SET TRANSACTION SNAPSHOT 'x'": {"bound_to_transaction": True},
    'DROP DATABASE "A"': {"frees_database": "A", "changes_logins": True},
    "ALTER DATABASE a RENAME TO b": {"frees_database": "a", "changes_logins": True, "may_pin": True},
    "ALTER DATABASE a SET TABLESPACE b": {"frees_database": "a", "changes_logins": True},
    "CREATE DATABASE a TEMPLATE 'b'": {"frees_database": "b", "by_literal": True},
    "CREATE DATABASE a": {"frees_database": "template1", "by_literal": True},
    "ALTER ROLE x NOLOGIN": {"changes_logins": True},
    " /*NO LOAD BALANCE*/ SELECT 1": {"hints": {"NO LOAD BALANCE"}, "leading_space": True, "leading_comment": True},
    "SELECT '/*NO LOAD BALANCE*/' /* other */": {},
}


@pytest.mark.parametrize("sql", EFFECTS)
def test_effects(sql):
    facts = analyze(sql.encode())
    fields = {field.name for field in dataclasses.fields(Facts)} - DESCRIBED_ELSEWHERE - {"not_cacheable"}
    assert {name: getattr(facts, name) for name in fields if getattr(facts, name)} == EFFECTS[sql]


@pytest.mark.parametrize(
    "sql",
    [
        *("SELECT 1; SELECT 2", "SHOW port", "COPY t TO STDOUT", "SELECT * FROM t TABLESAMPLE system (1)"),
        *("SELECT CURRENT_USER", "SELECT 'now'::date", "SELECT ('no' || 'w')::date", "SELECT 't'::regclass"),
        *("/*NO QUERY CACHE*/ SELECT 1", "SELECT set_config('a.b', '', true)"),
    ],
)
def test_reads_that_cannot_be_cached(sql):
    assert analyze(sql.encode()).not_cacheable


def test_an_ordinary_read_can_be_cached():
    assert not analyze(b"SELECT a::date, count(*) FROM t WHERE b = $1 AND c > '2024-01-01' GROUP BY 1").not_cacheable


def test_transaction_modes():
    text = b"BEGIN; BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; BEGIN READ ONLY READ WRITE; COMMIT AND CHAIN"
    assert [(each.isolation, each.read_only, each.chains) for each in analyze(text).statements] == [
        (None, None, False),
        ("repeatable read", True, False),
        (None, False, False),
        (None, None, True),
    ]


def test_names_and_counters_of_statements():
    text = b"""EXPLAIN EXECUTE a; CREATE TABLE t AS EXECUTE b; DEALLOCATE "C"; DEALLOCATE ALL; DISCARD TEMPORARY;
        SELECT 1 FOR UPDATE; UPDATE t SET a = 1"""
    assert [(each.name, each.counter) for each in analyze(text).statements] == [
        *(("a", "other"), ("b", "ddl"), ("C", "other"), (None, "other"), ("temp", "other")),
        *((None, "select"), (None, "update")),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_prepare_keeps_its_own_bytes(encoding):
    body = "SELECT 'é' AS x, 1 IN (" + "1, " * 1000 + "1)"
    own = f'PREPARE "as" (int) /* as */ AS {body}'
    facts = analyze(f"SELECT 'ééé' FROM café; /* c */ {own} -- d\n; SELECT 1".encode(encoding))
    assert (facts.statements[1].text, facts.statements[1].body) == (own.encode(encoding), body.encode(encoding))
    assert [name.name.encode("utf-8", "surrogateescape") for name in facts.reads] == ["café".encode(encoding)]
    assert facts.by_literal


def test_a_long_name_in_another_encoding_is_not_cut_wrongly():
    assert analyze(b"TABLE " + b"\xe9" * 40).unsure


def test_what_cannot_be_parsed_is_guessed_at():
    text = b"SET LOCAL app.a = 1; SELECT set_config('app.B', '', false); nonsense; DROP DATABASE IF EXISTS \"X\""
    for facts in (analyze(text), scan_unsure(b" " * 65_530 + text), analyze(b" " * (1 << 20) + text)):
        assert facts.unsure and facts.opaque and facts.may_pin and facts.not_cacheable
        assert (facts.sets, facts.frees_database) == ({"app.a", "app.b"}, "X")


def test_the_reason_quotes_no_text():
    assert "secret" not in analyze(b"ALTER ROLE x PASSWORD 'a' 'secret'").unsure


def test_large_ordinary_statements_are_understood():
    rows = analyze(b"INSERT INTO t VALUES " + b",".join(b"(%d, 'x')" % number for number in range(70_000)))
    assert (rows.unsure, rows.writes) == ("", names("t"))
    terms = analyze(b"SELECT 1 FROM t WHERE " + b" OR ".join([b"a = f(1)"] * 1500))
    assert (terms.unsure, terms.functions) == ("", names("f"))


def in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@pytest.mark.parametrize("run", [in_thread, lambda work: greenlet.greenlet(work).switch()], ids=["thread", "greenlet"])
@pytest.mark.parametrize(
    ("before", "after"),
    [("", "+1"), ("", "::a"), ("", " ISNULL"), ("", ",1 UNION SELECT 1"), ("NOT ", ""), ("f(", ")"), ("(SELECT ", ")")],
)
def test_no_depth_overflows_the_stack(run, before, after):
    reasons = []
    for depth in (1500, MAX_DEPTH // 2 - 5, MAX_DEPTH - 5, 55_000):
        text = f"SELECT {before * depth} 1 {after * depth}".encode()
        run(lambda text=text: reasons.append(analyze(text).unsure))
    assert len(reasons) == 4
    assert reasons[-1]
