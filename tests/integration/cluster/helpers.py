"""Watching and controlling an instance's cluster, through its admin port."""

import shutil
import subprocess

import pytest

from greenpool.admin.pcp.client import Endpoint, PcpClient
from tests.support import REPOSITORY, wait_until
from tests.support.marks import LACKS

SAMPLES = REPOSITORY / "etc/scripts"
PROMOTE = f"{SAMPLES}/failover.sh %d %P %H %r"
CHECKS = {"health_check_period": 1, "sr_check_period": 1, "worker_processes": 1}
MANAGED = {**CHECKS, "failover_method": "builtin"}
BUILTIN = {**MANAGED, "synchronous_mode": "off"}
FOLLOW = {**CHECKS, "failover_method": "follow"}
_OPTIONS = {"attach": [False], "detach": [False], "promote": [False, False], "switchover": [False]}


def needs_namespaces(*programs):
    if absent := [name for name in ("unshare", *programs) if not shutil.which(name)]:
        return pytest.mark.skip(reason=f"needs {', '.join(absent)}")
    able = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode == 0
    return pytest.mark.skipif(not able, reason=LACKS["namespaces"])


def call(instance, name, *args):
    """An operation's options default to off."""
    with PcpClient(Endpoint(str(instance.directory), instance.pcp_port)) as client:
        return client.call(name, *args, *_OPTIONS.get(name, [])[len(args) - 1 :])


def status(instance):
    return call(instance, "status")


def node(instance, number):
    return next(each for each in status(instance)["nodes"] if each["id"] == number)


def states(instance):
    return [each["status"] for each in status(instance)["nodes"]]


def await_states(instance, *expected):
    wait_until(lambda: states(instance) == list(expected), f"the nodes to be {expected}")


def await_primary(instance, number):
    wait_until(lambda: status(instance)["primary"] == number, f"the primary to be {number}")


def await_serving(instance, *numbers):
    wait_until(lambda: all(node(instance, number)["serving"] for number in numbers), f"nodes {numbers} to serve")


def await_synchronous(instance, *numbers):
    wait_until(lambda: status(instance)["synchronous"] == list(numbers), f"the synchronous standbys to be {numbers}")


def await_problem(instance, text):
    wait_until(lambda: text in status(instance)["problem"], f"the problem {text!r}")


def await_log(instance, text, count=1):
    wait_until(lambda: instance.log().count(text) >= count, f"{text!r} in the log")


def await_checks(instance, number=0, count=2):
    """Let whole health checks of a node go by, so that what has not happened by then is known not to."""
    goal = node(instance, number)["health_checks"] + count
    wait_until(lambda: node(instance, number)["health_checks"] >= goal, f"{count} more checks of node {number}")


def in_recovery(server):
    return server.psql("SELECT pg_is_in_recovery()") == "t"


def rejoin(instance, cluster, number, *options):
    return instance.command("rejoin", str(number), "--log", str(cluster.servers[number].log_file), *options)


def point(standby, upstream):
    """As another manager would."""
    source = f"host={upstream.host} port={upstream.port} user=postgres application_name={standby.name}"
    standby.write("postgresql.auto.conf", f"primary_conninfo = '{source}'\n")
    standby.write("standby.signal", "")
    if standby.pid:
        standby.psql("SELECT pg_reload_conf()")


def break_replication(primary):
    """For good: a restart does not mend it."""
    primary.hba.insert(0, "host replication all all reject")
    primary.configure()
    primary.psql("SELECT pg_terminate_backend(pid) FROM pg_stat_replication")


def lines(path):
    return path.read_text().splitlines() if path.exists() else []
