"""Replacing, adding and retiring children."""

import os
import shutil
import signal

import pytest

from greenpool.lab.servers import host
from tests.integration.runtime.helpers import NET_ADMIN_AND_RAW, await_log, capabilities, named, settled, workers
from tests.support import free_port, wait_until
from tests.support.modes import SPREAD
from tests.support.observe import client_on


def test_a_killed_child_is_replaced_and_harms_only_its_own_clients(proxy, connect):
    instance = settled(proxy(**SPREAD))
    victim, other = workers(instance)
    (control,) = named(instance, "greenpool-ctl")
    with client_on(instance, victim, [other]) as lost, client_on(instance, other, [victim]) as safe:
        safe.query("BEGIN")
        host.send_signal([victim, control], signal.SIGKILL)
        with pytest.raises(ConnectionError):
            lost.query("SELECT 1")
        wait_until(lambda: len(set(workers(instance)) - {victim}) == 2, "a new worker")
        wait_until(lambda: set(named(instance, "greenpool-ctl")) - {control}, "a new control process")
        assert safe.value("SELECT 1") == "1"
        assert safe.status == "T"
        client_on(instance, None, [other]).close()
    assert f"(pid {victim}) was killed by signal 9" in instance.log()


def test_a_successor_has_the_running_version_whatever_is_installed(proxy, installation):
    instance = settled(proxy(environment=installation.environment, worker_processes=1))
    shutil.rmtree(installation.root / "greenpool")
    instance.write(
        "pool_hba.conf",
        "host all nobody 127.0.0.1/32 ldap ldapserver=127.0.0.1 ldapprefix=cn=\nhost all all 127.0.0.1/32 trust\n",
    )
    instance.reload(enable_pool_hba=True)  # the module for LDAP has not been needed so far
    os.kill(workers(instance)[0], signal.SIGKILL)
    await_log(instance, "was killed by signal 9")
    assert instance.psql("SELECT 1") == "1"


def test_a_successor_that_cannot_boot_stops_the_server_only_if_no_worker_is_left(proxy, installation, tmp_path):
    broken = tmp_path / "broken"
    boot = f"main = lambda child, real=main: 1 if __import__('os').path.exists('{broken}') else real(child)"
    installation.append("greenpool/runtime/worker/main.py", boot)
    instance = settled(proxy(environment=installation.environment))
    first, second = workers(instance)
    broken.touch()
    os.kill(first, signal.SIGKILL)
    await_log(instance, "exited with status 1", count=5)
    assert instance.psql("SELECT 1") == "1"
    os.kill(second, signal.SIGKILL)
    assert instance.process.wait(60) == 1


def test_dynamic_mode_follows_the_clients_and_drops_none(proxy, connect):
    instance = proxy(
        pool_mode="transaction",
        process_management_mode="dynamic",
        process_management_strategy="aggressive",
        num_init_children=8,
        min_spare_children=1,
        max_spare_children=2,
    )
    assert len(workers(settled(instance))) == 1
    clients = [connect(instance) for _ in range(4)]
    wait_until(lambda: len(workers(instance)) == 2, "a second worker")
    pids = workers(instance)
    kept = [client_on(instance, pid, pids) for pid in pids]
    for client in kept:
        client.query("SET application_name = kept")
    for client in clients:
        client.close()
    wait_until(lambda: len(workers(instance)) == 1, "the spare worker to go")
    assert [client.value("SHOW application_name") for client in kept] == ["kept", "kept"]
    for client in kept:
        client.close()


@pytest.mark.parametrize("limit", ["child_life_time", "child_max_connections"])
def test_a_worn_out_worker_is_replaced(proxy, connect, limit):
    instance = settled(proxy(worker_processes=1, num_init_children=2, **{limit: 1}))
    (old,) = workers(instance)
    for _ in range(2):
        connect(instance).close()
    wait_until(lambda: not host.is_alive(old), "the worker to end")
    assert f"({limit})" in instance.log()
    assert instance.psql("SELECT 1") == "1"


STAND_IN_WATCHDOG = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP, signal.SIGTERM])
os.write(int(sys.argv[sys.argv.index("--ready-fd") + 1]), b"1")
print("watchdog is up", flush=True)
while signal.sigwait([signal.SIGHUP, signal.SIGTERM]) == signal.SIGHUP:
    print("watchdog reloads", flush=True)
print("watchdog stops", flush=True)
"""


def witness(proxy, installation, program):
    installation.append("greenpool_watchdog/__init__.py", "")
    installation.append("greenpool_watchdog/__main__.py", program)
    members = {}
    for member in range(3):
        members |= {f"hostname{member}": "127.0.0.1", f"heartbeat_hostname{member}": "127.0.0.1"}
        members |= {f"{name}{member}": free_port() for name in ("wd_port", "pgpool_port", "heartbeat_port")}
    options = {"files": {"pgpool_node_id": "2"}, "environment": installation.environment, "start": False}
    return proxy(use_watchdog=True, wd_witness2=True, wd_authkey="key", **members, **options)


def test_the_watchdog_is_respawned_reloaded_and_stopped(proxy, installation):
    instance = settled(witness(proxy, installation, STAND_IN_WATCHDOG).start(wait=False))
    (first,) = instance.processes()[1:]
    if capabilities(os.getpid()) == NET_ADMIN_AND_RAW:
        assert (capabilities(first, "CapEff"), capabilities(instance.pid, "CapEff")) == (NET_ADMIN_AND_RAW, 0)
    instance.reload()
    await_log(instance, "watchdog reloads")
    assert instance.command("restart", "--online").returncode == 0
    assert instance.processes()[1:] == [first]
    os.kill(first, signal.SIGKILL)
    await_log(instance, "watchdog is up", count=2)
    assert instance.stop("smart") == 0
    assert "watchdog stops" in instance.log()


def test_a_watchdog_that_cannot_boot_stops_the_start(proxy, installation):
    done = witness(proxy, installation, "raise SystemExit('no capabilities')").command()
    assert done.returncode == 1
    assert "no capabilities" in done.stderr
