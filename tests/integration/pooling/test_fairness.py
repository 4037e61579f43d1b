"""Who gets the next connection of a full pool or node, with and without classes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support import messages as m
from tests.support import wait_until
from tests.support.client import ServerError, kinds, sqlstates
from tests.support.marks import long
from tests.support.modes import ON_STANDBY, ROLES, SPREAD, TLS_ON_BOTH_SIDES
from tests.support.observe import client_on, in_parallel, workers
from tests.support.pki import TLS_FILES

HOLD = "BEGIN; SELECT txid_current()"
ONE_FOR_BATCH = "[class batch]\napplications = batch\nmax_connections = 1"
BALANCED = {**ON_STANDBY, "load_balance_mode": True}
ENTRY = "[*]\nuser = ann\n"  # every client gets one role
PASSWORDS = {"pool_passwd": "".join(f"{user}:TEXTpw\n" for user in ("postgres", "ann", "ben"))}
SERVED = ROLES + "CREATE TABLE served (turn serial, who text); GRANT ALL ON served, served_turn_seq TO PUBLIC"


class Site:
    """An instance of two workers, and clients on the worker of one's choice."""

    def __init__(self, instance, database, stack):
        self.instance, self.database, self.stack, self.pids = instance, database, stack, workers(instance)
        self.admin = stack.enter_context(client_on(instance, self.pids[0], self.pids, "pgbouncer", password="pw"))

    def client(self, application, worker=0, user="postgres"):
        place = self.instance, self.pids[worker], self.pids, self.database, user
        return self.stack.enter_context(client_on(*place, password="pw", application_name=application))

    def figure(self, name, column):
        return next(row[column] for row in self.admin.table("SHOW CLASSES") if row["class"] == name)

    def queue(self, client, sql):
        def waiting():
            return sum(int(row["waiting"]) for row in self.admin.table("SHOW CLASSES"))

        before = waiting()
        client.begin(sql)
        wait_until(lambda: waiting() > before, "the client to wait")

    def set_classes(self, text):
        self.instance.write("pools.conf", text)
        self.instance.reload()


@pytest.fixture
def site(proxy, make_database, stack):
    def make(classes="", **parameters):
        database = make_database(SERVED)
        parameters = {**SPREAD, "pool_mode": "transaction", "load_balance_mode": False, **parameters}
        files = {"pools.conf": classes, **TLS_FILES} | (PASSWORDS if ENTRY in classes else {})
        return Site(proxy(None, files, **parameters), database, stack)

    return make


@contextmanager
def looping(clients, sql):
    """Each client sends the statement again and again. Gives the errors that they meet."""
    done, errors = threading.Event(), []

    def loop(client):
        while not done.is_set():
            try:
                client.query(sql)
            except ServerError as error:
                errors.append(error)

    with ThreadPoolExecutor(len(clients)) as threads:
        loops = [threads.submit(loop, client) for client in clients]
        try:
            yield errors
        finally:
            done.set()
    for each in loops:
        each.result()


def note(who):
    return f"INSERT INTO served (who) SELECT '{who}' FROM pg_sleep(0.05)"


@pytest.mark.parametrize(
    ("worker", "user", "limits"),
    [
        (0, "ann", {"default_pool_size": 1}),
        (1, "ann", {"default_pool_size": 1}),
        (1, "ben", {"max_db_connections": 1}),
    ],
    ids=["one pool", "two workers", "one node"],
)
def test_who_has_had_less_goes_first_and_the_others_keep_their_order(site, worker, user, limits):
    site = site(**limits)
    web, holder = site.client("web", worker, user), site.client("reports", 0, "ann")
    crowd = [site.client("reports", number % 2 * worker, "ann") for number in range(4)]
    for client in (web, holder):
        client.query(note("warm").replace("0.05", "0"))
    holder.query(HOLD)
    for number, client in enumerate(crowd):
        site.queue(client, note(number))
    site.queue(web, note("web").replace("0.05", "0"))
    holder.query("SELECT pg_sleep(0.5); COMMIT")
    for client in (web, *crowd):
        client.finish()
    assert holder.value("SELECT array_agg(who ORDER BY turn) FROM served") == "{warm,warm,web,0,1,2,3}"


