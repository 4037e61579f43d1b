"""What the catalog says about a statement, asked of a real server."""

import json
import mmap
from pathlib import Path
from types import SimpleNamespace

import pytest

from greenpool.catalog import graph
from greenpool.catalog.dependencies import Scope
from greenpool.catalog.relation_cache import Catalog
from greenpool.ipc.memory import RELCACHE_BYTES
from greenpool.sql.analyze import analyze
from greenpool.sql.facts import Name, Use
from tests.support.client import Client
from tests.support.marks import needs_postgres
from tests.unit.catalog.test_lookups import DATABASE, SCOPE, settings


class Session(Client):
    lookups = rows = 0

    def run(self, sql, parameters):
        self.lookups += 1
        rows = self.query(sql, *parameters)
        self.rows += len(rows)
        return [[None if cell is None else cell.encode() for cell in row] for row in rows]

    def dependencies(self, sql, scope=SCOPE):
        facts = analyze(sql if isinstance(sql, bytes) else sql.encode())
        assert not facts.unsure
        return Catalog(None, settings()).fetch(scope, facts, 1, self.run)

    def names(self, oids):
        return {self.value(f"SELECT {oid}::regclass") for oid in oids}


@pytest.fixture(scope="module")
def schema(cluster):
    with Client(cluster.primary) as admin:
        admin.query(f"CREATE DATABASE {DATABASE}")
        admin.query("CREATE ROLE catalog_guest LOGIN")
        with Client(cluster.primary, DATABASE) as owner:
            owner.query(Path(__file__).with_name("catalog_schema.sql").read_text("utf-8"))
        cluster.catch_up()
        yield
        admin.query(f"DROP DATABASE {DATABASE} WITH (FORCE)")
        admin.query("DROP ROLE catalog_guest")


@pytest.fixture
def session(cluster, schema):
    with Session(cluster.primary, DATABASE) as client:
        yield client


FLAGS = (
    *("primary_only", "unlogged_only", "volatile", "reads_unknown", "writes_unknown", "opaque", "may_change_catalog"),
    *("may_pin", "settings", "uses_sequences", "bound_to_transaction", "not_cacheable", "reads_sequence_state"),
    *("missing", "computes_setting", "pins_for_good"),
)
WRITER = "volatile primary_only not_cacheable"
ANYTHING = f"{WRITER} reads_unknown writes_unknown opaque may_pin may_change_catalog uses_sequences"
CASES = {
    "SELECT a + 1 FROM plain WHERE a = 1": "",
    "SELECT count(*), lower(name), date_trunc('day', made) FROM customers JOIN orders USING (id) GROUP BY 2, 3": "",
    "SELECT * FROM keyed WHERE email = 'a' AND email LIKE 'b'": "",
    r'SELECT * FROM "Odd ""name"", {x}\", café, v_nested, frozen, events': "",
    "SELECT j.run, j.system, j.ticket FROM (SELECT 1 AS run, 2 AS system, 3 AS ticket) j": "",
    "SELECT twice(1), forever(1), uuid('x')": "",
    "UPDATE customers SET name = 'x'": "",
    "DELETE FROM customers": "",
    "INSERT INTO plain VALUES (1)": "",
    "INSERT INTO keyed DEFAULT VALUES": "volatile not_cacheable",
    "INSERT INTO orders DEFAULT VALUES": "uses_sequences",
    "UPDATE orders SET id = DEFAULT": "uses_sequences",
    "INSERT INTO tickets DEFAULT VALUES": "uses_sequences volatile primary_only not_cacheable",
    "SELECT * FROM scratch": "primary_only unlogged_only",
    "SELECT * FROM v_scratch": "primary_only unlogged_only",
    "SELECT * FROM parent": "primary_only unlogged_only",
    "SELECT * FROM scratch, counter": "primary_only not_cacheable",
    "SELECT * FROM pg_class": "primary_only not_cacheable",
    "SELECT * FROM information_schema.tables": "primary_only not_cacheable",
    "SELECT * FROM v_catalog": "primary_only not_cacheable",
    "SELECT * FROM v_locks": "primary_only not_cacheable",
    "SELECT * FROM v_read_only": "primary_only not_cacheable",
    "SELECT * FROM v_random": "volatile not_cacheable",
    "SELECT * FROM v_next": "volatile primary_only uses_sequences not_cacheable",
    "SELECT * FROM v_now": "bound_to_transaction not_cacheable",
    "SELECT * FROM v_date": "bound_to_transaction not_cacheable",
    "SELECT * FROM v_late_now": "bound_to_transaction not_cacheable",
    "SELECT * FROM v_user": "not_cacheable",
    "SELECT * FROM v_advisory": "volatile primary_only may_pin not_cacheable",
    "SELECT * FROM v_sets": "volatile opaque settings not_cacheable",
    "SELECT * FROM guarded": "not_cacheable",
    "SELECT current_setting('port'), inet_server_port()": "not_cacheable",
    "SELECT lies()": "not_cacheable",
    "SELECT count_scratch()": "not_cacheable primary_only unlogged_only",
    "SELECT bump()": WRITER,
    "SELECT * FROM v_bump": WRITER,
    "SELECT noisy_sum(1)": WRITER,
    "SELECT 1 <+> 2": WRITER,
    "SELECT * FROM v_operator": WRITER,
    "SELECT login()": "volatile opaque settings not_cacheable",
    "DO $$ BEGIN IF (true) THEN PERFORM login(); END IF; END $$": "volatile opaque settings not_cacheable",
    "SELECT make_temp()": f"{WRITER} opaque may_pin",
    "SELECT migrate()": f"{WRITER} may_change_catalog opaque may_pin uses_sequences writes_unknown",
    "SELECT run('x')": f"{ANYTHING} computes_setting",
    "SELECT compiled('a.b', '', false)": "volatile opaque computes_setting not_cacheable",
    "SELECT last_id()": "volatile primary_only reads_sequence_state not_cacheable",
    "SELECT overloaded(1)": "volatile not_cacheable",
    "SELECT with_default()": "volatile not_cacheable",
    "UPDATE touched SET at = NULL": "volatile bound_to_transaction not_cacheable",
    "INSERT INTO audited VALUES (1)": "",
    "DELETE FROM audited": f"{WRITER} uses_sequences",
    "INSERT INTO remembered_1 VALUES (1)": "volatile primary_only opaque may_pin settings not_cacheable",
    "SELECT nowhere() FROM nothing": "missing uses_sequences",
}


