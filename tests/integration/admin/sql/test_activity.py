"""SHOW ACTIVITY, and the holders that a timeout names. PostgreSQL's own views are the oracle."""

import psycopg
import pytest

from tests.integration.admin.blocking import ACCOUNTS, LOCK_ROW, await_row, id_of, row_of
from tests.integration.databases.entries import pools_conf
from tests.support import messages, wait_until
from tests.support.marks import long
from tests.support.modes import ON_STANDBY, ROLES, SPREAD
from tests.support.observe import client_on, stopped, worker_of, workers

POOL_OF_TWO = {"pool_mode": "transaction", "default_pool_size": 2, "load_balance_mode": False, **SPREAD}


@pytest.fixture
def shop(make_database):
    return make_database(ROLES + ACCOUNTS)


def test_a_lock_and_a_full_pool_name_their_holders_in_every_worker(shared_proxy, cluster, shop, connect, stack):
    instance = shared_proxy(**POOL_OF_TWO)
    pids = workers(instance)
    holder, locked, queued, idle = (
        stack.enter_context(client_on(instance, pids[number % 2], pids, shop, application_name=name))
        for number, name in enumerate(("holder", "locked", "queued", "idle"))
    )
    admin = connect(instance, "pgbouncer")
    holder.query(f"BEGIN; {LOCK_ROW}")
    backend = row_of(admin, holder)["backend_pid"]
    locked.begin(LOCK_ROW)
    waiting = await_row(admin, locked, wait="lock")
    assert cluster.primary.psql(f"SELECT pg_blocking_pids({waiting['backend_pid']})") == f"{{{backend}}}"
    assert (waiting["state"], waiting["waits_for"], waiting["blocked_by"]) == ("active", "a row lock", id_of(holder))
    assert waiting["statement"] == "UPDATE accounts SET note = ? WHERE id = ?"

    queued.begin("SELECT 42")
    waiting = await_row(admin, queued, wait="pool", blocked_by=f"{id_of(holder)}, {id_of(locked)}")
    assert waiting["waits_for"] == "a connection to node 0 (default_pool_size allows 2)"
    assert (waiting["state"], waiting["backend_pid"], waiting["statement"]) == ("waiting", None, "SELECT ?")
    assert row_of(admin, locked)["blocked_by"] == id_of(holder)  # with the pool full

    holding = row_of(admin, holder)
    address = f"127.0.0.1:{holder.sock.getsockname()[1]}"
    expected = {"user": "postgres", "database": shop, "application": "holder", "address": address, "node": "0"}
    assert (
        expected | {"state": "idle in transaction", "backend_pid": backend, "wait": None}
    ).items() <= holding.items()
    assert float(holding["transaction_seconds"]) >= float(holding["state_seconds"]) > 0
    assert [row_of(admin, idle)[name] for name in ("state", "transaction_seconds", "node")] == ["idle", None, None]
    (listed,) = (row for row in admin.table("SHOW CLIENTS") if row["id"] == id_of(holder))
    assert (listed["state"], listed["activity"]) == ("active", "idle in transaction")

    assert holder.error("SELECT 1/0") == "22012"
    locked.finish(), queued.finish()
    assert row_of(admin, holder)["state"] == "idle in transaction (aborted)"
    with psycopg.connect(host=instance.host, port=instance.port, user="postgres", autocommit=True) as driver:
        assert all(isinstance(row[6], float) for row in driver.execute("SHOW ACTIVITY", binary=True))


def test_a_chain_leads_through_backends_that_are_not_ours(shared_proxy, cluster, shop, connect):
    instance = shared_proxy(**POOL_OF_TWO)
    root, ours = connect(instance, shop), connect(instance, shop)
    direct = connect(cluster.primary, shop, application_name="migration")
    name = f"pid {direct.value('SELECT pg_backend_pid()')} on node 0"
    root.query("SELECT pg_advisory_lock(7)")
    direct.query("BEGIN; LOCK accounts")
    direct.begin("SELECT pg_advisory_lock(7), 'top secret'")
    ours.begin("SELECT * FROM accounts")
    admin = connect(instance, "pgbouncer")
    assert await_row(admin, ours, blocked_by=name)["waits_for"] == "a table lock (AccessShareLock)"
    other = await_row(admin, name, blocked_by=id_of(root))
    assert (other["application"], other["waits_for"]) == ("migration", "an advisory lock")
    assert other["statement"] == "SELECT pg_advisory_lock(?), ?"
    assert "advisory" in row_of(admin, root)["pin"]
    root.close()
    direct.finish(), direct.close(), ours.finish()


def test_a_user_sees_of_others_what_postgresql_shows(shared_proxy, cluster, shop, connect):
    instance = shared_proxy(**POOL_OF_TWO)
    ann, ben = (
        connect(instance, shop, "ann", application_name="a"),
        connect(instance, shop, "ben", application_name="b"),
    )
    console = connect(instance, "pgbouncer")
    ann.query(f"BEGIN; {LOCK_ROW}")
    ben.begin(LOCK_ROW)
    viewer = connect(instance, shop, "ben")
    own, other = await_row(viewer, ben, blocked_by=id_of(ann)), row_of(viewer, ann)
    assert own["statement"].startswith("UPDATE") and own["address"]
    names = "usename, datname, application_name, client_addr, state, xact_start, query"
    (oracle,) = connect(cluster.primary, shop, "ben").query(
        f"SELECT {names} FROM pg_stat_activity WHERE pid = {other['backend_pid']}"
    )
    columns = ("user", "database", "application", "address", "state", "transaction_seconds", "statement")
    assert tuple(other[name] for name in columns) == oracle
    assert (other["statement_id"], other["state_seconds"], row_of(viewer, console)) == (None, None, None)
    ann.close(), ben.finish()


