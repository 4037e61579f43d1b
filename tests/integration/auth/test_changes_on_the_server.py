"""What is changed directly on the server holds for later logins, and open sessions keep what they logged in with."""

import itertools
import time

import pytest

from greenpool.pool.login_cache import GOOD_FOR
from tests.support import messages, wait_until
from tests.support.client import END, Client, ServerError, kinds
from tests.support.marks import long
from tests.support.modes import SPREAD, session_mode_when_long
from tests.support.observe import backends, client_on, connection_counter, workers

HOLD = "BEGIN; SELECT txid_current()"
_numbers = itertools.count()


def outlast_the_last_check():
    time.sleep(GOOD_FOR / 1e9)  # the span that is promised


@pytest.fixture
def make_role(cluster):
    def make(options=""):
        cluster.primary.psql(f"CREATE ROLE {(name := f'changing{next(_numbers)}')} LOGIN {options}")
        cluster.catch_up()
        return name

    return make


@pytest.fixture
def one_connection(shared_proxy):
    return shared_proxy(pool_mode="transaction", default_pool_size=1, load_balance_mode=False)


def refusal(*arguments, **startup):
    with pytest.raises(ServerError) as caught:
        Client(*arguments, **startup).close()
    return caught.value.sqlstate


def test_an_old_password_stops_working(proxy, cluster, database, make_role, connect):
    idle, busy = (make_role("PASSWORD 'old' IN ROLE scram_users") for _ in range(2))
    files = {"pool_passwd": f"{idle}:TEXTold\n{busy}:TEXTold\n"}
    instance = proxy(files=files, pool_mode="transaction", default_pool_size=1, load_balance_mode=False)
    bystander, holder = (connect(instance, database, user, password="old") for user in (idle, busy))
    holder.query(HOLD)
    cluster.primary.psql(f"ALTER ROLE {idle} PASSWORD 'new'; ALTER ROLE {busy} PASSWORD 'new'")
    outlast_the_last_check()
    assert [refusal(instance, database, user, password="old") for user in (idle, busy)] == ["28P01"] * 2
    assert holder.value("SELECT 1") == "1"
    assert bystander.value("SELECT 2") == "2"


def test_nologin_holds_from_the_very_next_login(one_connection, cluster, database, make_role, connect):
    user, admin = make_role(), connect(cluster.primary, database)
    for _ in range(5):
        admin.query(f"ALTER ROLE {user} LOGIN")
        for _ in range(3):  # the last is answered by a pooled connection
            Client(one_connection, database, user).close()
        admin.query(f"ALTER ROLE {user} NOLOGIN")
        assert refusal(one_connection, database, user) == "28000"


def test_logins_in_quick_succession_share_one_check_of_the_password(proxy, cluster, database, make_role):
    user = make_role("PASSWORD 'pw' IN ROLE scram_users")
    instance = proxy(files={"pool_passwd": f"{user}:TEXTpw\n"}, pool_mode="transaction", load_balance_mode=False)
    count, began = connection_counter(cluster.primary, database), time.monotonic()
    for _ in range(20):
        Client(instance, database, user, password="pw").close()
    assert count()[1] <= 2 + (time.monotonic() - began) * 1e9 / GOOD_FOR


def test_a_group_that_the_server_rejects_keeps_its_new_members_out(proxy, make_cluster):
    cluster = make_cluster(standbys=0, hba=["host all +banned all reject"])
    cluster.primary.psql(
        "CREATE ROLE banned; CREATE ROLE team; CREATE ROLE trusted LOGIN IN ROLE team;"
        "CREATE ROLE checked LOGIN PASSWORD 'pw' IN ROLE scram_users"
    )
    instance = proxy(cluster, files={"pool_passwd": "checked:TEXTpw\n"})
    for user in ("trusted", "checked") * 3:
        Client(instance, user=user, password="pw").close()
    cluster.primary.psql("GRANT banned TO team, checked")
    assert [refusal(instance, user=user, password="pw") for user in ("trusted", "checked")] == ["28000"] * 2


