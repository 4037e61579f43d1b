"""auto_rejoin with real servers. Every node is on this host, so one greenpool looks after them all."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from greenpool.cluster.rejoin.lock import is_locked
from greenpool.lab.servers.host import is_alive, send_signal
from greenpool.lab.servers.postgres import clean_environment, program, psql_command
from tests.integration.cluster.helpers import (
    BUILTIN,
    MANAGED,
    await_checks,
    await_log,
    await_primary,
    await_serving,
    await_synchronous,
    call,
    in_recovery,
    needs_namespaces,
    rejoin,
    states,
    status,
)
from tests.integration.cluster.test_rejoin import digest, fail_over
from tests.support import wait_until
from tests.support.marks import long

HEALING = {**BUILTIN, "auto_rejoin": True}
WORDS = "SELECT string_agg(word, ' ' ORDER BY word) FROM t"


@pytest.fixture
def make_pair(make_cluster):
    def make(**settings):
        cluster = make_cluster(**settings)
        cluster.primary.psql("CREATE TABLE t (word text); INSERT INTO t VALUES ('shared')")
        cluster.catch_up()
        return cluster

    return make


def doing(instance, number):
    return next((each["state"] for each in status(instance)["auto_rejoin"] if each["node"] == number), "")


def await_doing(instance, number, text):
    wait_until(lambda: text in doing(instance, number), f"node {number} to be such that it {text}")


def await_whole(instance, primary, standby, words):
    name = "SELECT application_name FROM pg_stat_replication WHERE state = 'streaming'"
    wait_until(lambda: primary.pid and primary.psql(name) == standby.name, f"{standby.name} to stream")
    await_serving(instance, 0, 1)
    assert in_recovery(standby) and not in_recovery(primary)
    wait_until(lambda: standby.psql(WORDS) == words, f"the standby to have {words}")


def test_the_pair_is_whole_after_a_switchover_and_after_a_failover(make_pair, proxy):
    cluster = make_pair()
    first, second = cluster.servers
    instance = proxy(cluster, **HEALING)
    await_serving(instance, 0, 1)
    call(instance, "switchover", 1)
    instance.psql("INSERT INTO t VALUES ('switched')")
    await_whole(instance, second, first, "shared switched")
    assert first.psql("SHOW default_transaction_read_only") == "off"

    second.kill()
    await_primary(instance, 0)
    instance.psql("INSERT INTO t VALUES ('failed')")
    await_whole(instance, first, second, "failed shared switched")
    assert instance.log().count("Rewinding") == 2 and "Copying" not in instance.log()

    instance.stop()
    assert in_recovery(second) and not is_locked(second.data), "it outlives greenpool, and holds nothing of it"
    assert not list(instance.directory.glob("greenpool_rejoin.*"))


def test_a_standby_is_started_if_it_died_and_not_if_that_was_meant(make_pair, proxy):
    cluster = make_pair()
    primary, standby = cluster.servers
    instance = proxy(cluster, **HEALING)
    await_serving(instance, 0, 1)
    send_signal([killed := standby.pid], signal.SIGKILL)  # which leaves its lock files
    await_log(instance, "node 1 has been started as a standby")
    await_whole(instance, primary, standby, "shared")
    assert standby.pid != killed
    inherited = [os.readlink(link) for link in Path(f"/proc/{standby.pid}/fd").iterdir()]
    assert not [place for place in inherited if str(instance.directory) in place or "memfd" in place]
    assert b"NOTIFY_SOCKET" not in Path(f"/proc/{standby.pid}/environ").read_bytes()

    standby.stop()
    await_doing(instance, 1, "shut down on purpose")
    assert "auto_rejoin: node 1 is left alone" in instance.command("status").stdout
    standby.start()
    call(instance, "attach", 1)

    instance.psql("PAUSE", "pgbouncer")
    standby.kill()
    await_doing(instance, 1, "waits for the PAUSE to end")
    call(instance, "detach", 1)
    instance.psql("RESUME", "pgbouncer")
    await_doing(instance, 1, "an operator asked for it")
    await_checks(instance)
    assert standby.pid is None


def test_an_acknowledged_commit_is_discarded_only_by_an_operator(make_cluster, proxy):
    cluster = make_cluster()
    old, new = cluster.servers
    instance = fail_over(cluster, proxy, auto_rejoin=True)
    before = digest(old.data)
    await_doing(instance, 0, "`greenpool rejoin 0 --accept-loss`")
    assert "with 1 commit" in doing(instance, 0)
    assert digest(old.data) == before and old.pid is None and states(instance) == ["down", "up"]

    assert "stays detached" in call(instance, "detach", 0)
    await_doing(instance, 0, "an operator asked for it")
    assert status(instance)["nodes"][0]["fenced"]
    assert rejoin(instance, cluster, 0, "--accept-loss").returncode == 0
    await_whole(instance, new, old, "new shared")


def replace_running_primary(cluster, proxy):
    """Node 0 has been replaced under synchronous replication, and has been started again as its host's boot would."""
    instance = proxy(cluster, **MANAGED)
    await_synchronous(instance, 1)
    instance.psql("INSERT INTO t VALUES ('acknowledged')")
    cluster.primary.kill()
    await_primary(instance, 1)
    cluster.primary.start()
    return instance


