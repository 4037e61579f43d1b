"""A switchover that one member leads takes along the listeners of all."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.cluster.helpers import BUILTIN, call, status
from tests.support import wait_until
from tests.support.fleet import etcd_parameters, in_touch, start_all
from tests.support.listeners import Crowd
from tests.support.marks import long

SETTINGS = {**BUILTIN, "pool_mode": "transaction"}


@long
@pytest.mark.parametrize("dcs", ["watchdog", "etcd"])
def test_listeners_hear_other_members_commits_across_a_switchover(request, make_cluster, proxy, connect, stack, dcs):
    cluster = make_cluster()
    if dcs == "watchdog":
        members = request.getfixturevalue("trio")(cluster, **SETTINGS)
    else:
        etcd = request.getfixturevalue("make_etcd")()
        members = start_all(proxy, cluster, [{}, {}, {}], **etcd_parameters(etcd), **SETTINGS)
        in_touch(members)
    wait_until(lambda: all(status(member)["writes"]["state"] == "served" for member in members), "writes to be served")
    first, *others = [stack.enter_context(Crowd(member, "postgres", 4, 2)) for member in members]
    with ThreadPoolExecutor() as threads:
        switching = threads.submit(call, members[1], "switchover", 1)
        first.notify_during(connect(members[2]), switching.done)
        switching.result()
    for crowd in others:
        crowd.await_all(first.heard[0])
