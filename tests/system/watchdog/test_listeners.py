"""A switchover that one member leads takes along the listeners of all."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.cluster.helpers import BUILTIN, call
from tests.support.listeners import Crowd
from tests.support.marks import long

SETTINGS = {**BUILTIN, "pool_mode": "transaction"}


@long
@pytest.mark.parametrize("dcs", ["watchdog", "etcd"])
def test_listeners_hear_other_members_commits_across_a_switchover(make_cluster, serving_trio, connect, stack, dcs):
    cluster = make_cluster()
    members = serving_trio(cluster, dcs, **SETTINGS)
    first, *others = [stack.enter_context(Crowd(member, "postgres", 4, 2)) for member in members]
    with ThreadPoolExecutor() as threads:
        switching = threads.submit(call, members[1], "switchover", 1)
        first.notify_during(connect(members[2]), switching.done)
        switching.result()
    for crowd in others:
        crowd.await_all(first.heard[0])
