"""PGPOOL BLOCK, LIMIT and ALLOW STATEMENT."""

import os
import signal

import pytest

from tests.support import messages as m
from tests.support import wait_until
from tests.support.client import ServerError, kinds, rows_of, sqlstates
from tests.support.modes import ROLES, SPREAD
from tests.support.observe import client_on, workers

POOLED = {**SPREAD, "pool_mode": "transaction", "load_balance_mode": False}
ITEMS = ROLES + "CREATE TABLE items AS SELECT 1 AS id"
READ, LOCK = "SELECT id FROM items WHERE id = 1", "SELECT id FROM items WHERE id = 1 FOR UPDATE"


def id_of(admin, database, ending):
    rows = [row for row in admin.table("SHOW STATEMENTS") if row["database"] == database]
    reads = [row for row in rows if row["statement"].startswith("SELECT id FROM items")]  # and not the PREPARE
    return next(row["id"] for row in reads if row["statement"].endswith(ending))


def figure(admin, column):
    return [row[column] for row in admin.table("SHOW STATEMENT_LIMITS")]


def test_a_block_holds_for_every_way_to_run_it_and_outlasts_an_online_restart(proxy, make_database, connect, stack):
    database = make_database(ITEMS)
    instance = proxy(**POOLED, memory_cache_enabled=True)
    pids, admin = workers(instance), connect(instance, "pgbouncer")
    clients = [stack.enter_context(client_on(instance, pid, pids, database)) for pid in pids]
    text = READ.replace("1", "$1")
    ways = [m.query(READ), m.extended(text, 1) + m.SYNC, m.run("s", 1) + m.SYNC, m.query("EXECUTE p(1)")]
    for client in clients:
        client.exchange(m.parse(text, "s"), m.SYNC)
        client.query(f"PREPARE p AS {text}")
    first = clients[0]
    wait_until(lambda: first.query(READ) and first.table("SHOW POOL_CACHE")[0]["num_cache_hits"] != "0", "a hit")
    shape = id_of(admin, database, "?")
    admin.query(f"PGPOOL BLOCK STATEMENT '{shape}'")
    for client in clients:
        assert [kinds(client.exchange(way)) for way in ways] == ["EZ"] * 4
        client.query("BEGIN")
        assert (sqlstates(client.exchange(ways[2])), client.status) == (["42501"], "E")
        assert client.query("ROLLBACK; SELECT 2") == [("2",)]
    assert (figure(admin, "blocked"), figure(admin, "refused")) == (["yes"], ["10"])
    assert instance.command("restart", "--online").returncode == 0
    assert [each.error(READ) for each in (first, connect(instance, database))] == ["42501"] * 2
    admin.query(f"PGPOOL ALLOW STATEMENT {shape.upper()}")
    assert [rows_of(first.exchange(way)) for way in ways] == [[("1",)]] * 4
    assert figure(admin, "id") == []


def test_concurrency_holds_over_workers_and_places_come_back(proxy, make_database, cluster, connect, stack):
    database = make_database(ITEMS)
    instance = proxy(**POOLED)
    pids, locker = workers(instance), connect(cluster.primary, database)
    admin = stack.enter_context(client_on(instance, pids[1], pids, "pgbouncer"))
    first, second, third = (stack.enter_context(client_on(instance, pids[n], pids, database)) for n in (0, 1, 1))
    first.query(LOCK)
    shape = id_of(admin, database, "UPDATE")
    admin.query(f"PGPOOL LIMIT STATEMENT '{shape}' CONCURRENCY 1")
    locker.query(f"BEGIN; {LOCK}")
    first.begin(LOCK)
    wait_until(lambda: figure(admin, "running") == ["1"], "the first to run")
    second.send(m.extended(LOCK), m.SYNC)
    wait_until(lambda: figure(admin, "delayed") == ["1"], "the second to wait")
    assert admin.table("SHOW CLASSES")[0]["connections"] == "1"
    third.query("BEGIN")
    with pytest.raises(ServerError, match=f"53300 statement {shape} is limited to 1 at a time"):
        third.query(LOCK)
    third.query("ROLLBACK")
    os.kill(pids[0], signal.SIGKILL)
    locker.query("COMMIT")
    assert (second.finish(), third.query(LOCK)) == ([("1",)], [("1",)])
    locker.query(f"BEGIN; {LOCK}")
    third.begin(LOCK)
    wait_until(lambda: figure(admin, "running") == ["1"], "the third to run")
    third.vanish()
    locker.query("COMMIT")
    wait_until(lambda: figure(admin, "running") == ["0"], "its place to come back")


