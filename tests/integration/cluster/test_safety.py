"""No commit is discarded unasked: not after a restart, not for want of knowledge, and not by an operator's slip."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from greenpool.errors import UserError
from greenpool.lab.servers import host as machine
from tests.integration.cluster.helpers import (
    BUILTIN,
    CHECKS,
    PROMOTE,
    await_checks,
    await_log,
    await_primary,
    await_problem,
    await_states,
    await_synchronous,
    break_replication,
    call,
    in_recovery,
    node,
    point,
    status,
)
from tests.integration.cluster.test_builtin import unfed
from tests.support import wait_until
from tests.support.marks import long

RELEASED = Path(__file__).parent / "released"
TIGHT = {**BUILTIN, "failover_max_lag": "10kB"}


def write_past_the_limit(cluster, instance):
    break_replication(cluster.primary)
    cluster.primary.psql("CREATE TABLE t AS SELECT generate_series(1, 10000)")
    wait_until(lambda: node(instance, 1)["lag_bytes"] > 100_000)


def test_a_refusal_outlives_a_restart_and_a_power_cut(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **TIGHT)
    write_past_the_limit(cluster, instance)
    cluster.primary.kill()
    await_problem(instance, "failover_max_lag")
    instance.stop()
    await_problem(instance.start(), "failover_max_lag")
    cluster.primary.start()
    await_primary(instance, 0)

    for part in (instance, *cluster.servers):
        part.kill()
    cluster.standby.start()
    await_problem(instance.start(), "failover_max_lag")
    assert "rejoin" not in json.dumps(list(status(instance).values()))
    cluster.primary.start()
    assert instance.psql("SELECT count(*) FROM t, txid_current()") == "10000" and in_recovery(cluster.standby)


@long
def test_a_primary_that_was_lost_while_greenpool_was_stopped_is_not_replaced_unasked(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN)
    instance.stop()
    cluster.primary.kill()
    for _ in range(2):
        await_problem(instance.start(), "was not watching the primary")
        instance.kill()
    instance.start()
    assert "Commits may be lost" in instance.command("promote", "1", "--dry-run").stdout
    refused = instance.command("promote", "1")
    assert refused.returncode == 1 and "--accept-loss" in refused.stderr and in_recovery(cluster.standby)
    done = instance.command("promote", "1", "--accept-loss")
    assert "node 1 is promoted in place of node 0" in done.stderr and done.stdout.startswith("node 1 is the primary")


@long
def test_a_synchronous_standby_replaces_a_primary_that_was_lost_while_greenpool_was_stopped(make_cluster, proxy):
    cluster = make_cluster()
    cluster.primary.configure(synchronous_standby_names="node1")
    instance = proxy(cluster, **BUILTIN, backend_application_name1=None)
    saved = instance.directory / f"greenpool_cluster.{instance.port}.json"
    wait_until(lambda: json.loads(saved.read_text())["evidence"]["by_default"])
    instance.kill()
    cluster.primary.kill()
    await_primary(instance.start(), 1)


def test_a_synchronous_standby_that_is_still_replaying_is_waited_for(make_cluster, proxy):
    cluster = make_cluster(2)
    old, lagging, synchronous = cluster.servers
    old.psql("CREATE TABLE t (i int)")
    old.configure(synchronous_standby_names="node2")
    instance = proxy(cluster, **BUILTIN)
    await_synchronous(instance, 2)
    synchronous.configure(recovery_min_apply_delay="1h")
    old.psql("INSERT INTO t VALUES (0)")
    wait_until(lambda: lagging.psql("SELECT count(*) FROM t") == "1")
    with unfed(old, lagging):
        instance.psql("INSERT INTO t SELECT generate_series(1, 20)")
        old.freeze()
        synchronous.kill()
        old.kill()
    synchronous.start()
    await_problem(instance, "node 2 is still replaying")
    assert synchronous.psql("SELECT pg_last_wal_receive_lsn() IS NULL") == "t"
    synchronous.configure(recovery_min_apply_delay=0)
    await_primary(instance, 2)
    assert synchronous.psql("SELECT count(*) FROM t") == "21"


def test_commits_that_lack_a_standby_after_a_failover_are_warned_of(make_cluster, proxy):
    cluster = make_cluster(2)
    for server in cluster.servers:
        server.configure(synchronous_standby_names="ANY 2 (node0, node1, node2)")
    instance = proxy(cluster, **BUILTIN)
    assert "its commits will wait" in call(instance, "preview", "promote", 1)
    cluster.primary.kill()
    await_log(instance, "1 of the 2 standbys that this needs: its commits wait")


@pytest.mark.parametrize(
    ("state", "watchdog"),
    [("refusing", False), *(pytest.param(state, True, marks=long) for state in ("refusing", "serving"))],
)
def test_the_first_releases_files_open_and_what_they_lack_counts_as_unknown(make_cluster, proxy, state, watchdog):
    cluster, port = make_cluster(), machine.free_port()
    member = {"use_watchdog": True, "wd_heartbeat_deadtime": 2, "hostname0": "127.0.0.1", "wd_port0": port}
    member |= {"heartbeat_hostname0": "127.0.0.1", "heartbeat_port0": port}
    instance = proxy(cluster, {"pgpool_node_id": "0\n"}, start=False, **BUILTIN, **(member if watchdog else {}))
    instance.configure(wd_ipc_socket_dir=instance.directory)
    system_id = cluster.primary.psql("SELECT system_identifier FROM pg_control_system()")
    ports = iter(server.port for server in cluster.servers)
    for path in (RELEASED / state).iterdir():
        text = re.sub(r"\d{19}", system_id, path.read_text())
        text = re.sub(r"127\.0\.0\.1:\d+", lambda _: f"127.0.0.1:{next(ports)}", text)
        instance.write(re.sub(r"\d+", str(port if "watchdog" in path.name else instance.port), path.name), text)
    cluster.primary.kill()
    await_problem(instance.start(), "was not watching the primary")
    assert status(instance)["system_id"] == system_id and "cannot be used" not in instance.log()
    cluster.primary.start()
    await_primary(instance, 0)
    assert in_recovery(cluster.standby)


@pytest.mark.parametrize("standby_left", ["detached", pytest.param("failed", marks=long)])
def test_a_standby_that_lacks_commits_is_not_promoted_by_being_attached(make_cluster, proxy, standby_left):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN)
    if standby_left == "detached":
        call(instance, "detach", 1)
    cluster.standby.stop()
    await_states(instance, "up", "down")
    instance.psql("CREATE TABLE t ()")
    assert "none can take over" in call(instance, "preview", "detach", 0)
    cluster.primary.kill()
    cluster.standby.start()
    await_log(instance, "no node is left to take over")
    for force in (False, True):
        with pytest.raises(UserError, match=r"commits may be lost.*attach 1 --accept-loss.*node 1 is promoted"):
            call(instance, "attach", 1, force)
    if standby_left == "failed":
        await_checks(instance, 1)
    assert node(instance, 1)["status"] == "down" and in_recovery(cluster.standby)
    assert call(instance, "attach", 1, False, True) == "node 1 is attached, and node 1 is the primary"


@pytest.mark.parametrize("how", [BUILTIN, pytest.param({**CHECKS, "failover_command": PROMOTE}, marks=long)])
def test_a_running_primary_is_replaced_only_by_a_standby_that_has_caught_up(make_cluster, proxy, how):
    cluster = make_cluster()
    instance = proxy(cluster, **how)
    with unfed(cluster.primary, cluster.standby):
        instance.psql("CREATE TABLE t ()")
        with pytest.raises(UserError, match=r"node 1 lacks \d+ bytes of the primary's WAL"):
            call(instance, "detach", 0)
    assert "node 1" in call(instance, "detach", 0)
    await_primary(instance, 1)
    assert instance.psql("SELECT count(*) FROM t") == "0"


@long
@pytest.mark.skipif(not shutil.which("pcp_promote_node"), reason="needs Pgpool-II's tools")
def test_pgpools_tools_cannot_accept_a_loss(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, {"pcp.conf": "admin:5ebe2294ecd0e0f08eab7690d2a6ee69\n"}, **TIGHT)
    write_past_the_limit(cluster, instance)
    environment = {**instance.environment, "PCPPASSFILE": str(instance.write("pcppass", "*:*:admin:secret\n"))}
    for tool, number in (("pcp_detach_node", "0"), ("pcp_promote_node", "1")):
        words = [tool, "-w", "-h", instance.host, "-p", str(instance.pcp_port), "-U", "admin", "-n", number]
        done = subprocess.run(words, capture_output=True, text=True, env=environment)
        assert "--accept-loss" in done.stderr and "Successful" not in done.stdout
    assert status(instance)["primary"] == 0


def test_a_standby_that_followed_a_rival_does_not_make_the_primary_look_old(make_cluster, proxy):
    cluster = make_cluster(standbys=2)
    primary, rival, follower = cluster.servers
    instance = proxy(cluster, **CHECKS)
    point(follower, rival)
    wait_until(lambda: rival.psql("SELECT count(*) FROM pg_stat_replication") == "1")
    rival.psql("SELECT pg_promote()")
    wait_until(lambda: node(instance, 2)["fenced"], "the follower to be fenced")
    instance.stop()
    rival.kill()
    assert instance.start().psql("SELECT inet_server_port() FROM txid_current()") == str(primary.port)