def test_a_role_that_was_revoked_cannot_be_taken_at_login(one_connection, cluster, database, make_role, connect):
    group = make_role()
    user = make_role(f"IN ROLE {group}")
    assert connect(one_connection, database, user, role=group).value("SELECT current_user") == group
    cluster.primary.psql(f"REVOKE {group} FROM {user}")
    assert refusal(one_connection, database, user, role=group) == refusal(cluster.primary, database, user, role=group)


@session_mode_when_long
@pytest.mark.parametrize("change", ["ALTER ROLE {0} RENAME TO {0}_before", "DROP OWNED BY {0}; DROP ROLE {0}"])
def test_a_new_role_with_an_old_name_is_another_role(
    shared_proxy, cluster, make_database, make_role, connect, pool_mode, change
):
    user = make_role()
    database = make_database(f"CREATE TABLE diary AS SELECT 'private' AS entry; GRANT SELECT ON diary TO {user}")
    instance = shared_proxy(pool_mode=pool_mode, memory_cache_enabled=True)
    old = connect(instance, database, user)
    for _ in range(3):
        assert old.value("SELECT entry FROM diary") == "private"
    cluster.primary.psql(f"{change.format(user)}; CREATE ROLE {user} LOGIN", database)
    cluster.catch_up()
    for _ in range(4):
        with Client(instance, database, user) as new:
            assert new.error("SELECT entry FROM diary") == "42501"
            assert new.value("SELECT current_user") == user


def test_an_old_session_never_becomes_the_new_role(one_connection, cluster, database, make_role, connect):
    user = make_role()
    old = connect(one_connection, database, user)
    cluster.primary.psql(f"ALTER ROLE {user} RENAME TO {user}_before; CREATE ROLE {user} LOGIN")
    assert old.value("SELECT current_user") == f"{user}_before"
    assert connect(one_connection, database, user).value("SELECT current_user") == user
    connect(one_connection).query(f"RECONNECT {database}")
    old.begin("SELECT current_user")
    error, end = old.until()
    assert (error.fields["C"], end.kind) == ("57P01", END)
    assert "no longer the role" in error.fields["M"]


def test_a_new_database_with_an_old_name_is_another_database(shared_proxy, cluster, make_database, connect):
    first, second = (make_database(f"CREATE TABLE t AS SELECT '{text}' AS which") for text in ("first", "second"))
    instance = shared_proxy(pool_mode="transaction", memory_cache_enabled=True)
    old = connect(instance, first)
    assert [old.value("SELECT which FROM t") for _ in range(3)] == ["first"] * 3
    cluster.primary.psql(f"DROP DATABASE {first} WITH (FORCE)")
    cluster.primary.psql(f"ALTER DATABASE {second} RENAME TO {first}")
    cluster.catch_up()
    assert connect(instance, first).value("SELECT which FROM t") == "second"
    old.begin("UPDATE t SET which = 'spoilt'")
    assert kinds(old.until()) == "E" + END


def test_a_login_to_a_busy_pool_gets_the_new_defaults(one_connection, cluster, make_database, make_role, connect):
    user = make_role("SUPERUSER")
    database = make_database(
        ";".join(f"CREATE SCHEMA {s}; CREATE TABLE {s}.t AS SELECT 0 AS n" for s in ("old", "new"))
    )
    cluster.primary.psql(f"ALTER ROLE {user} SET search_path = old")
    holder = connect(one_connection, database, user)
    holder.query(HOLD)
    cluster.primary.psql(f"ALTER ROLE {user} SET search_path = new")
    outlast_the_last_check()
    late = connect(one_connection, database, user)
    late.begin("UPDATE t SET n = n + 1")
    holder.query("COMMIT")
    late.finish()
    holder.query("UPDATE t SET n = n + 10")
    assert cluster.primary.psql("SELECT old.t.n, new.t.n FROM old.t, new.t", database) == "10|1"


def test_a_login_during_a_pause_is_judged_before_its_first_statement(proxy, cluster, database, make_role, connect):
    changed, barred = make_role(), make_role()
    instance = proxy(pool_mode="transaction")
    admin = connect(instance, "pgbouncer")
    for user in (changed, barred):
        Client(instance, database, user).close()
    admin.query(f"PAUSE {database}")
    cluster.primary.psql(f"ALTER ROLE {changed} SET datestyle = 'ISO, DMY'; ALTER ROLE {barred} NOLOGIN")
    outlast_the_last_check()
    clients = [connect(instance, database, user) for user in (barred, *[changed] * 6)]
    for client in clients:
        client.begin("SELECT '1/2/2003'::date")
    admin.query(f"RESUME {database}")
    assert kinds(clients[0].until()) == "E" + END
    assert [client.finish() for client in clients[1:]] == [[("2003-02-01",)]] * 6
    assert {client.parameters["DateStyle"] for client in clients[1:]} == {"ISO, DMY"}


