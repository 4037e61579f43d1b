"""Classes and statement limits hold, and leak nothing, while clients cancel and vanish and the file changes."""

import random

import pytest

from tests.support import messages as m
from tests.support import wait_until
from tests.support.client import Client, sqlstates
from tests.support.marks import long
from tests.support.modes import ON_STANDBY, ROLES, SPREAD, TLS_ON_BOTH_SIDES
from tests.support.observe import in_parallel
from tests.support.pki import TLS_FILES

CLASSES = """
[class web]
applications = web
weight = 5
reserved_connections = 1
[class batch]
applications = batch
max_connections = 2
rate = 200
"""
READ = "SELECT count(*) FROM generate_series(1, 5000) AS limited"
RETRIABLE = {"53300", "57014", "25P02"}
SETUPS = {
    "plain": ("", {"load_balance_mode": False}),
    "tls-standby": ("", {**ON_STANDBY, **TLS_ON_BOTH_SIDES}),
    "session-standby": ("", {**ON_STANDBY, "pool_mode": "session"}),
    "entry-cache": (
        "[*]\nhost = 127.0.0.1\nport = {port}\nuser = ann\n",
        {"max_db_connections": 4, "memory_cache_enabled": True},
    ),
}


def visit(client, draw):
    """A few requests in the ways that drivers send them. The last may be left unanswered."""
    for _ in range(4):
        way = draw.randrange(6)
        if way == 0:
            client.send(m.parse(READ), m.FLUSH)
            replies = client.until("1E") + client.exchange(m.run(), m.SYNC)
        elif way == 1:
            replies = [reply for sql in ("BEGIN", READ, "COMMIT") for reply in client.exchange(m.query(sql))]
        elif way == 2:
            client.begin(READ)
            client.cancel()
            replies = client.until()
        elif way == 3:
            client.send(m.query("SELECT txid_current()"), m.extended(READ) * 2, m.SYNC, m.query(READ))
            replies = client.until(count=3)
        else:
            replies = client.exchange(m.query(READ))
        assert set(sqlstates(replies)) <= RETRIABLE
        if client.status != "I":  # a late cancel
            return
    if draw.random() < 0.5:
        client.begin(READ)
        client.vanish()


@long
@pytest.mark.parametrize("setup", SETUPS)
def test_nobody_is_stuck_and_nothing_is_left_counted(proxy, cluster, make_database, connect, setup):
    entry, parameters = SETUPS[setup]
    entry, database = entry.format(port=cluster.primary.port), make_database(ROLES)
    files = {"pools.conf": entry + CLASSES, **TLS_FILES}
    if entry:
        files["pool_passwd"] = "".join(f"{user}:TEXTpw\n" for user in ("postgres", "ann", "ben"))
    parameters = {**SPREAD, "pool_mode": "transaction", "default_pool_size": 3, **parameters}
    instance = proxy(None, files, **parameters)
    admin = connect(instance, "pgbouncer", password="pw")
    with Client(instance, database, password="pw") as first:
        first.query(READ)
    shape = next(row["id"] for row in admin.table("SHOW STATEMENTS") if "limited" in row["statement"])
    admin.query(f"PGPOOL LIMIT STATEMENT '{shape}' CONCURRENCY 2 RATE 300")

    def work(number):
        draw, application = random.Random(number), ("web", "batch", "other")[number % 3]
        for turn in range(12):
            if number == 0 and turn % 2:
                instance.write("pools.conf", entry + CLASSES * (turn % 4 == 3))
                instance.reload()
            with Client(
                instance, database, ("ann", "ben")[number % 2], password="pw", application_name=application
            ) as client:
                visit(client, draw)

    def counted():
        classes = [row[column] for row in admin.table("SHOW CLASSES") for column in ("waiting", "connections")]
        return {*classes, admin.table("SHOW STATEMENT_LIMITS")[0]["running"]}

    in_parallel(work, range(12))
    wait_until(lambda: counted() == {"0"}, "every count to return to 0")
    admin.query(f"PGPOOL LIMIT STATEMENT '{shape}' CONCURRENCY 1")
    assert connect(instance, database, password="pw").value(READ) == "5000"
    for _ in range(2):
        connect(instance, database, "ben", password="pw", application_name="batch").query("BEGIN")
