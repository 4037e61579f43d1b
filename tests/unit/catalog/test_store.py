"""The shared table gives a value that was stored under the key, or nothing, whatever happens to its writers."""

import mmap
import random
import subprocess
import sys

from greenpool.catalog.store import CatalogStore
from tests.support.marks import SEED


def test_values_are_replaced_and_the_oldest_give_way():
    store = CatalogStore(bytearray(1 << 16))
    for number in range(2000):
        store.put(b"%d" % number, b"old")
        store.put(b"%d" % number, b"%100d" % number)
    assert [store.get(b"%d" % number) for number in range(1950, 2000)] == [b"%100d" % n for n in range(1950, 2000)]
    assert store.get(b"0") is None
    store.put(b"huge", bytes(1 << 15))
    assert store.get(b"huge") is None


def test_a_write_that_stops_at_any_byte_tears_nothing():
    memory = bytearray(4096)
    CatalogStore(memory).put(b"key", b"old value")
    after = bytearray(memory)
    CatalogStore(after).put(b"key", b"new value")
    changed = [at for at in range(len(memory)) if memory[at] != after[at]]
    rng = random.Random(SEED)
    for count in range(len(changed) + 1):
        for written in (changed[:count], rng.sample(changed, count)):
            torn = bytearray(memory)
            for at in written:
                torn[at] = after[at]
            assert CatalogStore(torn).get(b"key") in (None, b"old value", b"new value")
            CatalogStore(torn).put(b"key", b"next")
            assert CatalogStore(torn).get(b"key") == b"next"


WRITER = """
import mmap, sys
from greenpool.catalog.store import CatalogStore
with open(sys.argv[1], "r+b") as file:
    store = CatalogStore(mmap.mmap(file.fileno(), 0))
for number in range(10000):
    store.put(b"%d" % (number % 20), b"%d," % (number % 20) * (1 + number % 97))
"""


def test_racing_processes_never_show_a_mixed_value(tmp_path):
    (path := tmp_path / "store").write_bytes(bytes(16384))
    with path.open("r+b") as file:
        store = CatalogStore(mmap.mmap(file.fileno(), 0))
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path]) for _ in range(2)]
    seen, running = set(), True
    while running:
        running = any(writer.poll() is None for writer in writers)
        seen |= {(key, value) for key in range(20) if (value := store.get(b"%d" % key))}
    assert [writer.wait() for writer in writers] == [0, 0]
    assert seen
    assert all(set(value.split(b",")) == {b"%d" % key, b""} for key, value in seen)
