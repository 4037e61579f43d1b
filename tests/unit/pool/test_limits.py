import pytest

from greenpool.pool.limits import capacity


@pytest.mark.parametrize(("most", "ours"), [(5, 1), (10, 4), (20, 12), (100, 87), (1000, 977)])
def test_the_reserve(most, ours):
    assert capacity(most, 3) == ours
