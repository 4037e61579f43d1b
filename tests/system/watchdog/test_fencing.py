"""Two daemons with a fence_command, and the sample script with a mock agent."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from greenpool.cli.main import main
from greenpool.lab.servers.host import wait_until
from tests.integration.cluster.helpers import BUILTIN, await_primary, await_serving, status
from tests.support.marks import long
from tests.system.watchdog.members import leader_of, start_all

SCRIPT = Path(__file__).parents[3] / "etc/scripts/fence.sh"
AGENT = """#!/bin/sh
options=$(cat)
action=${options##*action=}
printf '%s\\n' "arguments=$#" "$options" > "$0.new" && mv "$0.new" "$0.$action"
[ ! -e "$0.broken" ]
"""


def fenced_pair(members, command, **parameters):
    daemons = start_all(members(2, wd_fencing=True, fence_command=command, wd_backend_node0=0, **parameters))
    leader = leader_of(*daemons)
    wait_until(lambda: {daemon.info()["FenceTurn"] for daemon in daemons} == {0, 1}, "the turns")
    return leader, daemons[1 - leader.number]


def test_the_survivor_leads_only_once_the_fence_has_succeeded_and_the_other_joins_again(members, tmp_path):
    folder = '/data; $(touch injected) "a'
    command = f'printf "%%s\\n" %d %h %D "$GREENPOOL_FENCE_MEMBER" > {tmp_path}/seen; test -e {tmp_path}/works'
    leader, other = fenced_pair(members, command, backend_data_directory0=folder, wd_fence_timeout=1)
    leader.kill()
    wait_until(lambda: "fence_command failed" in other.command("members").stdout, "a failed fence")
    assert other.info()["LeaderID"] is None
    (tmp_path / "works").touch()
    wait_until(lambda: other.info()["Escalated"], "the takeover", 60)
    seen = ["0", "127.0.0.1", folder, "0"] if leader.number == 0 else ["-1", "127.0.0.1", "", "1"]
    assert (tmp_path / "seen").read_text().splitlines() == seen
    assert "holds both votes" in other.command("members").stdout
    leader.start()
    wait_until(lambda: not other.info()["HoldsBothVotes"], "the vote to go back")
    assert leader_of(leader, other) is other


def test_a_member_that_stops_is_not_fenced_and_its_vote_stays_with_the_other_until_that_boots(members, tmp_path):
    leader, other = fenced_pair(members, f"touch {tmp_path}/fenced")
    leader.stop()
    wait_until(lambda: other.info()["Escalated"], "the takeover")
    other.stop()
    assert other.start().info()["HoldsBothVotes"]
    other.stop()
    other.state_file.write_text(json.dumps(json.loads(other.state_file.read_text()) | {"boot": "an earlier one"}))
    assert not other.start().info()["HoldsBothVotes"] and not (tmp_path / "fenced").exists()


@pytest.mark.parametrize("lost", ["host", pytest.param("PostgreSQL", marks=long)])
def test_a_failover_fences_a_lost_host_once_and_a_living_one_never(make_cluster, trio, tmp_path, lost):
    cluster, log = make_cluster(), tmp_path / "fenced"
    fencing = {"wd_fencing": True, "fence_command": f"echo %d >> {log}", "wd_backend_node0": 0, "wd_backend_node1": 1}
    patience = {"health_check_max_retries": 999} if lost == "host" else {}  # the fence is proof enough
    instances = trio(cluster, 2, **BUILTIN, **fencing, **patience)
    first, second = sorted(instances, key=lambda instance: instance.parameters["wd_priority"], reverse=True)
    await_serving(second, 0, 1)
    wait_until(lambda: status(second)["watchdog"]["FenceTurn"] == 1, "the turns")
    second.psql("CREATE TABLE before_the_loss ()")
    wait_until(lambda: cluster.standby.psql("SELECT to_regclass('before_the_loss')"), "the standby to have it")
    if lost == "host":
        first.kill()
    cluster.primary.kill()
    await_primary(second, 1)
    second.psql("DROP TABLE before_the_loss")
    assert log.read_text() == "0\n" if lost == "host" else not log.exists()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@long
@pytest.mark.parametrize(("number", "timeout"), [(signal.SIGSTOP, 1), (signal.SIGKILL, 600)])
def test_a_fence_that_hangs_ends_even_if_its_watchdog_is_frozen_or_killed(members, tmp_path, number, timeout):
    file = tmp_path / "pid"
    leader, other = fenced_pair(members, f"sleep 999 & echo $! > {file}; wait", wd_fence_timeout=timeout)
    other.kill()
    pid = int(wait_until(lambda: file.exists() and file.read_text(), "the fence"))
    leader.signal(number)
    wait_until(lambda: not is_running(pid), "its end")


@pytest.mark.parametrize(
    ("parameters", "code", "text"),
    [
        ({}, 0, "until you run `greenpool serve-alone`"),
        ({"enable_consensus_with_half_votes": True}, 0, "as it also would if only the link were cut"),
        ({"fence_command": "stop-postgresql %h"}, 0, "if fence_command powers a whole host off, set wd_fencing"),
        ({"wd_fencing": True, "fence_command": "x"}, 0, "time it, and set wd_fence_timeout"),
        ({"wd_fencing": True}, 1, "needs a fence_command"),
        ({"wd_fencing": True, "fence_command": "x", "enable_consensus_with_half_votes": True}, 1, "without a fence"),
        ({"wd_fencing": True, "fence_command": "x", "wd_backend_node0": 7}, 1, "there is no node 7"),
    ],
)
def test_check_says_what_a_pair_lacks(members, capsys, parameters, code, text):
    assert main(["check", "-q", str(members(2, **parameters)[0].conf)]) == code
    assert text in "".join(capsys.readouterr())


@pytest.fixture
def fence(tmp_path):
    (tmp_path / "fence_mock").write_text(AGENT)
    (tmp_path / "fence_mock").chmod(0o755)

    def run(options, *words):
        (tmp_path / "db0.conf").write_text(options)
        environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.run([SCRIPT, *words, tmp_path], capture_output=True, text=True, env=environment, timeout=30)

    return run


@pytest.mark.parametrize(
    ("line", "words", "actions"),
    [("", [], ["off", "on"]), ("action=off\n", [], ["off"]), ("", ["--status"], ["status"])],
)
def test_the_script_passes_the_options_on_standard_input(fence, tmp_path, line, words, actions):
    password = "password=a $b 'c\\ `d`"
    result = fence(f"agent=fence_mock\n{line}ip=198.51.100.11\n{password}", *words, "db0")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert sorted(file.suffix[1:] for file in tmp_path.glob("fence_mock.*")) == actions
    for action in actions:
        lines = list(filter(None, (tmp_path / f"fence_mock.{action}").read_text().splitlines()))
        assert lines == ["arguments=0", "ip=198.51.100.11", password, f"action={action}"]


@pytest.mark.parametrize(
    ("options", "host", "problem"),
    [
        ("agent=fence_mock", "db0", "could not power db0 off"),
        ("agent=fence_mock", "db1", "cannot read"),
        ("agent=fence_mock", "", "usage"),
        ("agent=fence_mock\naction=status", "db0", "must be reboot or off"),
        ("agent=fence_missing", "db0", "is not installed"),
        ("ip=198.51.100.11", "db0", "no line agent="),
    ],
)
def test_the_script_fails_with_the_cause(fence, tmp_path, options, host, problem):
    (tmp_path / "fence_mock.broken").touch()
    result = fence(f"{options}\npassword=hidden\n", host)
    assert result.returncode == 1 and problem in result.stderr and "hidden" not in result.stderr
    assert not (tmp_path / "fence_mock.on").exists()
