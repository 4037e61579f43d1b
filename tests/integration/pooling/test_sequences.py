"""currval and lastval give a session its own values, whoever has used its connection since."""

import pytest

from tests.support import messages, wait_until
from tests.support.client import Client, checked, rows_of
from tests.support.differential import Conversation, q, synced
from tests.support.messages import extended, parse, run
from tests.support.modes import every_mode
from tests.support.observe import in_parallel

SETUP = """
CREATE TABLE parent (id serial PRIMARY KEY, who text);
CREATE TABLE child (id bigint GENERATED ALWAYS AS IDENTITY (START 100), parent int);
CREATE SEQUENCE counter;
CREATE TABLE touched (id serial, parent int);
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER t BEFORE INSERT ON touched FOR EACH ROW EXECUTE FUNCTION touch();
CREATE PROCEDURE commits() LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO parent DEFAULT VALUES; COMMIT; INSERT INTO parent DEFAULT VALUES; END $$;
CREATE FUNCTION add() RETURNS void LANGUAGE sql AS 'INSERT INTO parent DEFAULT VALUES';
"""
INSERT = "INSERT INTO parent DEFAULT VALUES"
B = q(INSERT, "b")
CONVERSATIONS = {
    "lastval and currval": Conversation(
        [
            *(INSERT, B, "SELECT lastval()", B, "SELECT pg_catalog.LASTVAL() AS id, currval('parent_id_seq')", B),
            *(synced(extended("SELECT CURRVAL($1)", "parent_id_seq")), B, synced(parse("SELECT lastval()", "s0"))),
            *(synced(run("s0")), f"{INSERT} RETURNING who", B, synced(run("s0")), q("SELECT lastval()", "b")),
            *("SELECT currval(pg_get_serial_sequence('parent', 'id'))", "SELECT currval('counter')"),
        ],
        SETUP,
        expect="'1'.*'1', '1'.*'6'.*'7'.*55000",
    ),
    "a parent and its children": Conversation(
        [
            *(INSERT, B, "INSERT INTO child (parent) VALUES (currval('parent_id_seq'))", B),
            *("INSERT INTO child (parent) VALUES (currval('parent_id_seq'))", B, "SELECT lastval()", "TABLE child"),
        ],
        SETUP,
        expect="'101'.*'100', '1'.*'101', '1'",
    ),
    "a child with a trigger, or that names its sequence": Conversation(
        [
            *(INSERT, B, "INSERT INTO touched (parent) VALUES (currval('parent_id_seq'))", B),
            *("INSERT INTO touched VALUES (nextval('counter'), currval('parent_id_seq'))", B, "TABLE touched"),
            "SELECT nextval('public.parent_id_seq'), currval('parent_id_seq')",
        ],
        SETUP,
        expect="'1', '1'.*'5', '5'",
    ),
    "other ways to draw": Conversation(
        [
            *("SELECT nextval('counter')", B, "SELECT currval('counter')", "SELECT add()", B, "SELECT lastval()"),
            *("INSERT INTO parent VALUES (50)", "SELECT nextval('counter')", B, "SELECT lastval(), currval('counter')"),
            *(INSERT, B, "BEGIN", INSERT, "SELECT lastval(), currval('parent_id_seq')", "COMMIT"),
        ],
        SETUP,
        expect="'7', '7'",
    ),
    "discarded": Conversation(
        [INSERT, B, "DISCARD SEQUENCES", "SELECT lastval()", INSERT, B, "DISCARD ALL", "SELECT lastval()"],
        SETUP,
        expect="55000.*55000",
    ),
    "a view keeps its call": Conversation(
        [INSERT, B, "CREATE MATERIALIZED VIEW v AS SELECT lastval() WITH NO DATA", "SELECT pg_get_viewdef('v')"],
        SETUP,
        expect=r"SELECT lastval\(\)",
    ),
}


@every_mode
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_conversation(same_as_postgres, name, mode):
    same_as_postgres(CONVERSATIONS[name], mode, default_pool_size=1 if mode.startswith("transaction") else None)


def test_session_mode_keeps_its_values_through_anothers_ddl(proxy, make_database, connect):
    instance, database = proxy(worker_processes=1, load_balance_mode=False), make_database(SETUP)
    with Client(instance, database) as earlier:
        earlier.query(INSERT)
    wait_until(lambda: idle_connections(instance, database), "its connection to be free")
    client = connect(instance, database)
    client.query(f"BEGIN; {INSERT}; COMMIT")
    connect(instance, database).query("CREATE TABLE more ()")
    assert client.value("SELECT lastval()") == "2"


def idle_connections(instance, database):
    with Client(instance) as admin:
        return sum(int(row["sv_idle"]) for row in admin.table("SHOW POOLS") if row["database"] == database)


@pytest.mark.parametrize("size", [2, 20])
def test_each_client_gets_its_own_id_under_load(shared_proxy, make_database, size):
    instance, database = shared_proxy(pool_mode="transaction", default_pool_size=size), make_database(SETUP)

    def insert(who):
        with Client(instance, database) as client:
            for _ in range(30):
                own = client.value(f"INSERT INTO parent (who) VALUES ('{who}') RETURNING id")
                assert client.value("SELECT lastval()") == own

    in_parallel(insert, range(8))


@pytest.mark.parametrize(
    "sql",
    ["CALL commits()", f"DO $$ BEGIN {INSERT}; COMMIT; END $$", "VACUUM parent", "REINDEX TABLE CONCURRENTLY parent"],
)
@pytest.mark.parametrize("name", ["", "s0"])
def test_a_statement_can_commit_after_another_client_has_drawn(shared_proxy, make_database, connect, sql, name):
    instance = shared_proxy(pool_mode="transaction", default_pool_size=1, load_balance_mode=False)
    database = make_database(SETUP)
    client, other = connect(instance, database), connect(instance, database)
    other.query(INSERT)
    checked(client.exchange(parse(sql, name), run(name), messages.SYNC))
    other.query(INSERT)
    checked(client.exchange(run(name), messages.SYNC))
    assert rows_of(other.exchange(messages.query("SELECT lastval() > 1"))) == [("t",)]
