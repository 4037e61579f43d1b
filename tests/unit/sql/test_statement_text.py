"""A statement's text is shown without anything that a client put into it as a value."""

import random

import pytest

from greenpool.sql.analyze import analyze
from greenpool.sql.shape import Shaper
from greenpool.sql.statement_shape import MAX_SHOWN_BYTES
from greenpool.sql.statement_text import shape_of, without_literals
from tests.support.marks import seeds
from tests.unit.sql import texts


def shape(text):
    data = text.encode() if isinstance(text, str) else text
    return shape_of(data, analyze(data))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "select  T.a, count(*) from \"My T\" t where b=1 and c<>'x';",
            'SELECT t.a, count(*) FROM "My T" t WHERE b = ? AND c <> ?',
        ),
        (
            "SELECT a FROM t WHERE b IN (1, 2, 3) AND c = ANY($1::int[])",
            "SELECT a FROM t WHERE b IN (?) AND c = ANY (?::int[])",
        ),
        ("INSERT INTO t (a, b) VALUES (1, 'x'), (2, NULL)", "INSERT INTO t(a, b) VALUES (?)"),
        (
            "UPDATE t SET a = a + -5, b = a - 5, c = true WHERE d IS NOT NULL",
            "UPDATE t SET a = a + ?, b = a - ?, c = ? WHERE d IS NOT NULL",
        ),
        ("BEGIN; DELETE FROM t; COMMIT;", "BEGIN; DELETE FROM t; COMMIT"),
        ('SAVEPOINT "s140_x1"', "SAVEPOINT ?"),
        ("ROLLBACK TO SAVEPOINT sa_3", "ROLLBACK TO SAVEPOINT ?"),
        ("DEALLOCATE ALL", "DEALLOCATE ALL"),
        ("ALTER TABLE t SET (fillfactor = 70)", "ALTER TABLE t SET (fillfactor = ?)"),
        ('TABLE "naïve; ""x"""', 'TABLE "naïve; ""x"""'),
        ("-- ping", "(empty)"),
        ("SHOW POOLS", "(a command to greenpool)"),
        ("select from from", "SELECT (not parsed)"),
    ],
)
def test_how_statements_are_shown(text, shown):
    assert without_literals(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        *("SELECT 'secret'", "SELECT E'a\\'secret'", "SELECT $secret$ secret $secret$", "SELECT 'a'\n'secret'"),
        *("SELECT U&'secret'", "SELECT N'secret'", "SELECT 31337", "SELECT x'31337'", "SELECT 1.31337e3"),
        *("SELECT 1 /* secret */", "SELECT 1 -- secret", "/* /* a */ secret */ SELECT 1"),
        *("SELECT set_config('secret.a', 'secret', true)", "SELECT current_setting('secret' || 31337)"),
        *("ALTER ROLE a PASSWORD 'secret'", "ALTER ROLE a PASSWORD secret", 'CREATE USER a PASSWORD "secret"'),
        "CREATE USER MAPPING FOR a SERVER b OPTIONS (password 'secret')",
        "CREATE SUBSCRIPTION a CONNECTION 'password=secret' PUBLICATION b WITH (password = secret)",
        *("DO $$ BEGIN PERFORM secret(); END $$", "DO 'BEGIN NULL; END -- secret'"),
        "CREATE FUNCTION f() RETURNS text LANGUAGE sql AS 'SELECT secret'",
        "CREATE FUNCTION f() RETURNS text BEGIN ATOMIC SELECT 'secret'; END",
        *("SET app.token = secret", 'SET LOCAL app.token TO "secret", secret', "SELECT 1; SET a.b = secret; SELECT 2"),
        *("ALTER ROLE a SET app.token = secret", "ALTER SYSTEM SET a.b TO secret", 'SET TIME ZONE "secret"'),
        *(
            "PREPARE p AS SELECT 'secret'",
            "EXECUTE p('secret')",
            "NOTIFY a, 'secret'",
            "COMMENT ON TABLE t IS 'secret'",
        ),
        *("COPY t FROM PROGRAM 'secret'", "PREPARE TRANSACTION 'secret'", "PGPOOL SET a = secret"),
        *("SELECT 'O'Brien secret O'Neil'", "SELECT 'secret", "SELECT 1 /* secret", "secret", "secret words here"),
    ],
)
def test_no_value_is_kept(text):
    shown = without_literals(text).lower()
    assert "secret" not in shown
    assert "31337" not in shown


def test_an_id_is_the_same_everywhere_and_for_either_protocol():
    alike = (
        "TABLE t LIMIT 1",
        "table T limit $1;",
        " /* a */ TABLE t LIMIT '2'",
        "/*NO LOAD BALANCE*/TABLE t LIMIT -1",
    )
    assert {shape(text).id for text in alike} == {"6e7ad378eec7cf77"}
    assert shape("TABLE u LIMIT 1").id != shape(alike[0]).id


@pytest.mark.parametrize("columns", [400, 10_000])
def test_a_long_statement_keeps_both_ends_and_an_id_of_its_own(columns):
    one, other = (shape(f"SELECT {', '.join(f'é{n}' for n in range(columns))} FROM {table}") for table in "tu")
    assert one.id != other.id
    assert one.text.startswith("SELECT é0, é1")
    assert len(one.text.encode()) <= MAX_SHOWN_BYTES
    assert one.text.endswith("FROM t") or columns == 10_000


@pytest.mark.parametrize("seed", seeds(texts.ROUNDS))
def test_texts_that_share_a_decision_share_an_id(seed):
    """Or the id would depend on which of them a worker saw first."""
    rng, first, compared, key = random.Random(seed), {}, 0, Shaper(b"key").shape
    for text in sorted({texts.statement(rng) for _ in range(3000)}):
        facts = analyze(text)
        if not facts.unsure and not facts.by_literal:
            earlier, expected = first.setdefault(key(text), (text, shape_of(text, facts).id))
            assert shape_of(text, facts).id == expected, (text, earlier)
            compared += text != earlier
    assert compared > 50