def test_a_login_check_does_not_wait_behind_another_applications_crowd(site):
    site = site(default_pool_size=1, max_db_connections=1)
    crowd = [site.client("reports", number % 2) for number in range(40)]
    for client in crowd:
        client.begin("SELECT pg_sleep(0.2)")
    wait_until(lambda: int(site.figure("default", "waiting")) > 20, "a crowd")
    assert site.client("web").value("SELECT 1") == "1"
    assert int(site.figure("default", "waiting")) > 1


@long
def test_an_application_that_holds_more_than_its_share_is_still_served(site):
    site = site(default_pool_size=3)
    for _ in range(2):
        site.client("hoarder").query(HOLD)
    late = site.client("hoarder", 1)
    with looping([site.client("busy", user="postgres") for _ in range(4)], "SELECT pg_sleep(0.02)"):
        wait_until(lambda: int(site.figure("default", "assignments")) > 50, "the others to be at work")
        assert late.value("SELECT 1") == "1"


@pytest.mark.parametrize(
    ("user", "limits"), [("ann", {"default_pool_size": 3}), ("ben", {"max_db_connections": 3})], ids=["pool", "node"]
)
def test_a_reserved_connection_is_left_to_its_class(site, user, limits):
    site = site("[class web]\napplications = web\nreserved_connections = 1", **limits)
    others = [site.client("batch", number % 2, "ann") for number in range(4)]
    web = [site.client("web", worker, user) for worker in (0, 1)]
    for client in others[:2]:
        client.query(HOLD)
    for client in others[2:]:
        site.queue(client, HOLD)
    assert [client.value("SELECT 1") for client in web * 2] == ["1"] * 4
    assert (site.figure("default", "connections"), site.figure("default", "waiting")) == ("2", "2")
    others[1].query("COMMIT")
    wait_until(lambda: site.figure("default", "waiting") == "1", "one of the two to be served")
    assert site.figure("default", "connections") == "2"
    site.set_classes("")
    for client in others[2:]:
        client.finish()


