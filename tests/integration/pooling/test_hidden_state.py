"""State that a statement makes out of sight stays with its own client, and reaches no other."""

import pytest

from tests.support import messages, wait_until
from tests.support.client import Client, checked
from tests.support.marks import long, needs_extension
from tests.support.modes import ON_STANDBY, ROLES, both_pool_modes
from tests.support.observe import port_of, waiting_clients

SETUP = f"""{ROLES}
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC;
CREATE TABLE docs AS SELECT * FROM (VALUES ('1', 'one'), ('2', 'two')) t(tenant, body);
ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON docs USING (tenant = current_setting('app.tenant', true));
CREATE FUNCTION enter(t text) RETURNS bool LANGUAGE sql AS $$ SELECT set_config('app.tenant', t, false) IS NOT NULL $$;
CREATE FUNCTION harmless() RETURNS bool LANGUAGE sql AS 'SELECT true';
CREATE TABLE plain (t text);
CREATE VIEW shown AS SELECT true AS ok;
CREATE DOMAIN checked AS text CHECK (enter(VALUE));
CREATE TYPE tenant AS ENUM ('1');
CREATE FUNCTION of_tenant(tenant) RETURNS bool STABLE LANGUAGE sql AS 'SELECT enter($1::text)';
CREATE CAST (tenant AS bool) WITH FUNCTION of_tenant(tenant);
CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN EXECUTE format('SELECT %I(%L)', TG_ARGV[0], NEW.t); RETURN NEW; END $$;
CREATE TABLE fired (t text);
CREATE TRIGGER t AFTER INSERT ON fired FOR EACH ROW EXECUTE FUNCTION fire('enter');
CREATE TABLE users AS SELECT '1' AS t;
CREATE FUNCTION enter(u users) RETURNS bool STABLE LANGUAGE sql AS 'SELECT enter(u.t)';
CREATE FUNCTION buy(u users) RETURNS text LANGUAGE sql AS 'INSERT INTO plain VALUES (u.t) RETURNING t';
CREATE FUNCTION load(context jsonb) RETURNS bigint LANGUAGE sql AS
    $$ SELECT count(set_config(key, value, false)) FROM jsonb_each_text(context) $$;
CREATE FUNCTION put(k text, v text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('app.' || k, v, false) $$;
"""
DOCS = "SELECT body FROM docs"
ONE = [("one",)]


@pytest.fixture
def database(make_database):
    return make_database(SETUP)


@pytest.fixture
def pooled(shared_proxy):
    """Its clients have one connection between them."""
    return shared_proxy(pool_mode="transaction", default_pool_size=1, load_balance_mode=False)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT '1'::checked",
        "SELECT '1'::tenant::bool",
        "INSERT INTO fired VALUES ('1')",
        "SELECT u.enter FROM users u",
        "SELECT (u).enter FROM users u",
        "SELECT t.enter FROM unnest(ARRAY['1']) t",
        "PREPARE p(checked) AS SELECT $1; EXECUTE p('1')",
        """SELECT load('{"app.tenant": "1"}')""",
        "SELECT put('tenant', '1')",
        """SELECT set_config(key, value, false) FROM jsonb_each_text(('{"app' || '.tenant": "1"}')::jsonb)""",
        "DO $$ BEGIN EXECUTE reverse('1 = tnanet.ppa TES'); END $$",
    ],
)
def test_a_hidden_setting_stays_with_its_client(pooled, database, connect, sql):
    other = connect(pooled, database, "ann")
    with Client(pooled, database, "ann") as client:
        for part in [sql] if sql.startswith("DO") else sql.split("; "):
            client.query(part)
        assert (other.query(DOCS), client.query(DOCS)) == ([], ONE)
    assert connect(pooled, database, "ann").query(DOCS) == []


SETS = "SELECT set_config('app.tenant', $1, false)"
DEFINES = f"CREATE FUNCTION %s(text) RETURNS text LANGUAGE sql AS $$ {SETS} $$"


@pytest.mark.parametrize(
    "queries",
    [
        [f"PREPARE p(text) AS {SETS}", "BEGIN; EXECUTE p('1'); COMMIT"],
        ["PREPARE p AS SELECT enter($1::text); EXECUTE p('1')"],
        ["BEGIN READ WRITE", f"PREPARE p(bpchar) AS {SETS}", "COMMIT", "EXECUTE p('1')"],
        [f"{DEFINES % 'brief'}; SELECT brief('1'); DROP FUNCTION brief"],
        [DEFINES % "pg_temp.brief", "SELECT pg_temp.brief('1')", "DISCARD TEMP"],
    ],
)
def test_a_setting_follows_its_client_with_no_pin(pooled, make_database, connect, queries):
    database = make_database(SETUP)
    client, other = connect(pooled, database), connect(pooled, database)
    for sql in queries:
        client.query(sql)
    assert [each.value("SELECT current_setting('app.tenant', true)") for each in (other, client)] == [None, "1"]
    assert pins(pooled, database) == []