def flags_of(dependencies):
    return {flag for flag in FLAGS if getattr(dependencies, flag)}


@pytest.mark.parametrize("sql", CASES)
def test_what_a_statement_reaches(session, sql):
    assert flags_of(session.dependencies(sql)) == set(CASES[sql].split())


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("SELECT * FROM v_nested", "plain customers"),
        ("SELECT * FROM events", "events"),
        ("SELECT * FROM events_1", "events"),
        ("SELECT * FROM guarded", "guarded tenants"),
        ("SELECT * FROM frozen", "frozen"),
        ("SELECT count_scratch()", "plain scratch"),
    ],
)
def test_tables_read(session, sql, tables):
    dependencies = session.dependencies(sql)
    assert (session.names(dependencies.reads), dependencies.writes) == (set(tables.split()), frozenset())


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("INSERT INTO customers DEFAULT VALUES", "customers"),
        ("UPDATE customers SET id = 2", "customers"),
        ("DELETE FROM customers", "customers orders items"),
        ("TRUNCATE customers CASCADE", "customers orders items notes"),
        ("COPY events_1 FROM STDIN", "events"),
        ("DELETE FROM parent", "parent child"),
        ("UPDATE v_plain SET a = 1", "plain"),
        ("SELECT * FROM v_operator", "plain"),
        ("DELETE FROM audited", "audited audit"),
        ("INSERT INTO ruled VALUES (1)", "ruled audit"),
        ("WITH gone AS (DELETE FROM plain RETURNING a) SELECT * FROM gone, tenants", "plain"),
    ],
)
def test_tables_written(session, sql, tables):
    dependencies = session.dependencies(sql)
    assert (session.names(dependencies.writes), dependencies.writes_unknown) == (set(tables.split()), False)


def test_names_come_with_their_schemas(session):
    dependencies = session.dependencies("SELECT random(), login() FROM v_scratch, v_sets")
    assert dependencies.settings == {"app.tenant", "app.seen"}
    assert {Name("pg_catalog", "random"), Name("public", "set_tenant")} <= dependencies.volatile
    assert dependencies.functions - dependencies.volatile == {Name("public", "login")}
    assert (
        dependencies.relations
        == dependencies.views_or_unlogged
        == {Name("public", n) for n in ("v_scratch", "v_sets", "scratch")}
    )


