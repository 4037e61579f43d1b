import pytest

from greenpool.pool.limits import capacity, spread_lifetime


@pytest.mark.parametrize(("most", "ours"), [(5, 1), (10, 4), (20, 12), (100, 87), (1000, 977)])
def test_the_reserve(most, ours):
    assert capacity(most, 3) == ours


def test_lifetimes_fill_the_last_tenth_and_never_pass_it():
    minutes = {int(spread_lifetime(3600) // 60) for _ in range(1000)}
    assert minutes == set(range(54, 60))
    assert spread_lifetime(0) == 0
