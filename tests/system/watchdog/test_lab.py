"""`greenpool lab`, and the sample files that mirror it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from greenpool.cli import lab as command_line
from greenpool.config import Paths, load
from greenpool.lab import drill
from greenpool.lab.clients import TABLE, AddressWatch, Attempt, Probe
from greenpool.lab.ha import faults
from greenpool.lab.ha.fenced import FencedPair
from greenpool.lab.ha.layout import PairLayout
from greenpool.lab.ha.outcome import PairOutcome
from greenpool.lab.ha.power import PowerSwitch
from greenpool.lab.network import Lab, Site
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.host import wait_until
from tests.support import REPOSITORY
from tests.support.marks import long, require_lab

COMMAND = [sys.executable, "-m", "greenpool", "lab"]


@pytest.fixture
def named():
    require_lab()
    lab = Lab(f"test-{secrets.token_hex(3)}")
    yield lab
    lab.destroy()


def run(lab, *words):
    return subprocess.run([*COMMAND, *words, "--name", lab.name], capture_output=True, text=True)


def processes(lab):
    return [pid for site in PairLayout(lab).members for pid in site.processes()]


@long
def test_up_status_drill_and_down(named):
    assert "is not up" in run(named, "status").stderr
    done = run(named, "up")
    assert done.returncode == 0, done.stderr
    assert "is up already" in run(named, "up").stderr
    shown = run(named, "status").stdout
    assert "Primary: node 0" in shown and "Virtual IP: 192.0.2.100, held by member" in shown
    connect = next(line for line in shown.splitlines() if line.startswith("Connect:")).split()[1:]
    assert subprocess.run([*connect, "-Atc", "SELECT 7"], capture_output=True, text=True).stdout == "7\n"

    done = run(named, "drill", "cut", "--seconds", "0", "--clients", "1", "--json")
    assert done.returncode in (0, 3), done.stderr + done.stdout
    outcome = json.loads(done.stdout)
    assert (outcome["most_holders"], outcome["late_writes"]) == (1, 0) and outcome["outage"] > 0
    events = [text for _, text in outcome["timeline"]]
    assert events.index("192.0.2.100 is on b") < events.index("client: writes are taken by PostgreSQL on b")
    assert not PairLayout(named).flaw()

    running = processes(named)
    assert "has been removed" in run(named, "down").stdout
    assert not named.exists() and not any(map(machine.is_alive, running))
    assert "does not exist" in run(named, "down").stdout


@long
def test_a_command_that_is_killed_leaves_nothing_behind(named):
    with subprocess.Popen([*COMMAND, "up", "--name", named.name]) as up:
        pid_file = named.directory / "b/postgres/data/postmaster.pid"
        wait_until(lambda: pid_file.exists() and "ready" in pid_file.read_text(), "the standby", 60)
        running = [int(pid_file.read_text().split()[0])]
        key, segment = pid_file.read_text().splitlines()[6].split()
        up.kill()
    wait_until(lambda: not named.exists(), "the lab to go")
    assert not any(map(machine.is_alive, running))
    assert [key, segment] not in [line.split()[:2] for line in Path("/proc/sysvipc/shm").read_text().splitlines()]


def test_bad_requests_are_refused_and_another_accounts_folder_is_left_alone(named):
    assert 'there is no fault "flood"' in run(named, "drill", "flood").stderr
    assert (
        "cannot name a lab"
        in subprocess.run([*COMMAND, "down", "--name", "../x"], capture_output=True, text=True).stderr
    )
    assert "is for the pair layout" in run(named, "drill", "--layout", "fenced", "--no-witness").stderr
    named.directory.mkdir()
    try:
        os.chown(named.directory, 1, 1)
        assert "is not a lab's folder" in run(named, "down").stderr
    finally:
        named.directory.rmdir()
    assert tuple(faults.FAULTS) == command_line.FAULTS


def test_the_drills_checks_can_fail(lab):
    sites = [lab.site("a", 11), lab.site("b", 12)]
    with AddressWatch(sites, "192.0.2.100") as watch:
        for site in sites:
            site.ip("address add 192.0.2.100/24 dev eth0")
        wait_until(lambda: watch.changes and watch.most_holders == 2)
    writes = [Attempt(number, number, number + 0.5, server) for number, server in enumerate("aababb")]
    assert (drill.late_writes(writes), drill.late_writes(writes[:3])) == (1, 0)
    straggler = [*writes[:3], Attempt(9, 1.8, 7, "a")]
    assert [drill.rival_writes(straggler, kept) for kept in ({9}, set())] == [0, 1]
    assert drill.rival_writes(writes, range(6)) == 1


@pytest.mark.parametrize(
    "change",
    [
        *({"lost": 1}, {"late_writes": 1}, {"most_holders": 2}, {"outage": None}, {"flaw": "no standby"}),
        *({"fenced": ["a", "b"]}, {"planned": True, "failures": ["no answer"]}, {"planned": True, "fenced": ["a"]}),
    ],
    ids="+".join,
)
def test_each_broken_promise_fails_a_drill(change):
    sound = PairOutcome("cut", 9, 0, 0, 1, [], 5.0, 7.0, "", 1.0, False, [], [], 1, 1, None)
    assert (sound.verdict, replace(sound, outage=7.1).verdict) == ("passed", "TOO SLOW")
    assert replace(sound, **change).verdict == "FAILED"


def test_the_probes_find_a_second_primary_and_count_a_commit_that_had_to_wait(lab):
    pair = PairLayout(lab)
    (a, old), (b, new) = pair.databases.items()
    old.initdb().start().psql(TABLE)
    new.standby_of(old).start()
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with Probe(a) as on_old, Probe(b) as on_new:
        wait_until(on_old.served)
        old.configure(synchronous_standby_names="nobody")
        wait_until(lambda: old.psql(waiting) == "1")
        assert not on_new.attempts
        new.promote()
        wait_until(on_new.served)
        assert drill.rival_writes(on_old.served() + on_new.served(), set()) == 0
        old.configure(synchronous_standby_names="")
        wait_until(lambda: drill.rival_writes(on_old.served() + on_new.served(), set()))


def test_the_sample_script_powers_a_host_off_and_on_through_the_switch(lab):
    pair = FencedPair(lab)
    a, b = pair.members
    pair.start_switch()
    victim = b.spawn("sleep", ["sleep", "600"])
    b.ip(f"address add {pair.address}/24 dev eth0")
    wait_until(b.processes)
    a.run(*pair.fence_words(b.address))
    assert victim.poll() == -9 and not b.holds(pair.address)
    assert [(fence.by, fence.host, fence.obeyed) for fence in pair.fences()] == [("a", "b", True)]
    wait_until(lambda: b.is_on and b.holds(b.address), "it to be turned on again")
    b.spawn("boot", ["cat", "/proc/sys/kernel/random/boot_id"]).wait()
    assert (b.directory / "boot.log").read_text() == b.boot_id != Path("/proc/sys/kernel/random/boot_id").read_text()


def test_the_switch_obeys_no_host_that_is_off_or_frozen(lab):
    a, b = lab.site("a", 11), lab.site("b", 12)
    switch = PowerSwitch(lab.site("power", 20), [a, b], Site.power_off, Site.power_on)
    a.spawn("sleep", ["sleep", "600"])
    wait_until(a.processes)
    a.freeze()
    wait_until(a.is_frozen)
    assert switch.answer(a.address, "off b") == "a does not run"
    assert switch.answer(b.address, "off a") == "off" and not a.processes() and not a.holds(a.address)
    assert switch.answer(a.address, "off b") == "a does not run"
    assert "may not ask" in switch.answer(b.address, "off c")
    assert b.is_on


@pytest.mark.parametrize(("layout", "name"), [(PairLayout, "pgpool.conf"), (FencedPair, "two-hosts.conf")])
def test_the_sample_for_real_hosts_is_the_labs_configuration(lab, tmp_path, layout, name):
    pair = layout(lab)
    last = pair.members[-1]
    pair.configure(last)
    text = (REPOSITORY / "etc/ha" / name).read_text()
    (tmp_path / "pgpool.conf").write_text(f"{text}wd_authkey = 'the operator makes one'\n")
    shutil.copy(last.directory / "pgpool_node_id", tmp_path)

    def values(path):
        settings = load(Paths(path)).settings
        numbered = {f"{name}{index}": value for (name, index), value in settings.numbered.items()}
        places = (str(path.parent), str(lab.directory), "/var/lib/", "/run/", "/tmp", "/fence.sh")
        plain = {name: value for name, value in vars(settings).items() if not isinstance(value, dict)}
        return {name: value for name, value in (plain | numbered).items() if not any(p in str(value) for p in places)}

    sample, ours = values(tmp_path / "pgpool.conf"), values(pair.proxies[last].conf)
    # The lab has its own ports, names and roles, one worker, and a quick fence.
    assert {name.rstrip("012") for name in sample | ours if sample.get(name) != ours.get(name)} == {
        *("port", "pgpool_port", "pcp_port", "pcp_listen_addresses", "http_port", "backend_application_name"),
        *("sr_check_user", "health_check_user", "recovery_user", "auth_user", "wd_authkey", "worker_processes"),
        *(["wd_fence_timeout"] if layout is FencedPair else []),
    }
