"""greenpool's own commands for the nodes."""

import json

from tests.integration.cluster.helpers import BUILTIN, await_serving, in_recovery
from tests.support.pcp import USER, pcp_files


def test_tables_and_json(make_cluster, proxy):
    cluster = make_cluster(2)
    instance = proxy(cluster, **BUILTIN)
    await_serving(instance, 0, 1, 2)
    summary, table = instance.command("status").stdout.split("\n\n")[:2]
    heading, *rows = table.splitlines()
    assert summary.splitlines()[0] == "Primary: node 0 on timeline 1 (failover_method = builtin)"
    assert heading.split()[:4] == ["NODE", "ADDRESS", "STATUS", "ROLE"]
    assert rows[1].split()[:5] == ["1", f"127.0.0.1:{cluster.standby.port}", "up", "standby", "standby"]

    assert "node 1: an operator asked for it" in instance.command("detach", "1").stdout
    done = instance.command("promote", "1", "--json")
    assert done.returncode == 1
    assert json.loads(done.stdout) == {"ok": False, "message": "node 1 cannot be promoted: it is not attached"}
    answer = json.loads(instance.command("attach", "1", "--json").stdout)
    assert (answer["ok"], answer["nodes"][1]["status"]) == (True, "up")
    assert "only a detached node" in instance.command("recover", "1").stderr
    assert instance.command("detach", "9").stderr == "there is no node 9; the nodes are 0, 1, 2\n"

    assert instance.command("switchover").stdout.startswith("node 1 is the primary")
    await_serving(instance, 2)
    assert instance.command("promote", "2").stdout.startswith("node 2 is the primary")
    assert not in_recovery(cluster.servers[2])
    assert json.loads(instance.command("status", "--json").stdout)["timeline"] == 3
    assert "promoting node 2" in instance.command("status", "--events").stdout


def test_ways_to_reach_the_admin_port(proxy):
    instance = proxy(files=pcp_files(), worker_processes=1)
    remote = ("status", "--host", instance.host, "-p", str(instance.pcp_port), "-U", USER)
    instance.environment["PCPPASSFILE"] = str(instance.directory / "pcppass")
    assert instance.command(*remote).stdout.startswith("Primary")
    instance.write("pcppass", pcp_files("wrong")["pcppass"])
    assert "authentication failed" in instance.command(*remote).stderr

    instance.write("pgpool.conf", f"{instance.conf.read_text()}\nnonsense here\n")
    assert instance.command("status").stdout.startswith("Primary"), "a broken file must not be in a failover's way"
    instance.stop()
    assert "Is it running?" in instance.command("status").stderr
