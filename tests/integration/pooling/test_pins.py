"""What cannot be replayed keeps a client on its connection, for just as long as it lasts."""

import pytest

from tests.support import wait_until
from tests.support.client import END, kinds, rows_of, sqlstates
from tests.support.differential import Conversation, q, synced
from tests.support.messages import SYNC, extended, parse, query, run
from tests.support.modes import every_mode
from tests.support.observe import waiting_clients

SETUP = """
CREATE TABLE t AS SELECT 'permanent' AS s; CREATE SEQUENCE counter;
CREATE FUNCTION make_temp() RETURNS void LANGUAGE plpgsql AS $$ BEGIN CREATE TEMP TABLE scratch (); END $$;
CREATE FUNCTION take_lock() RETURNS void LANGUAGE sql AS $$ SELECT pg_advisory_lock(1) $$;
"""
LEFTOVERS = (
    "SELECT (SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema()) + (SELECT count(*) FROM pg_locks "
    "WHERE locktype = 'advisory' AND pid = pg_backend_pid()) + (SELECT count(*) FROM pg_listening_channels()) "
    "+ (SELECT count(*) FROM pg_cursors WHERE is_holdable)"
)
# A word of the reason that SHOW CLIENTS gives, what makes the pin, and what ends it.
PINS = [
    ("lock", "SELECT pg_advisory_lock(1)", "SELECT pg_advisory_unlock(1)"),
    ("lock", "SELECT take_lock()", "SELECT pg_advisory_unlock_all()"),
    ("listen", "LISTEN news", "UNLISTEN news"),
    ("temp", "CREATE TEMP TABLE scratch ()", "DROP TABLE scratch"),
    ("temp", "SELECT make_temp()", "DISCARD TEMP"),
    ("temp", "CREATE TABLE pg_temp.scratch ()", "DISCARD ALL"),
    ("cursor", "DECLARE held CURSOR WITH HOLD FOR SELECT 1", "CLOSE held"),
]

CONVERSATIONS = {
    "advisory locks": Conversation(
        [
            *("SELECT pg_advisory_lock(1)", "SELECT pg_advisory_lock(1)", "SELECT pg_advisory_unlock(1)"),
            *(q("SELECT pg_try_advisory_xact_lock(1)", "b"), "SELECT pg_advisory_unlock(1)"),
            *(q("SELECT pg_try_advisory_xact_lock(1)", "b"), "SELECT pg_advisory_unlock(1)"),
            *("BEGIN", "SELECT pg_advisory_lock(2)", "SELECT 1 / 0", "ROLLBACK"),  # such a lock outlives a rollback
            *(q("SELECT pg_try_advisory_xact_lock(2)", "b"), "SELECT pg_advisory_unlock(2)"),
        ],
        expect="'f'.*don't own a lock.*22012.*'f'.*'t'",
    ),
    "temporary objects": Conversation(
        [
            *("SELECT * FROM t", "CREATE TEMP TABLE t AS SELECT 'temporary' AS s", "SELECT * FROM t"),
            *(q("SELECT * FROM t", "b"), synced(parse("SELECT * FROM t", "s0"), run("s0")), "SELECT * FROM public.t"),
            *("BEGIN", "DROP TABLE t", "ROLLBACK", "SELECT * FROM t", "DROP TABLE t", "SELECT * FROM t"),
            *(synced(run("s0")), "SELECT 1 AS n INTO TEMP made", "SELECT * FROM made", "DISCARD TEMP"),
            *("CREATE FUNCTION pg_temp.f() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 4'", "SELECT pg_temp.f()"),
            *("DISCARD ALL", "SET search_path = pg_temp, public", "CREATE TABLE implied ()", "SELECT * FROM implied"),
            q("SELECT * FROM implied", "b"),
        ],
        SETUP,
        expect="temporary.*permanent.*'4'.*42P01",
    ),
    "held cursors": Conversation(
        [
            *("BEGIN", "DECLARE held CURSOR WITH HOLD FOR SELECT generate_series(1, 9)", "FETCH 2 held", "COMMIT"),
            *("FETCH 2 held", q("FETCH 2 held", "b"), synced(extended("FETCH 2 held")), "CLOSE held", "FETCH 2 held"),
        ],
        expect="'4'.*34000.*'6'.*34000",
    ),
    "currval in the transaction that called nextval": Conversation(
        [
            "BEGIN",
            "SELECT nextval('counter')",
            q("SELECT nextval('counter')", "b"),
            "SELECT currval('counter'), lastval()",
            "END",
        ],
        SETUP,
        expect="'1', '1'",
    ),
}


@every_mode
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_replies_match_postgres(same_as_postgres, name, mode):
    same_as_postgres(CONVERSATIONS[name], mode)


