"""The store in shared memory, the marks and the changes, without a proxy."""

import mmap
import os
import random
import signal
from hashlib import blake2b

import pytest

from greenpool.ipc.inflight_writes import MAX_DOUBTS, WorkerWrites
from greenpool.ipc.invalidations import Invalidations
from greenpool.ipc.memory import Shared
from greenpool.ipc.write_times import EVERY_DATABASE
from greenpool.native.ring import Ring, index_bytes
from tests.support.marks import SEED, seeds


def make(slots=64, size=4096):
    return Ring(mmap.mmap(-1, index_bytes(slots)), mmap.mmap(-1, size))


def key(number):
    return blake2b(b"%d" % number, digest_size=16).digest()


def put(ring, number, value, as_of=10, stored=10, text=0, tables=(1,)):
    return ring.put(key(number), key(text), value, as_of, stored, 0, tables)


def get(ring, number, written=0, oldest=0):
    return ring.get(key(number), written, oldest)


def all_good(_database, _tables):
    return 0, 0


def test_a_result_is_served_only_if_newer_than_the_last_write_and_not_expired():
    ring = make()
    put(ring, 1, b"rows", as_of=10, stored=20)
    assert [get(ring, 1, written) for written in (9, 10, 11)] == [b"rows", None, None]
    assert [get(ring, 1, oldest=oldest) for oldest in (19, 20)] == [b"rows", None]
    assert get(ring, 2) is None


@pytest.mark.parametrize("seed", seeds(20))
def test_a_key_gives_its_latest_value_or_nothing_and_the_bounds_hold(seed):
    chance = random.Random(seed)
    slots, size = chance.choice([1, 5, 8, 100]), chance.choice([200, 1000, 4099, 30_000])
    ring, latest = make(slots, size), {}
    for _ in range(1000):
        number, value = chance.randrange(50), chance.randbytes(chance.randrange(400))
        if put(ring, number, value, tables=chance.choice([None, (), (1, 2, 3), tuple(range(300))])):
            latest[number] = value
            assert get(ring, number) == value
        else:
            assert len(value) + 80 > size // 2
        other = chance.randrange(50)
        assert get(ring, other) in (None, latest.get(other))
    used, entries, taken, free = ring.survey(all_good)
    assert 0 < entries == used <= slots and taken + free <= size


def test_a_result_in_use_outlives_those_that_are_not():
    ring = make(1024, 8192)
    put(ring, 0, b"in use")
    for number in range(1, 500):
        put(ring, number, bytes(100))
        assert get(ring, 0) == b"in use"
    assert get(ring, 1) is None and get(ring, 499) == bytes(100)


def test_forgetting_a_text_takes_all_its_results_and_no_other():
    ring = make()
    for number, text in enumerate([7, 7, 8]):
        put(ring, number, b"rows", text=text)
    assert ring.forget(key(7), all_good) == 2
    assert [get(ring, number) for number in range(3)] == [None, None, b"rows"]
    assert ring.forget(key(7), all_good) == 0


def test_the_survey_counts_only_what_would_be_served():
    ring = make()
    for number, tables in enumerate([(1,), (1, 2), None]):
        put(ring, number, b"rows", tables=tables)
    assert ring.survey(lambda _, tables: (99 if tables is None or 2 in tables else 0, 0))[:2] == (3, 1)


def test_writers_that_are_stopped_and_killed_leave_no_torn_entry_and_stop_nobody():
    def value(number):
        return key(number) * (1 + number * 37)

    ring, chance, served = make(32, 128 * 1024), random.Random(SEED), 0
    for _ in range(25):
        if not (pid := os.fork()):
            while True:
                for number in range(40):
                    put(ring, number, value(number))
        try:
            for action in (0, signal.SIGSTOP, signal.SIGCONT, signal.SIGKILL):
                os.kill(pid, action)
                for number in chance.choices(range(40), k=300):
                    if (found := get(ring, number)) is None:
                        put(ring, number, value(number))
                    else:
                        assert found == value(number)
                        served += 1
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        assert put(ring, 99, b"after") and get(ring, 99) == b"after"
    assert served > 1000


def test_damage_to_the_memory_is_a_miss():
    index, data, chance = mmap.mmap(-1, index_bytes(64)), mmap.mmap(-1, 4096), random.Random(SEED + 1)
    ring = Ring(index, data)
    for _ in range(3000):
        number = chance.randrange(20)
        put(ring, number, key(number) * 5)
        memory = chance.choice([index, data, data])
        memory[chance.randrange(len(memory))] = chance.randrange(256)
        assert all(get(ring, number) in (None, key(number) * 5) for number in range(20))
    assert ring.survey(all_good)[1] <= 64


def test_a_mark_lasts_while_any_session_of_any_worker_holds_it():
    marks = Shared().inflight_writes
    first, last, sessions = WorkerWrites(marks, 0), WorkerWrites(marks, 63), [set(), set(), set()]
    for marker, own in zip((first, first, last), sessions, strict=True):
        marker.mark(own, 3, {10})
    assert [marks.busy(3, tables) for tables in ((10, 11), (11,), None, ())] == [True, False, True, False]
    for marker, own in zip((first, first, last), sessions, strict=True):
        assert marks.busy(3, (10,))
        marker.unmark(own)
    assert not marks.busy(3, (10,)) and not marks.busy(3, None)
    first.mark(sessions[0], 3, None)
    assert marks.busy(3, ()) and not marks.busy(4, ())
    first.mark(sessions[0], EVERY_DATABASE, None)
    assert marks.busy(4, ())


def test_a_dead_workers_writes_are_in_doubt():
    shared = Shared()
    marks, dead, alive = (
        shared.inflight_writes,
        WorkerWrites(shared.inflight_writes, 1),
        WorkerWrites(shared.inflight_writes, 2),
    )
    dead.mark(set(), 3, {10})
    dead.enter(5, 3, 4242)
    alive.mark(set(), 4, {11})
    alive.enter(6, 4, 4343)
    shared.reap(1)
    assert marks.doubts() == {0: (3, 4242)} and marks.busy(3, ())
    marks.settle(0)
    assert marks.release(3, marks.held()[3])
    assert not marks.busy(3, (10,)) and marks.busy(4, (11,))


def test_a_doubt_that_finds_no_room_still_holds_its_database():
    marks = Shared().inflight_writes
    for pid in range(1, MAX_DOUBTS + 1):
        marks.doubt(1, pid)
    assert not marks.latest_overflow()
    marks.doubt(2, 9999)
    assert marks.latest_overflow() and marks.busy(2, ())


def test_news_is_taken_once_and_does_not_echo():
    here, there = Shared().write_times, Shared().write_times
    here.stamp_tables(3, {0, 63, 32767}, here.now())
    here.stamp_catalog(1023, here.now())
    here.stamp_everything()
    changes = here.take_invalidations()
    assert changes == Invalidations(False, [1023], [1023], [3], [0, 63, 32767]) and here.take_invalidations() is None
    there.take_in(changes)
    assert there.written(3, (63,)) and there.written(3, None) and not there.written(3, (1,))
    assert there.catalog_generation(1023) and not there.catalog_generation(3)
    assert there.take_invalidations() is None
    here.stamp_everywhere()
    assert here.take_invalidations().everything
