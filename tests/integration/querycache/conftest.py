from contextlib import ExitStack

import pytest

from tests.conftest import WATCHED
from tests.integration.querycache.helpers import CACHE, Watch, new_memcached
from tests.support.forked import ForkedInstance
from tests.support.marks import long


@pytest.fixture(scope="module", params=["shmem", pytest.param("memcached", marks=long)])
def store(request):
    return request.param


@pytest.fixture(scope="module")
def _module_instance(cluster, store):
    with ExitStack() as stack:
        parameters = stack.enter_context(new_memcached()).parameters if store == "memcached" else {}
        instance = stack.enter_context(ForkedInstance(cluster.servers, {**CACHE, **parameters}))
        yield instance.start()


@pytest.fixture
def instance(request, _module_instance):
    """With each store in turn, shared by a module's tests."""
    _module_instance.log_file.write_text("")
    request.node.stash.setdefault(WATCHED, []).append(_module_instance)
    return _module_instance


@pytest.fixture
def memcached():
    with new_memcached() as server:
        yield server


@pytest.fixture(params=["shmem", pytest.param("memcached", marks=long)])
def cached_proxy(request, proxy):
    """Like `proxy`, with the cache on in each store in turn."""
    parameters = request.getfixturevalue("memcached").parameters if request.param == "memcached" else {}
    return lambda *arguments, **more: proxy(*arguments, **{**CACHE, **parameters, **more})


@pytest.fixture
def watch(instance, stack):
    return stack.enter_context(Watch(instance))
