"""The watchdog's scenarios, with etcd as the arbiter. Only scripts/test --long runs more than the hardest."""

from functools import cached_property

import pytest

from greenpool.lab.fleet.layout import etcd_on
from greenpool.lab.ha.network import Lab, unavailable
from greenpool.lab.ha.pair import Pair
from tests.conftest import WATCHED
from tests.support.fleet import KEY, require_etcd
from tests.support.marks import LONG, long
from tests.system.watchdog.test_scenarios import *  # noqa: F403

ALWAYS = "frozen_with_the_leader_and_the_primary"


class PairOnEtcd(Pair):
    """Each of the three hosts has a proxy and a member of etcd."""

    @cached_property
    def etcd(self):
        return etcd_on(self.members)

    def arbiter_parameters(self, site):
        endpoints = sorted(self.etcd.values(), key=lambda member: member is not self.etcd[site])
        return {
            "wd_arbiter": "etcd",
            "wd_etcd_endpoints": ",".join(member.url for member in endpoints),
            "wd_authkey": KEY,
            "wd_priority": -self.members.index(site) + len(self.members),
        }

    def start_arbiter(self, site):
        self.etcd[site].start()

    def build(self):
        """The scenarios begin with the first host in the lead, and etcd elects whoever is ready first."""
        super().build()
        for _ in self.members:
            if (holder := self.holder()) is not self.members[0]:
                self.proxies[holder].stop()
                self.repair()


@pytest.fixture
def ha(request):
    if ALWAYS not in request.node.name and not LONG:
        pytest.skip(long.kwargs["reason"])
    require_etcd()
    if reason := unavailable():
        pytest.skip(reason)
    with Lab.temporary() as lab:
        pair = PairOnEtcd(lab, "c")
        request.node.stash.setdefault(WATCHED, []).extend(pair.proxies.values())
        pair.build()
        yield pair