DEFAULTS = """
SELECT '1/2/2003'::date, current_setting('work_mem'), current_setting('search_path'), current_user,
       current_setting('TimeZone'), nullif(current_setting('app.tenant', true), ''),
       nullif(current_setting('app.added', true), '')
"""


@pytest.mark.parametrize(
    "settings",
    [{"pool_mode": "session"}, {"default_pool_size": 1}, pytest.param({"backend_weight0": 0}, marks=long)],
    ids=str,
)
def test_a_session_keeps_the_defaults_that_it_logged_in_with(proxy, cluster, database, make_role, connect, settings):
    group = make_role()
    user = make_role(f"IN ROLE {group}")
    cluster.primary.psql(
        f"""ALTER ROLE {user} SET work_mem = '5MB'; ALTER ROLE {user} SET app.tenant = 'é''1';
        ALTER DATABASE {database} SET search_path = "A, b", public"""
    )
    cluster.catch_up()
    instance = proxy(**{"pool_mode": "transaction", **SPREAD, **settings})
    pids, admin = workers(instance), connect(instance)
    pairs = [(connect(cluster.primary, database, user), client_on(instance, pids[0], pids, database, user))]
    cluster.primary.psql(
        f"""ALTER ROLE {user} SET datestyle = 'ISO, DMY'; ALTER ROLE {user} RESET work_mem;
        ALTER ROLE {user} IN DATABASE {database} SET app.tenant = 2; ALTER ROLE {user} SET app.added = 3;
        ALTER ROLE {user} SET role = {group}; ALTER ROLE {user} SET log_statement = ddl;
        ALTER DATABASE {database} RESET ALL; ALTER DATABASE {database} SET timezone = 'Asia/Tokyo'"""
    )
    cluster.catch_up()
    pairs.append((connect(cluster.primary, database, user), client_on(instance, pids[1], pids, database, user)))
    assert pairs[0][0].query(DEFAULTS) != pairs[1][0].query(DEFAULTS)
    for step in ("SELECT 1", "SET work_mem = '9MB'; SET app.tenant = 9", "RESET ALL; RESET ROLE", "DISCARD ALL"):
        admin.query(f"RECONNECT {database}")
        for direct, pooled in pairs:
            assert pooled.query(step) == direct.query(step)
            assert pooled.query(DEFAULTS) == direct.query(DEFAULTS)
            assert pooled.parameters == direct.parameters
    for _, pooled in pairs:
        pooled.close()


def test_a_session_ends_if_a_vital_default_cannot_be_kept(one_connection, cluster, database, make_role, connect):
    user = make_role()
    old = connect(one_connection, database, user)
    cluster.primary.psql(f"ALTER ROLE {user} SET session_replication_role = replica")
    connect(one_connection).query(f"RECONNECT {database}")
    old.begin("SHOW session_replication_role")
    assert "session_replication_role has changed" in old.until()[0].fields["M"]


@session_mode_when_long
def test_open_sessions_outlive_a_password_that_is_rotated(proxy, cluster, database, make_role, connect, pool_mode):
    user = make_role("PASSWORD 'first-pw' IN ROLE scram_users")
    instance = proxy(files={"pool_passwd": f"{user}:TEXTfirst-pw\n"}, pool_mode=pool_mode, load_balance_mode=False)
    clients, admin = [connect(instance, database, user, password="first-pw") for _ in range(3)], connect(instance)
    cluster.primary.psql(f"ALTER ROLE {user} PASSWORD 'second-pw'")
    admin.query(f"RECONNECT {database}")
    wait_until(lambda: not backends(cluster.primary, database), "the connections to close")
    assert clients[0].error("SELECT 1") == "28P01"
    wait_until(lambda: "refuses a connection for an open session" in instance.log(), "the log to say why")
    instance.write("pool_passwd", f"{user}:TEXTsecond-pw\n")
    assert [client.value("SELECT current_user") for client in clients] == [user] * 3
    assert refusal(instance, database, user, password="first-pw") == "28P01"
    assert "-pw" not in instance.log()


