"""What a listener hears while nothing goes wrong."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from greenpool.listen.notifications import SINGLE_BYTE_CODECS
from greenpool.session.work.listening import MAX_CHANNELS
from tests.integration.listen.helpers import POOLED, pins, shared_connections, told_of_gap
from tests.support import messages as m
from tests.support import wait_until
from tests.support.client import END, checked, kinds, rows_of, sqlstates
from tests.support.differential import Conversation, Step, q, synced
from tests.support.listeners import Crowd, parts, payloads
from tests.support.modes import MODES, ON_STANDBY, ROLES, modes
from tests.support.observe import backends, port_of, replay_paused

FUNCTIONS = """
CREATE TABLE jobs (id int);
CREATE FUNCTION tune(verb text, channel text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    IF verb = 'on' THEN EXECUTE format('LISTEN %I', channel); ELSE EXECUTE format('UNLISTEN %I', channel); END IF;
END $$;
CREATE VIEW tuned AS SELECT pg_listening_channels() AS channel;
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN PERFORM pg_notify('a', NEW.id::text); RETURN NULL; END $$;
CREATE TRIGGER announce AFTER INSERT ON jobs FOR EACH ROW EXECUTE FUNCTION announce();
"""
BOTH = q("NOTIFY a, 'to a'; NOTIFY b, 'to b'", "b")
CONVERSATIONS = {
    "at commit, and not after a rollback": Conversation(
        [
            *("BEGIN", "LISTEN a", BOTH, "ROLLBACK", BOTH),
            *("BEGIN", "LISTEN a", "SAVEPOINT s", "LISTEN b", "ROLLBACK TO s", "NOTIFY a, 'mine'", "COMMIT", BOTH),
            *("BEGIN", "UNLISTEN *", BOTH, "ROLLBACK", "BEGIN", BOTH, "SELECT 1", "COMMIT"),
            *("BEGIN", BOTH, "UNLISTEN a", "COMMIT", BOTH),
        ],
        expect="mine.*to a.*to a.*to a",
    ),
    "inside functions": Conversation(
        [
            *("SELECT tune('on', 'b')", "SELECT tune('on', 'a')", BOTH, "TABLE tuned", "INSERT INTO jobs VALUES (7)"),
            *("BEGIN", "SELECT 1", "TABLE tuned", "SELECT tune('off', 'b')", "TABLE tuned", "COMMIT", BOTH),
            *("TABLE tuned", "DO 'BEGIN UNLISTEN *; END'", BOTH, "TABLE tuned", "LISTEN b", "DISCARD ALL", BOTH),
        ],
        FUNCTIONS,
        expect="to a.*to b.*x007.*to a",
    ),
    "in pipelines": Conversation(
        [
            synced(m.extended("LISTEN a"), m.SYNC, m.extended("NOTIFY a, 'one'"), m.SYNC, m.extended("SELECT 1")),
            BOTH,
            synced(m.extended("SELECT 1"), m.extended("SELECT pg_listening_channels()")),
            synced(m.extended("BEGIN ISOLATION LEVEL SERIALIZABLE"), m.SYNC, m.extended("NOTIFY a, 'two'")),
            BOTH,
            Step(m.query("COMMIT") + m.query("UNLISTEN a") + m.query("NOTIFY a, 'three'"), count=3),
        ],
        expect="one.*to a.*to a.*two",
    ),
    "beside other pins": Conversation(
        ["LISTEN a", "CREATE TEMP TABLE t ()", BOTH, "LISTEN b", "DROP TABLE t", BOTH, "TABLE tuned"],
        FUNCTIONS,
        expect="to a.*to a.*to b",
    ),
    "in other encodings, and with odd names": Conversation(
        [
            *('LISTEN "é "";"', "SET client_encoding = LATIN1"),
            q("SELECT pg_notify('é \";', 'ü')", "b"),
            *("TABLE tuned", "SET client_encoding = EUC_JP", "SELECT 1"),
            q("SELECT pg_notify('é \";', '日本')", "b"),
            *("SELECT 1", "RESET client_encoding"),
            q("SELECT pg_notify('é \";', '€')", "b"),
        ],
        FUNCTIONS,
        expect="xfc.*xc6.*€",
    ),
}


@modes("transaction-standby")
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_same_as_postgres(same_as_postgres, name, mode):
    same_as_postgres(CONVERSATIONS[name], mode)


@pytest.fixture
def instance(shared_proxy):
    return shared_proxy(**POOLED, default_pool_size=2, worker_processes=1, listen_queue_size="256kB")


def test_listeners_of_all_roles_share_one_connection(instance, cluster, make_database, connect):
    database, other = make_database(ROLES), make_database()
    console, elsewhere, guest = connect(instance), connect(instance, other), connect(instance, database, "ann")
    for client in (elsewhere, guest):
        client.query("LISTEN c0")
    with Crowd(instance, database, 30, 3) as crowd:
        connect(cluster.primary, database).query(crowd.notifying(0))
        crowd.await_all(1)
        assert payloads([guest.receive()]) == ["0"]
        assert kinds(elsewhere.exchange(m.query(""))) == "IZ"
        assert (len(shared_connections(cluster.primary, database)), pins(console, database)) == (1, [])
        assert len(backends(cluster.primary, database)) <= 5  # with the pool's two, ann's login check and the sender
        rows = [tuple(row.values())[1:] for row in console.table("SHOW LISTENERS") if row["database"] == database]
        assert rows == [(name, count, "1", "0", "0", "0") for name, count in (("c0", "11"), ("c1", "10"), ("c2", "10"))]
        servers = [row["application_name"] for row in console.table("SHOW SERVERS") if row["database"] == database]
        assert servers.count("greenpool listener") == 1
    assert guest.error("SHOW LISTENERS") == "42501"
    guest.close()
    wait_until(lambda: not shared_connections(cluster.primary, database), "the unused connection to close")


def test_only_a_clients_own_notifications_have_its_process_id(instance, database, connect):
    """Both send from the same few backends."""
    one, other = connect(instance, database), connect(instance, database)
    for client in (one, other):
        client.query("LISTEN a")
    for _ in range(3):
        other.query("NOTIFY a, 'theirs'")
        replies = one.exchange(m.query("NOTIFY a, 'mine'"))
        assert kinds(replies) == "ACAZ"
        assert [reply.body[:4] == one.key[:4] for reply in replies[::2]] == [False, True]


def test_no_gap_and_no_repeat_as_channels_change_hands(instance, cluster, database, connect):
    """Notifications never cease, while the listeners join, write and leave."""
    stop, committed = threading.Event(), [0]

    def notify():
        sender = connect(cluster.primary, database)
        while not stop.is_set():
            sender.query(f"NOTIFY a, '{committed[0] + 1}'")
            committed[0] += 1

    def listen(_):
        client = connect(instance, database)
        for _ in range(4):
            before, replies = committed[0], client.exchange(m.query("LISTEN a"))
            joined = committed[0]
            for sql in ("NOTIFY c", "SELECT 1", "BEGIN", "LISTEN b", "COMMIT", "UNLISTEN b", "SELECT 1 / 0"):
                replies += client.exchange(m.query(sql))
            replies += client.until("A")
            leaving = committed[0]
            replies += client.exchange(m.query("UNLISTEN a"))
            heard = list(map(int, payloads(replies)))
            assert heard == list(range(heard[0], heard[-1] + 1))
            assert before < heard[0] <= joined + 2 and heard[-1] >= leaving
            assert kinds(client.exchange(m.query(""))) == "IZ"

    with ThreadPoolExecutor(4) as threads:
        sending = threads.submit(notify)
        try:
            list(threads.map(listen, range(3)))
        finally:
            stop.set()
        sending.result()


def test_a_forged_marker_changes_nothing(instance, cluster, database, connect):
    listener, forger = connect(instance, database), connect(cluster.primary, database)
    listener.query("LISTEN a")
    listener.query("")  # which waits for the shared connection
    asked = "SELECT query FROM pg_stat_activity WHERE application_name = 'greenpool listener' AND datname = $1"
    channel = forger.value(asked, database).removeprefix("LISTEN ").strip('"')
    forger.query(f'LISTEN "{channel}"')
    listener.query("NOTIFY b")
    seen = payloads(forger.exchange(m.query("")))
    assert seen
    forger.query("; ".join(f"NOTIFY \"{channel}\", '{payload}'" for payload in seen) + "; NOTIFY a, 'real'")
    assert payloads(listener.exchange(m.query("NOTIFY b"))) == ["real"]


def test_a_listener_that_does_not_read_is_ended_alone(instance, cluster, database, connect):
    console, sender = connect(instance), connect(cluster.primary, database)
    deaf, alert = connect(instance, database), connect(instance, database)
    deaf.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    for client in (deaf, alert):
        client.query("LISTEN a")
    longest, sent = 0, 0
    while (row := next(r for r in console.table("SHOW LISTENERS") if r["database"] == database))["listeners"] == "2":
        longest = max(longest, int(row["longest_queue_bytes"]))
        sender.query(f"SELECT pg_notify('a', rpad(n::text, 7000)) FROM generate_series({sent}, {sent + 9}) n")
        assert list(map(int, payloads(alert.until("A", 10)))) == list(range(sent, sent + 10))
        sent += 10
    assert 128_000 < longest <= 256 * 1024
    heard = list(map(int, payloads(deaf.until(END))))
    assert heard == list(range(len(heard))) and len(heard) < sent
    assert "did not read while more than listen_queue_size" in instance.log()


def test_a_listener_that_is_late_to_read_misses_nothing(shared_proxy, cluster, database, connect):
    instance = shared_proxy(**MODES["transaction-standby"])
    late, console = connect(instance, database), connect(instance)
    late.query("LISTEN a")
    connect(cluster.primary, database).query(
        "SELECT pg_notify('a', rpad(n::text, 7000)) FROM generate_series(1, 2000) n"
    )
    wait_until(lambda: any(row["queued"] != "0" for row in console.table("SHOW LISTENERS")), "a queue to form")
    assert list(map(int, payloads(late.until("A", 2000)))) == list(range(1, 2001))


@pytest.mark.parametrize(
    "parameters",
    [{}, {"read_your_writes": "session", "memory_cache_enabled": True, "memqcache_max_staleness": 0}],
    ids=["strict", "session and cache"],
)
def test_a_listener_reads_on_a_standby_yet_sees_what_it_was_told_of(
    shared_proxy, cluster, make_database, connect, parameters
):
    database = make_database(FUNCTIONS)
    instance = shared_proxy(pool_mode="transaction", **ON_STANDBY | {"standby_wait_timeout": 20}, **parameters)
    listener, sender = connect(instance, database), connect(cluster.primary, database)
    assert listener.value("SELECT count(*) FROM jobs") == "0"
    listener.query("LISTEN a")
    wait_until(lambda: port_of(listener) == cluster.standby.port, "a read on the standby")
    with replay_paused(cluster.standby):
        for count, statement in enumerate(("SELECT 1", "UNLISTEN a"), start=1):
            sender.query("INSERT INTO jobs VALUES (1)")
            listener.until("A")
            listener.query(statement)
            assert listener.value("SELECT count(*) FROM jobs") == str(count)


def test_what_cannot_be_shared_is_pinned(instance, cluster, database, connect):
    console, sender = connect(instance), connect(cluster.primary, database)
    many, japanese = connect(instance, database), connect(instance, database, client_encoding="SJIS")
    many.query("; ".join(f"LISTEN c{number}" for number in range(MAX_CHANNELS + 1)))
    japanese.query("LISTEN c0")
    assert pins(console, database) == ["LISTEN"] * 2
    sender.query("NOTIFY c0, '日本'")
    assert [parts(client.receive())[2] for client in (many, japanese)] == ["日本".encode(c) for c in ("utf8", "sjis")]
    many.query("UNLISTEN c1")
    assert pins(console, database) == ["LISTEN"]
    assert len(many.query("SELECT pg_listening_channels()")) == MAX_CHANNELS


def test_listeners_are_pinned_until_the_limits_leave_room(proxy, cluster, database, connect):
    instance = proxy(**POOLED, max_db_connections=2)
    console, listener = connect(instance, "pgbouncer"), connect(instance, database)
    listener.query("LISTEN a")
    assert pins(console, database) == ["LISTEN"]
    instance.reload(max_db_connections=3)
    wait_until(lambda: not pins(console, database), "the listener to be shared")
    with Crowd(instance, database, 10, 1) as crowd:
        listener.query(crowd.notifying(0))
        crowd.await_all(1)
    instance.reload(shared_listen=False)
    assert payloads(listener.exchange(m.query("NOTIFY a, 'still'"))) == ["still"]
    assert pins(console, database) == ["LISTEN"]


def test_text_that_the_clients_encoding_lacks_ends_its_session(instance, cluster, database, connect):
    western, other = connect(instance, database, client_encoding="LATIN1"), connect(instance, database)
    for client in (western, other):
        client.query("LISTEN a")
    connect(cluster.primary, database).query("NOTIFY a, '日本'")
    assert sqlstates(western.until(END)) == ["22P05"]
    assert payloads([other.receive()]) == ["日本"]


@pytest.mark.parametrize(("encoding", "stored"), [("LATIN1", b"\xe9"), ("SQL_ASCII", "é".encode())])
def test_a_database_of_another_encoding(instance, cluster, connect, stack, encoding, stored):
    admin, database = connect(cluster.primary), f"listening_{encoding.lower()}"
    admin.query(f"CREATE DATABASE {database} TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'")
    stack.callback(admin.query, f"DROP DATABASE {database} WITH (FORCE)")
    listener = connect(instance, database, client_encoding="UTF8")
    listener.query('LISTEN "é"')
    assert listener.value("SELECT pg_listening_channels()") == "é"
    assert not pins(connect(instance), database)
    checked(connect(cluster.primary, database).exchange(m.query(b"NOTIFY \"%b\", '%b'" % (stored, stored))))
    assert parts(listener.receive())[1:] == ("é".encode(),) * 2


def test_our_tables_of_characters_are_the_servers(cluster, database, connect):
    server = connect(cluster.primary, database)
    server.query("""CREATE FUNCTION as_utf8(byte int, encoding name) RETURNS text LANGUAGE plpgsql AS $$
        BEGIN RETURN convert_from(set_byte('x', 0, byte), encoding); EXCEPTION WHEN OTHERS THEN RETURN ''; END $$""")
    for name, codec in SINGLE_BYTE_CODECS.items():
        theirs = server.query("SELECT as_utf8(n, $1) FROM generate_series(128, 255) n", name)
        assert theirs == [(bytes([byte]).decode(codec, "ignore"),) for byte in range(128, 256)], name


@pytest.mark.parametrize("pool_mode", ["session", "transaction"])
def test_a_look_up_on_a_pinned_listeners_connection_drops_nothing(shared_proxy, cluster, database, connect, pool_mode):
    listener = connect(shared_proxy(**POOLED | {"pool_mode": pool_mode}, shared_listen=False), database)
    listener.query("LISTEN a")
    sender = connect(cluster.primary, database)
    sender.query("BEGIN; LOCK pg_rewrite")  # which a look-up reads
    listener.begin("SELECT md5('new')")
    wait_until(lambda: backends(cluster.primary, database, "wait_event_type = 'Lock'"), "the look-up to wait")
    sender.query("NOTIFY a, 'meanwhile'; COMMIT")
    replies = checked(listener.until())
    assert (payloads(replies), len(rows_of(replies))) == (["meanwhile"], 1)


def test_a_transaction_on_a_standby_has_the_same_bound(shared_proxy, cluster, database, connect):
    listener = connect(shared_proxy(**MODES["transaction-standby"], listen_queue_size="16kB"), database)
    listener.query("LISTEN a")
    wait_until(
        lambda: listener.query("ROLLBACK") == listener.query("BEGIN") and port_of(listener) == cluster.standby.port
    )
    connect(cluster.primary, database).query("SELECT pg_notify('a', rpad(n::text, 7000)) FROM generate_series(1, 3) n")
    assert "stayed in a transaction" in told_of_gap(listener)
