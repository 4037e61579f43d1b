"""Several instances share one memcached, which may be slow, frozen, down or restarted."""

import select
import signal
import socket
import threading
import time
from contextlib import suppress

import pytest

from greenpool.lab.servers import host
from greenpool.lab.servers.host import wait_until
from tests.integration.querycache.helpers import CACHE, ON_STANDBY, READ, TABLE, Watch
from tests.support.marks import long
from tests.support.observe import replay_paused, stopped


class Cable:
    """A way to memcached that can be slowed down, or made to hold everything back until it is mended."""

    def __init__(self, port):
        self.delay, self.passes, self._port = 0, threading.Event(), port
        self.passes.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._port)) as far:
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                self.passes.wait()
                time.sleep(self.delay)
                (far if source is near else near).sendall(data)

    def close(self):
        self.passes.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.fixture
def cable(memcached, stack):
    stack.callback((made := Cable(memcached.port)).close)
    return made


@pytest.fixture
def join(proxy, memcached, connect, stack):
    """join(database, cluster=None, **parameters): one more instance's client, and a watch on that instance."""

    def make(database, cluster=None, **parameters):
        instance = proxy(cluster, **{**CACHE, **memcached.parameters, "worker_processes": 1, **parameters})
        return connect(instance, database), stack.enter_context(Watch(instance))

    return make


def test_instances_share_results_writes_and_ddl(join, make_database):
    database = make_database(TABLE + "CREATE TABLE other (v int)")
    (a, watch_a), (b, watch_b) = join(database), join(database)
    watch_b.cached(b, "SELECT 0")
    fresh = (f"SELECT {number}" for number in range(1, 1000))
    wait_until(lambda: watch_a.cached(a, sql := next(fresh)) and watch_b.hits(b, sql), "one to use the other's result")
    for value in range(1, 20):
        writer, reader, watch = (a, b, watch_b) if value % 2 else (b, a, watch_a)
        watch.cached(reader, READ)
        writer.query(f"UPDATE t SET v = {value}")
        assert reader.value(READ) == str(value)
    b.query("INSERT INTO other VALUES (1)")
    a.query("CREATE RULE r AS ON INSERT TO other DO ALSO UPDATE t SET v = 100")
    b.query("INSERT INTO other VALUES (1)")  # perhaps before b has heard of the rule
    wait_until(lambda: watch_a.rows(a, READ) == [("100",)], timeout=10)


def test_clusters_that_share_a_memcached_do_not_share_results(join, make_cluster):
    (a, watch_a), (b, watch_b) = join("postgres"), join("postgres", make_cluster(0))
    sql = "/*FORCE QUERY CACHE*/ SELECT current_setting('port')"
    watch_b.cached(b, "SELECT 1")
    assert watch_a.rows(a, sql) != b.query(sql) == watch_b.rows(b, sql)


def test_nothing_stale_comes_back_after_a_freeze_or_a_restart(join, memcached, make_database):
    database = make_database(TABLE)
    (a, watch_a), (b, watch_b) = join(database), join(database)
    watch_a.cached(a, READ)
    watch_b.cached(b, READ)
    with stopped([memcached.process.pid]):
        assert b.value(READ) == "0"
        a.query("UPDATE t SET v = 1")
        assert a.value(READ) == b.value(READ) == "1"
    assert b.query(READ) == watch_b.rows(b, READ) == watch_a.rows(a, READ) == [("1",)]
    memcached.stop()
    b.query("UPDATE t SET v = 2")
    assert a.value(READ) == b.value(READ) == "2"
    wait_until(lambda: "is not used, because it does not answer" in watch_a.instance.log())
    memcached.start()
    assert watch_a.rows(a, READ) == watch_b.rows(b, READ) == [("2",)]
    wait_until(lambda: "is used again" in watch_a.instance.log())


def test_the_log_says_that_a_memcached_without_cas_is_not_used(join, memcached, make_database):
    memcached.stop()
    client, watch = join(make_database(TABLE))
    wait_until(lambda: "because it does not answer" in watch.instance.log())
    memcached.options = ["-C"]
    memcached.start()
    wait_until(lambda: "is not used, because it runs with -C" in watch.instance.log())
    assert client.value(READ) == "0"
    memcached.stop()
    memcached.options = []
    memcached.start()
    watch.cached(client, READ)


