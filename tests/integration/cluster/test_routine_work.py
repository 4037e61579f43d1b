"""A crash that heals itself, a restart under PAUSE and a pg_upgrade need no repair by hand."""

import os
import signal
import subprocess

import pytest

from greenpool.errors import UserError
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.postgres import PostgresServer, clean_environment, program
from tests.integration.cluster.helpers import (
    BUILTIN,
    CHECKS,
    await_checks,
    await_log,
    await_primary,
    await_problem,
    await_serving,
    await_states,
    call,
    in_recovery,
    lines,
    node,
    rejoin,
    states,
    status,
)
from tests.support import messages as m
from tests.support import wait_until
from tests.support.marks import long, postgres_version

WRITE = "SELECT txid_current() > 0"


def test_by_default_a_primary_returns_after_the_crash_of_one_backend(make_cluster, proxy, connect):
    cluster = make_cluster()
    instance = proxy(cluster, worker_processes=1)
    client = connect(instance)
    backend = int(client.value("SELECT pg_backend_pid() FROM txid_current()"))
    checkpointer = int(cluster.primary.psql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'"))
    os.kill(checkpointer, signal.SIGSTOP)  # the server cannot restart before it has gone
    os.kill(backend, signal.SIGKILL)
    client.send(m.query(WRITE))
    await_log(instance, "is detached")
    machine.send_signal([checkpointer], signal.SIGCONT)
    assert instance.psql(WRITE) == "t"
    assert states(instance) == ["up", "up"] and "by hand" not in status(instance)["problem"]


@pytest.mark.parametrize("how", [BUILTIN, pytest.param({**CHECKS, "failover_command": "true"}, marks=long)])
def test_a_primary_that_is_late_for_a_start_with_no_saved_state_is_taken_when_it_comes(make_cluster, proxy, how):
    cluster = make_cluster()
    cluster.primary.stop()
    instance = proxy(cluster, **how)
    await_states(instance, "down", "up")
    cluster.primary.start()
    await_primary(instance, 0)
    assert instance.psql(WRITE) == "t" and in_recovery(cluster.standby)


@long
def test_a_standby_that_failed_returns_unless_an_operator_keeps_it_out(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **CHECKS, auto_failback_interval=0)
    cluster.standby.kill()
    await_states(instance, "up", "down")
    cluster.standby.start()
    await_serving(instance, 1)
    cluster.standby.kill()
    await_states(instance, "up", "down")
    assert "will not return by itself" in call(instance, "detach", 1)
    assert node(instance, 1)["note"] == "an operator asked for it"


@long
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_primary_returns_after_a_failover_command_that_promoted_nothing(make_cluster, proxy, tmp_path, nodes):
    cluster, calls = make_cluster(nodes - 1), tmp_path / "calls"
    commands = {"failover_command": f"echo out %d >> {calls}", "failback_command": f"echo in %d >> {calls}"}
    instance = proxy(cluster, **CHECKS, **commands)
    cluster.primary.kill()
    wait_until(lambda: lines(calls))
    cluster.primary.start()
    assert instance.psql(WRITE) == "t"
    wait_until(lambda: lines(calls) == ["out 0", "in 0"])


def restart_under_pause(cluster, admin, instances):
    admin.query("PAUSE")
    for server in cluster.servers:
        server.stop()
    cluster.standby.start()
    for instance in instances:
        await_log(instance, "stays attached during the PAUSE")
    await_checks(instances[0], count=1)
    cluster.primary.start()
    admin.query("RESUME")
    for instance in instances:
        assert instance.psql(WRITE) == "t"
        assert (status(instance)["primary"], states(instance)) == (0, ["up", "up"])
        assert "is detached" not in instance.log()
    assert in_recovery(cluster.standby)


@pytest.mark.parametrize("method", ["builtin", pytest.param("command", marks=long)])
def test_nothing_is_detached_during_a_pause_and_a_failover_follows_it(make_cluster, proxy, connect, method):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN | {"failover_method": method}, pool_mode="transaction")
    admin = connect(instance)
    restart_under_pause(cluster, admin, [instance])
    admin.query("PAUSE")
    cluster.primary.kill()
    admin.query("RESUME")
    await_states(instance, "down", "up")


def upgrade(server):
    """To the same version, which gives a new system identifier all the same."""
    with PostgresServer() as new:
        options = ["--no-sync", "-U", "postgres", "-E", "UTF8", "--locale=C"]
        options += ["--no-data-checksums"] if postgres_version() >= 18 else []
        new.run(program("initdb"), *options, new.data)
        folder = os.path.dirname(program("initdb"))
        words = [program("pg_upgrade"), "-b", folder, "-B", folder, "-d", server.data, "-D", new.data, "-U", "postgres"]
        words += ["--no-sync", "-p", str(server.port), "-P", str(new.port)]
        launcher = machine.launcher(server.owner)
        subprocess.run([*launcher, *words], cwd=new.directory, env=clean_environment(), check=True, capture_output=True)
        server.data.rename(server.directory / "before")
        new.data.rename(server.data)


def replace_with_a_new_database(server):
    server.data.rename(server.directory / "before")
    server.run(program("initdb"), "--no-sync", "-U", "postgres", server.data)


@pytest.mark.parametrize(
    ("renew", "paused"), [(replace_with_a_new_database, False), pytest.param(upgrade, True, marks=long)]
)
def test_one_command_accepts_an_upgraded_primary(make_cluster, proxy, connect, renew, paused):
    cluster = make_cluster()
    instance = proxy(cluster, **BUILTIN, pool_mode="transaction")
    with pytest.raises(UserError, match="nothing to accept"):
        call(instance, "accept_primary", 0)
    admin = connect(instance)
    admin.query("PAUSE")
    cluster.primary.stop()
    renew(cluster.primary)
    cluster.primary.start()
    if not paused:
        admin.query("RESUME")
    wait_until(lambda: "greenpool accept-primary 0" in node(instance, 0)["note"])
    assert "rejoin" not in node(instance, 0)["note"] and "rebuild" not in node(instance, 0)["note"]
    with pytest.raises(UserError, match="it is a standby"):
        call(instance, "accept_primary", 1)
    done = instance.command("accept-primary", "0")
    if renew is replace_with_a_new_database:
        assert done.returncode == 1 and "node 1 may hold the only copy" in done.stderr
        await_problem(instance, "greenpool promote 1 --dry-run")
        done = instance.command("accept-primary", "0", "--accept-loss")
    assert done.returncode == 0, done.stderr
    if paused:
        admin.query("RESUME")
    assert instance.psql(WRITE) == "t" and states(instance) == ["up", "down"]
    wait_until(lambda: "the folder is empty, and run `greenpool rejoin 1`" in node(instance, 1)["note"])
    standby = cluster.standby
    standby.stop()
    standby.data.rename(standby.directory / "before")
    standby.run("mkdir", "-m", "700", standby.data)
    done = rejoin(instance, cluster, 1)
    assert done.returncode == 0, done.stderr
    await_serving(instance, 1)
    instance.stop()
    await_primary(instance.start(), 0)
