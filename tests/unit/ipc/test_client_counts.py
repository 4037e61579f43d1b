"""Clients counted by user and by database."""

import random
from collections import Counter

from greenpool.ipc.client_counts import BYTES, ClientCounts
from tests.support.marks import SEED


def test_totals_follow_clients_that_come_and_go_and_workers_that_die():
    rng, memory = random.Random(SEED), memoryview(bytearray(BYTES))
    names = [(kind, name) for kind in ("user", "database") for name in ("a", "b", "\udcff")]
    reader = ClientCounts(memory, b"secret")
    workers = {index: (ClientCounts(memory, b"secret"), Counter()) for index in (0, 5, 63)}
    for _ in range(2000):
        index, name, draw = rng.choice(list(workers)), rng.choice(names), rng.random()
        counts, expected = workers[index]
        if draw < 0.01:
            reader.reap(index)
            workers[index] = ClientCounts(memory, b"secret"), Counter()
        elif draw < 0.6 and expected[name]:
            counts.remove(name)
            expected[name] -= 1
        else:
            assert counts.add(index, name)
            expected[name] += 1
        name = rng.choice(names)
        assert reader.total(name) == sum(expected[name] for _, expected in workers.values())
