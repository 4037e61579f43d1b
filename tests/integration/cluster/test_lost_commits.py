"""A COMMIT whose answer is lost with the primary gets its true outcome, where the next primary can tell."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.cluster.helpers import (
    CHECKS,
    MANAGED,
    await_log,
    await_primary,
    await_synchronous,
    break_replication,
)
from tests.support import wait_until
from tests.support.client import END, Client, checked, kinds, sqlstates
from tests.support.marks import long
from tests.support.messages import SYNC, extended, parse, query, run
from tests.support.modes import session_mode_when_long
from tests.support.observe import await_sleeper, backends, stopped, worker_of

SETUP = """
CREATE TABLE t (i int); CREATE TABLE late (i int); CREATE UNLOGGED TABLE scratch (i int);
CREATE FUNCTION copy_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN PERFORM pg_sleep(NEW.i / 100); INSERT INTO t VALUES (NEW.i); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER copies AFTER INSERT ON late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION copy_row();
CREATE ROLE ann LOGIN; GRANT ALL ON t, late, scratch TO ann;
"""
FOLLOWING = {**CHECKS, "failover_method": "follow", "pool_mode": "transaction", "load_balance_mode": False}
COMMIT = query("COMMIT")


@pytest.fixture
def pair(make_cluster):
    cluster = make_cluster(max_prepared_transactions=2)
    cluster.primary.psql(SETUP)
    cluster.catch_up()
    return cluster


@pytest.fixture
def begin(connect):
    """A plain user's client, in a transaction that has run these statements."""

    def make(instance, *statements):
        client = connect(instance, user="ann")
        for sql in ("BEGIN", *statements):
            client.query(sql)
        return client

    return make


def insert(number, table="t"):
    return f"INSERT INTO {table} VALUES ({number})"


def stored(server):
    return server.psql("SELECT string_agg(i::text, ' ' ORDER BY i) FROM t WHERE i > 0")


def stall_commits(server):
    def waits():
        with Client(server) as client:
            client.begin(insert(0))
            if client.has_input(0.2):
                return False
            client.cancel()
            return client.until()

    server.configure(synchronous_standby_names="nobody")
    wait_until(waits, "commits to wait for a standby")


def await_waiting(server, count):
    wait_until(lambda: len(backends(server, "postgres", "wait_event = 'SyncRep'")) == count, "the commits to wait")


def use_ids(server, count=30):
    server.psql(f"DO $$ BEGIN FOR n IN 1..{count} LOOP {insert(0)}; COMMIT; END LOOP; END $$")


def outcome(client):
    replies = client.until()
    assert client.status == "I"
    return sqlstates(replies) or kinds(replies)


@session_mode_when_long
def test_each_outcome_at_a_failover(pair, proxy, connect, begin, pool_mode):
    old, new = pair.servers
    instance = proxy(pair, **{**FOLLOWING, "pool_mode": pool_mode})
    kept = [  # the client, what it has in flight, and what it is to get
        (begin(instance, insert(1)), COMMIT, "CZ"),
        (begin(instance, insert(0), "SAVEPOINT s", insert(2)), extended("END") + SYNC, "12nCZ"),
        (begin(instance, insert(3)), parse("COMMIT", "c") + run("c") + SYNC, "12nCZ"),
        (begin(instance, insert(4, "late")), COMMIT, "CZ"),
        (begin(instance, insert(0)), extended(insert(5)) + extended("COMMIT") + SYNC, "12nC12nCZ"),
        (begin(instance, insert(0)), query("PREPARE TRANSACTION 'p'"), ["08007"]),
        (connect(instance), query(insert(6)), ["08007"]),
    ]
    setting = begin(instance, insert(7), "SET work_mem = '9MB'")
    slow, chained = begin(instance, insert(6000, "late")), begin(instance, insert(8), "COMMIT AND CHAIN", insert(-1))
    hidden = begin(instance, insert(0, "scratch"))  # it has the newest id, and no WAL to show it
    stall_commits(old)
    for client, request, _ in kept:
        client.send(request)
    setting.send(COMMIT)
    slow.send(COMMIT)
    await_waiting(old, len(kept) + 1)
    await_sleeper(old, "postgres")
    pair.catch_up()
    break_replication(old)
    hidden.query(insert(9))
    cut_off, unheard = begin(instance, insert(10)), begin(instance, insert(11))
    for client in (chained, hidden, cut_off):
        client.send(COMMIT)
    await_waiting(old, len(kept) + 4)
    worker = worker_of(instance, unheard)
    old.freeze()
    unheard.send(COMMIT)
    assert not unheard.has_input(0.2)
    old.kill()
    await_log(instance, "a statement failed", 3)
    with stopped([worker]):
        new.promote()
        use_ids(new)
        await_primary(instance, 1)

    assert [outcome(client) for client, _, _ in kept] == [expected for _, _, expected in kept]
    assert [outcome(client) for client in (slow, hidden, cut_off, unheard)] == [["40001"]] * 4
    assert outcome(chained) == ["08007"]
    assert outcome(setting) == "CZ"
    assert sqlstates(setting.until(END)) == ["08006"]  # rather than go on without its setting
    assert stored(new) == "1 2 3 4 5 6 7 8"
    for client in (*(client for client, _, _ in kept), slow, cut_off):
        assert client.value("SELECT count(*) FROM t WHERE i > 0") == "8"
    checked(kept[2][0].exchange(run("c"), SYNC))


