"""What is read from the body of a function."""

import pytest

from greenpool.sql.bodies import read_body
from greenpool.sql.facts import ANY_FUNCTION, ANY_RELATION, Name, Use


def plpgsql(statements, declarations=""):
    return read_body(f"DECLARE v int; r record; n text; {declarations} BEGIN {statements}; END".encode(), "plpgsql")


@pytest.mark.parametrize(
    "statements",
    [
        *("PERFORM f()", "v := f()", "v = f()", "SELECT f() INTO v", "RETURN f()", "RETURN QUERY SELECT f()"),
        *("IF f() THEN END IF", "IF false THEN ELSIF f() THEN END IF", "CASE f() WHEN 1 THEN END CASE"),
        *("WHILE f() LOOP END LOOP", "LOOP EXIT WHEN f(); END LOOP", "FOR i IN 1..f() LOOP END LOOP"),
        *("FOR r IN SELECT f() LOOP END LOOP", "FOREACH v IN ARRAY f() LOOP END LOOP", "ASSERT true, f()"),
        *("RAISE NOTICE '%', f()", "RAISE 'x' USING HINT = f()", "BEGIN EXCEPTION WHEN OTHERS THEN v := f(); END"),
        *("EXECUTE 'SELECT f()'", "EXECUTE 'SELECT $1' USING f()", "EXECUTE format('SELECT f(%L)', n)", "CALL f()"),
        *("DO 'BEGIN PERFORM f(); END'", "NEW.a := f()", 'PERFORM /* ( */ "f" ()'),
        *("OPEN $1 FOR SELECT f()", "v := DISTINCT f() FROM t", "DECLARE x position.id%TYPE := f(); BEGIN END"),
        "DECLARE c ALIAS FOR $1; d pg_catalog.refcursor; BEGIN OPEN c FOR TABLE t; OPEN d FOR SELECT f(); END",
        *("EXECUTE concat('SELECT f', '()')", "EXECUTE format('SELECT ' || 'f(%L)', n)"),
        "EXECUTE 'SELECT ' || CASE WHEN v > 0 THEN '1' ELSE 'f()' END",
    ],
)
def test_a_call_is_found_in_each_kind_of_statement(statements):
    body = plpgsql(statements)
    assert (Use("f", Name(None, "f")) in body.uses, body.facts.unreadable) == (True, "")


@pytest.mark.parametrize("statements", ["RAISE NOTICE 'set_config(''a.b'', 1, false)'", "NULL /* SET a.b = 1 */"])
def test_strings_and_comments_do_nothing(statements):
    body = plpgsql(statements)
    assert not (body.facts.sets or body.facts.unreadable or body.needs_primary)


@pytest.mark.parametrize(
    ("statements", "use"),
    [
        ("EXECUTE format('INSERT INTO %I VALUES (%L)', n, n)", ANY_RELATION),
        ("EXECUTE 'TABLE ' || quote_ident(n)", ANY_RELATION),
        ("EXECUTE format('SELECT %I()', n)", ANY_FUNCTION),
    ],
)
def test_a_quoted_name_may_be_any(statements, use):
    body = plpgsql(statements)
    assert (use in body.uses, body.facts.unreadable) == (True, "")


@pytest.mark.parametrize(
    "statements", ["EXECUTE n", "EXECUTE 'SELECT ' || n", "EXECUTE format('SELECT %s', n)", "not PL/pgSQL at all ("]
)
def test_what_cannot_be_read_says_so(statements):
    assert plpgsql(statements).facts.unreadable


@pytest.mark.parametrize(
    ("statements", "computed"),
    [
        ("PERFORM set_config('a.b', n, false)", False),
        ("PERFORM set_config(n, 'x', true)", False),
        ("PERFORM set_config(n, 'x', false)", True),
        ("EXECUTE format('SET a.%I = 1', n)", True),
    ],
)
def test_a_computed_setting_counts_if_it_lasts(statements, computed):
    assert plpgsql(statements).facts.computes_setting == computed