@pytest.mark.parametrize(
    ("ddl", "sql"),
    [
        (
            "CREATE FUNCTION pg_temp.f() RETURNS void LANGUAGE sql AS 'INSERT INTO plain VALUES (1)'",
            "SELECT pg_temp.f()",
        ),
        ("CREATE TEMP VIEW shown AS SELECT u.buy FROM users u", "TABLE shown"),
    ],
)
def test_a_write_by_temporary_code_voids_the_cache(shared_proxy, database, connect, ddl, sql):
    instance = shared_proxy(pool_mode="transaction", memory_cache_enabled=True)
    client, other = connect(instance, database), connect(instance, database)
    client.query(ddl)
    for count in "012":
        assert [other.value("SELECT count(*) FROM plain") for _ in range(2)] == [count, count]
        client.query(sql)


def test_a_setting_that_is_only_sometimes_made_costs_no_connection(pooled, database, connect):
    clients = connect(pooled, database), connect(pooled, database)
    body = "CASE WHEN current_setting('app.busy', true) = 'never' THEN set_config('app.busy', 'on', true) END"
    clients[0].query(f"CREATE FUNCTION guarded() RETURNS text LANGUAGE sql AS $$ SELECT {body} $$")
    assert len({client.query("SELECT pg_backend_pid(), guarded()")[0] for client in clients * 2}) == 1


@pytest.mark.parametrize("first_time", [True, False])
def test_a_parameters_type_runs_its_check(cluster, pooled, database, connect, first_time):
    oid = int(cluster.primary.psql("SELECT 'checked'::regtype::oid", database))
    request = messages.parse("SELECT $1", types=[oid]), messages.run("", "1"), messages.SYNC
    if not first_time:
        checked(connect(pooled, database, "ann").exchange(*request))
    client, other = connect(pooled, database, "ann"), connect(pooled, database, "ann")
    checked(client.exchange(*request))
    assert (other.query(DOCS), client.query(DOCS)) == ([], ONE)


def test_an_event_trigger_is_followed(pooled, database, connect):
    client, other = connect(pooled, database), connect(pooled, database)
    client.query("CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM enter(''1''); END'")
    client.query("CREATE EVENT TRIGGER t ON ddl_command_end EXECUTE FUNCTION on_ddl()")
    client.query("CREATE TABLE made ()")
    assert [each.value("SELECT current_setting('app.tenant', true)") for each in (other, client)] == [None, "1"]


@pytest.mark.parametrize(
    ("sql", "change"),
    [
        ("SELECT harmless()", "CREATE OR REPLACE FUNCTION harmless() RETURNS bool LANGUAGE sql RETURN enter('1')"),
        ("SELECT harmless()", "CREATE FUNCTION ann.harmless() RETURNS bool LANGUAGE sql RETURN enter('1')"),
        ("SELECT ok FROM shown", "CREATE OR REPLACE VIEW shown AS SELECT enter('1') AS ok"),
        ("INSERT INTO plain VALUES ('1')", "ALTER TABLE plain ADD CHECK (enter(t)) NOT VALID"),
        (
            "INSERT INTO plain VALUES ('1')",
            "CREATE TRIGGER t AFTER INSERT ON plain FOR EACH ROW EXECUTE FUNCTION fire('enter')",
        ),
    ],
)
def test_code_that_was_changed_directly_leaks_nothing_even_at_once(cluster, pooled, database, connect, sql, change):
    direct = connect(cluster.primary, database)
    direct.query("CREATE SCHEMA AUTHORIZATION ann")
    other = connect(pooled, database, "ann")
    with Client(pooled, database, "ann") as client:
        other.query(DOCS)
        client.query(sql)
        direct.query(change)
        client.query(sql)
    assert other.query(DOCS) == []


def test_a_replaced_function_leaks_nothing_to_a_client_that_waits(cluster, pooled, database, connect):
    direct, client, other = connect(cluster.primary, database), *(connect(pooled, database, "ann") for _ in "12")
    for each in (client, other):
        each.query(f"SELECT harmless(), ({DOCS})")
    direct.query("CREATE OR REPLACE FUNCTION harmless() RETURNS bool LANGUAGE sql RETURN enter('1')")
    client.query("BEGIN")
    assert client.query(f"SELECT harmless(), ({DOCS})") == [("t", "one")]
    other.begin(f"SELECT count(*) FROM ({DOCS}) d")
    wait_until(lambda: waiting_clients(connect(pooled)), "the other client to wait")
    client.query("COMMIT")
    assert other.finish() == [("0",)]


def test_a_write_by_field_notation_is_not_cached(shared_proxy, database, connect):
    client = connect(shared_proxy(pool_mode="transaction", memory_cache_enabled=True), database)
    for count in "123":
        client.query("SELECT u.buy FROM users u")
        assert client.value("SELECT count(*) FROM plain") == count


@pytest.mark.parametrize("before", ["", "BEGIN", "BEGIN ISOLATION LEVEL SERIALIZABLE"])
def test_a_setting_that_was_never_made_reads_as_null(pooled, database, connect, before):
    connect(pooled, database).query("BEGIN; SET LOCAL app.tenant = '1'; COMMIT")
    client = connect(pooled, database)
    client.query(before)
    seen = client.query("SELECT current_setting('app.tenant', true), current_setting('transaction_isolation')")
    assert seen == [(None, "serializable" if "SERIALIZABLE" in before else "read committed")]
    assert client.status == ("T" if before else "I")


