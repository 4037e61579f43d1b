"""Half of the members take writes only while they can know that their view is current."""

import math
import sys

import pytest
from greenpool_watchdog.core.rules import NEVER

from greenpool.lab.ha.clients import Writer
from greenpool.lab.ha.drill import late_writes
from greenpool.lab.servers.host import wait_until
from tests.support.marks import long
from tests.watchdog.simulation import TIMING, World
from tests.watchdog.test_machine import running
from tests.watchdog.test_scenarios import await_service, other_proxy

PING = 2.0  # what the stock trusted_server_command takes to succeed


def with_gateway(world, reaches):
    """Each member checks its gateway when its machine asks for that. `reaches(member)` is the truth."""

    def watch(host):
        if host.machine is None:
            return
        proof, began = host.machine.roll.proof, host.clock()
        if proof.network_sound_at == math.inf:
            proof.network_sound_at = NEVER
        if began >= proof.check_due and reaches(host.id):
            host.soon(PING, lambda: setattr(proof, "network_sound_at", began))
        world.after(0.05, lambda: watch(host))

    for host in world.hosts:
        watch(host)
    world.run(2)
    return world


@pytest.mark.parametrize("half_votes", [False, True])
@pytest.mark.parametrize("absence", ["reboot", "freeze"])
def test_one_of_a_pair_that_was_away_takes_no_write_until_it_hears_the_other(absence, half_votes):
    world = running(members=2, half_votes=half_votes)
    world.checks = {"primaries"}
    first, second = world.hosts
    getattr(first, absence)()
    world.fail_primary()
    world.run(6)
    if not half_votes:
        second.run(second.machine.serve_alone)
    world.run(8)
    assert world.writers() == {1: 1}
    world.cut(0, 1)
    first.thaw() if absence == "freeze" else first.start()
    world.run(30)
    assert (world.writers(), world.holders()) == ({1: 1}, [1])
    assert first.machine.doubt
    world.heal()
    world.run(8)
    assert world.writers() == {0: 1, 1: 1} and not first.machine.doubt


def test_two_of_four_that_start_without_the_others_take_no_write():
    world = running(members=4)
    for host in world.hosts:
        host.reboot()
    world.start(0, 1).run(20)
    assert world.writers() == {}
    world.start(2).run(8)
    assert sorted(world.writers()) == [0, 1, 2]


def test_one_of_a_pair_can_start_alone_on_an_operators_word():
    world = World(0, members=2, half_votes=True).start(0)
    world.run(20)
    assert world.holders() == []
    world.hosts[0].run(world.hosts[0].machine.serve_alone)
    world.run(8)
    assert world.writers() == {0: 0}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("cut_off", [0, 1])
def test_with_half_votes_the_member_that_lost_its_gateway_stops_before_the_other_promotes(cut_off, seed):
    lost = set()
    world = with_gateway(running(seed, members=2, half_votes=True), lambda member: member not in lost)
    world.checks = {"primaries"}
    world.run(world.random.random())
    lost.add(cut_off)
    world.cut(0, 1)
    world.fail_primary(1 - cut_off)
    world.run(12)
    assert (world.writers(), world.holders()) == ({1 - cut_off: 1}, [1 - cut_off])
    lost.clear()  # the gateway answers before the other member is heard
    world.run(12)
    assert world.writers() == {1 - cut_off: 1}
    world.heal()
    world.run(3)
    assert world.writers() == {0: 1, 1: 1}


@pytest.mark.parametrize("fault", ["reboot", "stop"])
def test_the_member_that_keeps_its_gateway_serves_on_without_a_pause(fault):
    world = with_gateway(running(members=2, half_votes=True), lambda member: True)
    getattr(world.hosts[1], fault)()
    assert world.run(20, until=lambda: 0 not in world.writers()) == pytest.approx(20)


def test_a_survivor_takes_no_write_while_its_gateway_is_gone_and_a_whole_pair_does():
    world = with_gateway(running(members=2, half_votes=True), lambda member: True)
    survivor = world.hosts[0].machine
    for trouble, peer_lives, writers in (
        ("gone", 1, [0, 1]),
        ("", 1, [0, 1]),
        ("", 0, [0]),
        ("gone", 0, []),
        ("", 0, [0]),
    ):
        survivor.trouble = trouble
        if not peer_lives:
            world.hosts[1].reboot()
        world.run(2 * TIMING.lease)
        assert sorted(world.writers()) == writers


@long
def test_a_host_that_boots_and_cannot_hear_its_peer_acknowledges_no_write(make_pair):
    ha = make_pair("", enable_consensus_with_half_votes=False, failover_wait_timeout=1)
    old = ha.primary()
    new = other_proxy(ha, old)
    old.kill()
    wait_until(lambda: ha.proxies[new].command("serve-alone", "--yes").returncode == 0, "the quorum to be missed")
    assert ha.primary() is new
    ha.lab.cut(old, new)
    ha.databases[old].start()
    ha.proxies[old].start(wait=False)
    wait_until(lambda: "cannot know that its view is current" in ha.proxies[old].command("status").stdout, "status", 60)
    with Writer(old, old.address, 0.2) as insider:
        wait_until(lambda: len(insider.attempts) > 30, "more attempts than a lease lasts", 60)
        assert not insider.served()
        ha.lab.heal()
        await_service(insider, new.name)
    assert {attempt.server for attempt in insider.served()} == {new.name}


@long
def test_a_host_that_is_cut_off_from_its_gateway_stops_acknowledging_its_own_clients(make_pair, lab, tmp_path):
    gateway = lab.site("gateway", 1)
    script = tmp_path / "knock.py"  # as slow to fail as ping, which not every machine has
    script.write_text("import socket, sys; socket.create_connection((sys.argv[1], 7), 12)")
    knock = f"{sys.executable} {script} %h"
    with gateway.new_socket(gateway.address) as listener:
        listener.bind((gateway.address, 7))
        listener.listen(1000)
        ha = make_pair("", trusted_servers=gateway.address, trusted_server_command=knock)
        old = ha.primary()
        new = other_proxy(ha, old)
        with Writer(old, old.address, 0.05) as insider, Writer(ha.client, new.address, 0.05) as outsider:
            await_service(insider, old.name)
            ha.lab.isolate(old)
            await_service(outsider, new.name)
            wait_until(lambda: "none of the trusted_servers answers" in ha.proxies[old].log(), "the check to fail", 60)
            ha.lab.heal()
            await_service(insider, new.name)
    assert late_writes(insider.served() + outsider.served()) == 0
