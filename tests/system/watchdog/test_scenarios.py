"""Failures of whole members, in the lab. Nothing here depends on the DCS, which comes with the fixture `ha`.

How long each recovery takes is for `greenpool lab drill` to measure.
"""

import json
import time

from greenpool.lab.clients import AddressWatch, LabConnection, Writer
from greenpool.lab.drill import late_writes
from greenpool.lab.servers.host import wait_until
from greenpool.lab.services import DATABASE_PORT
from tests.support.marks import long

LEASE = 4.6  # seconds, at the lab's dead time: what it takes to see that nothing happens


def other_proxy(ha, site):
    return next(other for other in ha.serving_members if other is not site)


def await_service(writer, server=None):
    since = time.monotonic()
    wait_until(lambda: any(server in (None, each.server) for each in writer.served(since)), "a write", 60)


def neighbour(ha):
    return json.loads(ha.client.ip(f"-json neighbour show {ha.address}"))[0].get("lladdr")


def is_standby(ha, site):
    return ha.databases[site].psql("SELECT pg_is_in_recovery()") == "t"


def test_the_address_has_one_holder_when_the_leader_is_killed_and_when_it_is_frozen(ha):
    primary = ha.primary()
    with AddressWatch(ha.members, ha.address) as watch:
        for fault in ("kill", "freeze"):
            old = ha.holder()
            new = other_proxy(ha, old)
            assert ha.primary() is primary and neighbour(ha) == old.mac
            getattr(ha.proxies[old], fault)()
            wait_until(lambda new=new: new.holds(ha.address) and neighbour(ha) == new.mac, "the address to move")
            assert ha.primary() is primary
            ha.repair()
            assert ha.holders() == [new] and neighbour(ha) == new.mac
    assert watch.most_holders == 1


@long
def test_a_cut_that_the_third_member_spans_changes_nothing(ha):
    leader, primary = ha.holder(), ha.primary()
    cut_off = other_proxy(ha, primary)
    with AddressWatch(ha.members, ha.address) as watch, Writer(ha.client, ha.address, 0.2, patience=30) as writer:
        ha.lab.cut(primary, cut_off)
        wait_until(lambda: ha.proxies[cut_off].status()["nodes"][0]["status"] == "quarantine", "a quarantine")
        time.sleep(LEASE)
        await_service(writer, primary.name)
    assert leader is primary and [found for _, found in watch.changes] == [(leader.name,)]
    assert {attempt.server for attempt in writer.attempts} == {primary.name}
    assert is_standby(ha, cut_off)
    ha.lab.heal()
    wait_until(lambda: ha.primary_through(cut_off.address) == primary.name, "the quarantine to end")


@long
def test_a_leader_that_alone_cannot_reach_the_primary_promotes_nothing(ha):
    primary = ha.primary()
    leader = other_proxy(ha, primary)
    ha.move_lead(leader)
    with AddressWatch(ha.members, ha.address) as watch:
        ha.lab.drop_port(leader, primary, DATABASE_PORT)
        wait_until(lambda: primary.holds(ha.address), "a member that reaches the primary to take over")
        assert ha.primary() is primary
    assert is_standby(ha, leader) and watch.most_holders == 1


@long
def test_the_last_of_three_drops_the_address_and_promotes_nothing_until_another_returns(ha):
    primary = ha.primary()
    last = other_proxy(ha, primary)
    third = ha.members[2]
    ha.proxies[primary].stop()
    wait_until(lambda: last.holds(ha.address))
    third.kill()
    primary.kill()
    wait_until(lambda: not ha.holders(), "the address to go")
    wait_until(lambda: ha.proxies[last].status()["watchdog"]["QuorumStatus"] == -1)
    assert "Quorum:     missing" in ha.proxies[last].command("status").stdout
    time.sleep(LEASE)
    assert is_standby(ha, last) and not ha.holders()

    ha.start_dcs(third)
    ha.start_proxies(third)
    assert ha.primary() is last and ha.holders() == [last]


def test_a_host_frozen_with_the_leader_and_the_primary_takes_no_write_when_it_thaws(ha):
    old = ha.primary()
    new = other_proxy(ha, old)
    assert ha.holder() is old

    def old_rows():
        return set(ha.databases[old].psql("SELECT id FROM writes").split())

    with (
        AddressWatch(ha.members, ha.address) as watch,
        Writer(ha.client, ha.address, 0.2) as outsider,
        Writer(old, old.address, 0.2) as insider,
        LabConnection(old, old.address) as open_transaction,
    ):
        open_transaction.query("BEGIN; INSERT INTO writes VALUES (-1)")
        await_service(insider, old.name)
        old.freeze()
        await_service(outsider, new.name)
        promoted = time.monotonic()
        open_transaction.sock.sendall(b"Q\0\0\0\x0bCOMMIT\0")
        ha.lab.isolate(old)  # at first it cannot learn of the newer view
        old.thaw()
        wait_until(lambda: sum(each.began > promoted for each in insider.attempts) > 10)
        ha.lab.heal()
        await_service(insider, new.name)

        for site in ha.members:
            ha.proxies[site].kill()
        ha.start_proxies(old)  # alone at first, beside a server that says that it is the primary
        ha.start_proxies(*(site for site in ha.members if site is not old))
        await_service(insider, new.name)
        await_service(outsider, new.name)
    attempts = outsider.attempts + insider.attempts
    assert not is_standby(ha, old)
    assert not old_rows() & {"-1", *(str(each.id) for each in attempts if each.began > promoted)}
    assert late_writes(outsider.served() + insider.served()) == 0
    assert watch.most_holders == 1
