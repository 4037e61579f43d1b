"""failover_method = command: Pgpool's scripts, with Pgpool's escapes."""

import shlex
import sys

import pytest

from greenpool.errors import UserError
from greenpool.lab.servers.host import is_alive
from tests.integration.cluster.helpers import (
    CHECKS,
    PROMOTE,
    await_log,
    await_primary,
    await_serving,
    await_states,
    call,
    lines,
    node,
    status,
)
from tests.support import wait_until
from tests.support.observe import descriptors

ALL = "%d %h %p %D %m %H %M %P %r %R %N %S"


def arguments(cluster, failed, new, old_main, old_primary):
    a, b, c = (cluster.servers[number] for number in (failed, new, old_primary))
    words = (failed, a.host, a.port, a.data, new, b.host, old_main, old_primary, b.port, b.data, c.host, c.port)
    return " ".join(map(str, words))


def test_the_three_commands_get_pgpools_arguments(make_cluster, proxy, tmp_path):
    cluster = make_cluster(2)
    first, second, third = cluster.servers
    calls = tmp_path / "calls"
    instance = proxy(cluster, **CHECKS, start=False)
    attach = shlex.join(instance.command_line("attach"))
    repoint = "ALTER SYSTEM SET primary_conninfo = 'host=$2 port=$3 user=postgres'"
    follow = instance.write(
        "follow.sh",
        f'psql -Xq -h {third.host} -p $4 -U postgres -c "{repoint}" -c "SELECT pg_reload_conf()" && {attach} $1',
    )
    instance.configure(
        failover_command=f"echo failover {ALL} >>{calls}; {PROMOTE}",
        failback_command=f"echo failback {ALL} >>{calls}",
        follow_primary_command=f"echo follow {ALL} >>{calls}; sh {follow} %d %H %r %p",
    )
    instance.start()
    call(instance, "detach", 2)
    wait_until(lambda: len(lines(calls)) == 1)
    call(instance, "attach", 2)
    wait_until(lambda: len(lines(calls)) == 2)
    first.kill()
    wait_until(lambda: len(lines(calls)) == 6)
    assert lines(calls) == [
        f"failover {arguments(cluster, 2, 0, 0, 0)}",
        f"failback {arguments(cluster, 2, 0, 0, 0)}",
        f"failover {arguments(cluster, 0, 1, 0, 0)}",
        f"follow {arguments(cluster, 0, 1, 0, 0)}",
        f"follow {arguments(cluster, 2, 1, 0, 0)}",
        f"failback {arguments(cluster, 2, 1, 1, 1)}",
    ]
    await_serving(instance, 1, 2)
    assert second.psql("SELECT count(*) FROM pg_stat_replication") == "1"


def test_with_no_node_left_the_positions_are_kept(cluster, proxy, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import sys; print(sys.argv[1:], file=open('{tmp_path}/calls', 'w'))")
    instance = proxy([cluster.primary], failover_command=f"{sys.executable} {script} %m %H %r %R %d")
    call(instance, "detach", 0)
    assert wait_until(lambda: lines(tmp_path / "calls")) == ["['-1', '', '', '', '0']"]


def test_a_hung_command_is_reported_and_stops_nothing_else(make_cluster, proxy, tmp_path):
    cluster = make_cluster(2)
    pid_file = tmp_path / "pid"
    command = f"test %d != %P || {{ echo $$ >{pid_file}; exec sleep 60; }}"
    instance = proxy(cluster, **CHECKS, failover_command=command, failover_wait_timeout=1, failover_command_timeout=6)
    cluster.primary.kill()
    pid = int(wait_until(lambda: lines(pid_file))[0])
    assert not [link for link in descriptors(pid) if not link.startswith(("/dev/null", str(instance.log_file)))]
    with pytest.raises(UserError, match="failover_command is still running"):
        call(instance, "promote", 1)
    await_log(instance, "is still running after 1 s")
    cluster.servers[2].kill()
    await_states(instance, "down", "up", "down")
    assert node(instance, 1)["serving"]
    await_log(instance, "has passed failover_command_timeout")
    wait_until(lambda: not is_alive(pid))
    cluster.standby.promote()
    await_primary(instance, 1)


def test_without_a_command_the_old_primary_returns_even_after_the_search_has_ended(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **CHECKS, search_primary_node_timeout=1)
    cluster.primary.stop()
    await_log(instance, "no failover_command is set")
    await_log(instance, "within search_primary_node_timeout")
    with pytest.raises(UserError, match="cannot be attached: it does not answer"):
        call(instance, "attach", 0)
    cluster.primary.start()
    await_primary(instance, 0)


def test_the_old_primary_is_refused_when_a_detached_node_has_been_promoted(make_cluster, proxy):
    cluster = make_cluster()
    instance = proxy(cluster, **CHECKS)
    call(instance, "detach", 1)
    call(instance, "detach", 0)
    cluster.standby.promote()
    with pytest.raises(UserError, match="old primary: it is on timeline 1, and node 1 on 2"):
        call(instance, "attach", 0)
    call(instance, "attach", 1)
    assert status(instance)["primary"] == 1


def test_the_command_is_not_offered_a_standby_that_is_known_to_be_silent(make_cluster, proxy):
    cluster = make_cluster(2)
    instance = proxy(cluster, **CHECKS, failover_command=PROMOTE, backend_flag1="DISALLOW_TO_FAILOVER")
    cluster.standby.kill()
    wait_until(lambda: not node(instance, 1)["serving"])
    cluster.primary.kill()
    await_primary(instance, 2)
