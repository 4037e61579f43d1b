"""The virtual IP on real interfaces, in network namespaces."""

import json
import signal
import socket

import gevent
import pytest
from greenpool_watchdog import clock

from greenpool.cluster.dcs.watchdog.vip import VipClient
from greenpool.config import Paths, load
from greenpool.lab.clients import AddressWatch
from greenpool.lab.servers.host import wait_until
from tests.support.marks import LACKS, long
from tests.system.watchdog.members import leader_of, start_all
from tests.unit.watchdog.test_address import V4, V6

STOCK_V6 = {"if_up_cmd": "ip -6 addr add $_IP_$/64 dev eth0", "if_down_cmd": "ip -6 addr del $_IP_$/64 dev eth0"}


@pytest.fixture
def sites(lab):
    return [lab.site(name, number) for name, number in (("a", 11), ("b", 12), ("c", 13))]


def entry(site, address):
    (device,) = json.loads(site.ip("-json address show dev eth0"))
    return next((found for found in device["addr_info"] if found["local"] == address), None)


def neighbour(site, address):
    found = json.loads(site.ip(f"-json neighbour show {address}"))
    return found[0].get("lladdr") if found else None


@pytest.mark.parametrize("address", [V4, pytest.param(V6, marks=long)])
def test_the_kernel_takes_the_address_from_a_frozen_leader_and_neighbours_learn_of_the_next(
    lab, sites, members, address
):
    client = lab.site("client", 50)
    if address == V6 and not client.holds(client.address6):
        pytest.skip(LACKS["IPv6"])
    daemons = members(sites, delegate_ip=address, wd_witness2=True, **(STOCK_V6 if address == V6 else {}))
    with AddressWatch(sites, address) as watch:
        first = leader_of(*start_all(daemons))
        old, new = sites[first.number], sites[1 - first.number]
        found = wait_until(lambda: entry(old, address))
        assert found["valid_life_time"] <= 2
        assert (found["prefixlen"], found.get("label")) == ((24, "eth0:0") if address == V4 else (64, None))
        with client.new_socket(address, socket.SOCK_DGRAM) as sock:
            wait_until(lambda: sock.sendto(b"", (address, 9)) or neighbour(client, address) == old.mac)

        first.signal(signal.SIGSTOP)
        # The client sends nothing more, so only an announcement can change its entry.
        wait_until(lambda: neighbour(client, address) == new.mac, "the neighbour to follow")
        first.signal(signal.SIGCONT)
        assert leader_of(*daemons) is not first
    assert watch.most_holders == 1
    wait_until(lambda: new.holds(address))


def test_a_removed_address_comes_back_and_a_member_whose_link_is_down_resets_its_clients(lab, members):
    site, client = lab.site("a", 11), lab.site("client", 50)
    site.ip("link add name uplink up type veth peer name far")
    site.ip("link set dev far up")
    (only,) = members([site], delegate_ip=V4, wd_monitoring_interfaces_list="uplink", port=9999)
    leader_of(only.start())
    site.ip(f"address del {V4}/24 dev eth0")
    wait_until(lambda: site.holds(V4))

    with site.new_socket(V4) as listener, client.new_socket(V4) as on_virtual, client.new_socket(V4) as on_own:
        listener.bind(("", 9999))
        listener.listen()
        on_virtual.connect((V4, 9999))
        on_own.connect((site.address, 9999))
        site.ip("link set dev far down")
        wait_until(lambda: not site.holds(V4))
        assert "none of the monitored interfaces is up" in only.log()
        on_own.sendall(b"still here")
        if "cannot be reset" not in only.log():  # the kernel may be built without it
            on_virtual.settimeout(30)
            with pytest.raises(ConnectionResetError):
                on_virtual.recv(1)
    site.ip("link set dev far up")
    wait_until(lambda: site.holds(V4))
    only.stop()
    assert not site.holds(V4)