@needs_postgres(14)
def test_a_body_in_the_standards_form_is_read(session):
    session.query("BEGIN; CREATE FUNCTION one() RETURNS int IMMUTABLE RETURN 1")
    session.query("CREATE FUNCTION atomic_login() RETURNS text STABLE BEGIN ATOMIC SELECT login(); END")
    assert flags_of(session.dependencies("SELECT one()")) == set()
    assert session.dependencies("SELECT atomic_login()").settings == {"app.tenant"}


def test_a_volatile_function_of_an_extension_that_is_vouched_for_may_write(session):
    session.query("BEGIN; CREATE EXTENSION dblink")
    vouching = SimpleNamespace(**{**vars(settings()), "stateless_extensions": ["dblink"]})
    dependencies = Catalog(None, vouching).fetch(SCOPE, analyze(b"SELECT dblink_exec('')"), 1, session.run)
    assert (dependencies.writes_unknown, dependencies.pins_for_good) == (True, "")


def test_names_follow_search_path_and_role(session):
    def found(scope=SCOPE):
        return {name.schema for name in session.dependencies("TABLE plain", scope).relations}

    assert found() == {"public"}
    assert found(SCOPE._replace(search_path=None)) == {"public", "app", "hidden"}
    session.query("SET search_path = hidden, app, public")
    assert found() == {"hidden"}
    session.query("SET ROLE catalog_guest")
    assert found() == {"app"}
    session.query("SET search_path = ''")
    assert session.dependencies("TABLE plain").missing == (Name(None, "plain"),)


@pytest.mark.parametrize("search_path", ["", None])
def test_temporary_objects_are_not_seen(session, search_path):
    scope = SCOPE._replace(search_path=search_path)
    before = session.dependencies("SELECT * FROM parent, tenants", scope)
    session.query("CREATE TEMP TABLE tenants (); CREATE TEMP TABLE mine () INHERITS (parent)")
    assert session.dependencies("SELECT * FROM parent, tenants", scope) == before
    assert session.dependencies("TABLE mine", scope).missing
    session.query("DISCARD TEMP")


EVERYTHING = "; ".join(sql for sql in CASES if sql.isascii())


def test_a_guest_on_a_standby_gets_the_same_answer(cluster, session):
    with Session(cluster.standby, DATABASE, "catalog_guest") as guest:
        assert flags_of(guest.dependencies(EVERYTHING)) == flags_of(session.dependencies(EVERYTHING))
        assert guest.dependencies(EVERYTHING).writes == session.dependencies(EVERYTHING).writes


def test_no_setting_or_search_path_changes_the_answer(session):
    expected = session.dependencies(EVERYTHING)
    session.query("BEGIN; CREATE SCHEMA trap")
    # Shadow every type, catalog and function that the query names, and every operator on the types that it uses.
    session.query(
        """DO $$ DECLARE r record; BEGIN
        FOR r IN SELECT unnest('{text,name,oid,bool,int4}'::text[]) AS name LOOP
            EXECUTE format('CREATE TYPE trap.%I AS (x pg_catalog.int4)', r.name);
        END LOOP;
        FOR r IN SELECT relname FROM pg_class WHERE relnamespace = 11 AND relkind = 'r' AND relname <> 'pg_class' LOOP
            EXECUTE format('CREATE TABLE trap.%I ()', r.relname);
        END LOOP;
        FOR r IN SELECT o.* FROM pg_operator o, pg_type t
                 WHERE o.oid < 16384 AND t.oid = oprleft AND typname IN ('text', 'name', 'oid', 'char', 'int4')
                     AND oprname IN ('=', '<>', '>=', '~', '!~', '&') LOOP
            EXECUTE format('CREATE FUNCTION trap.f%s(%s, %s) RETURNS %s LANGUAGE plpgsql AS %L', r.oid,
                r.oprleft::regtype, r.oprright::regtype, r.oprresult::regtype, 'BEGIN RAISE ''trapped''; END');
            EXECUTE format('CREATE OPERATOR trap.%s (function = trap.f%s, leftarg = %s, rightarg = %s)', r.oprname,
                r.oid, r.oprleft::regtype, r.oprright::regtype);
        END LOOP;
        END $$"""
    )
    session.query(
        "SET search_path = trap, pg_catalog, public; SET standard_conforming_strings = off; SET array_nulls = off;"
        "SET bytea_output = escape; SET client_encoding = LATIN1; SET quote_all_identifiers = on"
    )
    dependencies = session.dependencies(EVERYTHING)
    assert (dependencies.reads, dependencies.writes, dependencies.settings) == (
        expected.reads,
        expected.writes,
        expected.settings,
    )


