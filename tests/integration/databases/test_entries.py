"""Aliases, forced users, connect_query and auth_user."""

import pytest

from tests.integration.databases.entries import place, reload, serve
from tests.support.client import Client, ServerError
from tests.support.modes import both_pool_modes
from tests.support.observe import backends, port_of, replay_paused

USERS = {"pool_passwd": "visitor:TEXTknock\n"}


@pytest.fixture(scope="module")
def roles(cluster):
    cluster.primary.psql(
        "CREATE ROLE entry_owner LOGIN PASSWORD 'se cret#1' IN ROLE scram_users;"
        "CREATE ROLE entry_clerk LOGIN PASSWORD 'ledger' IN ROLE scram_users"
    )
    cluster.catch_up()
    yield
    cluster.primary.psql("DROP ROLE entry_owner, entry_clerk")


def refusal(*arguments, **options):
    with pytest.raises(ServerError) as caught:
        Client(*arguments, **options)
    return caught.value


def test_a_name_leads_to_its_entry_or_else_to_the_star_or_the_nodes(proxy, cluster, database):
    primary, standby = cluster.servers
    entries = {
        "shop": {"dbname": database},
        "copy": {"servers": [standby], "dbname": database, "timezone": "Asia/Tokyo"},
    }
    instance = serve(proxy, entries, [primary])
    with Client(instance, "shop") as shop, Client(instance, "copy") as copy, Client(instance) as plain:
        assert place(shop) == (primary.port, database)
        assert place(plain) == (primary.port, "postgres")
        assert (port_of(copy), copy.value("SHOW timezone")) == (standby.port, "Asia/Tokyo")
        assert copy.parameters["in_hot_standby"] == "on"
        assert {row["database"] for row in plain.table("SHOW POOLS")} >= {"shop", "copy", "postgres"}
        assert [int(row["port"]) for row in copy.table("SHOW POOL_NODES")] == [standby.port]
    reload(instance, {"*": {"servers": [standby]}})
    with Client(instance, database) as client:
        assert (port_of(client), client.value("SELECT current_database()")) == (standby.port, database)


def test_without_nodes_other_names_are_refused_and_a_removed_entry_ends_its_sessions(proxy, cluster):
    entry = {"servers": [cluster.primary], "dbname": "postgres"}
    instance = serve(proxy, {"one": entry, "two": entry})
    assert refusal(instance, "postgres").fields["M"] == "no such database: postgres"
    with Client(instance, "two") as client:
        client.query("BEGIN")
        reload(instance, {"one": entry})
        assert client.value("SELECT 1") == "1"
        client.query("COMMIT")
        assert client.error("SELECT 1") == "3D000"
    assert "backend" not in instance.log()


def test_a_forced_user_serves_only_clients_that_have_proved_who_they_are(proxy, cluster, roles):
    entry = {"servers": [cluster.primary], "dbname": "postgres", "user": "entry_owner", "password": "se cret#1"}
    instance = serve(proxy, {"app": entry}, files=USERS, allow_clear_text_frontend_auth=True)
    with Client(instance, "app", "visitor", password="knock") as client:
        assert client.value("SELECT session_user") == "entry_owner"
        assert refusal(instance, "app", "visitor", password="se cret#1").sqlstate == "28P01"
        assert refusal(instance, "app", "stranger", password="se cret#1").sqlstate == "28000"
        assert refusal(instance, "app", "entry_owner", password="guess").sqlstate == "28P01"
        reload(instance, {"app": entry | {"user": "entry_clerk", "password": "ledger"}})
        assert client.error("SELECT 1") == "57P01"
    assert "cret" not in instance.log() + instance.command("status", "--json").stdout + instance.command("check").stdout


def test_a_trust_rule_admits_to_a_forced_user_without_making_an_administrator(proxy, cluster, roles):
    entries = {"app": {"dbname": "postgres", "user": "entry_owner", "password": "se cret#1"}}
    entries["root"] = {"dbname": "postgres", "user": "postgres"}
    instance = serve(
        proxy, entries, cluster, {"pool_hba.conf": "host all all 127.0.0.1/32 trust"}, enable_pool_hba=True
    )
    with Client(instance, "app", "anyone") as client, Client(instance, "root", "anyone") as root:
        assert client.value("SELECT session_user") == "entry_owner"
        assert root.error("RELOAD") == "42501"
    with Client(instance, "root", "postgres") as namesake:
        assert namesake.error("RELOAD") == "42501"


