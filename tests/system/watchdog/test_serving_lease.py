"""Without its serving lease, a member lets no write reach the primary, however far the write had got."""

from contextlib import suppress

from greenpool.lab.servers.host import wait_until
from tests.support import messages as m

TABLE = "CREATE TABLE t (how text); GRANT ALL ON t TO PUBLIC"


def insert(how):
    return f"INSERT INTO t VALUES ('{how}')"


# What is sent under the lease, the kind of the reply to wait for, and what is sent after the lease has run out.
CONVERSATIONS = {
    "statement": (m.query("SELECT 1"), "Z", m.query(insert("statement"))),
    "transaction": (m.query(f"BEGIN; {insert('transaction')}"), "Z", m.query("COMMIT")),
    "pinned": (m.query("SELECT pg_advisory_lock_shared(1)"), "Z", m.query(insert("pinned"))),
    "pipeline": (m.extended(insert("pipeline")) + m.FLUSH, "C", m.SYNC),
    "copy": (m.query("COPY t FROM STDIN"), "G", m.copy_data(b"copy\n") + m.COPY_DONE),
}


def test_no_write_that_was_under_way_is_committed_after_the_lease(trio, cluster, make_database, connect):
    database = make_database(TABLE)
    parameters = {"pool_mode": "transaction", "failover_wait_timeout": 1}
    member, *others = trio(cluster, load_balance_mode=False, **parameters)
    clients = {how: connect(member, database) for how in CONVERSATIONS}
    replication = connect(member, database, replication="database")
    for how, (first, reply, _) in CONVERSATIONS.items():
        clients[how].send(first)
        clients[how].until(reply)

    for other in others:
        other.kill()
    wait_until(lambda: "serving lease has run out" in member.log())
    for how, (_, _, last) in CONVERSATIONS.items():
        clients[how].send(last)
    with suppress(OSError):
        replication.send(m.query(insert("replication")))
    answers = [client.until("ZE")[-1].kind for client in (*clients.values(), replication)]

    busy = f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{database}' AND state = 'active'"
    wait_until(lambda: cluster.primary.psql(busy) == "0")
    assert cluster.primary.psql("SELECT how FROM t", database).splitlines() == []
    assert "Z" not in answers


def test_a_statement_that_waited_for_a_connection_beyond_the_lease_is_not_sent(trio, cluster, make_database, connect):
    database = make_database(TABLE)
    parameters = {"pool_mode": "transaction", "default_pool_size": 1, "failover_wait_timeout": 1}
    member, *others = trio(cluster, load_balance_mode=False, **parameters)
    holder, waiter = connect(member, database), connect(member, database)
    waiter.query(insert("in time"))
    holder.query("BEGIN; SELECT txid_current()")
    waiter.send(m.query(insert("too late")))
    for other in others:
        other.kill()
    wait_until(lambda: "serving lease has run out" in member.log())
    holder.send(m.TERMINATE)
    assert waiter.until("ZE")[-1].kind != "Z"
    assert cluster.primary.psql("SELECT how FROM t", database) == "in time"
