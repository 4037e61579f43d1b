"""Connecting and logging in, from the first byte to the first query."""

import socket
import struct
from itertools import pairwise

import pytest

from tests.support import messages
from tests.support.client import END, Client, ServerError, kinds
from tests.support.marks import LACKS
from tests.support.modes import both_pool_modes
from tests.support.observe import in_parallel, port_of


@pytest.fixture
def instance(shared_proxy, pool_mode):
    return shared_proxy(pool_mode=pool_mode)


def refusal(target, *arguments, **startup):
    with pytest.raises(ServerError) as caught:
        Client(target, *arguments, **startup).close()
    return {code: caught.value.fields[code] for code in "SCM"}


@both_pool_modes
def test_unix_socket(instance, connect):
    assert connect(instance, host=str(instance.directory)).value("SELECT 1") == "1"


def test_ipv6(proxy, connect):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip(LACKS["IPv6"])
    instance = proxy(listen_addresses="127.0.0.1,::1")
    assert [connect(instance, host=host).value("SELECT 1") for host in ("::1", "127.0.0.1")] == ["1", "1"]


@both_pool_modes
def test_encryption_requests_are_declined_and_the_login_goes_on(instance, connect):
    client = connect(instance, login=False)
    for request in (messages.GSS_REQUEST, messages.SSL_REQUEST):
        client.send(request)
        assert client.sock.recv(1) == b"N"
    client.login()
    assert client.value("SELECT 1") == "1"


@both_pool_modes
def test_a_newer_protocol_is_negotiated_down(instance, connect):
    client = connect(instance, login=False, **{"_pq_.novelty": "on"})
    client.login(messages.PROTOCOL_3_0 + 2)
    first = client.greeting[0]
    assert (first.kind, first.body[2:]) == ("v", struct.pack("!hi", 0, 1) + b"_pq_.novelty\0")
    assert len(client.key) == 8
    assert client.value("SELECT 1") == "1"


@both_pool_modes
def test_a_query_may_follow_the_startup_packet_at_once(instance, connect):
    client = connect(instance, login=False)
    client.send(messages.startup(client.startup), messages.query("SELECT 'eager'"))
    client.finish_login()
    assert client.finish() == [("eager",)]


@both_pool_modes
@pytest.mark.parametrize(
    "startup",
    [{"database": "missing"}, {"user": "missing"}, {"work_mem": "plenty"}, {"options": "-c no_such_setting=1"}],
    ids=str,
)
def test_a_login_is_refused_as_postgres_refuses_it(instance, cluster, startup):
    instance.psql("SELECT 1")  # a warm pool must not hide the mistake
    assert refusal(instance, **startup) == refusal(cluster.primary, **startup)


@both_pool_modes
@pytest.mark.parametrize(
    "data",
    [b"GET / HTTP/1.1\r\n\r\n", struct.pack("!i", 3), messages.startup({}), messages.startup({"user": "x"}, 4 << 16)],
    ids=["http", "too short", "no user", "protocol 4"],
)
def test_a_bad_first_packet_closes_that_connection_only(instance, connect, data):
    bystander, client = connect(instance), connect(instance, login=False)
    client.send(data)
    assert kinds(client.until()) in (END, "E" + END)
    assert bystander.value("SELECT 1") == "1"


@both_pool_modes
@pytest.mark.parametrize("data", [b"Q\0\0\0\1", b"Q\xff\xff\xff\xff", b"B\0\0\0\6xy" + messages.SYNC], ids=repr)
def test_a_malformed_message_harms_only_its_sender(instance, connect, data):
    bystander, client = connect(instance), connect(instance)
    assert client.exchange(data)[0].kind in ("E", END)
    assert bystander.value("SELECT 1") == "1"


@both_pool_modes
@pytest.mark.parametrize("method", ["md5", "scram"])
def test_a_warm_pool_still_checks_passwords(proxy, cluster, connect, pool_mode, method):
    user = f"warm_{method}_{pool_mode}"
    encryption = "md5" if method == "md5" else "'scram-sha-256'"
    cluster.primary.psql(
        f"SET password_encryption = {encryption}; CREATE ROLE {user} LOGIN PASSWORD 's3same' IN ROLE {method}_users"
    )
    cluster.catch_up()
    instance = proxy(files={"pool_passwd": f"{user}:TEXTs3same\n"}, pool_mode=pool_mode, backend_weight0=0)
    for _ in range(4):
        with Client(instance, user=user, password="s3same") as client:
            assert client.value("SELECT current_user") == user
            assert client.value("SELECT current_user WHERE random() < 2") == user
        assert refusal(instance, user=user, password="wrong")["C"] == "28P01"
    assert "s3same" not in instance.log()