def test_other_commands_run_as_given_with_a_warning_and_are_undone_after_a_crash(lab, members, tmp_path):
    site = lab.site("a", 11)
    (script := tmp_path / "vip").write_text(
        f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n[ $1 = tell ] || {site.prefix[0]} addr $1 $2/24 dev eth0\n'
    )
    script.chmod(0o755)
    commands = {"if_up_cmd": "vip add $_IP_$", "if_down_cmd": "vip del $_IP_$", "arping_cmd": f"{script} tell $_IP_$"}
    (only,) = members([site], delegate_ip=V4, if_cmd_path=tmp_path, **commands)

    def calls():
        return [line.removesuffix(f" {V4}") for line in (tmp_path / "calls").read_text().splitlines()]

    leader_of(only.start())
    wait_until(lambda: calls() == ["add", "tell"])
    assert "that the address has one holder now rests on if_up_cmd and if_down_cmd" in only.log()
    only.kill()
    assert site.holds(V4)
    only.start(proxy=False)
    assert calls() == ["add", "tell", "del"] and not site.holds(V4)


def test_a_start_that_cannot_manage_the_address_names_the_cause(lab, members):
    site = lab.site("a", 11)
    for capability in ("net_admin", "net_raw"):
        (only,) = members([site], delegate_ip=V4)
        only.prefix += ["setpriv", f"--bounding-set=-{capability}"]
        assert f"the watchdog needs CAP_{capability.upper()}" in only.refusal()
    (only,) = members([site], delegate_ip=V4, if_up_cmd="ip addr add $_IP_$/24 dev eth9")
    assert "there is no interface eth9" in only.refusal()
    (only,) = members([site], delegate_ip=site.address)
    assert "already a permanent address of this host" in only.refusal()
    assert site.holds(site.address)


def test_members_stay_in_touch_while_any_one_link_works(lab, members):
    a, b = sites = [lab.site("a", 11), lab.site("b", 12)]
    a.ip(f"link add name eth1 up type veth peer name eth1 netns {b.namespace}")
    b.ip("link set dev eth1 up")
    links = {}
    for number, site in enumerate(sites):
        site.ip(f"address add 198.51.100.{number + 1}/24 dev eth1")
        links[f"heartbeat_hostname{number}"] = f"{site.address};198.51.100.{number + 1}"
        links[f"heartbeat_device{number}"] = "eth0;eth1"
    daemons = members(sites, **links)
    lab.cut(a, b)
    leader_of(*start_all(daemons))
    a.ip("link set dev eth1 down")
    wait_until(lambda: daemons[0].sees(daemons[1])["StateName"] == "LOST")
    lab.heal()
    wait_until(lambda: daemons[0].info()["AliveNodeCount"] == 1)


def test_under_an_outside_arbiter_the_address_is_kept_inside_the_lease_that_is_given(lab, members):
    site = lab.site("a", 11)
    (only,) = members([site], delegate_ip=V4, wd_arbiter="etcd", wd_etcd_endpoints="http://192.0.2.11:2379")
    only.configure(port=only.port, wd_port0=None, wd_heartbeat_deadtime=3)
    (only.directory / "pgpool_node_id").unlink()
    vip = VipClient(load(Paths(only.conf)).settings, lambda: None)

    def soon(condition):
        wait_until(lambda: gevent.sleep(0.01) or condition())

    vip.start()
    try:
        assert vip.unfit == "the watchdog is not running" and not vip.resign(0.05)
        only.start(proxy=False)
        soon(lambda: not vip.unfit)
        vip.lead_until(clock.now() + 100)
        soon(lambda: vip.holding)
        assert 50 < entry(site, V4)["valid_life_time"] < 100
        assert vip.resign(30) and not site.holds(V4)

        soon(lambda: vip.lead_until(clock.now() + 2.5) or vip.holding)
        only.signal(signal.SIGSTOP)
        assert not vip.resign(0.05)
        wait_until(lambda: not site.holds(V4))
        only.signal(signal.SIGCONT)
        only.stop()
    finally:
        vip.stop()
