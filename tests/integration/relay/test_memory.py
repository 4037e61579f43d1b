"""A worker's memory does not follow the size of what passes through it. bench/ does the same with a gigabyte."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import messages, wait_until
from tests.support.client import checked, rows_of
from tests.support.marks import long
from tests.support.modes import session_mode_when_long
from tests.support.observe import await_rest, backends, memory_kb, stopped, worker_of

MEGABYTES = 100
ALLOWED_GROWTH_KB = 20_000


class Scene:
    """One worker, a client about to move a lot of data, and a bystander."""

    def __init__(self, instance, database, connect):
        self.client, self.bystander = connect(instance, database), connect(instance, database)
        self.client.query("CREATE UNLOGGED TABLE sink (line text); SELECT repeat('x', 1000000)")
        self.worker = worker_of(instance, self.client)
        self.before = memory_kb(self.worker, "VmHWM")

    def check_stalled(self):
        await_rest(self.worker)
        assert self.bystander.value("SELECT 1") == "1"

    def check_memory(self):
        assert memory_kb(self.worker, "VmHWM") - self.before < ALLOWED_GROWTH_KB


@pytest.fixture
def scene(proxy, database, connect, pool_mode):
    return Scene(proxy(pool_mode=pool_mode, worker_processes=1, backend_weight0=0), database, connect)


@session_mode_when_long
@pytest.mark.parametrize("rows", [MEGABYTES * 100, 1], ids=["many rows", "one row"])
def test_large_result_to_a_client_that_stops_reading(scene, cluster, database, rows):
    width = MEGABYTES * 1_000_000 // rows
    scene.client.begin(f"SELECT repeat('x', {width}) FROM generate_series(1, {rows})")
    blocked = "wait_event = 'ClientWrite'"
    wait_until(lambda: any(backends(server, database, blocked) for server in cluster.servers), "the server to block")
    scene.check_stalled()
    assert [len(reply.body) for reply in scene.client.until() if reply.kind == "D"] == [width + 6] * rows
    scene.check_memory()


@session_mode_when_long
def test_large_copy_into_a_stalled_server(scene, cluster, database):
    megabyte = messages.copy_data((b"x" * 99_999 + b"\n") * 10)
    scene.client.begin("COPY sink FROM STDIN")
    checked(scene.client.until("G"))
    with ThreadPoolExecutor(1) as pool, stopped(backends(cluster.primary, database, "query LIKE 'COPY%'")):
        writer = pool.submit(scene.client.send, *[megabyte] * MEGABYTES, messages.COPY_DONE)
        scene.check_stalled()
        assert not writer.done()
    writer.result()
    assert scene.client.until()[0].body == b"COPY %d\0" % (MEGABYTES * 10)
    scene.check_memory()


@session_mode_when_long
def test_large_bind(scene):
    size = MEGABYTES * 1_000_000
    replies = scene.client.exchange(messages.extended("SELECT octet_length($1::text)", b"x" * size), messages.SYNC)
    assert rows_of(replies) == [(str(size),)]
    scene.check_memory()


@long
@pytest.mark.parametrize("pool_mode", ["transaction"])
def test_memory_levels_off_under_ever_new_statements(scene):
    def round_of_statements(first):
        for n in range(first, first + 500):
            assert scene.client.value(f"SELECT {n} AS name_{n}") == str(n)
        for pairs in (1, 50 + first // 100, 1000 + first // 100):
            listed = ",".join(f"({n}, {first + n})" for n in range(pairs))
            assert scene.bystander.value(f"SELECT (0, {first}) IN ({listed}) AS name_{first}") == "t"
        for _ in range(10):
            scene.client.send(messages.query("SELECT 1") * 200)
            assert len(rows_of(scene.client.until(count=200))) == 200
        return memory_kb(scene.worker)

    sizes = [round_of_statements(first) for first in range(0, 3000, 500)]
    assert sizes[-1] - sizes[1] < ALLOWED_GROWTH_KB, sizes
