import pytest

from tests.support.marks import long
from tests.support.modes import MODES


@pytest.fixture(params=["session-standby", pytest.param("transaction", marks=long), "transaction-standby"])
def instance(request, shared_proxy):
    """Each test has several clients take turns on this one connection."""
    return shared_proxy(**MODES[request.param], default_pool_size=1)


@pytest.fixture
def database(make_database):
    return make_database("CREATE TABLE items (id serial PRIMARY KEY, owner int, name text)")