def test_a_block_holds_for_a_statement_that_was_prepared_with_types(shared_proxy, make_database, connect):
    database = make_database(ITEMS + "; CREATE DOMAIN positive AS int CHECK (abs(VALUE) > random() - 1)")
    admin, client = connect(instance := shared_proxy(**POOLED)), connect(instance, database)
    client.query(READ)
    admin.query(f"PGPOOL BLOCK STATEMENT '{id_of(admin, database, '?')}'")
    try:
        for name in ("int", "positive"):
            client.query(f"PREPARE with_{name}({name}) AS {READ.replace('1', '$1')}")
            assert client.error(f"EXECUTE with_{name}(1)") == "42501"
    finally:
        admin.query("PGPOOL ALLOW STATEMENT ALL")


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_no_rule_keeps_a_transaction_from_ending(shared_proxy, make_database, connect, end):
    database, instance = make_database(), shared_proxy(**POOLED)
    admin, client = connect(instance), connect(instance, database)
    client.query("BEGIN")
    client.query(end)
    shape = next(row["id"] for row in admin.table("SHOW STATEMENTS") if row["statement"] == end)
    admin.query(f"PGPOOL BLOCK STATEMENT '{shape}'")
    try:
        for way in (m.query(end), m.extended(end) + m.SYNC):
            client.query("BEGIN")
            assert (sqlstates(client.exchange(way)), client.status) == ([], "I")
    finally:
        admin.query("PGPOOL ALLOW STATEMENT ALL")


@pytest.mark.parametrize("hold", ["pipeline", "transaction", "session"])
def test_a_statement_that_waits_for_a_connection_keeps_no_place_from_its_holder(proxy, make_database, connect, hold):
    database = make_database(ITEMS)
    mode = {"pool_mode": "session", "session_mode_limits": "pgbouncer"} if hold == "session" else {}
    instance = proxy(**POOLED | mode | {"default_pool_size": 1, "worker_processes": 1})
    admin, holder, waiter = connect(instance, "pgbouncer"), connect(instance, database), connect(instance, database)
    holder.query(LOCK)
    admin.query(f"PGPOOL LIMIT STATEMENT '{id_of(admin, database, 'UPDATE')}' CONCURRENCY 1")
    if hold == "transaction":
        holder.query("BEGIN")
    holder.send(m.parse(LOCK), m.FLUSH)  # as asyncpg does
    holder.until("1")
    waiter.begin(LOCK)
    wait_until(lambda: admin.table("SHOW CLASSES")[0]["waiting"] == "1", "the other to wait")
    assert rows_of(holder.exchange(m.run(), m.SYNC)) == [("1",)]
    holder.close()
    assert waiter.finish() == [("1",)]
    wait_until(lambda: figure(admin, "running") == ["0"], "the places to come back")


def test_a_rate_delays_until_it_is_lifted(shared_proxy, make_database, connect):
    database, instance = make_database(ITEMS), shared_proxy(**POOLED)
    admin, client = connect(instance), connect(instance, database)
    client.query(LOCK)
    admin.query(f"PGPOOL LIMIT STATEMENT '{id_of(admin, database, 'UPDATE')}' RATE 0.01 CONCURRENCY 5")
    assert rows_of(client.exchange(m.extended(LOCK), m.SYNC)) == [("1",)]  # its Parse and its Bind take one turn
    client.begin(LOCK)
    wait_until(lambda: figure(admin, "delayed") == ["1"], "the second to wait")
    admin.query("PGPOOL ALLOW STATEMENT ALL")
    assert client.finish() == [("1",)]


@pytest.mark.parametrize(
    ("user", "command", "sqlstate"),
    [
        ("ann", "PGPOOL BLOCK STATEMENT '0123456789abcdef'", "42501"),
        ("ann", "SHOW STATEMENT_LIMITS", "42501"),
        ("ann", "SHOW CLASSES", "42501"),
        ("postgres", "PGPOOL BLOCK STATEMENT 'SELECT 1'", "22023"),
        ("postgres", "PGPOOL BLOCK STATEMENT ALL", "22023"),
        ("postgres", "PGPOOL LIMIT STATEMENT '0123456789abcdef'", "42601"),
        ("postgres", "PGPOOL LIMIT STATEMENT '0123456789abcdef' RATE 1 RATE 2", "42601"),
        ("postgres", "PGPOOL LIMIT STATEMENT '0123456789abcdef' RATE 0", "22023"),
        ("postgres", "PGPOOL LIMIT STATEMENT '0123456789abcdef' CONCURRENCY many", "22023"),
        ("postgres", "PGPOOL ALLOW STATEMENT '0123456789abcdef'", "42704"),
    ],
)
def test_a_wrong_command_changes_nothing(shared_proxy, make_database, connect, user, command, sqlstate):
    database, instance = make_database(ROLES), shared_proxy(**POOLED)
    assert connect(instance, database, user).error(command) == sqlstate
    assert figure(connect(instance), "id") == []