@pytest.fixture
def pool(shared_proxy):
    """A pinned client does not count against the pool's size, so only max_db_connections makes the other wait."""
    return shared_proxy(pool_mode="transaction", default_pool_size=1, max_db_connections=1, load_balance_mode=False)


@pytest.fixture
def pair(pool, make_database, connect):
    """Two clients of one connection."""
    database = make_database(SETUP)
    return connect(pool, database, application_name=database), connect(pool, database)


def pin_of(admin, client):
    name = client.startup["application_name"]
    (row,) = (row for row in admin.table("SHOW CLIENTS") if row["application_name"] == name)
    return (row["pin"] or "").lower()


@pytest.mark.parametrize("ending", ["released", "disconnected"])
@pytest.mark.parametrize(("reason", "make", "release"), PINS, ids=[make for _, make, _ in PINS])
def test_a_pin_is_named_and_ends(pool, pair, connect, reason, make, release, ending):
    admin, (pinned, other) = connect(pool), pair
    pinned.query(make)
    other.begin(LEFTOVERS)
    wait_until(lambda: waiting_clients(admin), "the other client to wait")
    assert reason in pin_of(admin, pinned)
    assert pinned.value(LEFTOVERS) == "1"
    if ending == "released":
        pinned.query(release)
        wait_until(lambda: not pin_of(admin, pinned), "the pin to end")
    else:
        pinned.vanish()
    assert other.finish() == [("0",)]


def test_what_ends_with_its_transaction_pins_nothing(pair):
    client, other = pair
    for sql in (
        "SELECT pg_advisory_xact_lock(1)",
        "BEGIN; CREATE TEMP TABLE scratch () ON COMMIT DROP; COMMIT",
        "BEGIN; CREATE TEMP TABLE scratch (); LISTEN news; ROLLBACK",
        "BEGIN; DECLARE c CURSOR FOR SELECT 1; COMMIT",
    ):
        client.query(sql)
        assert other.value(LEFTOVERS) == "0", sql


def test_a_pinned_session_ends_with_its_connection(pair, cluster):
    pinned, other = pair
    pid = pinned.value("CREATE TEMP TABLE scratch (); SELECT pg_backend_pid()")
    cluster.primary.psql(f"SELECT pg_terminate_backend({pid})")
    assert kinds(pinned.until()) == "E" + END
    assert other.value(LEFTOVERS) == "0"


@pytest.mark.parametrize("function", ["currval('counter')", "lastval()"])
@pytest.mark.parametrize("advance", ["SELECT nextval('counter')", "INSERT INTO numbered DEFAULT VALUES RETURNING n"])
def test_sequence_values_are_ones_own_or_an_error(pair, function, advance):
    client, other = pair
    client.query("CREATE TABLE numbered (n int DEFAULT nextval('counter'))")
    for _ in range(3):  # again, now that the statements are known ones
        own = client.value(advance)
        other.query(advance)
        replies = client.exchange(query(f"SELECT {function}"))
        assert sqlstates(replies) == ["55000"] or rows_of(replies) == [(own,)]


def test_sequence_values_stay_hidden_behind_ddl_and_a_failed_pipeline(pair):
    client, other = pair
    other.query("CREATE TABLE numbered AS SELECT 1 AS i")
    other.query("DISCARD ALL")
    other.query("ALTER TABLE numbered ADD n serial")
    assert client.error("SELECT lastval()") == "55000"
    last = extended("SELECT lastval()")
    for _ in range(2):  # again, now that the statements are known ones
        other.query("SELECT nextval('counter')")
        client.send(extended("SELECT 1 / 0"), last, SYNC, last, SYNC)
        assert sqlstates(client.until(count=2)) == ["22012", "55000"]


@pytest.mark.parametrize(
    ("before", "lead"),
    [("BEGIN", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"), ("BEGIN; SELECT 1 / 0", "ROLLBACK")],
)
def test_sequence_values_are_hidden_from_the_right_place_in_a_query(pair, before, lead):
    client, other = pair
    for sql, replies in (("SELECT lastval()", "CTEZ"), ("SELECT nextval('counter'); SELECT lastval()", "CTDCTDCZ")):
        other.query("SELECT nextval('counter')")
        client.exchange(query(before))
        assert kinds(client.exchange(query(f"{lead}; {sql}"))) == replies
        client.query("ROLLBACK")


def test_a_setting_made_through_a_temporary_object_stays_with_its_client(pair):
    client, other = pair
    for sql in ("CREATE TEMP VIEW v AS SELECT set_config('work_mem', '9MB', false)", "TABLE v", "DROP VIEW v"):
        client.query(sql)
    assert [each.value("SHOW work_mem") for each in (other, client)] == ["4MB", "9MB"]
