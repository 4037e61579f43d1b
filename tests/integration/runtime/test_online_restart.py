import pytest

from greenpool import __version__
from greenpool.ipc.plain import FORMAT
from greenpool.lab.servers import host
from tests.integration.runtime.helpers import await_log, named, running_pgbench, settled, workers
from tests.support import free_port, wait_until
from tests.support.marks import long
from tests.support.observe import connection_counter, descriptors, tool


def restart(instance):
    return instance.command("restart", "--online")


@pytest.mark.parametrize(
    ("pool_mode", "options"),
    [
        ("transaction", ["-Mprepared", "-j6"]),
        *(pytest.param(mode, ["-C"], marks=long) for mode in ("transaction", "session")),
    ],
)
def test_pgbench_sees_no_error_and_the_budget_holds(cluster, proxy, connect, database, pool_mode, options):
    """A thread for each client, since pgbench stalls its whole thread, open transactions included, to prepare."""
    tool("pgbench", cluster.primary, "-i", "-q", "-Idtp", database)
    cluster.primary.psql("INSERT INTO pgbench_branches VALUES (1, 0)", database)
    cluster.catch_up()
    instance = settled(proxy(pool_mode=pool_mode, max_db_connections=4, backend_weight1=0))
    observer = connect(cluster.primary, "postgres")
    connections = connection_counter(cluster.primary, database)
    clients = "-c6" if pool_mode == "transaction" else "-c3"
    with running_pgbench(instance, database, clients, "-R150", *options):
        wait_until(lambda: connections()[1], "pgbench to connect")
        for _ in range(2):
            old = workers(instance) + named(instance, "greenpool-ctl")
            assert (done := restart(instance)).returncode == 0, done.stderr
            wait_until(lambda: not any(map(host.is_alive, old)), "the old processes to end")  # noqa: B023
        since = observer.value("SELECT txid_current()")
        wait_until(lambda: int(observer.value("SELECT txid_snapshot_xmax(txid_current_snapshot())")) > int(since) + 30)
    assert connections()[0] <= 4


def test_the_installed_version_takes_over_and_sessions_go_on(proxy, connect, installation):
    instance = settled(proxy(pool_mode="transaction", environment=installation.environment))
    idle, writing, pinned = (connect(instance) for _ in range(3))
    idle.query("SET application_name = old")
    writing.query("BEGIN")
    transaction = writing.value("SELECT txid_current()")
    pinned.query("CREATE TEMP TABLE t AS SELECT 7 AS n")
    old, held = workers(instance), len(descriptors(instance.pid))

    installation.append("greenpool/__init__.py", '__version__ += "+next"')
    installation.move("greenpool.auth.credentials", "greenpool.auth.moved")  # every session carries one of its classes
    instance.configure(worker_processes=3)
    assert restart(instance).returncode == 0

    assert f"{__version__}+next" in connect(instance).value("SHOW POOL_VERSION")
    assert len(set(workers(instance)) - set(old)) == 3
    instance.reload(default_pool_size=9)
    assert writing.value("SELECT txid_current()") == transaction
    writing.query("COMMIT")
    assert pinned.value("SELECT n FROM t") == "7"
    pinned.close()
    wait_until(lambda: not any(map(host.is_alive, old)), "the old workers to end")
    assert idle.value("SHOW application_name") == "old"
    assert writing.value("SELECT 1") == "1"
    assert len(descriptors(instance.pid)) == held
    assert instance.stop("smart") == 0


def test_a_restart_that_cannot_work_is_refused_and_changes_nothing(proxy, connect, installation):
    instance = settled(proxy(environment=installation.environment))
    client, processes, port = connect(instance), instance.processes(), instance.port

    def assert_refused(cause):
        done = restart(instance)
        assert done.returncode == 1
        assert cause in done.stderr
        assert (instance.processes(), client.value("SELECT 1")) == (processes, "1")

    instance.configure(max_pool="many")
    assert_refused("max_pool")
    instance.configure(max_pool=None, port=free_port())
    assert_refused("cannot change port")
    instance.configure(port=port)
    installation.append("greenpool/pool/connect.py", 'record("pool_key", ["cluster", *PoolKey._fields])(PoolKey)')
    assert_refused("other fields in the records pool_key;")
    installation.append("greenpool/runtime/worker/main.py", "import a_missing_library")
    assert_refused("a_missing_library")
    installation.append("greenpool/ipc/memory.py", "LAYOUT = bytes(16)")
    assert_refused("lays out shared memory differently")
    installation.append("greenpool/ipc/plain.py", "FORMAT += 1")
    assert_refused(f"in format {FORMAT}, and the installed one in format {FORMAT + 1}")


def test_old_workers_go_on_accepting_if_the_new_ones_cannot_boot(proxy, installation):
    instance = settled(proxy(environment=installation.environment))
    installation.append("greenpool/runtime/worker/main.py", "def main(child): return 3")
    done = restart(instance)
    assert done.returncode == 1
    assert "the restart is incomplete" in done.stderr
    await_log(instance, "exited with status 3", count=5)
    assert instance.psql("SELECT 1") == "1"
