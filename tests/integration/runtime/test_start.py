"""Starting and failing to start, in the foreground and as a daemon."""

import os
import re
import signal
import socket
from pathlib import Path

import pytest

from greenpool.lab.servers import host
from tests.integration.runtime.helpers import capabilities, leftovers, refuses, settled, workers
from tests.support import wait_until
from tests.support.observe import descriptors


def test_a_daemon_serves_when_the_command_returns_and_leaves_nothing_when_stopped(proxy):
    instance = proxy(start=False)
    pid_file = instance.parameters["pid_file_name"]
    try:
        started = instance.command()
        assert started.returncode == 0, started.stderr
        assert "is ready, with 2 worker" in started.stderr
        assert ("running as root" in started.stderr) == (os.geteuid() == 0)
        assert instance.psql("SELECT 1") == "1"
        first = int(instance.command("pid").stdout)

        second = instance.command()
        assert second.returncode == 1
        assert f"(pid {first})" in second.stderr

        assert instance.command("restart").returncode == 0
        assert not host.is_alive(first)
        assert instance.psql("SELECT 1") == "1"

        instance.conf.write_text(f"port = 'unclosed\n{instance.conf.read_text()}\nmax_pool = many\n")
        assert instance.command("restart").returncode == 1
        assert instance.psql("SELECT 1") == "1"
        assert instance.command("stop").returncode == 0
        assert refuses(instance.port)
        assert leftovers(instance) == []
    finally:
        if pid_file.exists():
            host.send_signal([int(pid_file.read_text().rstrip("\0"))], signal.SIGKILL)


@pytest.mark.parametrize("flags", [["-n"], []])
def test_a_port_in_use_stops_the_start(proxy, flags):
    instance = proxy(start=False)
    with socket.create_server((instance.host, instance.pcp_port)):
        done = instance.command(*flags)
    assert done.returncode == 1
    assert f"could not listen on {instance.host}:{instance.pcp_port}: Address already in use" in done.stderr
    assert leftovers(instance) == []


def test_unusable_certificates_stop_the_start(proxy):
    instance = proxy(start=False, files={"s.pem": "not a certificate"}, ssl=True, ssl_cert="s.pem", ssl_key="s.pem")
    done = instance.command()
    assert done.returncode == 1
    assert "ssl_cert" in done.stderr


@pytest.mark.parametrize(("kind", "file"), [("worker", "worker/main.py"), ("control", "control.py")])
def test_a_child_that_cannot_boot_stops_the_start(proxy, installation, kind, file):
    installation.append(f"greenpool/runtime/{file}", "def main(child): import a_missing_library")
    instance = proxy(start=False, environment=installation.environment)
    done = instance.command()
    assert done.returncode == 1
    assert "a_missing_library" in done.stderr
    assert f"the {kind} process cannot start" in done.stderr
    assert "Traceback" not in done.stderr
    assert leftovers(instance) == []


def test_systemd_is_told_and_children_have_only_what_they_need(proxy):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0greenpool-test-notify-{os.getpid()}")
        systemd.settimeout(60)
        instance = proxy(
            start=False,
            environment={"NOTIFY_SOCKET": f"@greenpool-test-notify-{os.getpid()}"},
            prefix=["prlimit", "--nofile=512:"],
        ).start(wait=False)
        assert systemd.recv(99) == b"READY=1"
        assert len(workers(instance)) == 2
        for pid in instance.processes():
            assert capabilities(pid) == 0
            assert not re.search(r"Max open files +512 ", Path(f"/proc/{pid}/limits").read_text())
        for pid in instance.processes()[1:]:
            assert str(instance.parameters["pid_file_name"]) not in descriptors(pid)
        assert instance.stop("smart") == 0
        assert systemd.recv(99) == b"STOPPING=1"


def test_a_limit_on_open_files_that_cannot_be_met_is_reported(proxy):
    instance = settled(proxy(pool_mode="transaction", max_db_connections=2_000_000_000))
    assert "the limit on open files is" in instance.log()


def test_children_end_with_a_killed_supervisor_and_the_next_start_works(proxy):
    instance = settled(proxy())
    children = instance.processes()[1:]
    instance.process.kill()
    instance.process.wait()
    wait_until(lambda: not any(map(host.is_alive, children)), "the children to end")
    assert instance.start().psql("SELECT 1") == "1"
    assert "which has ended" in instance.log()
