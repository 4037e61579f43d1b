import pytest

from greenpool.config import Settings
from greenpool.pool.limits import capacity, less_read_index, spread_lifetime


@pytest.mark.parametrize(("most", "ours"), [(5, 1), (10, 4), (20, 12), (100, 87), (1000, 977)])
def test_the_reserve(most, ours):
    assert capacity(most, 3) == ours


@pytest.mark.parametrize(
    ("level", "nodes", "workers", "ours"),
    [("strict", 2, 2, 87), ("strict", 2, 32, 57), ("strict", 2, 64, 44), ("strict", 1, 32, 87), ("all", 2, 32, 87)],
)
def test_room_is_left_for_the_workers_own_connections(level, nodes, workers, ours):
    settings = Settings().replace(read_your_writes=level, load_balance_mode=True, backends=range(nodes))
    assert less_read_index(87, settings, workers) == ours
    assert less_read_index(87, settings.replace(backend_clustering_mode="slony"), workers) == 87  # nobody asks there


def test_lifetimes_fill_the_last_tenth_and_never_pass_it():
    minutes = {int(spread_lifetime(3600) // 60) for _ in range(1000)}
    assert minutes == set(range(54, 60))
    assert spread_lifetime(0) == 0
