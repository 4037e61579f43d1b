import pytest

from greenpool.lab.ha.layout import PairLayout
from greenpool.lab.network import Lab
from greenpool.lab.servers.host import wait_until
from tests.conftest import WATCHED
from tests.integration.cluster.helpers import status
from tests.support.fleet import etcd_parameters, in_touch, start_all
from tests.support.marks import require_lab
from tests.system.watchdog.members import Daemon, common_parameters


def watch(request, *services):
    """Fail the test if one of them logs a crash, and show their logs if it fails."""
    request.node.stash.setdefault(WATCHED, []).extend(services)


@pytest.fixture
def members(request):
    """members(count, or sites of a lab, **parameters): daemons that have yet to be started."""
    made = []

    def make(where=3, **parameters):
        sites = [None] * where if isinstance(where, int) else where
        common = common_parameters([site.address if site else "127.0.0.1" for site in sites]) | parameters
        daemons = [Daemon(number, common, site.prefix if site else ()) for number, site in enumerate(sites)]
        made.extend(daemons)
        watch(request, *daemons)
        return daemons

    yield make
    for daemon in made:
        daemon.destroy()


@pytest.fixture
def trio(proxy):
    """trio(cluster, **parameters): three proxies (or `count`) on the loopback interface. The first one leads."""

    def make(cluster, count=3, **parameters):
        common = common_parameters(["127.0.0.1"] * count) | {"wd_heartbeat_deadtime": 3, "worker_processes": 1}
        common = {name: value for name, value in common.items() if not name.startswith("backend_")} | parameters
        instances = [
            proxy(
                cluster, {"pgpool_node_id": f"{number}\n"}, start=False, environment={"MEMBER": str(number)}, **common
            )
            for number in range(count)
        ]
        ports = {f"pgpool_port{number}": instance.port for number, instance in enumerate(instances)}
        for number, instance in enumerate(instances):
            instance.configure(wd_ipc_socket_dir=instance.directory, wd_priority=3 - number, **ports)
            instance.start(wait=False)
        wait_until(lambda: all("has a serving lease" in instance.log() for instance in instances), "the leases", 60)
        return sorted(instances, key=lambda instance: "elected leader" not in instance.log())

    return make


@pytest.fixture
def serving_trio(request, proxy, trio):
    """serving_trio(cluster, "watchdog" or "etcd", **parameters): three members, once each of them serves writes."""

    def make(cluster, dcs, **parameters):
        if dcs == "watchdog":
            instances = trio(cluster, **parameters)
        else:
            etcd = request.getfixturevalue("make_etcd")()
            instances = start_all(proxy, cluster, [{}, {}, {}], **etcd_parameters(etcd), **parameters)
            in_touch(instances)
        wait_until(lambda: all(status(it)["writes"]["state"] == "served" for it in instances), "writes to be served")
        return instances

    return make


@pytest.fixture
def lab():
    require_lab()
    with Lab.temporary() as temporary:
        yield temporary


@pytest.fixture
def make_pair(request, lab):
    def make(third="witness", **parameters):
        """The test decides what becomes of a failed node, unless it asks for auto_rejoin."""
        pair = PairLayout(lab, third, {"auto_rejoin": False, **parameters})
        watch(request, *pair.proxies.values())
        pair.build()
        return pair

    return make


@pytest.fixture
def ha(make_pair):
    """A running lab. The scenarios take everything from it, so another DCS's tests can put theirs in its place."""
    return make_pair()