@pytest.mark.parametrize(
    ("entry", "parameters"),
    [
        pytest.param("", {}, id="plain"),
        pytest.param("", {**TLS_ON_BOTH_SIDES, "default_pool_size": 2}, id="tls", marks=long),
        pytest.param(ENTRY, {}, id="entry", marks=long),
    ],
)
def test_max_connections_holds_over_workers_and_pools_and_nobody_starves(site, entry, parameters):
    site = site(f"{entry}[class batch]\napplications = batch*\nmax_connections = 2", **parameters)
    clients = [site.client(f"batch {n % 3}", n % 2, ("ann", "ben")[n // 4]) for n in range(8)]
    stamps = "SELECT extract(epoch FROM clock_timestamp()), pg_sleep(0.004), extract(epoch FROM clock_timestamp())"
    spans = [row for rows in in_parallel(lambda it: [it.query(stamps)[0] for _ in range(15)], clients) for row in rows]
    assert max(sum(float(a) <= float(start) < float(b) for a, _, b in spans) for start, _, _ in spans) == 2


def test_a_class_has_its_own_longest_wait_and_timeouts_and_follows_set(site):
    site = site(ONE_FOR_BATCH)
    holder, waiter, other = site.client("batch"), site.client("", 1), site.client("web")
    waiter.query("SET application_name = batch")
    holder.query(HOLD)
    other.query(HOLD)
    site.set_classes(ONE_FOR_BATCH + "\nquery_wait_timeout = 100ms")  # only now, since a connection takes time to open
    with pytest.raises(ServerError, match=r'53300.*\(0.1 s\).*max_connections of the class "batch"') as caught:
        waiter.query("SELECT 1")
    assert 'Connections held: 1 by user "postgres", application "batch".' in caught.value.fields["D"]
    assert other.value("SELECT 1") == "1"
    assert [site.figure("batch", column) for column in ("clients", "connections", "timeouts")] == ["2", "1", "1"]
    site.set_classes("[class batch]\napplications = batch\nidle_transaction_timeout = 100ms")
    assert holder.receive().fields["C"] == "25P03"
    assert (waiter.value("SELECT 2"), other.value("SELECT 3")) == ("2", "3")


def test_a_rate_holds_over_workers_and_a_waiting_statement_can_be_cancelled_or_released(site):
    site = site("[class slow]\napplications = slow\nrate = 20")
    clients, clock = [site.client("slow", worker) for worker in (0, 1)], "SELECT extract(epoch FROM now()) + $1"
    began = float(site.client("other").value(clock, 0))
    ends = in_parallel(lambda client: [float(client.value(clock, 0)) for _ in range(6)][-1], clients)
    assert max(ends) - began >= (12 - 3) / 20
    site.set_classes("[class slow]\napplications = slow\nrate = 0.01\nquery_wait_timeout = 250")
    clients[0].query("BEGIN")
    clients[0].query("SELECT 1; COMMIT")  # only a transaction's first statement takes a turn
    site.queue(clients[0], "SELECT 1")
    site.queue(clients[1], "SELECT 1")
    assert site.figure("slow", "connections") == "0"
    with pytest.raises(ServerError, match=r'53300.*"slow" is over its rate'):
        site.client("slow").query("SELECT $1::int", 1)
    clients[0].cancel()
    assert sqlstates(clients[0].until()) == ["57014"]
    site.set_classes("")
    assert clients[1].finish() == [("1",)]


def test_under_lasting_overload_only_the_lowest_class_is_refused_and_its_sessions_go_on(site):
    classes = "[class web]\napplications = web\nweight = 10\noverload_wait = 0.1\n[class default]\noverload_wait = 0.1"
    site = site(classes, default_pool_size=1)
    holder, web = site.client("web"), site.client("web", 1)
    simple, extended = site.client("batch"), site.client("batch")
    holder.query(HOLD)
    site.queue(web, "SELECT 1")
    extended.send(m.extended("INSERT INTO served (who) VALUES ($1)", "x") * 2, m.SYNC)
    with pytest.raises(ServerError, match=r'53300.*overloaded.*class "default"'):
        simple.query(note("never"))
    replies = extended.until()
    assert (kinds(replies), sqlstates(replies), extended.status) == ("EZ", ["53300"], "I")
    assert [site.figure(name, "refused") for name in ("web", "default")] == ["0", "2"]
    holder.query("COMMIT")
    assert web.finish() == [("1",)]
    wait_until(lambda: site.figure("default", "overloaded") == "no", "the overload to end")
    assert (simple.value("SELECT count(*) FROM served"), extended.value("SELECT $1::int", 2)) == ("0", "2")
    assert 'class "default" are being refused' in site.instance.log()


def test_the_default_classs_maximum_holds_up_neither_a_login_nor_a_listeners_connection(site):
    site = site("[class web]\napplications = web\n[class default]\nmax_connections = 1")
    site.client("batch").query(HOLD)
    site.client("batch", 1)
    listener, notifier = site.client("web"), site.client("web")
    listener.query("LISTEN jobs")
    notifier.query("NOTIFY jobs")
    assert listener.receive().kind == "A"


@long
def test_weights_divide_a_full_node_between_pools(site):
    classes = "[class top]\nusers = ben\nweight = 3\n[class default]\noverload_wait = 0"
    site = site(classes, max_db_connections=8)
    clients = [site.client("app", n % 2, "ben" if n < 10 else "ann") for n in range(40)]

    def seconds():
        return [float(site.figure(name, "connection_seconds")) for name in ("top", "default")]

    with looping(clients, "SELECT pg_sleep(0.02)"):
        wait_until(lambda: sum(seconds()) > 15, "the shares to settle")
        before = seconds()
        wait_until(lambda: sum(seconds()) > sum(before) + 30, "more connection time")
        top, others = (new - old for old, new in zip(before, seconds(), strict=True))
    assert 2 < top / others < 4.5


@long
@pytest.mark.parametrize("parameters", [TLS_ON_BOTH_SIDES, BALANCED], ids=["tls", "standby"])
def test_a_crowd_in_one_worker_does_not_hold_up_a_client_in_another(site, parameters):
    site = site(default_pool_size=2, **parameters)
    web = site.client("web", 1)
    slow = "SELECT count(*) FROM generate_series(1, 300000)"
    with looping([site.client("reports") for _ in range(30)], slow) as errors:
        wait_until(lambda: int(site.figure("default", "waiting")) > 20, "a crowd")
        web.query("SELECT 1")
        before = int(site.figure("default", "assignments"))
        answers = [web.value("SELECT 1") for _ in range(10)]
        assert int(site.figure("default", "assignments")) - before < 10 * 15
    assert (answers, errors) == (["1"] * 10, [])


def test_a_class_that_was_removed_and_put_back_has_its_limit_again(site):
    site = site(ONE_FOR_BATCH)
    first, second = site.client("batch"), site.client("batch")
    first.query("SELECT 1")
    site.set_classes("")
    site.set_classes(ONE_FOR_BATCH + "\nquery_wait_timeout = 500ms")
    first.query(HOLD)
    with pytest.raises(ServerError, match='max_connections of the class "batch"'):
        second.query("SELECT 1")


def test_a_waiting_statement_follows_its_client_into_another_class(site):
    site = site(ONE_FOR_BATCH + "\nusers = ann, ben")
    site.client("batch", 0, "ann").query(HOLD)
    waiter = site.client("batch", 0, "ben")
    site.queue(waiter, "SELECT 1")
    site.set_classes(ONE_FOR_BATCH + "\nusers = ann")
    assert waiter.finish() == [("1",)]


def test_in_session_mode_a_connection_counts_for_the_name_that_its_client_has_set(site):
    site = site(ONE_FOR_BATCH, pool_mode="session")
    holder, waiter = site.client(""), site.client("batch", 1)
    holder.query("SET application_name = batch")
    holder.query("SELECT 1")
    site.queue(waiter, "SELECT 1")
    holder.query("SET application_name = web")
    holder.query("SELECT 1")
    assert waiter.finish() == [("1",)]


@pytest.mark.parametrize(
    ("classes", "limits"),
    [(ONE_FOR_BATCH, {}), pytest.param("", {"session_mode_limits": "pgbouncer", "default_pool_size": 1}, marks=long)],
    ids=["class", "pool"],
)
def test_in_session_mode_two_clients_do_not_wait_for_each_others_node(site, classes, limits):
    site = site(classes, pool_mode="session", **BALANCED, **limits)
    reader, writer = site.client("batch"), site.client("batch", 1)
    reader.query("SELECT 1")
    assert [row["select_cnt"] for row in site.admin.table("SHOW POOL_NODES")] == ["0", "1"]
    writer.query("SELECT txid_current()")
    site.queue(reader, note("reader"))
    assert writer.value("SELECT 1") == "1"
    writer.close()
    reader.finish()


def test_a_turn_that_was_given_up_goes_to_the_next_statement(site):
    site = site("[class slow]\napplications = slow\nrate = 0.01\nquery_wait_timeout = 150")
    client = site.client("slow")
    client.query("SELECT 1")
    for _ in range(3):
        site.queue(client, "SELECT 1")
        client.cancel()
        assert sqlstates(client.until()) == ["57014"]