def test_the_primary_is_found_by_asking(proxy, cluster, database):
    instance = proxy([cluster.standby, cluster.primary])
    instance.psql("CREATE TABLE t ()", database)
    with Client(instance) as client:
        assert [node["role"] for node in client.table("SHOW POOL_NODES")] == ["standby", "primary"]


@pytest.mark.parametrize("clustering", ["raw", "logical_replication", "slony"])
def test_other_clustering_modes_write_to_the_first_node(proxy, cluster, database, clustering):
    instance = proxy(backend_clustering_mode=clustering)
    assert instance.psql("CREATE TABLE t AS SELECT inet_server_port(); TABLE t", database) == str(cluster.primary.port)


def test_a_server_that_restarts_is_used_again(proxy, make_cluster):
    cluster = make_cluster(standbys=0)
    instance = proxy(cluster, backend_flag0="DISALLOW_TO_FAILOVER")
    instance.psql("SELECT 1")
    cluster.primary.restart()
    assert instance.psql("SELECT 1") == "1"


@both_pool_modes
def test_a_repeated_login_is_like_the_first_until_the_server_would_refuse_it(proxy, cluster, database, pool_mode):
    user = f"regular_{pool_mode}"
    cluster.primary.psql(f"CREATE ROLE {user} LOGIN")
    instance = proxy(pool_mode=pool_mode, worker_processes=1, load_balance_mode=False)

    def visit():
        with Client(instance, database, user, application_name="again") as client:
            return [reply for reply in client.greeting if reply.kind != "K"], client.value("SHOW work_mem")

    first = visit()
    with Client(cluster.primary) as admin:
        assert [visit() for _ in range(10)] == [first] * 10
        admin.query(f"ALTER ROLE {user} SET work_mem = '6MB'")
        assert [visit()[1] for _ in range(10)] == ["6MB"] * 10
        admin.query(f"ALTER ROLE {user} NOLOGIN")
        assert refusal(instance, database, user, application_name="again")["C"] == "28000"

        admin.query(f"ALTER ROLE {user} LOGIN")
        instance.reload(login_check_interval=3600)
        visit()
        admin.query(f"ALTER ROLE {user} NOLOGIN")
        assert visit()[0] == first[0]
        instance.psql(f"ALTER ROLE {user} NOLOGIN")  # what goes through greenpool holds at once even so
        assert refusal(instance, database, user, application_name="again")["C"] == "28000"


def test_no_login_that_begins_after_a_refusal_rides_on_an_earlier_consent(proxy, cluster, database, connect):
    cluster.primary.psql("CREATE ROLE crowd LOGIN")
    instance = proxy(pool_mode="transaction", worker_processes=1, load_balance_mode=False)
    admin, barred, admitted = connect(cluster.primary), [], []

    def visit(number):
        """Says of each login that began after the refusal whether it got in."""
        late = []
        while len(late) < 5:
            if number == 0 and len(admitted) > 200 and not barred:
                barred.append(admin.query("ALTER ROLE crowd NOLOGIN"))
            is_late = bool(barred)
            try:
                with Client(instance, database, "crowd") as client:
                    admitted.append(client.key)
                late += [True] * is_late
            except ServerError as error:
                assert error.sqlstate == "28000"
                late += [False] * is_late
        return late

    assert in_parallel(visit, range(6)) == [[False] * 5] * 6
    assert len(set(admitted)) == len(admitted) > 200


def test_repeated_logins_each_draw_their_own_node(proxy, cluster):
    instance = proxy(pool_mode="transaction", worker_processes=1)

    def node():
        with Client(instance) as client:
            return port_of(client)

    ports = [node() for _ in range(100)]
    assert set(ports) == {server.port for server in cluster.servers}
    assert sum(one != other for one, other in pairwise(ports)) > 20
