"""The limits of the server itself make clients wait, and never lock anybody out."""

import pytest

from tests.support import wait_until
from tests.support.client import Client, ServerError
from tests.support.modes import ROLES, both_pool_modes
from tests.support.observe import backends, in_parallel, port_of, waiting_clients

HOLD = "BEGIN; SELECT txid_current()"
USERS = [f"user{n}" for n in range(30)]


@pytest.fixture
def small_cluster(make_cluster):
    cluster = make_cluster(standbys=0, max_connections=20)
    cluster.primary.psql(";".join(f"CREATE ROLE {user} LOGIN" for user in USERS))
    return cluster


def visit(target, database, user):
    with Client(target, database, user) as client:
        return client.value("SELECT current_user FROM pg_sleep(0.01)")


def can_log_in(server, database, user):
    try:
        return visit(server, database, user)
    except ServerError as error:
        assert error.sqlstate == "53300"
        return False


def test_more_users_than_max_connections(proxy, small_cluster, connect):
    instance = proxy(small_cluster)
    assert [visit(instance, "postgres", user) for user in USERS] == USERS
    direct = [connect(small_cluster.primary, user=USERS[0]) for _ in range(2)]
    # Some are kept. On a slow machine, more than one may give way to the same waiter.
    assert 2 < int(direct[0].value("SELECT count(*) FROM pg_stat_activity WHERE usename LIKE 'user%'")) <= 14


@both_pool_modes
def test_idle_connections_give_way_on_a_full_server(proxy, small_cluster, connect, pool_mode):
    instance = proxy(small_cluster, pool_mode=pool_mode, max_db_connections=80)
    for _ in range(10):
        connect(small_cluster.primary, user=USERS[0])
    assert [visit(instance, "postgres", user) for user in USERS] == USERS
    assert in_parallel(lambda user: visit(instance, "postgres", user), USERS) == USERS
    assert "The limit is the server's max_connections" in instance.log()


@both_pool_modes
@pytest.mark.parametrize("limited", ["role", "database"])
def test_idle_connections_give_way_at_a_connection_limit(
    shared_proxy, cluster, make_database, connect, pool_mode, limited
):
    databases = [make_database(ROLES) for _ in range(3 if limited == "role" else 1)]
    users = [f"limited_{pool_mode}"] if limited == "role" else ["ann", "ben", "limited_not"]
    cluster.primary.psql(f"DROP ROLE IF EXISTS {users[-1]}; CREATE ROLE {users[-1]} LOGIN")
    cluster.primary.psql(f"ALTER {limited} {users[0] if limited == 'role' else databases[0]} CONNECTION LIMIT 2")
    instance = shared_proxy(pool_mode=pool_mode, load_balance_mode=False)
    connect(instance).query("SELECT 1")
    unrelated = set(backends(cluster.primary, "postgres", "state = 'idle' AND application_name = ''"))
    visits = [(database, user) for database in databases for user in users] * 3
    assert [visit(instance, *each) for each in visits] == [user for _, user in visits]
    assert in_parallel(lambda each: visit(instance, *each), visits) == [user for _, user in visits]
    assert unrelated & set(backends(cluster.primary, "postgres"))
    wait_until(lambda: can_log_in(cluster.primary, *visits[0]), "room for a direct login")


def test_a_client_waits_for_a_connection_that_somebody_else_has(proxy, cluster, database, connect):
    cluster.primary.psql("CREATE ROLE single LOGIN CONNECTION LIMIT 1")
    instance = proxy(pool_mode="transaction", load_balance_mode=False, query_wait_notify=0.1)
    client = connect(instance, database, "single")
    wait_until(lambda: not backends(cluster.primary, database), "the pool to leave room")
    with Client(cluster.primary, database, "single"):
        client.begin("SELECT 1")
        assert 'too many connections for role "single"' in client.receive().fields["D"]
    assert client.finish() == [("1",)]


@both_pool_modes
def test_reads_go_to_the_primary_when_a_standby_has_no_room(shared_proxy, cluster, database, connect, pool_mode):
    cluster.primary.psql(f"CREATE ROLE {(user := f'reader_{pool_mode}')} LOGIN CONNECTION LIMIT 1")
    cluster.catch_up()
    connect(cluster.standby, database, user)
    instance = shared_proxy(pool_mode=pool_mode, backend_weight0=0, read_your_writes="off")
    assert port_of(connect(instance, database, user)) == cluster.primary.port


def test_pinned_clients_leave_the_pool_to_the_others(proxy, cluster, database, connect):
    instance = proxy(pool_mode="transaction", default_pool_size=2, load_balance_mode=False, shared_listen=False)
    admin, listeners = connect(instance), [connect(instance, database) for _ in range(5)]
    for listener in listeners:
        listener.query("LISTEN news")
    first, second, third = (connect(instance, database) for _ in range(3))
    for client in (first, second):
        client.query(HOLD)
    third.begin("NOTIFY news")
    wait_until(lambda: waiting_clients(admin) == 1, "the pool's size to hold for the others")
    for client in (first, second):
        client.query("COMMIT")
    third.finish()
    assert [listener.receive().kind for listener in listeners] == ["A"] * 5
    listeners[0].query("UNLISTEN *")
    for listener in listeners[1:]:
        listener.close()
    wait_until(lambda: len(backends(cluster.primary, database)) <= 2, "the pool to shrink to its size")


@pytest.mark.parametrize(
    ("pool_mode", "option", "named"),
    [
        ("session", "pool_size", "pool_size"),
        ("transaction", "pool_size", "pool_size"),
        ("transaction", "max_db_connections", "the database's max_db_connections"),
    ],
)
def test_a_limit_in_pools_conf_holds_and_is_named(proxy, database, connect, pool_mode, option, named):
    size = {"default_pool_size": 1} if option == "pool_size" else {}
    files = {"pools.conf": f"[{database}]\n{option} = 1\n"}
    instance = proxy(files=files, pool_mode=pool_mode, load_balance_mode=False, query_wait_timeout=0.3, **size)
    holder, waiter = connect(instance, database), connect(instance, database)
    holder.query(HOLD)
    with pytest.raises(ServerError, match="53300") as caught:
        waiter.query("SELECT 1")
    assert caught.value.fields["H"].endswith(f"raise {named}.")