def test_a_write_that_memcached_never_heard_of_is_seen_through_the_others(join, cable, make_database):
    database = make_database(TABLE)
    (a, watch_a), (b, watch_b) = join(database, memqcache_memcached_port=cable.port), join(database)
    watch_a.cached(a, READ)
    watch_b.cached(b, READ)
    cable.passes.clear()
    for value in "12":
        a.query(f"UPDATE t SET v = {value}")
        assert b.value(READ) == value and not watch_b.hits(b, READ)
    wait_until(lambda: "may have writes to report" in watch_b.instance.log())
    cable.passes.set()
    assert watch_b.rows(b, READ) == watch_a.rows(a, READ) == [("2",)]


def test_a_slow_memcached_is_left_alone(join, cable, make_database):
    client, watch = join(make_database(TABLE), memqcache_memcached_port=cable.port)
    watch.cached(client, READ)
    cable.delay = 0.03
    wait_until(lambda: "is not used" in watch.instance.log().rpartition("is used again")[2])
    assert not watch.hits(client, READ)
    client.query("UPDATE t SET v = 1")
    cable.delay = 0
    assert watch.rows(client, READ) == [("1",)]


def test_a_start_without_memcached(join, memcached, make_database):
    memcached.stop()
    client, watch = join(make_database(TABLE))
    client.query("UPDATE t SET v = 1")
    assert client.value(READ) == "1" and client.error("PGPOOL SET CACHE DELETE 'TABLE t'")
    memcached.start()
    assert watch.rows(client, READ) == [("1",)]


@long
def test_the_others_wait_for_an_instance_that_is_killed_but_not_for_one_that_stops(join, make_database, connect):
    database = make_database(TABLE)
    (a, watch_a), (b, watch_b) = join(database), join(database)
    watch_a.cached(a, READ)
    watch_b.cached(b, READ)
    host.send_signal(watch_b.instance.processes(), signal.SIGKILL)
    wait_until(lambda: "may have writes to report" in watch_a.instance.log())
    assert not watch_a.hits(a, READ)
    watch_b.instance.start()
    watch_a.cached(a, READ)
    watch_b.instance.stop()
    time.sleep(1.6)  # past the lease that it had vouched for
    watch_a.cached(a, READ)


def test_a_standby_that_lags_behind_another_instances_write_fills_nothing(join, make_cluster):
    cluster = make_cluster()
    cluster.primary.psql(TABLE)
    cluster.catch_up()
    a, watch_a = join("postgres", cluster)
    b, watch_b = join("postgres", cluster, **ON_STANDBY, read_your_writes="all")
    watch_a.cached(a, "SELECT 1")
    assert watch_b.rows(b, READ) == [("0",)]
    with replay_paused(cluster.standby):
        a.query("UPDATE t SET v = 1")
        assert watch_b.never_hits(b, READ) and a.value(READ) == "1"


def test_a_result_larger_than_memcached_takes_is_left_out(join):
    client, watch = join("postgres", memqcache_maxcache="4MB")
    assert watch.never_hits(client, "SELECT repeat('x', 1100000)")
    assert watch.rows(client, "SELECT repeat('x', 900000)") == [("x" * 900_000,)]


@long
def test_memcached_waits_for_the_workers_from_before_it_was_turned_on(join, make_database, connect):
    database = make_database(TABLE)
    writer, watch = join(database, memory_cache_enabled=False)
    writer.query("BEGIN; UPDATE t SET v = 1")
    watch.instance.configure(memory_cache_enabled=True)
    assert (done := watch.instance.command("restart", "--online")).returncode == 0, done.stderr
    reader, until = connect(watch.instance, database), time.monotonic() + 0.5
    while time.monotonic() < until:  # long enough for a result to be stored, if one could be
        assert reader.value(READ) == "0"
    writer.query("COMMIT")
    assert reader.query(READ) == watch.rows(reader, READ) == [("1",)]


def test_another_kind_of_server_on_that_port_is_no_cache(join, cluster, make_database):
    client, watch = join(make_database(TABLE), memqcache_memcached_port=cluster.primary.port)
    wait_until(lambda: "is not used" in watch.instance.log())
    client.query("UPDATE t SET v = 1")
    assert client.value(READ) == "1"
