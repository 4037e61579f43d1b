"""With no weight on the primary, it gets exactly the statements that only it can answer."""

import pytest

from tests.support import wait_until
from tests.support.client import rows_of
from tests.support.differential import Conversation, q, synced
from tests.support.messages import SYNC, extended, parse, run
from tests.support.modes import both_pool_modes

SETUP = """
CREATE TABLE t AS SELECT 1 AS i; CREATE UNLOGGED TABLE loose AS SELECT 1 AS i; CREATE SEQUENCE s;
CREATE TABLE "Loose" AS SELECT 1 AS i;
CREATE SCHEMA other; CREATE UNLOGGED TABLE other.t AS SELECT 1 AS i;
CREATE FUNCTION steady() RETURNS int STABLE LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION fickle() RETURNS int VOLATILE LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION other.steady() RETURNS int VOLATILE LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION writes() RETURNS int LANGUAGE sql AS 'INSERT INTO t VALUES (2) RETURNING i';
CREATE FUNCTION lies() RETURNS bigint STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN nextval('s'); END $$;
CREATE VIEW plain AS SELECT * FROM t; CREATE VIEW over_loose AS SELECT * FROM loose;
CREATE VIEW over_fickle AS SELECT fickle(); CREATE VIEW deeper AS SELECT * FROM over_fickle;
CREATE VIEW over_sequence AS SELECT last_value FROM s; CREATE VIEW over_writes AS SELECT writes();
CREATE TABLE orders (tenant text, n int); INSERT INTO orders VALUES ('7', 1), ('8', 10);
ALTER TABLE orders ENABLE ROW LEVEL SECURITY; GRANT ALL ON orders TO md5_users;
CREATE POLICY own ON orders USING (tenant = current_setting('app.tenant', true));
"""
PORT = "SELECT inet_server_port()"
DESTINATIONS = {
    PORT: "standby",
    "SELECT current_setting('port')": "standby",
    "SHOW port": "standby",
    f"\n  {PORT} FROM t;": "standby",
    f"{PORT}, now(), count(*), lower('A') FROM t": "standby",
    f"WITH w AS (SELECT * FROM plain) {PORT} FROM w": "standby",
    f"{PORT}, steady()": "standby",
    f"{PORT}, 'nextval(''s'') FOR UPDATE'": "standby",
    f'{PORT} FROM "Loose"': "standby",
    f"{PORT} FROM Loose": "primary",
    f"{PORT} FROM other.t": "primary",
    f"{PORT}, other.steady()": "primary",
    f"{PORT}, fickle()": "primary",
    f"{PORT}, random()": "primary",
    f"{PORT} FROM t WHERE i IN (SELECT fickle())": "primary",
    f"{PORT} FROM t FOR SHARE": "primary",
    f"{PORT} FROM (SELECT * FROM t FOR KEY SHARE) locked": "primary",
    f"{PORT} FROM over_loose": "primary",
    f"{PORT} FROM deeper": "primary",
    f"{PORT} FROM s": "primary",
    f"{PORT} FROM over_sequence": "primary",
    f"{PORT} FROM pg_class LIMIT 1": "primary",
    f"{PORT}, lies()": "primary",
    f"{PORT}; UPDATE t SET i = i": "primary",
}


@pytest.fixture
def instance(shared_proxy, pool_mode):
    return shared_proxy(pool_mode=pool_mode, backend_weight0=0, read_your_writes="off")


@pytest.fixture
def client(instance, make_database, connect):
    return connect(instance, make_database(SETUP))


@both_pool_modes
def test_destinations(client, where):
    for _ in range(2):  # the second time, each decision is a remembered one
        assert {sql: where(client, sql) for sql in DESTINATIONS} == DESTINATIONS


@both_pool_modes
def test_destinations_of_prepared_statements(client, cluster):
    ports = {"primary": str(cluster.primary.port), "standby": str(cluster.standby.port)}
    expected = {sql: ports[node] for sql, node in DESTINATIONS.items() if "UPDATE t" not in sql}
    for n, sql in enumerate(expected):
        rows_of(client.exchange(parse(sql, f"s{n}"), SYNC))
    assert {sql: rows_of(client.exchange(run(f"s{n}"), SYNC))[0][0] for n, sql in enumerate(expected)} == expected
    assert {sql: rows_of(client.exchange(extended(sql), SYNC))[0][0] for sql in expected} == expected


@both_pool_modes
def test_names_are_resolved_as_the_session_would(client, where):
    for _ in range(2):
        for path, node in (("public", "standby"), ("other, public", "primary")):
            client.query(f"SET search_path = {path}")
            assert [where(client, f"{PORT} FROM t"), where(client, f"{PORT}, steady()")] == [node, node]
    client.query("RESET search_path")
    client.query("CREATE TEMP TABLE t AS SELECT 1")
    assert where(client, f"{PORT} FROM t") == "primary"
    client.query("DROP TABLE t")
    assert where(client, f"{PORT} FROM t") == "standby"


