import shutil

import pytest

from greenpool.lab.fleet.services import EtcdMember, PatroniMember, missing
from greenpool.lab.servers import host as machine
from tests.support.fleet import require_etcd


def start_etcd(count=1, scheme="http", options=(), wait=True):
    require_etcd()
    folder = machine.scratch_directory("etcd")
    peers = {f"m{n}": f"http://127.0.0.1:{machine.free_port()}" for n in range(count)}
    members = [
        EtcdMember(folder / name, name, f"{scheme}://127.0.0.1:{machine.free_port()}", peers, options).start()
        for name in peers
    ]
    if wait:
        machine.wait_until(lambda: all(member.role() for member in members), "etcd to elect a leader")
    return members


def remove(daemons):
    for daemon in daemons:
        daemon.kill()
        if isinstance(daemon, PatroniMember):
            daemon.kill_postgresql()
    for folder in {daemon.directory.parent for daemon in daemons}:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def etcd():
    """One member, for the tests of a module that leave it as they found it."""
    members = start_etcd()
    yield members[0]
    remove(members)


@pytest.fixture
def make_etcd():
    made = []

    def make(*arguments, **options):
        made.extend(members := start_etcd(*arguments, **options))
        return members

    yield make
    remove(made)


@pytest.fixture(scope="module")
def make_patroni(etcd):
    """make_patroni(name, **tags): a member of the module's one Patroni cluster, started but not waited for."""
    if reason := missing("patroni"):
        pytest.skip(reason)
    folder, made = machine.scratch_directory("patroni"), []

    def make(name, **tags):
        member = PatroniMember(folder / name, name, "127.0.0.1", machine.free_port(), machine.free_port())
        made.append(member)
        return member.configure([etcd.url], tags).start()

    yield make
    remove(made)