def test_a_name_is_read_in_the_clients_encoding(session):
    session.query("SET client_encoding = LATIN1")
    dependencies = session.dependencies(
        "SELECT twice(1) FROM café".encode("latin-1")
    )  # the body has a character that Latin-1 lacks
    assert (dependencies.missing, dependencies.relations) == ((), {Name("public", "café")})


def test_the_plan_is_too_cheap_for_jit(session):
    wanted = [graph.Root(Use("r", Name(None, f"t{number}")), False) for number in range(500)]
    plan = session.value(f"EXPLAIN (FORMAT JSON) {graph.QUERY}", *graph.parameters(wanted, b"{}"))
    assert json.loads(plan)[0]["Plan"]["Total Cost"] < float(session.value("SHOW jit_above_cost")) / 2


@pytest.mark.parametrize("sql", ["UPDATE events_2 SET day = 11", "UPDATE events SET day = 1", "TABLE events"])
def test_the_answer_does_not_grow_with_the_partitions(session, sql):
    session.query("BEGIN")
    session.dependencies(sql)
    few, session.rows = session.rows, 0
    for day in range(20, 70):
        session.query(f"CREATE TABLE events_{day} PARTITION OF events FOR VALUES FROM ({day}) TO ({day + 1})")
    session.dependencies(sql)
    assert session.rows == few


def test_an_answer_that_is_cut_short_assumes_the_worst(session, monkeypatch):
    monkeypatch.setattr(graph, "MAX_ROWS", 3)
    assert {"primary_only", "writes_unknown", "opaque", "not_cacheable"} <= flags_of(
        session.dependencies("TABLE events")
    )


PLAIN = analyze(b"SELECT a FROM plain WHERE a = 1")


def test_facts_are_kept_by_name_for_every_worker(session):
    memory = mmap.mmap(-1, RELCACHE_BYTES)
    one, other = Catalog(memory, settings()), Catalog(memory, settings())
    assert one.known(SCOPE, PLAIN, 1) is None
    dependencies = one.fetch(SCOPE, PLAIN, 1, session.run)
    one.fetch(SCOPE, analyze(b"TABLE scratch"), 1, session.run)
    assert other.known(SCOPE, PLAIN, 1) == dependencies
    assert other.known(SCOPE, analyze(b"SELECT * FROM scratch, plain"), 1).unlogged_only
    assert other.known(SCOPE, PLAIN, 2) is None
    for field in Scope._fields:
        assert other.known(SCOPE._replace(**{field: "another"}), PLAIN, 1) is None
    assert Catalog(memory, settings(shared=False)).known(SCOPE, PLAIN, 1) is None


def test_a_name_stays_missing_until_the_catalog_changes(session):
    catalog, facts = Catalog(None, settings()), analyze(b"TABLE newcomer")
    assert catalog.fetch(SCOPE, facts, 1, session.run).missing
    session.query("BEGIN; CREATE TABLE newcomer ()")
    assert catalog.known(SCOPE, facts, 1).missing
    assert catalog.fetch(SCOPE, facts, 2, session.run).reads


def test_facts_expire(session):
    clock = SimpleNamespace(now=5)
    catalog = Catalog(mmap.mmap(-1, RELCACHE_BYTES), settings(expire=2), lambda: clock.now)
    assert catalog.fetch(SCOPE, PLAIN, 1, session.run).expires == 2_000_000_005
    clock.now = 2_000_000_004
    assert catalog.known(SCOPE, PLAIN, 1).expires == 2_000_000_005
    clock.now += 1
    assert catalog.known(SCOPE, PLAIN, 1) is None


def test_a_process_keeps_the_names_that_it_used_last(session):
    catalog = Catalog(None, settings(shared=False, size=2))
    plain, tenants, notes = (analyze(b"TABLE " + name) for name in (b"plain", b"tenants", b"notes"))
    for facts in (plain, tenants, plain, notes):
        catalog.fetch(SCOPE, facts, 1, session.run)
    assert session.lookups == 3
    assert [catalog.known(SCOPE, facts, 1) is not None for facts in (plain, tenants, notes)] == [True, False, True]
