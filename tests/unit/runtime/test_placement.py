import random
from dataclasses import replace

import pytest

from greenpool.ipc.workers import WorkerLoad
from greenpool.runtime.worker import placement
from tests.support.marks import seeds


def loads(busy):
    return [WorkerLoad(index, 100 + index, 0, False, 0, 0, 0, min(share, 1), 0) for index, share in enumerate(busy)]


def settle(demand):
    """Let the workers move load about until none wants to. Returns how many rounds that took."""
    for rounds in range(100):
        serving = loads(demand)
        moves = [(me.index, move) for me in serving if me.busy and (move := placement.move_for(me, serving))]
        if not moves:
            return rounds
        for index, move, amount in [(index, move, demand[index] * move.share) for index, move in moves]:
            demand[index] -= amount
            demand[move.target] += amount
    raise AssertionError(f"the load never comes to rest: {demand}")


@pytest.mark.parametrize("seed", seeds(40))
def test_any_load_comes_to_rest_with_no_worker_out_of_cpu_and_few_in_use(seed):
    random.seed(seed)
    count = random.choice((2, 4, 16))
    total = random.uniform(0.01, 0.7 * count)
    weights = [random.random() * (index == 0 or seed % 2) for index in range(count)]
    demand = [total * weight / sum(weights) for weight in weights]
    assert settle(demand) < 30
    assert max(demand) < 1
    assert sum(share > 0 for share in demand) <= total / placement.ROOMY + 1


def test_more_workers_take_clients_as_the_load_grows():
    cases = ([0, 0, 0], [0.7, 0, 0], [0.8, 0, 0], [0.4, 0.4, 0], [1, 1, 0], [1, 1, 1])
    assert [len(placement.in_use(loads(busy))) for busy in cases] == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("clients", "busy", "accepting"),
    [
        ([63, 0, 0], [0.1, 0, 0], [0]),
        ([64, 0, 0], [0.1, 0, 0], [1]),
        ([70, 70, 0], [0.1, 0.1, 0], [2]),
        ([70, 70, 70], [0.1, 0.1, 0.1], [0, 1, 2]),
        ([8, 0, 0], [0.9, 0, 0], [1]),
        ([8, 70, 70], [0.9, 0.1, 0.1], [1, 2]),
        ([8, 8, 8], [1, 1, 1], [0, 1, 2]),
    ],
)
def test_clients_that_must_stay_go_where_there_is_room(clients, busy, accepting):
    serving = [replace(load, clients=count) for load, count in zip(loads(busy), clients, strict=True)]
    assert [load.index for load in placement.accepting(serving, quota=64)] == accepting


@pytest.mark.parametrize(
    ("leaving", "high"),
    [([0, 500, 0, 500, 0], False), ([3] * 20, False), ([40] * 3, True), ([40] * 3 + [0] * 30, False)],
)
def test_only_a_steady_turnover_brings_a_further_worker_to_the_handshakes(leaving, high):
    turnover = placement.Turnover()
    verdicts = [turnover.is_high(sum(leaving[: tick + 1]), tick * 250_000_000) for tick in range(len(leaving))]
    assert verdicts[-1] is high
    assert len(placement.accepting(loads([0.3, 0, 0]), 512, high)) == 1 + high
