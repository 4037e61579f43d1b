import pytest

from greenpool.config import Settings
from greenpool.ipc.workers import WorkerLoad
from greenpool.runtime.supervisor.scaling import PATIENCE, Scaler

# Four workers of 25 seats each.
DYNAMIC = Settings().replace(process_management_mode="dynamic", num_init_children=100)


def load(**fields):
    idle = {"clients": 0, "queued": 0, "served": 0, "busy": 0.0, "last_active": 0}
    return WorkerLoad(index=0, pid=1, started=0, retiring=False, **(idle | fields))


def test_static_mode_keeps_every_worker():
    assert Scaler(4).wanted(Settings(), [], 0, 0) == 4


@pytest.mark.parametrize(("clients", "workers"), [(0, 1), (20, 1), (21, 2), (46, 3), (5000, 4)])
def test_workers_are_added_to_keep_the_spare_seats(clients, workers):
    assert Scaler(4).wanted(DYNAMIC, [], clients, 0) == workers


def test_a_busy_worker_gets_help_however_few_its_clients_and_keeps_it():
    scaler = Scaler(4)
    assert scaler.wanted(DYNAMIC, [load(busy=0.7)], 2, 0) == 1
    assert scaler.wanted(DYNAMIC, [load(busy=0.9)], 2, 1) == 2
    assert {scaler.wanted(DYNAMIC, [load(busy=0.3)] * 2, 2, now) for now in range(2, 1000)} == {2}


@pytest.mark.parametrize(("strategy", "left"), [("aggressive", 1), ("gentle", 3), ("lazy", 3)])
def test_spare_workers_go_after_the_strategys_patience(strategy, left):
    settings, scaler = DYNAMIC.replace(process_management_strategy=strategy), Scaler(4)
    assert scaler.wanted(settings, [], 100, 0) == 4
    assert scaler.wanted(settings, [], 0, 1) == 4
    assert scaler.wanted(settings, [], 0, PATIENCE[strategy]) == 4
    assert scaler.wanted(settings, [], 0, 1 + PATIENCE[strategy]) == left


def test_a_burst_starts_the_wait_again():
    scaler = Scaler(4)
    assert [scaler.wanted(DYNAMIC, [], 100 if now % 20 == 0 else 0, now) for now in range(200)] == [4] * 200


def test_max_spare_children_keeps_workers_that_the_load_would_let_go():
    settings, scaler = DYNAMIC.replace(max_spare_children=75), Scaler(4)
    scaler.wanted(settings, [], 100, 0)
    assert [scaler.wanted(settings, [], 0, now) for now in range(1000)][-1] == 3


@pytest.mark.parametrize(
    ("fields", "now", "cause"),
    [
        ({}, 9999, None),
        ({"served": 1, "last_active": 100}, 400, None),
        ({"served": 1, "last_active": 100}, 402, "child_life_time"),
        ({"served": 1, "clients": 1}, 9999, None),
        ({"served": 49}, 0, None),
        ({"served": 50}, 0, "child_max_connections"),
        ({"served": 500, "clients": 480}, 0, None),
    ],
)
def test_when_a_worker_is_worn_out(fields, now, cause):
    reason = Scaler(4).worn_out(DYNAMIC.replace(child_max_connections=2), load(**fields), now)
    assert cause in reason if cause else reason is None


def test_zero_turns_both_limits_off():
    assert Scaler(4).worn_out(Settings().replace(child_life_time=0), load(served=10**6), 10**9) is None