def test_a_server_that_trusts_the_forced_user_spares_no_client_its_proof(proxy, cluster):
    entries = {"root": {"dbname": "postgres", "user": "postgres"}}
    instance = serve(proxy, entries, [cluster.primary], USERS, allow_clear_text_frontend_auth=True)
    with Client(instance, "root", "visitor", password="knock") as client:
        assert client.value("SELECT session_user") == "postgres"
    for user in ("visitor", "stranger", "postgres"):
        assert refusal(instance, "root", user, password="guess").sqlstate == "28P01"


def test_an_entry_has_its_own_auth_user_query_and_database(proxy, cluster, make_database, roles):
    directory = make_database("CREATE TABLE people AS SELECT 'guest' AS name, 'welcome' AS secret")
    here = {"servers": [cluster.primary], "dbname": "postgres"}
    by_table = {"auth_query": "SELECT name, secret FROM people WHERE name = $1", "auth_dbname": "directory"}
    entries = {
        "looked_up": here | {"auth_user": "postgres"},
        "listed": here | {"auth_user": "postgres", "user": "entry_clerk", "password": "ledger", **by_table},
        "directory": here | {"dbname": directory},
    }
    instance = serve(proxy, entries, files=USERS)
    with Client(instance, "looked_up", "entry_clerk", password="ledger") as client:
        assert client.value("SELECT session_user") == "entry_clerk"
    with Client(instance, "listed", "guest", password="welcome") as client:
        assert client.value("SELECT session_user") == "entry_clerk"
    assert refusal(instance, "looked_up", "entry_clerk", password="guess").sqlstate == "28P01"
    assert refusal(instance, "directory", "entry_clerk", password="ledger").sqlstate == "28P01"


@both_pool_modes
def test_what_connect_query_sets_holds_for_every_client(proxy, cluster, make_database, pool_mode):
    database = make_database("CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 7 AS n; CREATE TABLE opened (pid int)")
    query = "INSERT INTO opened VALUES (pg_backend_pid()); SET search_path = s, public; SET app.tenant = 'a, b'"
    entries = {"app": {"dbname": database, "connect_query": query}, "broken": {"connect_query": "BEGIN; SELECT 1/0"}}
    entries["broken"]["dbname"] = database
    instance = serve(proxy, entries, [cluster.primary], pool_mode=pool_mode, default_pool_size=1)
    state = "SELECT n, current_setting('app.tenant') FROM t"
    for undo in ("RESET ALL", "DISCARD ALL"):
        with Client(instance, "app") as client:
            assert client.query(state) == [("7", "a, b")]
            client.query("SET search_path = public")
            client.query(undo)
            assert client.query(state) == [("7", "a, b")]
            assert client.value("SELECT count(*) FROM opened WHERE pid = pg_backend_pid()") == "1"
    with Client(instance, "app", options="-c search_path=public") as client:
        assert client.error(state) == "42P01"
    with Client(instance, "broken") as client:
        assert (client.value("SELECT 1"), client.status) == ("1", "I")
    assert "connect_query failed: division by zero" in instance.log()


def test_aliases_never_serve_each_other_stale_results(proxy, cluster, make_database):
    database = make_database("CREATE TABLE t AS SELECT 0 AS n")
    primary, standby = cluster.servers
    places = {"plain": {}, "again": {}, "by_address": {"servers": [primary]}, "copy": {"servers": [standby]}}
    places["by_name"] = {"host": "localhost", "port": primary.port}
    entries = {name: keys | {"dbname": database} for name, keys in places.items()}
    instance = serve(proxy, entries, [primary], memory_cache_enabled=True)
    clients = {name: Client(instance, name) for name in entries}
    copy, read = clients.pop("copy"), "SELECT n FROM t"
    with replay_paused(standby):
        for value, writer in enumerate(clients.values(), 1):
            writer.query(f"UPDATE t SET n = {value}")
            assert [each.value(read) for each in clients.values() for _ in range(3)] == [str(value)] * 12
            assert [copy.value(read) for _ in range(3)] == ["0"] * 3
    cluster.catch_up()
    assert copy.value(read) == "4"
    assert int(copy.table("SHOW POOL_CACHE")[0]["num_cache_hits"]) > 0
    for client in (copy, *clients.values()):
        client.close()


def test_drop_database_closes_the_idle_connections_of_its_aliases(proxy, cluster, database):
    instance = serve(proxy, {"shop": {"dbname": database}}, [cluster.primary])
    with Client(instance, "shop") as client, Client(instance) as admin:
        client.query("SELECT 1")
        assert backends(cluster.primary, database)
        admin.query(f"DROP DATABASE {database}")
