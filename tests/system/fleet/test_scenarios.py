"""The watchdog's scenarios, with etcd as the DCS."""

from functools import cached_property

import pytest

from greenpool.lab.fleet.layout import etcd_on
from greenpool.lab.ha.layout import PairLayout
from greenpool.lab.network import Lab
from tests.conftest import WATCHED
from tests.support.fleet import KEY, require_etcd
from tests.support.marks import long, require_lab
from tests.system.watchdog.test_moving import (  # noqa: F401
    test_a_smart_stop_moves_the_address_first,
    test_the_command_and_a_drain_fail_no_transaction,
)
from tests.system.watchdog.test_scenarios import *  # noqa: F403

pytestmark = long


class PairOnEtcd(PairLayout):
    """Each of the three hosts has a proxy and a member of etcd."""

    @cached_property
    def etcd(self):
        return etcd_on(self.members)

    def dcs_parameters(self, site):
        endpoints = sorted(self.etcd.values(), key=lambda member: member is not self.etcd[site])
        return {
            "wd_arbiter": "etcd",
            "wd_etcd_endpoints": ",".join(member.url for member in endpoints),
            "wd_authkey": KEY,
            "wd_priority": -self.members.index(site) + len(self.members),
        }

    def start_dcs(self, site):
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
    require_etcd()
    require_lab()
    with Lab.temporary() as lab:
        pair = PairOnEtcd(lab, "c", {"auto_rejoin": False})
        request.node.stash.setdefault(WATCHED, []).extend(pair.proxies.values())
        pair.build()
        yield pair
