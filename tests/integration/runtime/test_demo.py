import itertools
import json
import os
import pty
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from greenpool.lab.servers import host
from greenpool.lab.servers.postgres import psql_command, run
from tests.support.marks import long

DEMO = [sys.executable, "-m", "greenpool", "demo", "--seconds", "4"]


def test_without_a_terminal_it_shows_both_nodes_at_work_and_ends():
    output = run(DEMO)
    assert "number of failed transactions: 0 " in output
    reads = re.findall(r"\| (primary|standby) +\| (\d+) ", output)
    assert [(role, int(count) > 0) for role, count in reads] == [("primary", True), ("standby", True)]
    assert not Path(re.search(r"Log +(\S+)", output)[1]).parent.exists()


@long
def test_on_a_terminal_it_stays_until_told_and_leaves_nothing():
    ours, theirs = pty.openpty()
    with open(ours) as terminal, subprocess.Popen(DEMO, stdin=theirs, stdout=theirs, stderr=theirs) as demo:
        os.close(theirs)
        try:
            output = ""
            while "Ctrl-C" not in output:
                output += terminal.readline()
            port = int(re.search(r"psql -h 127.0.0.1 -p (\d+)", output)[1])
            assert run(psql_command("127.0.0.1", port, "SELECT count(*) FROM pgbench_branches", "demo")) == "1\n"
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                re.search(r"http\S+", output)[0]
            ) as page:
                assert b"<title>greenpool</title>" in page.read()
            conf = Path(re.search(r"-f (\S+) status", output)[1])
            folders = [
                conf.parent,
                *(Path(data).parent for data in re.findall(r"data_directory\d = '(.*)'", conf.read_text())),
            ]
            children = host.children_of(demo.pid)
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    assert len(children) == 4
    assert not any(map(host.is_alive, children))
    assert not any(folder.exists() for folder in folders)


@long
def test_its_primary_can_be_killed_and_rejoined():
    with subprocess.Popen([*DEMO, "--stay"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            output = "".join(itertools.takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            conf = Path(re.search(r"-f (\S+) status", output)[1])
            data = Path(re.search(r"data_directory0 = '(.*)'", conf.read_text())[1])
            greenpool = [sys.executable, "-m", "greenpool", "-f", conf]
            os.kill(int((data / "postmaster.pid").read_text().split()[0]), signal.SIGKILL)
            host.wait_until(lambda: "Primary: node 1" in run([*greenpool, "status"]), "the failover", 60)
            run([*greenpool, "rejoin", 0, "--conninfo", "user=postgres", "--accept-loss"])
            nodes = json.loads(run([*greenpool, "status", "--json"]))["nodes"]
            assert [(node["status"], node["pg_role"]) for node in nodes] == [("up", "standby"), ("up", "primary")]
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    assert not data.exists()
