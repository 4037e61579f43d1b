import signal
import subprocess
import threading

import pytest

from tests.integration.runtime.helpers import await_log, leftovers, refusal, running_pgbench, settled, workers
from tests.support import wait_until
from tests.support.client import ServerError
from tests.support.observe import await_sleeper, stopped


def test_no_client_notices_a_good_or_a_bad_reload(proxy, connect, database):
    instance = proxy(pool_mode="transaction", default_pool_size=3)
    script = instance.write("script.sql", "BEGIN;\nSELECT txid_current();\nCOMMIT;\nSELECT 1;\n")
    with running_pgbench(instance, database, "-c4", "-R200", "-f", str(script)):
        client = connect(instance)
        wait_until(lambda: database in str(client.query("SHOW CLIENTS")), "pgbench to connect")
        instance.configure(default_pool_size=2, worker_processes=3)
        good = instance.command("reload")
        assert good.returncode == 0
        assert "worker_processes has changed, and takes effect at the next restart" in good.stderr
        assert client.value("PGPOOL SHOW default_pool_size") == "2"

        instance.configure(default_pool_size=5, client_idle_limit="soon")
        line = len(instance.conf.read_text().splitlines())
        bad = instance.command("reload")
        assert bad.returncode == 1
        assert f"pgpool.conf:{line}" in bad.stderr
        assert f"pgpool.conf:{line}" in instance.log()
        assert connect(instance).value("PGPOOL SHOW default_pool_size") == "2"

        instance.conf.write_text("")
        assert client.error("RELOAD") == "F0000"
        await_log(instance, "names no PostgreSQL server")

        instance.configure(client_idle_limit=None)
        instance.process.send_signal(signal.SIGHUP)
        wait_until(lambda: client.value("PGPOOL SHOW default_pool_size") == "5", "the signal's reload")


@pytest.mark.parametrize("pool_mode", ["session", "transaction"])
def test_a_smart_stop_lets_transactions_finish(cluster, proxy, connect, make_database, pool_mode):
    database = make_database("CREATE TABLE t (n int)")
    instance = settled(proxy(pool_mode=pool_mode))
    writer, busy = connect(instance, database), connect(instance, database)
    writer.query("BEGIN; INSERT INTO t VALUES (1)")
    commits, endings = [], []

    def keep_busy():
        try:
            while True:
                for sql in ("BEGIN", "INSERT INTO t VALUES (2)", "COMMIT"):
                    busy.query(sql)
                commits.append(2)
        except (ServerError, OSError) as error:
            endings.append((getattr(error, "sqlstate", error), sql))

    (thread := threading.Thread(target=keep_busy, daemon=True)).start()
    wait_until(lambda: commits, "the load to begin")
    with subprocess.Popen(instance.command_line("stop"), env=instance.environment) as stop:
        try:
            thread.join(30)
            assert endings == [("57P01", "BEGIN")]
            for host in (instance.host, str(instance.directory)):
                wait_until(lambda host=host: refusal(instance, host) == "57P03", "logins to be refused")
            assert stop.poll() is None
            writer.query("COMMIT")
            assert (stop.wait(30), instance.process.wait(30)) == (0, 0)
        finally:
            stop.kill()
    assert cluster.primary.psql("SELECT sum(n) FROM t", database) == str(1 + sum(commits))
    assert leftovers(instance) == []


def test_a_fast_stop_overrides_a_smart_one(cluster, proxy, connect, database):
    instance = proxy(backend_weight1=0)
    client = connect(instance, database)
    client.begin("SELECT pg_sleep(200)")
    await_sleeper(cluster.primary, database)
    instance.process.terminate()
    await_log(instance, "smart stop")
    assert instance.command("-m", "fast", "stop").returncode == 0
    assert instance.process.wait(30) == 0
    with pytest.raises((ServerError, ConnectionError)):
        client.finish()


def test_a_frozen_worker_does_not_hold_up_a_fast_stop(proxy):
    instance = settled(proxy())
    with stopped(workers(instance)[:1]):
        assert instance.stop("fast") == 0
    assert "has not stopped in time" in instance.log()