@both_pool_modes
@pytest.mark.parametrize("leaves", ["at once", "between transactions", "in a transaction", "after DISCARD ALL"])
def test_a_dblink_connection_ends_with_its_client(cluster, shared_proxy, make_database, connect, pool_mode, leaves):
    database = make_database("CREATE EXTENSION dblink")
    instance = shared_proxy(pool_mode=pool_mode, default_pool_size=1, load_balance_mode=False)
    with Client(instance, database) as client:
        if leaves in ("at once", "in a transaction"):
            client.query("BEGIN")
        pid = client.value("SELECT pg_backend_pid()")
        client.query(f"SELECT dblink_connect('link', 'host=127.0.0.1 port={cluster.primary.port} user=postgres')")
        if leaves != "at once":
            assert client.value("SELECT dblink_get_connections()") == "{link}"
        if leaves == "after DISCARD ALL":
            client.query("DISCARD ALL")
    await_departure(instance, database, connect)
    other = connect(instance, database)
    assert other.value("SELECT dblink_get_connections()") is None
    assert other.value("SELECT pg_backend_pid()") != pid


def await_departure(instance, database, connect):
    admin = connect(instance)
    wait_until(lambda: not [row for row in admin.table("SHOW CLIENTS") if row["database"] == database], "it to leave")


REMEMBER = "CREATE FUNCTION remember(v int) RETURNS int IMMUTABLE LANGUAGE plpython3u AS 'return GD.setdefault(0, v)'"


@needs_extension("plpython3u")
@both_pool_modes
def test_a_languages_globals_end_with_their_client(shared_proxy, make_database, connect, pool_mode):
    database = make_database(f"CREATE EXTENSION plpython3u; {REMEMBER}")
    instance = shared_proxy(pool_mode=pool_mode, default_pool_size=1, load_balance_mode=False)
    with Client(instance, database) as client:
        assert [client.value(f"SELECT remember({value})") for value in (1, 2)] == ["1", "1"]
    with Client(instance, database) as client:
        client.query("DO LANGUAGE plpython3u 'GD.setdefault(0, 3)'")
        assert client.value("SELECT remember(4)") == "3"
    assert connect(instance, database).value("SELECT remember(5)") == "5"


@needs_extension("plpython3u")
def test_a_language_can_be_declared_stateless(shared_proxy, make_database, connect):
    database = make_database(f"CREATE EXTENSION plpython3u; {REMEMBER}")
    instance = shared_proxy(pool_mode="transaction", stateless_extensions="PLPython3u")
    connect(instance, database).query("SELECT remember(1)")
    assert pins(instance, database) == []


def pins(instance, database):
    with Client(instance) as admin:
        return [row["pin"] for row in admin.table("SHOW CLIENTS") if row["database"] == database and row["pin"]]


HARMLESS = {
    "pgcrypto": ("bytea", "digest('a', 'sha256')", "hmac(v, v, 'sha1') IS NOT NULL"),
    "uuid-ossp": ("uuid", "uuid_generate_v4()", "v <> uuid_nil()"),
    "pg_trgm": ("text", "'word'", "v % 'word' AND similarity(v, 'ward') > 0"),
    "postgis": ("geometry(Point, 4326)", "ST_SetSRID(ST_MakePoint(1, 2), 4326)", "v && v AND ST_DWithin(v, v, 1)"),
    "vector": ("vector(2)", "'[1,2]'", "v <-> '[1,1]' < 2"),
    "hstore": ("hstore", "'a=>1'", "v -> 'a' = '1' AND exist(v, 'a')"),
    "citext": ("citext", "'A'", "v = 'a' AND v LIKE 'a%'"),
}


@pytest.mark.parametrize(  # Debian 12 has no pgvector
    "name", [pytest.param(name, marks=[needs_extension(name), *[long] * (name == "vector")]) for name in HARMLESS]
)
def test_a_harmless_extension_costs_nothing(cluster, shared_proxy, make_database, connect, name):
    kind, value, condition = HARMLESS[name]
    database = make_database(f'CREATE EXTENSION "{name}"; CREATE TABLE t (v {kind}); INSERT INTO t VALUES ({value})')
    instance = shared_proxy(pool_mode="transaction", default_pool_size=1, worker_processes=1, **ON_STANDBY)
    client, other = connect(instance, database), connect(instance, database)
    read = f"SELECT inet_server_port() FROM t WHERE {condition}"
    wait_until(lambda: port_of(client, read) == cluster.standby.port, "the standby to answer")
    write = f"INSERT INTO t VALUES ({value}) RETURNING pg_backend_pid()"
    assert client.value(write) == other.value(write)
    for sql in (read, write):
        assert client.query(f"PGPOOL EXPLAIN {sql}")[2][:2] == ("pins", "no")