def test_a_timeout_names_the_holders_within_what_the_user_may_see(proxy, shop, connect, stack):
    limits = {"max_db_connections": 2, "query_wait_timeout": 1, "query_wait_notify": 0}
    instance = proxy(pool_mode="transaction", load_balance_mode=False, **limits, **SPREAD)
    pids = workers(instance)
    ann, ben, victim = (
        stack.enter_context(client_on(instance, pids[worker], pids, shop, user, application_name=name))
        for worker, user, name in ((0, "ann", "nightly"), (0, "ben", "batch"), (1, "ben", "web"))
    )
    ann.query("BEGIN; ALTER ROLE ann PASSWORD 'top secret'")
    ben.query(f"BEGIN; {LOCK_ROW}")
    victim.begin("SELECT 1")
    (error,) = (reply.fields for reply in victim.until() if reply.kind == "E")
    assert 'Connections held: 1 by user "ann", application "nightly"; 1 by user "ben"' in error["D"]
    assert f"Client {id_of(ben)} " in error["D"] and "idle in transaction for" in error["D"]
    assert id_of(ann) not in error["D"] and "SHOW ACTIVITY" in error["H"]
    wait_until(lambda: f'Client {id_of(ann)} (user "ann", application "nightly"' in instance.log(), "the log line")
    assert "secret" not in instance.log() + error["D"]

    ben.query("ROLLBACK")
    rows = connect(instance, "pgbouncer").table("SHOW ACTIVITY")
    assert "secret" not in repr(rows) and "ALTER" in repr(rows)


def test_a_login_that_waits_for_a_connection_is_listed_and_only_the_log_names_the_holders(proxy, shop, connect):
    instance = proxy(
        pool_mode="transaction", load_balance_mode=False, max_db_connections=1, query_wait_timeout=0, worker_processes=1
    )
    admin, holder = connect(instance, "pgbouncer"), connect(instance, shop, application_name="nightly")
    holder.query(f"BEGIN; {LOCK_ROW}")
    late = connect(instance, shop, "ann", login=False, application_name="a\x1b[2J\n" + "x" * 3000)
    late.send(messages.startup(late.startup))
    (waiting,) = wait_until(lambda: [row for row in admin.table("SHOW ACTIVITY") if row["user"] == "ann"], "the login")
    assert (waiting["state"], waiting["wait"], waiting["blocked_by"]) == ("queued", "pool", id_of(holder))
    assert waiting["application"] == "a?[2J?" + "x" * 57  # no server has cleaned it yet

    instance.reload(query_wait_timeout=0.1)  # only now, so that nothing above has to beat it
    refused = connect(instance, shop, "ben", login=False)
    refused.send(messages.startup(refused.startup))
    error = refused.until("E")[-1].fields
    assert error["C"] == "53300" and "nightly" not in repr(error)
    wait_until(lambda: f'Client {id_of(holder)} (user "postgres", application "nightly"' in instance.log(), "the log")
    assert "ben" not in [row["user"] for row in admin.table("SHOW ACTIVITY")]


def test_without_a_role_of_its_own_it_asks_as_the_client(proxy, cluster, shop, connect):
    entries = {"pools.conf": pools_conf({"shop": {"servers": [cluster.primary], "dbname": shop}})}
    nobody = {"sr_check_user": "nobody", "health_check_user": "nobody", "worker_processes": 1}
    instance = proxy([], entries, pool_mode="transaction", **nobody)
    holder, locked, viewer = (connect(instance, "shop", "ann") for _ in range(3))
    holder.query(f"BEGIN; {LOCK_ROW}")
    locked.begin(LOCK_ROW)
    assert await_row(viewer, locked, blocked_by=id_of(holder))["cluster"] != "default"


@long
def test_a_lock_on_a_standby_is_looked_up_there(proxy, cluster, shop, connect):
    instance = proxy(pool_mode="transaction", **ON_STANDBY)
    reader, admin = connect(instance, shop), connect(instance, "pgbouncer")
    wait_until(
        lambda: reader.value("SELECT count(*) || ' ' || current_setting('port') FROM accounts").endswith(
            str(cluster.standby.port)
        ),
        "reads to go to the standby",
    )
    direct = connect(cluster.primary, shop)
    direct.query("BEGIN; LOCK accounts")
    cluster.primary.psql("SELECT pg_logical_emit_message(true, 'flush', '')")
    cluster.catch_up()
    reader.begin("SELECT count(*) || ' ' || current_setting('port') FROM accounts")
    waiting = await_row(admin, reader, wait="lock", node="1")
    assert row_of(admin, waiting["blocked_by"])["application"] == "startup"
    direct.query("COMMIT")
    reader.finish()


@long
def test_a_hung_node_or_worker_is_left_out_with_a_notice(proxy, make_cluster, connect, stack):
    cluster = make_cluster(0)
    instance = proxy(cluster, pool_mode="transaction", **SPREAD)
    pids = workers(instance)
    admin = stack.enter_context(client_on(instance, pids[0], pids, "pgbouncer"))
    sleeper = stack.enter_context(client_on(instance, pids[1], pids))
    sleeper.begin("SELECT pg_sleep(600)")
    wait_until(lambda: (row_of(admin, sleeper) or {}).get("backend_pid"), "the statement to run")

    def notice():
        admin.begin("SHOW ACTIVITY")
        return next((reply.fields["D"] for reply in admin.until() if reply.kind == "N"), "")

    with stopped([worker_of(instance, sleeper)]):
        assert "does not answer, so its clients are missing" in notice()
    with stopped(cluster.primary.processes()):
        assert "the locks on node 0 are not known" in notice()
        assert row_of(admin, sleeper)["state"] == "active"
