"""Real daemons hand the lead over, and take in a new list of members at a reload."""

import signal

import pytest

from greenpool.config import ConfigError, Paths, load
from greenpool.lab.servers.host import wait_until
from tests.system.watchdog.members import LocalClient, leader_of, start_all

NAMES = ("hostname", "wd_port", "heartbeat_hostname", "heartbeat_port", "wd_witness")


def remove_from_file(daemon, *members):
    removed = [f"{name}{member}" for name in NAMES for member in members]
    lines = {name: daemon.parameters.pop(name) for name in removed if name in daemon.parameters}
    daemon.configure()
    return lines


def await_count(daemons, count):
    def changed(info):
        return info["NodeCount"] == count == info["AliveNodeCount"] + 1 and "to become" not in str(info["Warnings"])

    wait_until(lambda: all(changed(daemon.info()) for daemon in daemons), f"{count} members")


def test_a_fenced_pair_gains_a_witness_and_loses_it_under_one_leader(members, tmp_path):
    *pair, witness = members(3, wd_witness2=True, wd_fencing=True, fence_command=f"touch {tmp_path}/fenced")
    for daemon in pair:
        lines = remove_from_file(daemon, 2)
    leader = leader_of(*start_all(pair))
    for daemon in pair:
        daemon.configure(**lines)
        daemon.signal(signal.SIGHUP)
    wait_until(lambda: "member 2 is not in touch; start" in leader.command("members").stdout, "the reason")
    witness.start(proxy=False)
    await_count([*pair, witness], 3)
    for daemon in pair:
        remove_from_file(daemon, 2)
        daemon.signal(signal.SIGHUP)
    await_count(pair, 2)
    wait_until(lambda: {daemon.info()["FenceTurn"] for daemon in pair} == {0, 1}, "the turns")
    assert leader_of(*pair) is leader and "no longer the leader" not in leader.log()
    assert not (tmp_path / "fenced").exists()


def test_a_reload_refuses_to_change_two_members_at_once(members):
    daemon = members(4)[0]
    running = load(Paths(daemon.conf))
    remove_from_file(daemon, 3)
    reloaded = load(running.paths, running)
    assert (list(reloaded.settings.members), reloaded.needs_restart) == ([0, 1, 2], ())
    remove_from_file(daemon, 2)
    with pytest.raises(ConfigError, match="members 2 and 3 would be added or removed together"):
        load(running.paths, running)


def test_the_leader_hands_over_when_its_control_process_asks(members):
    daemons = start_all(members(2))
    old = leader_of(*daemons)
    new = daemons[1 - old.number]
    wait_until(lambda: not old.sees(new)["CannotLead"], "a successor")
    with LocalClient(old.socket_path) as control:
        control.send(b"A")

        def ask(member):
            control.send(b"A", op="successor", number=0, member=member, hand_over=True)
            return next(each for each in iter(lambda: control.receive()[1], None) if each["op"] == "reply")["body"]

        assert ask(5) == {"error": "there is no watchdog member 5"}
        assert ask(None) == {"member": new.number}
        wait_until(lambda: new.number in control.receive()[1]["escalated"], "the successor's word")
    assert leader_of(*daemons) is new