def test_a_commit_that_still_waits_is_discarded_and_never_acknowledged(make_pair, proxy):
    cluster = make_pair()
    old, new = cluster.servers
    instance = replace_running_primary(cluster, proxy)
    command = psql_command(old.host, old.port, "INSERT INTO t VALUES ('waiting')")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as client:
        try:
            wait_until(lambda: old.psql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == "1")
            instance.reload(auto_rejoin=True)
            assert client.wait(30) != 0
        finally:
            client.kill()
    await_whole(instance, new, old, "acknowledged shared")
    await_log(instance, "with 1 commit")
    assert any(b"waiting" in path.read_bytes() for path in old.directory.glob("data.discarded-wal-*/0*"))
    await_synchronous(instance, 0)


@long
@pytest.mark.parametrize(
    "exempt", ["SYSTEM SET synchronous_standby_names = ''", "ROLE app SET synchronous_commit = local"]
)
def test_a_commit_that_a_replaced_primary_has_acknowledged_is_kept(make_pair, proxy, exempt):
    cluster = make_pair()
    old = cluster.primary
    old.psql("CREATE ROLE app LOGIN SUPERUSER")
    if "ROLE" in exempt:
        old.psql(f"ALTER {exempt}")
    instance = replace_running_primary(cluster, proxy)
    if "SYSTEM" in exempt:
        old.psql(f"ALTER {exempt}")
        old.configure()
    old.psql("INSERT INTO t VALUES ('direct')", user="app")
    instance.reload(auto_rejoin=True)
    await_doing(instance, 0, "its settings let it acknowledge a commit")
    assert status(instance)["nodes"][0]["rewindable"]
    assert old.psql(WORDS) == "acknowledged direct shared"


@long
def test_a_synchronous_pair_returns_after_a_power_cut(make_pair, proxy):
    cluster = make_pair()
    instance = proxy(cluster, **MANAGED, auto_rejoin=True)
    await_synchronous(instance, 1)
    instance.psql("INSERT INTO t VALUES ('before')")
    instance.kill()
    for server in cluster.servers:
        server.kill()
    instance.start()
    await_serving(instance, 0, 1)
    wait_until(lambda: status(instance)["synchronous"], "a synchronous standby")
    instance.psql("INSERT INTO t VALUES ('after')")
    primary = status(instance)["primary"]
    await_whole(instance, cluster.servers[primary], cluster.servers[1 - primary], "after before shared")


@long
def test_a_primary_that_is_ahead_is_started_again_after_a_power_cut(make_pair, proxy):
    cluster = make_pair()
    instance = proxy(cluster, **HEALING)
    await_serving(instance, 0, 1)
    instance.kill()
    cluster.standby.kill()
    cluster.primary.psql("INSERT INTO t VALUES ('alone')")
    cluster.primary.kill()
    instance.start()
    await_log(instance, "node 0 has been started as the primary")
    await_whole(instance, cluster.primary, cluster.standby, "alone shared")


@long
def test_a_failed_start_is_tried_again_and_a_copy_stands_in_for_pg_rewind(make_pair, proxy):
    cluster = make_pair(wal_log_hints=False)
    old, new = cluster.servers
    instance = proxy(cluster, **HEALING, auto_rejoin_start_command="echo no power for node %d; exit 3")
    await_log(instance, "pg_rewind cannot work on node 0")
    await_serving(instance, 0, 1)
    call(instance, "switchover", 1)
    await_doing(instance, 0, "exited with status 3. Its log ends: no power for node 0")
    await_doing(instance, 0, "The next attempt is in 2 s")
    account = f"runuser -u {old.owner.pw_name} -- " if old.owner else ""
    instance.reload(auto_rejoin_start_command=f"{account}{program('pg_ctl')} -D %D -l {old.log_file} start")
    await_whole(instance, new, old, "shared")
    assert instance.log().count("Copying") == 1