def test_success_waits_for_the_new_primarys_synchronous_standby(pair, proxy, begin):
    old, new = pair.servers
    new.configure(synchronous_standby_names="nobody")
    instance = proxy(pair, **FOLLOWING)
    patient, hasty = begin(instance, insert(1)), begin(instance, insert(2))
    stall_commits(old)
    patient.send(COMMIT)
    hasty.send(COMMIT)
    await_waiting(old, 2)
    pair.catch_up()
    old.kill()
    new.promote()
    await_waiting(new, 2)
    hasty.cancel()
    assert outcome(hasty) == ["08007"]
    assert not patient.has_input()
    new.configure(synchronous_standby_names="")
    assert outcome(patient) == "CZ"


def test_when_the_same_primary_comes_back(pair, proxy, begin):
    primary = pair.primary
    instance = proxy(pair, **FOLLOWING, backend_flag0="DISALLOW_TO_FAILOVER")
    for number, mode, expected in ((1, "fast", "CZ"), (2, "immediate", ["08007"])):
        done, slow = begin(instance, insert(number)), begin(instance, insert(6000, "late"))
        stall_commits(primary)
        done.send(COMMIT)
        slow.send(COMMIT)
        await_waiting(primary, 1)
        await_sleeper(primary, "postgres")
        primary.stop(mode)
        primary.settings["synchronous_standby_names"] = ""
        primary.start()
        assert (outcome(done), outcome(slow)) == (expected, ["40001"])
    assert stored(primary) == "1 2"


@long
def test_an_id_that_a_crashed_primary_gives_out_again(pair, proxy, begin):
    primary = pair.primary
    instance = proxy(pair, **FOLLOWING, backend_flag0="DISALLOW_TO_FAILOVER")
    worker = worker_of(instance, begin(instance))
    (writer,) = primary.psql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'").split()
    os.kill(int(writer), signal.SIGSTOP)  # so that the transaction's WAL stays in memory
    client = begin(instance, insert(6000, "late"))
    client.send(COMMIT)
    await_sleeper(primary, "postgres")
    id_ = primary.psql("SELECT backend_xid FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
    with stopped([worker]):
        primary.kill()
        primary.start()
        use_ids(primary)
    assert primary.psql(f"SELECT pg_xact_status('{id_}')") == "committed"
    assert outcome(client) == ["40001"]


@long
def test_with_no_next_primary_the_outcome_stays_unknown(pair, proxy, begin):
    instance = proxy(pair, **FOLLOWING, failover_wait_timeout=3)
    stopped_instance = proxy(pair, **FOLLOWING)
    waiting, stopping = begin(instance, insert(1)), begin(stopped_instance, insert(2))
    stall_commits(pair.primary)
    waiting.send(COMMIT)
    await_waiting(pair.primary, 1)
    stopping.send(COMMIT)
    await_waiting(pair.primary, 2)
    pair.primary.kill()
    assert outcome(waiting) == ["08007"]
    stopped_instance.stop("fast")
    assert sqlstates(stopping.until()) == ["08007"]


def test_only_writing_transactions_are_asked_about(make_cluster, proxy, connect):
    cluster = make_cluster(log_statement="all")
    primary = cluster.primary
    primary.psql(SETUP)

    def questions(instance, *statements):
        client, before = connect(instance, user="ann"), primary.log().count("fastpath")
        for sql in statements:
            client.query(sql)
        return primary.log().count("fastpath") - before

    instance, one_write = proxy(cluster, **FOLLOWING), ("BEGIN", insert(0), "COMMIT")
    assert questions(instance, "SELECT FROM t", "BEGIN", "SELECT FROM t", "COMMIT", insert(0)) == 0
    assert questions(instance, *one_write) == 4
    assert questions(instance, *one_write) == 2
    assert questions(instance, "BEGIN", insert(0), insert(0), insert(0), "COMMIT") == 3
    assert questions(proxy([primary], **FOLLOWING), *one_write) == 0

    client = connect(instance, user="ann")
    primary.psql("REVOKE EXECUTE ON FUNCTION pg_current_wal_insert_lsn FROM PUBLIC")
    client.query(f"BEGIN; {insert(1)}")
    assert client.error("COMMIT") == "40001"  # the open connection had to find that out
    assert questions(instance, "BEGIN", insert(2), "COMMIT") == 0
    assert stored(primary) == "2"

    primary.psql("GRANT EXECUTE ON FUNCTION pg_current_wal_insert_lsn TO PUBLIC")
    assert questions(proxy(cluster, **FOLLOWING, resolve_commits=False), *one_write) == 0

    primary.psql("REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC")  # as a hosted server hides its WAL
    cluster.catch_up()
    assert questions(proxy(cluster, **FOLLOWING, sr_check_user="ann"), *one_write) == 0


@long
def test_under_load_every_answer_agrees_with_the_new_primary(pair, proxy, connect):
    old, new = pair.servers
    instance = proxy(pair, **MANAGED, pool_mode="transaction")
    await_synchronous(instance, 1)
    answers, numbers, done = {}, itertools.count(1), threading.Event()

    def write(client):
        while not done.is_set():
            number = next(numbers)
            statements = ["BEGIN", *[insert(0)] * (number % 2), insert(number)]
            if any(sqlstates(client.exchange(query(sql))) for sql in statements):
                client.query("ROLLBACK")
            else:
                answers[number] = "".join(sqlstates(client.exchange(COMMIT)))

    def await_commits():
        goal = len(answers) + 200
        wait_until(lambda: len(answers) > goal, "commits")

    with ThreadPoolExecutor(12) as pool:
        writers = [pool.submit(write, connect(instance)) for _ in range(12)]
        try:
            await_commits()
            old.kill()
            await_primary(instance, 1)
            await_commits()
        finally:
            done.set()
    for writer in writers:
        writer.result()
    kept = set(map(int, stored(new).split()))
    assert set(answers.values()) <= {"", "40001", "08007"}
    assert not [number for number, answer in answers.items() if answer == "40001" and number in kept]
    assert not [number for number, answer in answers.items() if not answer and number not in kept]