@both_pool_modes
def test_reads_inside_transactions(client, where):
    expected = {
        ("BEGIN",): "standby",
        ("BEGIN READ ONLY",): "standby",
        ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",): "primary",
        ("BEGIN", "SET LOCAL work_mem = '5MB'"): "standby",
        ("BEGIN ISOLATION LEVEL REPEATABLE READ",): "primary",
        ("BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY",): "primary",
        ("BEGIN", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"): "primary",
        ("BEGIN", "SELECT 1", "UPDATE t SET i = i"): "primary",
        ("BEGIN", "SELECT 1", "SAVEPOINT s"): "primary",
        ("BEGIN", "SELECT 1", "LOCK t"): "primary",
        ("BEGIN", "SELECT 1", "SELECT now()"): "primary",
        ("SET default_transaction_isolation = serializable", "BEGIN"): "primary",
    }
    actual = {}
    for steps in expected:
        for sql in steps:
            client.query(sql)
        actual[steps] = where(client)
        client.query("COMMIT")
    assert actual == expected


@both_pool_modes
def test_row_security_follows_a_transaction_to_the_primary(client, where):
    client.query("SET ROLE md5_users")
    for writes in (False, True, False):
        client.query("BEGIN")
        client.query("SELECT set_config('app.tenant', '7', true)")
        assert where(client, f"{PORT} FROM orders") == "standby"
        assert client.query("SELECT tenant FROM orders") == [("7",)]
        if writes:
            assert client.query("UPDATE orders SET n = n + 1 RETURNING tenant, n") == [("7", "2")]
        client.query("COMMIT")
        assert client.query("SELECT tenant FROM orders") == []


@both_pool_modes
def test_explain_tells_where_and_why_and_runs_nothing(client):
    def explained(sql):
        return " ".join(" ".join(row) for row in client.query(f"PGPOOL EXPLAIN {sql}")).lower()

    assert "standby" in explained("SELECT * FROM t")
    assert "primary" in explained("SELECT * FROM over_writes")
    assert "writes" in explained("SELECT * FROM over_writes").replace("over_writes", "")
    assert "unlogged" in explained("SELECT * FROM loose")
    assert "listen" in explained("LISTEN news")
    assert client.value("SELECT count(*) FROM t WHERE random() < 2") == "1"


SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
CONVERSATIONS = {
    "reads that write": Conversation(
        [
            *("SELECT nextval('s')", "SELECT * FROM t FOR NO KEY UPDATE SKIP LOCKED", "SELECT * FROM over_writes"),
            *("WITH changed AS (UPDATE t SET i = i + 10 RETURNING i) SELECT sum(i) FROM changed", "SELECT lies()"),
            *(synced(extended("SELECT lies()")), "SELECT 1 INTO made", "EXPLAIN (ANALYZE false, COSTS false) TABLE t"),
            *("BEGIN", "SET transaction_read_only = 0", "INSERT INTO t VALUES (3)", "COMMIT"),
            *("BEGIN READ ONLY", "SET TRANSACTION READ WRITE", "INSERT INTO t VALUES (4)", "COMMIT"),
            *("BEGIN", "SELECT count(*) FROM t", "SELECT lies()", "COMMIT"),
            "SELECT array_agg(i ORDER BY i), nextval('s') FROM t",
        ],
        SETUP,
        expect=r"'\{3,4,11,12\}', '5'",
    ),
    "a standby does not show through": Conversation(
        [
            *("SHOW transaction_read_only", "SHOW in_hot_standby", "SELECT pg_is_in_recovery()"),
            *("BEGIN", "SELECT 1", "SELECT current_setting('transaction_read_only')", "COMMIT"),
        ],
        expect="'off'.*'off'.*'f'.*'off'",
    ),
    "a look-up does not take the transaction's snapshot": Conversation(
        [
            *("BEGIN", "LOCK plain", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "TABLE deeper", "COMMIT"),
            *("BEGIN", "CREATE VIEW fresh AS TABLE t", "TABLE fresh", "TABLE missing", "TABLE over_loose", "ROLLBACK"),
            "TABLE fresh",
        ],
        SETUP,
        expect="42P01.*25P02.*42P01",
    ),
    "a read-only snapshot keeps a setting": Conversation(
        [
            *(SNAPSHOT, "TABLE t", "SET app.tenant = '2'", "COMMIT; BEGIN", "SHOW app.tenant", "COMMIT"),
            *(SNAPSHOT, "TABLE t", "SET app.tenant = '3'", "COMMIT AND CHAIN", "SHOW app.tenant", "COMMIT"),
            *(SNAPSHOT, "TABLE t", "SELECT 1; COMMIT; INSERT INTO t VALUES (9)", "SHOW app.tenant"),
        ],
        SETUP,
        expect="INSERT 0 1.*'3'",
    ),
    "a read-only snapshot locks and notifies": Conversation(
        [
            *(q("SELECT pg_advisory_lock(5)", "b"), SNAPSHOT, "TABLE t", "SELECT pg_try_advisory_xact_lock(5)"),
            *("SELECT txid_current() > 0", "SELECT pg_notify('news', 'x')", "COMMIT"),
        ],
        SETUP,
        expect="'f'.*'t'",
    ),
    "it is too late to change the isolation level after a read": Conversation(
        ["BEGIN", "SELECT 1", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "ROLLBACK"], expect="25001"
    ),
}


@both_pool_modes
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_replies_match_postgres(same_as_postgres, name, pool_mode):
    same_as_postgres(CONVERSATIONS[name], f"{pool_mode}-standby")


@both_pool_modes
def test_a_transaction_that_cannot_move_stays_failed(instance, client, cluster, where):
    cluster.primary.psql("CREATE ROLE fleeting")
    cluster.catch_up()
    client.query("SET ROLE fleeting")
    client.query("BEGIN")
    assert where(client) == "standby"
    cluster.primary.psql("DROP ROLE fleeting")
    instance.psql("RECONNECT")  # so that no connection to the primary still has the role
    assert client.error("SAVEPOINT s") == "22023"
    assert client.status == "E"


@both_pool_modes
def test_a_read_on_the_standby_leaves_currval_alone(client, where):
    own = client.value("SELECT nextval('s')")
    wait_until(lambda: where(client, f"{PORT} FROM plain") == "standby", "the standby to answer")
    assert client.value("SELECT currval('s')") == own
