"""A planned change of primary, and the way back when a step fails."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from greenpool.errors import UserError
from greenpool.lab.servers.host import send_signal
from tests.integration.cluster.helpers import (
    BUILTIN,
    CHECKS,
    await_log,
    await_serving,
    call,
    in_recovery,
    rejoin,
    states,
    status,
)
from tests.support import wait_until
from tests.support.client import ServerError
from tests.support.modes import ON_STANDBY
from tests.support.observe import port_of, replay_paused

WRITE = "INSERT INTO t VALUES (1) RETURNING current_setting('port')"
READ_ONLY = "SHOW default_transaction_read_only"


@pytest.fixture
def pair(make_cluster):
    cluster = make_cluster()
    cluster.primary.psql("CREATE TABLE t (i int)")
    cluster.catch_up()
    return cluster


def test_open_transactions_end_first_and_the_old_primary_rejoins(make_cluster, proxy, connect):
    cluster = make_cluster(2)
    old, other, new = cluster.servers
    old.psql("CREATE TABLE t (i int)")
    instance = proxy(cluster, **BUILTIN)
    early, late = connect(instance), connect(instance)
    early.query(f"BEGIN; {WRITE}")
    with ThreadPoolExecutor() as pool:
        switch = pool.submit(call, instance, "switchover", 2)
        wait_until(lambda: status(instance)["in_progress"] == "switchover")
        with pytest.raises(UserError, match="already under way"):
            call(instance, "switchover", 1)
        late.begin(WRITE)
        assert port_of(early, WRITE) == old.port
        assert not late.has_input()
        early.query("COMMIT")
        assert "greenpool rejoin 0" in switch.result()
    assert late.finish() == [(str(new.port),)]
    assert late.parameters["default_transaction_read_only"] == "off"
    with pytest.raises(ServerError, match="read-only"):
        connect(old).query(WRITE)

    done = rejoin(instance, cluster, 0)
    assert "pg_rewind" in done.stdout, done.stderr
    await_serving(instance, 0, 1, 2)
    call(instance, "switchover", 0)
    assert port_of(early, WRITE) == old.port
    wait_until(lambda: other.psql("SELECT count(*) FROM t") == "4")


def test_a_transaction_that_waits_to_leave_its_standby_does_not_hold_it_up(pair, proxy, connect):
    instance = proxy(pair, **BUILTIN, **ON_STANDBY, pool_mode="session")
    reader, writer = connect(instance), connect(instance)
    reader.query(WRITE)
    reader.query("BEGIN")
    assert port_of(reader) == pair.standby.port
    writer.query(f"BEGIN; {WRITE}")
    with ThreadPoolExecutor() as pool:
        switch = pool.submit(call, instance, "switchover", 1)
        wait_until(lambda: status(instance)["in_progress"] == "switchover")
        reader.begin(WRITE)
        wait_until(lambda: any(row["state"] == "waiting" for row in writer.table("SHOW CLIENTS")))
        writer.query("COMMIT")
        switch.result()
    assert reader.finish() == [(str(pair.standby.port),)]


def test_it_goes_back_when_a_step_fails(pair, proxy, connect):
    instance = proxy(pair, **BUILTIN, switchover_timeout=1)
    client, outsider = connect(instance), connect(pair.primary)

    def assert_given_up(reason):
        with pytest.raises(UserError, match=f"{reason}.*node 0 is still the primary"):
            call(instance, "switchover", 1)
        assert (states(instance), in_recovery(pair.standby)) == (["up", "up"], True)
        assert pair.primary.psql(READ_ONLY) == "off"

    for holder, reason in ((client, "transactions were still open"), (outsider, "does not come through greenpool")):
        holder.query(f"BEGIN; {WRITE}")
        assert_given_up(reason)
        holder.query("COMMIT")
    with replay_paused(pair.standby):
        client.query(WRITE)
        assert_given_up("bytes behind")
    instance.reload(failover_method="command", failover_command="exit 3", switchover_timeout=20)
    assert_given_up("did not promote node 1")
    assert port_of(client, WRITE) == pair.primary.port
    assert pair.primary.psql("SELECT count(*) FROM t") == "4"

    instance.reload(failover_command="exec sleep 30", switchover_timeout=3)
    with pytest.raises(UserError, match="did not promote node 1"):
        call(instance, "switchover", 1)
    pair.standby.promote()  # as the command might have done after all
    instance.stop()
    instance.start()
    assert (states(instance), status(instance)["primary"]) == (["up", "down"], 0)


def test_a_switchover_that_is_cut_short_leaves_the_primary_writable(pair, proxy, connect):
    instance = proxy(pair, **BUILTIN)
    outsider = connect(pair.primary)
    for discard in (False, True):
        outsider.query(f"BEGIN; {WRITE}")
        with ThreadPoolExecutor() as pool:
            switch = pool.submit(call, instance, "switchover", 1)
            wait_until(lambda: pair.primary.psql(READ_ONLY) == "on")
            if discard:
                instance.kill()
                instance.arguments = ["-D"]
                instance.start()
            else:
                pids = [pid for pid in instance.processes() if "ctl" in Path(f"/proc/{pid}/comm").read_text()]
                send_signal(pids, signal.SIGKILL)
                await_log(instance, "taking up a change of primary")
            assert switch.exception()
        outsider.query("COMMIT")
        wait_until(lambda: pair.primary.psql(READ_ONLY) == "off" and not status(instance)["in_progress"])
        assert port_of(connect(instance), WRITE) == pair.primary.port


def test_it_needs_a_way_to_promote(cluster, proxy):
    with pytest.raises(UserError, match="needs failover_method = builtin, or a failover_command"):
        call(proxy(**CHECKS), "switchover", 1)