def with_slow_rewind(server):
    """pg_rewind does its work, and then waits for as long as the file that is returned exists."""
    programs, gate = server.directory / "bin", server.directory / "rewound"
    programs.mkdir()
    for path in Path(program("postgres")).parent.iterdir():
        (programs / path.name).symlink_to(path)
    (programs / "pg_rewind").unlink()
    wait = f"echo $PPID $$ >{gate}; while [ -e {gate} ]; do sleep 0.05; done"
    (programs / "pg_rewind").write_text(f'#!/bin/sh\n{program("pg_rewind")} "$@" || exit\n{wait}\n')
    (programs / "pg_rewind").chmod(0o755)
    server.write("postmaster.opts", f'{programs}/postgres "-D" "{server.data}"\n')
    return gate


@long
@pytest.mark.parametrize("how", ["online restart", "kill", "kill everything"])
def test_greenpool_may_end_in_the_middle(make_pair, proxy, how):
    cluster = make_pair()
    old, new = cluster.servers
    gate = with_slow_rewind(old)
    instance = proxy(cluster, **HEALING)
    await_serving(instance, 0, 1)
    call(instance, "switchover", 1)
    job = [int(pid) for pid in wait_until(lambda: gate.exists() and gate.read_text().split(), "pg_rewind")]
    instance.psql("INSERT INTO t VALUES ('meanwhile')")
    assert "is being made a standby" in doing(instance, 0)
    assert "another rejoin is at work" in rejoin(instance, cluster, 0).stderr
    if how == "online restart":
        assert instance.command("restart", "--online").returncode == 0
    else:
        instance.kill()
        if how == "kill everything":
            send_signal(job, signal.SIGKILL)
            wait_until(lambda: not any(map(is_alive, job)))
            assert (old.data / "standby.signal").exists(), "a boot must not start it as a primary"
        instance.start()
    if how != "kill everything":
        await_doing(instance, 0, "a rejoin that is at work")
        gate.unlink()
    await_whole(instance, new, old, "meanwhile shared")
    assert old.psql("SHOW port") == str(old.port)


@long
@needs_namespaces("ip", "pg_createcluster", "setpriv")
def test_debians_layout_with_passwords_and_greenpool_as_postgres():
    isolated = ["unshare", "--mount", "--net", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child"]
    script = Path(__file__).with_name("auto_rejoin_on_debian.sh")
    done = subprocess.run(
        [*isolated, "bash", script, sys.executable],
        capture_output=True,
        text=True,
        env=clean_environment(),
        timeout=240,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("Rewinding") == 2 and "s3cret" not in done.stdout


@needs_namespaces("ip")
def test_an_address_that_can_merely_be_bound_is_not_this_hosts():
    own, others = ["192.0.2.1", "192.0.2.2", "127.0.1.1", "::1", "2001:db8::1"], ["192.0.2.3", "2001:db8::3", "db1"]
    script = """
        ip link set lo up; ip link add v0 type veth peer name v1; ip link set v0 up; ip link set v1 up
        ip address add 192.0.2.1/24 dev v0; ip address add 192.0.2.2/24 dev v0
        ip address add 2001:db8::1/64 dev v0 nodad
        echo 1 | tee /proc/sys/net/ipv[46]/ip_nonlocal_bind >/dev/null
        "$0" -c 'import sys, greenpool.net.interfaces as m; print(*filter(m.is_local, sys.argv[1:]))' "$@"
    """
    command = ["unshare", "--net", "sh", "-ec", script, sys.executable, *own, *others]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() == own


def test_check_says_when_it_would_have_no_effect(proxy):
    instance = proxy(start=False, auto_rejoin=True, failover_method="follow")
    assert "another manager looks after the nodes" in instance.command("check").stdout
    instance.configure(failover_method="builtin", backend_data_directory1=None)
    assert "until backend_data_directory1 is an absolute path" in instance.command("check", "-q").stdout
