"""`greenpool lab`, and the sample files that mirror it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from greenpool.cli import lab as command_line
from greenpool.config import Paths, load
from greenpool.lab import drill
from greenpool.lab.clients import AddressWatch, Attempt
from greenpool.lab.ha import faults
from greenpool.lab.ha.layout import PairLayout
from greenpool.lab.network import Lab
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.host import wait_until
from tests.support import REPOSITORY
from tests.support.marks import long, require_lab

SAMPLE = REPOSITORY / "etc/ha/pgpool.conf"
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
    return [pid for site in PairLayout.find(lab).members for pid in site.processes()]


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

    done = run(named, "drill", "cut", "--with-primary", "--clients", "1", "--json")
    assert done.returncode == 0, done.stderr + done.stdout
    outcome = json.loads(done.stdout)
    assert (outcome["most_holders"], outcome["late_writes"]) == (1, 0) and outcome["outage"] > 0
    events = [text for _, text in outcome["timeline"]]
    assert events.index("192.0.2.100 is on b") < events.index("client: writes are taken by PostgreSQL on b")
    assert PairLayout.find(named).is_healthy()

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


def test_the_sample_for_real_hosts_is_the_labs_configuration(lab, tmp_path):
    pair = PairLayout(lab)
    witness = pair.members[2]
    pair.configure(witness)
    (tmp_path / "pgpool.conf").write_text(f"{SAMPLE.read_text()}wd_authkey = 'the operator makes one'\n")
    shutil.copy(witness.directory / "pgpool_node_id", tmp_path)

    def values(path):
        settings = load(Paths(path)).settings
        numbered = {f"{name}{index}": value for (name, index), value in settings.numbered.items()}
        places = (str(path.parent), str(lab.directory), "/var/lib/", "/run/", "/tmp")
        plain = {name: value for name, value in vars(settings).items() if not isinstance(value, dict)}
        return {name: value for name, value in (plain | numbered).items() if not any(p in str(value) for p in places)}

    sample, ours = values(tmp_path / "pgpool.conf"), values(pair.proxies[witness].conf)
    # The lab has its own ports, names and roles, and is quicker to detach and attach. Its watchdog is the same.
    assert {name.rstrip("012") for name in sample | ours if sample.get(name) != ours.get(name)} == {
        *("port", "pgpool_port", "pcp_port", "pcp_listen_addresses", "http_port", "backend_application_name"),
        *("sr_check_user", "health_check_user", "recovery_user", "auth_user", "wd_authkey"),
        *("worker_processes", "health_check_max_retries", "auto_failback", "auto_failback_interval"),
    }
