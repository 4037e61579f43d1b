"""What `greenpool rejoin` finds that it would discard, and what keeps a node from streaming."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from greenpool.lab.servers import host as machine
from greenpool.lab.servers.postgres import clean_environment
from tests.integration.cluster.helpers import in_recovery, point
from tests.support import wait_until
from tests.support.marks import long, needs_postgres

TABLE = "CREATE TABLE t (i int); INSERT INTO t SELECT generate_series(1, 100)"


def command_line(server, primary, *options):
    source = f"host={primary.host} port={primary.port} user=postgres"
    words = ["rejoin", "--pgdata", server.data, "--conninfo", source, "--log", server.log_file, *options]
    return [sys.executable, "-m", "greenpool", *map(str, words)]


def rejoin(server, primary, *options):
    line = command_line(server, primary, "--json", *options)
    return json.loads(subprocess.run(line, capture_output=True, env=clean_environment()).stdout)


def foresee(server, primary):
    """The commits that would be discarded; None if that cannot be known."""
    discarded = rejoin(server, primary, "--dry-run")["discarded"]
    return discarded["commits"] if discarded["exact"] else None


@pytest.fixture
def pair(make_cluster):
    cluster = make_cluster()
    cluster.primary.psql(TABLE)
    cluster.catch_up()
    return cluster.servers


def test_only_commits_that_changed_data_count(pair, connect):
    old, new = pair
    straddling = connect(old)
    straddling.query("BEGIN; INSERT INTO t VALUES (0)")
    old.psql("CHECKPOINT")
    end = old.psql("SELECT pg_current_wal_flush_lsn()")
    wait_until(lambda: new.psql(f"SELECT pg_last_wal_replay_lsn() >= '{end}'") == "t")
    new.promote()
    for sql in ("ANALYZE t", "VACUUM t", "SELECT txid_current()", "BEGIN; DELETE FROM t; ROLLBACK", "CHECKPOINT"):
        old.psql(sql)
    assert foresee(old, new) == 0
    straddling.query("COMMIT")
    for sql in (
        "BEGIN; SAVEPOINT s; UPDATE t SET i = 1; RELEASE s; COMMIT",
        "CREATE ROLE stray",
        "TRUNCATE t",
        "BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'",
        "SELECT pg_switch_wal()",
        "CHECKPOINT",
        "INSERT INTO t VALUES (2)",
    ):
        old.psql(sql)
    assert foresee(old, new) == 6


def test_segments_that_are_still_empty_do_not_hide_the_wal(pair):
    old, new = pair
    new.promote()
    old.psql("INSERT INTO t VALUES (0)")
    old.stop()
    model = next((old.data / "pg_wal").glob("0" * 7 + "?" * 17)).stat()
    for number in range(0x80, 0x100):  # so many that one comes first in any order of the folder
        with (old.data / "pg_wal" / f"00000001{number:016X}").open("wb") as segment:
            segment.truncate(model.st_size)
            os.fchown(segment.fileno(), model.st_uid, model.st_gid)
    assert foresee(old, new) == 1


def test_a_killed_server_that_is_not_yet_reaped_rejoins_and_with_no_loss_needs_no_consent(pair):
    old, new = pair
    pids = old.freeze()
    machine.send_signal(pids, signal.SIGKILL)
    wait_until(lambda: not any(map(machine.is_alive, pids)))
    assert os.path.exists(f"/proc/{pids[0]}")
    new.promote()
    done = rejoin(old, new)
    assert (done["ok"], done["method"], done["discarded"]["commits"]) == (True, "rewind", 0)


@long
def test_a_terminal_is_asked_and_asked_again_if_more_was_written_meanwhile(pair):
    old, new = pair
    new.promote()
    old.psql("DELETE FROM t")
    ours, theirs = pty.openpty()
    line = command_line(old, new)
    with subprocess.Popen(line, stdin=theirs, stdout=theirs, stderr=theirs, env=clean_environment()) as running:
        os.close(theirs)

        def question():
            said = b""
            while b"[y/N]" not in said:
                said += os.read(ours, 4096)
            return said.decode()

        assert "with 1 commit " in question()
        old.psql("INSERT INTO t VALUES (7)")
        os.write(ours, b"y\n")
        assert "with 2 commits" in question()
        os.write(ours, b"\n")
        assert running.wait() == 1
    os.close(ours)
    assert old.start().psql("TABLE t") == "7"


@long
def test_wal_that_has_been_recycled_is_an_unknown_loss(pair):
    old, new = pair
    new.promote()
    old.configure(wal_keep_size=0)
    for _ in range(3):
        old.psql("INSERT INTO t VALUES (1); SELECT pg_switch_wal()")
        old.psql("CHECKPOINT")
    assert "has been recycled" in rejoin(old, new)["message"]
    done = rejoin(old, new, "--accept-loss")
    assert (done["method"], done["discarded"]["exact"]) == ("copy", False)
    assert os.listdir(done["discarded"]["kept_in"])


@long
def test_servers_that_parted_under_one_timeline_number_are_told_apart(make_cluster):
    cluster = make_cluster(3)
    old, first, second, unpromoted = cluster.servers
    old.psql(TABLE)
    assert foresee(first, old) == 0
    unpromoted.stop()
    (unpromoted.data / "standby.signal").unlink()
    unpromoted.start().psql("CREATE TABLE stray ()")
    unpromoted.stop()
    old.psql("INSERT INTO t SELECT generate_series(1, 10000)")
    assert foresee(unpromoted, old) is None

    old.stop()  # so that both are promoted at one position, and write the same history file
    for server in (first, second):
        server.promote()
        server.psql(f"CREATE TABLE {server.name} ()")
    second.stop()
    assert foresee(second, first) is None


@long
def test_commits_that_a_standby_has_received_and_not_replayed_are_a_loss(make_cluster):
    cluster = make_cluster(2)
    old, new, ahead = cluster.servers
    old.psql(TABLE)
    cluster.catch_up()
    ahead.psql("SELECT pg_wal_replay_pause()")
    new.promote()
    old.psql("DELETE FROM t")
    end = old.psql("SELECT pg_current_wal_flush_lsn()")
    wait_until(lambda: ahead.psql(f"SELECT pg_last_wal_receive_lsn() >= '{end}'") == "t")
    assert "with 1 commit" in rejoin(ahead, new)["message"]


def stream_through_slot(primary, standby):
    primary.psql("SELECT pg_create_physical_replication_slot('own', true)")
    standby.configure(primary_slot_name="own")
    wait_until(lambda: primary.psql("SELECT active FROM pg_replication_slots") == "t")


@long
def test_a_slot_that_the_primary_has_invalidated_is_made_anew(pair):
    primary, standby = pair
    stream_through_slot(primary, standby)
    standby.stop()
    wait_until(lambda: primary.psql("SELECT active FROM pg_replication_slots") == "f")
    primary.configure(wal_keep_size=0, max_slot_wal_keep_size=0)
    for _ in range(3):
        primary.psql("INSERT INTO t VALUES (1); SELECT pg_switch_wal()")
        primary.psql("CHECKPOINT")
    primary.configure(max_slot_wal_keep_size=-1)
    assert primary.psql("SELECT wal_status FROM pg_replication_slots") == "lost"
    assert rejoin(standby, primary)["method"] == "copy"
    assert primary.psql("SELECT active, wal_status FROM pg_replication_slots") == "t|reserved"


@needs_postgres(18)
def test_a_slot_that_lay_idle_for_too_long_costs_no_copy(pair):
    primary, standby = pair
    stream_through_slot(primary, standby)
    standby.stop()
    primary.configure(idle_replication_slot_timeout=1)
    wait_until(lambda: primary.psql("CHECKPOINT; SELECT wal_status FROM pg_replication_slots") == "lost")
    primary.configure(idle_replication_slot_timeout=0)
    assert rejoin(standby, primary)["method"] == "follow"
    assert primary.psql("SELECT active FROM pg_replication_slots") == "t"


@long
def test_what_a_copy_would_not_mend_is_named_and_nothing_is_copied(make_cluster):
    cluster = make_cluster(2)
    primary, standby, other = cluster.servers
    stream_through_slot(primary, other)
    assert "in use by another standby" in rejoin(standby, primary, "--slot", "own", "--timeout", 1)["message"]
    standby.write("postgresql.auto.conf", "primary_conninfo = 'user=dismissed'\n")
    assert 'role "dismissed" does not exist' in rejoin(standby, primary)["message"]
    assert not list(standby.directory.glob("*rejoin*"))


@needs_postgres(17)
@pytest.mark.parametrize("was_standby", [False, True])
def test_the_database_for_slot_synchronisation_is_kept(make_cluster, was_standby):
    settings = {"wal_level": "logical", "hot_standby_feedback": True, "sync_replication_slots": True}
    cluster = make_cluster(**settings)
    primary, standby = cluster.servers
    primary.psql("CREATE DATABASE app")
    cluster.catch_up()
    if was_standby:
        point(standby, primary)
    else:
        standby.promote()
        primary.kill()
        primary, standby = standby, primary
    source = f"host={primary.host} port={primary.port} user=postgres dbname=app"
    assert rejoin(standby, primary, "--conninfo", source, "--slot", "own")["ok"]
    assert in_recovery(standby) and "dbname=app" in standby.psql("SHOW primary_conninfo")
    primary.psql("SELECT pg_create_logical_replication_slot('feed', 'pgoutput', failover => true)")
    wait_until(lambda: standby.psql("SELECT slot_name, synced FROM pg_replication_slots") == "feed|t")
