"""What keeps a failover with a witness possible, and quick, when a host falls silent or goes deaf."""

import socket

from greenpool.lab.servers.host import wait_until
from tests.system.watchdog.members import LocalClient, leader_of, start_all


def test_a_witness_finishes_its_check_although_the_silent_members_lease_runs_out_first(members):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        slow_check = {"backend_port0": hung.getsockname()[1], "health_check_timeout": 2, "health_check_max_retries": 1}
        *proxies, witness = members(wd_witness2=True, health_check_retry_delay=0, **slow_check)
        start_all(proxies)
        leader = leader_of(*proxies, witness.start(proxy=False))
        leader.kill()
        wait_until(lambda: "node 0 does not answer this member's watchdog" in witness.log(), "its opinion")


def test_a_leader_that_has_gone_deaf_changes_no_view(lab, members):
    sites = [lab.site(name, number) for name, number in (("a", 11), ("b", 12), ("c", 13))]
    daemons = start_all(members(sites))
    leader = leader_of(*daemons)
    others = [daemon for daemon in daemons if daemon is not leader]
    leader.stop_proxy()
    with LocalClient(leader.socket_path) as control:

        def hear(wanted):
            while True:
                control.send(b"A", op="pulse")
                if wanted(message := control.receive()[1]):
                    return message

        def propose(record):
            control.send(b"A", op="propose", number=0, spell=spell, record=record)
            return hear(lambda message: message.get("op") == "reply")["body"]

        control.send(b"A")
        spell = hear(lambda message: message.get("governs"))["spell"]
        assert propose("while it hears")
        wait_until(lambda: all("while it hears" in other.state_file.read_text() for other in others), "the view")
        for other in others:
            lab.cut_one_way(sites[other.number], sites[leader.number])
        assert propose("while it is deaf") is None
    leader_of(*others)
    assert all("while it hears" in daemon.state_file.read_text() for daemon in daemons)
