"""What a killed rejoin, a detached primary or a second failure leaves behind, and the operator's ways on from it."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from greenpool.cluster.rejoin.replacement import fingerprint
from greenpool.errors import UserError
from greenpool.lab.servers.postgres import bin_directory
from tests.integration.cluster.helpers import (
    BUILTIN,
    await_checks,
    await_log,
    await_primary,
    await_problem,
    await_states,
    await_synchronous,
    call,
    in_recovery,
    node,
    rejoin,
    status,
)
from tests.integration.cluster.test_builtin import unfed
from tests.integration.cluster.test_rejoin import assert_follows, fail_over
from tests.support import wait_until
from tests.support.marks import long


def kill_a_rejoin(instance, cluster):
    """It dies in pg_rewind, which has overwritten a configuration file by then."""
    old = cluster.primary
    programs = old.directory / "bin"
    programs.mkdir()
    for program in bin_directory().iterdir():
        if program.name != "pg_rewind":
            (programs / program.name).symlink_to(program)
    script = f"echo 'port = 1' >{old.data}/postgresql.conf; touch {programs}/../begun; exec sleep 60"
    (programs / "pg_rewind").write_text(f"#!/bin/sh\necho $$ >{old.directory}/pid; {script}\n")
    (programs / "pg_rewind").chmod(0o755)
    words = instance.command_line("rejoin", "0", "--accept-loss", "--bindir", str(programs))
    with subprocess.Popen(words, env=instance.environment, stderr=subprocess.DEVNULL) as run:
        wait_until((old.directory / "begun").exists, "pg_rewind to begin")
        run.kill()
    os.kill(int((old.directory / "pid").read_text()), signal.SIGKILL)


@long
def test_a_killed_rejoin_is_finished_with_no_second_question(make_cluster, proxy):
    cluster = make_cluster()
    instance = fail_over(cluster, proxy)
    own = (cluster.primary.data / "postgresql.conf").read_text()
    kill_a_rejoin(instance, cluster)
    assert_follows(instance, cluster, rejoin(instance, cluster, 0, "--json"), "copy")
    assert (cluster.primary.data / "postgresql.conf").read_text() == own


@long
@pytest.mark.parametrize(
    "leftover",
    [
        "data.rejoin-conf/fingerprints",
        "data.rejoin-conf/pg_ident.conf",  # the first release noted no fingerprint
        "data/rejoin_needs_copy",
    ],
)
def test_what_a_killed_rejoin_left_does_not_vouch_for_later_data(make_cluster, proxy, leftover):
    cluster = make_cluster()
    old = cluster.primary
    old.run("mkdir", old.directory / "data.rejoin-conf")
    old.run("touch", old.directory / leftover, old.directory / "data.rejoin-conf/postgresql.conf")
    (old.directory / leftover).write_text(fingerprint(old.data))
    if leftover.startswith("data/"):
        shutil.rmtree(old.directory / "data.rejoin-conf")
    old.psql("CHECKPOINT")
    instance = fail_over(cluster, proxy)
    own = (old.data / "postgresql.conf").read_text()
    refused = rejoin(instance, cluster, 0)
    assert refused.returncode == 1 and "with 1 commit" in refused.stderr
    done = rejoin(instance, cluster, 0, "--json", "--accept-loss")
    assert_follows(instance, cluster, done, "copy")
    assert any(
        b"stray" in path.read_bytes() for path in Path(json.loads(done.stdout)["discarded"]["kept_in"]).iterdir()
    )
    assert (old.data / "postgresql.conf").read_text() == own and not (old.directory / "data.rejoin-conf").exists()


def await_next_step(instance, text):
    wait_until(lambda: text in status(instance)["writes"]["next_step"], f"the next step {text!r}")


def test_a_primary_that_was_detached_with_no_successor_is_not_replaced_later(make_cluster, proxy):
    cluster = make_cluster()
    old, standby = cluster.servers
    old.configure(synchronous_standby_names="node1")
    instance = proxy(cluster, **BUILTIN)
    await_synchronous(instance, 1)
    standby.stop()
    await_states(instance, "up", "down")
    assert "none can take over" in call(instance, "detach", 0)
    assert not status(instance)["in_progress"]
    standby.start()
    wait_until(lambda: "answers again" in node(instance, 1)["note"])
    await_next_step(instance, "greenpool attach 0")
    assert in_recovery(standby) and status(instance)["primary"] is None
    call(instance, "attach", 0)
    await_states(instance, "up", "up")
    assert status(instance)["primary"] == 0


@long
@pytest.mark.parametrize("old_primary", ["runs", "dies"])
def test_a_delayed_promotion_needs_what_the_old_primary_wrote_meanwhile(make_cluster, proxy, tmp_path, old_primary):
    cluster = make_cluster()
    old, standby = cluster.servers
    instance = proxy(cluster, **BUILTIN, fence_command=f"test -e {tmp_path}/fenced")
    call(instance, "detach", 0)
    await_problem(instance, "fence_command")
    with unfed(old, standby):
        old.psql("CREATE TABLE t AS SELECT generate_series(1, 1000)")
        await_problem(instance, "bytes of the primary's WAL")
        (tmp_path / "fenced").touch()
        if old_primary == "dies":
            old.kill()
            await_problem(instance, "was last seen to have")
        assert in_recovery(standby)
    if old_primary == "runs":
        await_primary(instance, 1)
        assert instance.psql("SELECT count(*) FROM t") == "1000"


def test_a_standby_that_failed_before_the_primary_is_promoted_once_the_loss_is_accepted(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN)
    cluster.standby.kill()
    await_states(instance, "up", "down")
    cluster.primary.kill()
    await_log(instance, "no node is left")
    cluster.standby.start()
    await_next_step(instance, "greenpool promote 1 --dry-run")
    note = node(instance, 1)["note"]
    assert note.startswith("it answers again, but was detached because it ") and "does not" not in note
    assert "greenpool promote 1 --dry-run" in note
    assert call(instance, "preview", "promote", 1).startswith("node 1 is promoted in place of node 0. Commits may be")
    with pytest.raises(UserError, match="promote 1 --accept-loss"):
        call(instance, "promote", 1)
    assert call(instance, "promote", 1, False, False, True) == "node 1 is the primary"
    instance.psql("CREATE TABLE t ()")
    assert node(instance, 0)["fenced"]


@long
def test_an_old_primary_takes_over_once_its_successor_is_gone_and_the_loss_is_accepted(make_cluster, proxy):
    cluster = make_cluster(2)
    old, new, follower = cluster.servers
    instance = proxy(cluster, **BUILTIN)
    call(instance, "switchover", 1)
    wait_until(lambda: node(instance, 2)["timeline"] == 2)
    for order in (("preview", "promote", 0), ("promote", 0, False, False, True)):
        with pytest.raises(UserError, match="cannot be promoted: it is an old primary"):
            call(instance, *order)
    follower.stop()
    await_states(instance, "down", "up", "down")
    new.kill()
    await_next_step(instance, "greenpool promote 0 --dry-run")
    assert call(instance, "preview", "attach", 0).startswith("node 0 cannot be attached: it is an old primary")
    with pytest.raises(UserError, match="nothing to accept"):
        call(instance, "preview", "accept-primary", 0)
    assert call(instance, "preview", "promote", 0).startswith("node 0 becomes the primary in place of node 1. Commits")
    with pytest.raises(UserError, match="promote 0 --accept-loss"):
        call(instance, "promote", 0)
    assert instance.command("promote", "0", "--accept-loss").stdout.startswith("node 0 is the primary")
    wait_until(lambda: status(instance)["writes"]["state"] == "served")
    instance.psql("CREATE TABLE t ()")

    instance.stop()
    new.start()
    follower.start()
    await_primary(instance.start(), 0)
    await_checks(instance)
    await_states(instance, "up", "down", "down")
    assert instance.psql("SELECT count(*) FROM t, txid_current()") == old.psql("SELECT count(*) FROM t") == "0"


def test_a_dry_run_refuses_what_the_order_refuses_and_a_dead_primary_feeds_no_standby(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN, backend_flag0="DISALLOW_TO_FAILOVER")
    wait_until(lambda: node(instance, 1)["replication_state"] == "streaming")
    assert node(instance, 1)["lag_known"]
    for order in (("preview", "promote", 1), ("promote", 1, False, False, True)):
        with pytest.raises(UserError, match="node 0 cannot be replaced"):
            call(instance, *order)
    cluster.primary.kill()
    wait_until(lambda: not node(instance, 1)["replication_state"])
    assert (node(instance, 1)["replication_sync_state"], node(instance, 1)["lag_known"]) == ("", False)
    assert "promote" not in status(instance)["writes"]["next_step"]
