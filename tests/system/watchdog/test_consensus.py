"""Whole members, with PostgreSQL: failover by consensus, the operator's commands, and the loss of single processes."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from greenpool.lab.clients import AddressWatch, Writer
from greenpool.lab.drill import late_writes
from greenpool.lab.ha.layout import PARAMETERS, VIRTUAL_IP
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.host import wait_until
from greenpool.lab.servers.postgres import program
from greenpool.lab.services import Proxy
from tests.support.fleet import status
from tests.support.marks import LACKS, long
from tests.system.watchdog.conftest import watch
from tests.system.watchdog.members import common_parameters
from tests.system.watchdog.test_scenarios import await_service

NETWORK_CAPABILITIES = 1 << 12 | 1 << 13


def writes_to(instance):
    return instance.psql("SELECT current_setting('cluster_name') FROM txid_current()")


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def promote_command():
    return f'{program("psql")} -h %H -p %r -U postgres -c "SELECT pg_promote()"'


def test_any_member_takes_an_operators_order_and_only_the_leader_runs_commands(trio, make_cluster, tmp_path):
    cluster, calls = make_cluster(), tmp_path / "calls"
    leader, second, third = members = trio(
        cluster,
        failover_command=f"echo $MEMBER failover %d >> {calls}; [ %d != %P ] || {promote_command()}",
        failback_command=f"echo $MEMBER failback %d >> {calls}",
    )

    def nodes():
        return {member.psql("SHOW pool_nodes").splitlines()[1].split("|")[3] for member in members}

    assert second.command("detach", "1").returncode == 0
    wait_until(lambda: nodes() == {"down"})
    wait_until(lambda: lines(calls))
    assert third.command("attach", "1").returncode == 0
    wait_until(lambda: nodes() == {"up"} and len(lines(calls)) == 2)
    assert "there is no node 7" in third.command("attach", "7").stderr

    done = second.command("switchover", "1")
    assert done.returncode == 0, done.stderr
    assert {writes_to(member) for member in members} == {"node1"}
    number = leader.environment["MEMBER"]
    assert lines(calls) == [f"{number} failover 1", f"{number} failback 1", f"{number} failover 0"]

    shown = third.command("status").stdout
    assert (
        "Quorum:     present (3 of 3 members in touch, 2 needed)" in shown and f"Leader:     member {number}" in shown
    )
    if shutil.which("pcp_watchdog_info"):
        leader.write("pcp.conf", "admin:5ebe2294ecd0e0f08eab7690d2a6ee69\n")
        leader.reload()
        environment = os.environ | {"PCPPASSFILE": str(leader.write("pcppass", "*:*:admin:secret\n"))}
        command = ["pcp_watchdog_info", "-vw", "-h", leader.host, "-p", str(leader.pcp_port), "-U", "admin"]
        shown = subprocess.run(command, capture_output=True, text=True, env=environment, check=True).stdout
        assert re.search(r"Quorum state +: QUORUM EXIST\n", shown) and re.search(r"Local node escalation +: YES", shown)
        assert re.findall(r"Status Name +: (.*)", shown) == ["LEADER", "STANDBY", "STANDBY"]


def test_a_leader_that_dies_during_a_failover_is_succeeded_by_one_that_finishes_it(trio, make_cluster, tmp_path):
    cluster, calls = make_cluster(), tmp_path / "calls"
    first_time = f"[ ! -e {calls} ] && echo $MEMBER >> {calls}"
    command = f"{first_time} && exit; echo $MEMBER >> {calls}; {promote_command()}"  # the first run gets nowhere
    leader, *others = trio(cluster, failover_command=command, health_check_period=1)
    cluster.primary.kill()
    wait_until(lambda: lines(calls))
    leader.kill()
    assert [writes_to(member) for member in others] == ["node1", "node1"]
    first, second = lines(calls)
    assert first == leader.environment["MEMBER"] != second

    cluster.primary.start()  # it was away for all of it, and its own files still name the old primary
    assert writes_to(leader.start()) == "node1"
    assert "ERROR" not in leader.log()


def test_the_query_life_check_finds_a_proxy_that_takes_no_clients(trio, cluster):
    parameters = {"wd_lifecheck_method": "query", "wd_lifecheck_user": "postgres", "wd_interval": 1, "wd_life_point": 2}
    leader, second, _ = trio(cluster, enable_pool_hba=False, **parameters)
    leader.write("pool_hba.conf", "host all all all reject\nlocal all all trust\n")
    leader.reload(enable_pool_hba=True)
    wait_until(lambda: "no longer the leader" in leader.log())
    wait_until(lambda: status(second)["watchdog"]["LeaderID"] not in (None, int(leader.environment["MEMBER"])))
    assert "failed wd_lifecheck_query 2 times" in second.log()
    leader.reload(enable_pool_hba=False)
    wait_until(lambda: status(second)["watchdog"]["AliveNodeCount"] == 2)


def test_an_online_restart_keeps_the_lead_and_the_sessions(trio, cluster, connect):
    leader, *_ = members = trio(cluster, wd_heartbeat_deadtime=30)
    session = connect(leader)
    session.query("BEGIN; SELECT txid_current()")
    done = leader.command("restart", "--online")
    assert done.returncode == 0, done.stderr
    session.query("COMMIT")
    assert writes_to(leader) == "node0"
    assert sum(member.log().count("elected leader") for member in members) == 1


def test_an_unprivileged_member_holds_the_address_and_passes_no_capability_to_its_commands(request, lab):
    site, account = lab.site("a", 11), machine.unprivileged_user()
    granted = "+net_admin,+net_raw"  # as the systemd unit grants them
    launcher = [*machine.launcher(account), f"--inh-caps={granted}", f"--ambient-caps={granted}"]
    if subprocess.run([*launcher, sys.executable, "-c", "import greenpool_watchdog"], cwd="/").returncode:
        pytest.skip(LACKS["public python"])
    proxy, seen = Proxy(site), site.directory / "seen"
    watch(request, proxy)
    parameters = {**PARAMETERS, **common_parameters([site.address]), "failover_method": "command"}
    proxy.configure({**parameters, "wd_escalation_command": f"cat /proc/self/status > {seen}"}, {"pgpool_node_id": "0"})
    for path in (site.directory, *site.directory.iterdir()):
        os.chown(path, account.pw_uid, account.pw_gid)
    site.spawn("greenpool", [*launcher, sys.executable, "-m", "greenpool", "-nf", proxy.conf])
    wait_until(lambda: site.holds(VIRTUAL_IP), "the address", 60)

    def capable(text, kind):
        return int(re.search(rf"Cap{kind}:\s*(\w+)", text)[1], 16) & NETWORK_CAPABILITIES

    texts = {pid: Path(f"/proc/{pid}/status").read_text() for pid in proxy.processes()}
    daemon = proxy.child("greenpool_watchdog")
    assert [pid for pid, text in texts.items() if capable(text, "Eff")] == daemon
    # The supervisor has them switched off, to give to the next watchdog.
    assert [pid for pid, text in texts.items() if capable(text, "Prm")] == proxy.processes()[:1] + daemon
    assert not capable(seen.read_text(), "Prm")


def test_nothing_is_fenced_or_promoted_while_a_member_that_is_cut_off_can_still_write(make_pair, tmp_path):
    commands = {"fence_command": f"touch {tmp_path}/fenced", "failover_command": promote_command()}
    ha = make_pair(failover_method="command", health_check_timeout=1, wd_heartbeat_deadtime=5, **commands)
    old, new = ha.serving_members
    ha.move_lead(new)  # so that a failover is agreed on long before the lease ends
    with Writer(old, old.address) as insider, Writer(ha.client, ha.address, 0.2) as outsider:
        await_service(insider, old.name)
        ha.lab.isolate(old)
        cut = time.monotonic()
        wait_until((tmp_path / "fenced").exists)
        fenced = time.monotonic() - (time.time() - (tmp_path / "fenced").stat().st_mtime)
        await_service(outsider, new.name)
    assert insider.served(cut) and not insider.served(fenced)
    assert late_writes(insider.served() + outsider.served()) == 0


@long
def test_with_half_votes_the_survivor_of_a_pair_takes_over_and_says_what_is_given_up(make_pair):
    ha = make_pair(third="")
    old, new = ha.members
    for text in (ha.proxies[new].log(), ha.proxies[new].command("status").stdout):
        assert "both halves hold the virtual IP" in text
    old.kill()
    wait_until(lambda: ha.primary_through(ha.address) == new.name, timeout=60)
    assert "exactly half" in ha.proxies[new].command("status").stdout


@long
def test_the_loss_of_any_one_process_of_the_leader_is_mended(ha):
    with AddressWatch(ha.members, ha.address) as looks:
        for name in ("greenpool-ctl", "greenpool_watchdog"):
            (victim,) = ha.proxies[ha.holder()].child(name)
            os.kill(victim, signal.SIGKILL)
            wait_until(lambda victim=victim: not machine.is_alive(victim))
            ha.await_health()
        stuck = ha.holder()
        machine.send_signal(ha.proxies[stuck].child("greenpool-work"), signal.SIGSTOP)
        wait_until(lambda: set(ha.holders()) - {stuck}, "a member with a working proxy to take over")
        ha.primary()
    assert looks.most_holders == 1


@long
def test_a_write_through_one_member_empties_the_others_caches(trio, cluster, make_database, connect):
    database = make_database("CREATE TABLE t AS SELECT 1 AS n")
    writer, reader, _ = trio(cluster, memory_cache_enabled=True, memqcache_max_staleness=0, load_balance_mode=False)
    session = connect(reader, database)

    def is_cached():
        """A change that no member hears of goes unseen."""
        before = session.value("SELECT n FROM t")
        cluster.primary.psql("UPDATE t SET n = n + 1", database)
        return session.value("SELECT n FROM t") == before

    wait_until(is_cached)
    writer.psql("UPDATE t SET n = 0", database)
    wait_until(lambda: session.value("SELECT n FROM t") == "0")