@pytest.mark.parametrize("ending", ["57014", "57P03"], ids=["timeout", "smart stop"])
def test_a_silent_client_of_a_user_that_was_trusted_is_sent_away(proxy, cluster, make_role, connect, ending):
    user = make_role("PASSWORD 'pw'")
    timeout = 1 if ending == "57014" else 0
    instance = proxy(files={"pool_passwd": f"{user}:TEXTpw\n"}, authentication_timeout=timeout)
    Client(instance, user=user).close()
    cluster.primary.psql(f"GRANT scram_users TO {user}")
    silent = connect(instance, user=user, login=False)
    silent.send(messages.startup(silent.startup))
    assert silent.receive().body.startswith(b"\0\0\0\x0aSCRAM")
    if not timeout:
        assert instance.stop("smart") == 0
    assert silent.receive().fields["C"] == ending


@pytest.mark.parametrize("source", ["pool_passwd", "auth_user", "allow_clear_text_frontend_auth"])
def test_an_administrator_logs_in_during_a_pause(proxy, cluster, make_role, connect, source):
    user = make_role("SUPERUSER PASSWORD 'pw' IN ROLE scram_users")
    settings = {"auth_user": {"auth_user": "postgres"}, "pool_passwd": {"files": {"pool_passwd": f"{user}:TEXTpw\n"}}}
    instance = proxy(pool_mode="transaction", **settings.get(source, {source: True}))
    pauser = connect(instance, "pgbouncer")
    pauser.query("PAUSE")
    for database in ("pgbouncer", "postgres"):
        admin = connect(instance, database, user, password="pw")
        wait_until(lambda admin=admin: admin.table("SHOW SERVERS") == [], "the check's connection to close")
    cluster.primary.psql(f"ALTER ROLE {user} PASSWORD 'other'")
    if source == "pool_passwd":
        outlast_the_last_check()
    assert refusal(instance, "pgbouncer", user, password="pw") == "28P01"
    admin.query("RESUME")


def test_a_former_superuser_whom_the_server_has_no_room_for_is_no_administrator(proxy, cluster, make_role, connect):
    user = make_role("SUPERUSER")
    instance = proxy(pool_mode="transaction", load_balance_mode=False)
    with Client(instance, user=user) as before:
        assert before.table("SHOW CLIENTS")
    cluster.primary.psql(f"ALTER ROLE {user} NOSUPERUSER CONNECTION LIMIT 0")
    cluster.catch_up()
    for database in ("postgres", "pgbouncer"):
        assert connect(instance, database, user).error("SHOW CLIENTS") == "42501"


def test_only_admin_users_administer_while_every_server_is_down(proxy, make_cluster, connect):
    cluster = make_cluster(standbys=0)
    cluster.primary.psql("CREATE ROLE former SUPERUSER LOGIN; CREATE ROLE listed LOGIN")
    instance = proxy(cluster, admin_users="listed", backend_flag0="DISALLOW_TO_FAILOVER")
    for user in ("former", "listed", "postgres"):
        Client(instance, user=user).close()
    cluster.primary.psql("ALTER ROLE former NOSUPERUSER")
    cluster.primary.stop()
    former, listed, still = (connect(instance, user=user) for user in ("former", "listed", "postgres"))
    assert former.table("SHOW POOL_NODES") and listed.table("SHOW CLIENTS")
    assert [client.error(sql) for client in (former, still) for sql in ("SHOW CLIENTS", "PAUSE")] == ["42501"] * 4
    cluster.primary.start()
    assert [client.value("SELECT 1") for client in (former, still)] == ["1", "1"]
    assert former.error("RESUME") == "42501" and still.table("SHOW CLIENTS")


def test_a_superuser_can_look_into_pools_that_have_reached_max_db_connections(proxy, database, connect):
    instance = proxy(pool_mode="transaction", max_db_connections=1, load_balance_mode=False)
    connect(instance, database).query(HOLD)
    assert len(connect(instance, "pgbouncer").table("SHOW CLIENTS")) == 2
