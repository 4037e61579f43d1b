"""A standby answers as the primary would, whatever its own files say. A direct session on the primary is the oracle."""

import pytest

from greenpool.lab.servers.postgres import PostgresCluster
from greenpool.pool.alignment import RESULT_SETTINGS
from tests.integration.cluster.helpers import BUILTIN
from tests.support import wait_until

TO_STANDBY = {"backend_weight0": 0, "read_your_writes": "off", "pool_mode": "transaction"}
ON_STANDBY = {
    "timezone": "Asia/Tokyo",
    "datestyle": "German",
    "intervalstyle": "iso_8601",
    "extra_float_digits": "-3",
    "bytea_output": "escape",
    "search_path": "other",
    "array_nulls": "off",
    "transform_null_equals": "on",
    "default_text_search_config": "pg_catalog.german",
    "timezone_abbreviations": "India",
    "xmlbinary": "hex",
    "quote_all_identifiers": "on",
    "default_transaction_isolation": "repeatable read",
    "row_security": "off",
    "lo_compat_privileges": "on",
    "client_encoding": "LATIN1",
    "app.region": "east",
    "work_mem": "77MB",
}
ANSWER = """SELECT '2020-01-02 03:04 IST'::timestamptz, interval '1 day', 1 / 3::float8, 'a'::bytea, '{NULL}'::text[],
    1 = NULL, to_tsvector('Häuser'), quote_ident('a')"""
PORT = "SELECT current_setting('port')"


@pytest.fixture(scope="module")
def _servers():
    with PostgresCluster(1) as servers:
        servers.primary.psql("CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; ALTER ROLE bob SET timezone = 'Etc/GMT-5'")
        servers.catch_up()
        yield servers


@pytest.fixture
def servers(_servers):
    yield _servers
    for server in _servers.servers:
        server.write("postgresql.auto.conf", "".join(f"{line}\n" for line in _kept(server)))
        server.configure()


def _kept(server):
    text = server.psql("SELECT pg_read_file('postgresql.auto.conf')")
    return [line for line in text.splitlines() if line.startswith("primary_")]


def alter_system(server, connect, settings):
    admin = connect(server)
    for name, value in settings.items():
        if "." in name:
            admin.query(f"SET {name} = ''")  # or PostgreSQL does not know the name
        admin.query(f"ALTER SYSTEM RESET {name}" if value is None else f"ALTER SYSTEM SET {name} = '{value}'")
    server.configure()


def from_standby(client, servers, expression):
    """The value, or None if the primary gave it."""
    ((port, value),) = client.query(f"{PORT}, {expression}")
    return value if int(port) == servers.standby.port else None


def test_answers_show_and_reset_are_the_primarys(servers, proxy, connect):
    alter_system(servers.primary, connect, {"timezone": "America/Lima", "app.region": "west"})
    alter_system(servers.standby, connect, ON_STANDBY)
    client, direct = connect(proxy(servers, **TO_STANDBY)), connect(servers.primary)
    wait_until(lambda: from_standby(client, servers, "current_setting('app.region')") == "west", "the custom setting")
    names = RESULT_SETTINGS & {name for (name,) in direct.query("SELECT lower(name) FROM pg_settings")}
    for change in ("SELECT", "SET timezone = 'UTC'", "RESET timezone", "SET datestyle = 'SQL'", "RESET ALL"):
        for sql in (change, ANSWER, *(f"SHOW {name}" for name in sorted(names))):
            assert client.query(sql) == direct.query(sql), (change, sql)
        assert client.parameters == direct.parameters
    assert from_standby(client, servers, "current_setting('work_mem')") == "77MB"
    assert not {"statement", "settings_differ"} & {row[2] for row in client.query("SHOW POOL_READS")}


@pytest.mark.parametrize("pool_mode", ["transaction", "session"])
def test_open_sessions_follow_the_primarys_reload_and_not_the_standbys(servers, proxy, connect, pool_mode):
    instance, zone = proxy(servers, **{**TO_STANDBY, "pool_mode": pool_mode}), "current_setting('timezone')"
    ann, also_ann, bob, chooser = (connect(instance, user=user) for user in ("ann", "ann", "bob", "ann"))
    chooser.query("SET timezone = 'Etc/GMT-7'")
    before = connect(servers.primary).value("SHOW timezone")
    assert [from_standby(each, servers, zone) for each in (ann, bob)] == [before, "Etc/GMT-5"]

    alter_system(servers.standby, connect, {"timezone": "Asia/Tokyo"})
    assert from_standby(ann, servers, zone) == before

    alter_system(servers.primary, connect, {"timezone": "America/Lima"})
    for client in (ann, also_ann):
        wait_until(lambda client=client: from_standby(client, servers, zone) == "America/Lima", "the new time zone")
        assert client.parameters["TimeZone"] == "America/Lima"
    for client, own in ((bob, "Etc/GMT-5"), (chooser, "Etc/GMT-7")):
        assert (from_standby(client, servers, zone), client.parameters["TimeZone"]) == (own, own)
    chooser.query("RESET timezone")
    wait_until(lambda: from_standby(chooser, servers, zone) == "America/Lima", "RESET to give the new time zone")

    alter_system(servers.primary, connect, {"default_transaction_isolation": "serializable"})
    wait_until(lambda: "isolation" in ann.query("PGPOOL EXPLAIN SELECT 1")[0][2], "reads to keep to the primary")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("lo_compat_privileges", "on", "this user may not set it"), ("app.key", "s3cret", "not on the primary")],
)
def test_a_standby_that_cannot_be_given_a_setting_is_not_read_from(servers, proxy, connect, name, value, cause):
    instance = proxy(servers, **TO_STANDBY)
    client = connect(instance, user="ann")
    assert from_standby(client, servers, "1") == "1"
    alter_system(servers.standby, connect, {name: value})

    def is_counted():
        client.query("SELECT 1")
        return "settings_differ" in {row[2] for row in client.query("SHOW POOL_READS")}

    wait_until(is_counted, "the standby to be left out")
    assert from_standby(client, servers, "1") is None
    assert f"node 1 is not read from, since {name}" in instance.log() and cause in instance.log()
    assert "s3cret" not in instance.log()
    alter_system(servers.primary, connect, {name: value})
    wait_until(lambda: from_standby(client, servers, f"current_setting('{name}')") == value, "reads to return")


def test_a_login_on_a_standby_gets_the_primarys_settings(servers, proxy, connect):
    alter_system(servers.primary, connect, {"timezone": "America/Lima"})
    instance = proxy(servers, **TO_STANDBY, relcache_query_target="load_balance_node")
    for user, zone in (("ann", "America/Lima"), ("bob", "Etc/GMT-5")):
        client = connect(instance, user=user)
        assert (client.parameters["TimeZone"], from_standby(client, servers, "current_setting('timezone')")) == (
            zone,
        ) * 2


def test_a_promoted_standby_answers_with_its_own_settings(make_cluster, proxy, connect):
    servers = make_cluster()
    servers.standby.configure(timezone="Asia/Tokyo")
    instance = proxy(servers, **TO_STANDBY, **BUILTIN)
    client = connect(instance)
    assert from_standby(client, servers, "current_setting('timezone')") == connect(servers.primary).value(
        "SHOW timezone"
    )
    servers.primary.stop()
    wait_until(lambda: client.value("SHOW timezone") == "Asia/Tokyo", "the new primary's time zone")
