"""Real daemons on the loopback interface: elections, life checks, and settings that differ."""

import signal

from greenpool.lab.servers.host import free_port, wait_until
from tests.system.watchdog.members import KEY, LocalClient, leader_of, start_all


def test_priority_elects_and_a_clean_stop_hands_over_with_the_commands_in_order(members, tmp_path):
    daemons = members(wd_heartbeat_deadtime=60)  # so that only the goodbye can explain a quick handover
    for daemon, priority in zip(daemons, (1, 3, 2), strict=True):
        daemon.configure(
            wd_priority=priority,
            wd_escalation_command=f"echo up {daemon.number} >> {tmp_path}/hooks; false",
            wd_de_escalation_command=f"echo down {daemon.number} >> {tmp_path}/hooks",
        )
    low, high, middle = start_all(daemons)
    assert leader_of(*daemons) is high
    assert (low.info()["QuorumStatus"], low.info()["NodesRequireForQuorum"]) == (1, 2)

    high.stop()
    assert leader_of(low, middle) is middle
    assert low.sees(high)["StateName"] == "SHUTDOWN"
    assert (tmp_path / "hooks").read_text().splitlines() == ["up 1", "down 1", "up 2"]
    assert "wd_escalation_command exited with status 1" in middle.log()
    assert not high.socket_path.exists()

    assert leader_of(low, middle, high.start()) is middle


def test_a_member_whose_proxy_does_not_answer_does_not_lead(members):
    daemons = start_all(members())
    first = leader_of(*daemons)
    first.stop_proxy()
    wait_until(lambda: first.info()["LeaderID"] not in (None, first.number), "another leader")
    assert first.sees(first)["CannotLead"] == "its proxy does not answer"


def test_a_member_that_reaches_no_trusted_server_stands_aside_until_it_does(members, tmp_path):
    (gateway := tmp_path / "gateway").touch()
    (only,) = members(1, trusted_servers=f"{tmp_path}/never,{gateway}", trusted_server_command="test -e %h")
    only.configure(wd_interval=1)
    leader_of(only.start())
    gateway.unlink()
    wait_until(lambda: not only.info()["Escalated"])
    assert only.sees(only)["StateName"] == "IN NETWORK TROUBLE"
    assert "none of the trusted_servers answers" in only.log()
    gateway.touch()
    leader_of(only)


def test_an_external_life_check_removes_a_leader_and_restores_it(members):
    daemons = start_all(members(wd_lifecheck_method="external", wd_heartbeat_deadtime=60))
    first = leader_of(*daemons)
    others = [daemon for daemon in daemons if daemon is not first]

    def report(status):
        for daemon in others:
            with LocalClient(daemon.socket_path) as check:
                check.send(b"2", NodeID=first.number, NodeStatus=status, Message="by the test", IPCAuthKey=KEY)
                assert check.ask(b"3", IPCAuthKey=KEY)[0] == b"7"  # the report itself has no reply

    with LocalClient(others[0].socket_path) as listener:
        listener.send(b"0", IPCAuthKey=KEY)
        report(1)
        second = leader_of(*others)
        kind, news = listener.receive()
    assert (kind, news["NodeCount"]) == (b"4", 3)
    assert second.sees(first)["StateName"] == "LOST"
    assert not first.info()["Escalated"]
    report(2)
    assert leader_of(*daemons) is second


def test_a_member_that_stopped_can_be_left_out_of_the_quorum(members):
    first, second, last = start_all(members(wd_remove_shutdown_nodes=True))
    leader_of(first, second, last)
    first.stop()
    second.stop()
    leader_of(last)
    assert last.sees(first)["MembershipString"] == "REVOKED-SHUTDOWN"
    assert "there may be two majorities" in last.log()


def test_files_of_pgpool_4_0_form_a_cluster(members):
    daemons = members(2)
    ports = sorted(free_port() for _ in daemons)
    for daemon, own, other in zip(daemons, ports, ports[::-1], strict=True):
        (daemon.directory / "pgpool_node_id").unlink()
        daemon.parameters = {name: value for name, value in daemon.parameters.items() if name[-1] not in "01"}
        daemon.configure(wd_hostname="127.0.0.1", wd_port=own, wd_heartbeat_port=own, wd_priority=daemon.number + 1)
        daemon.configure(other_pgpool_hostname0="127.0.0.1", other_pgpool_port0=9999, other_wd_port0=other)
        daemon.configure(heartbeat_destination0="127.0.0.1", heartbeat_destination_port0=other)
    assert leader_of(*start_all(daemons)) is daemons[1]
    assert "there are two members and no third voter or fence" in daemons[0].log()


def test_a_harmless_difference_is_reported_and_an_unsafe_one_refused(members):
    usual, different, unsafe = daemons = members()
    different.configure(failover_require_consensus=False)
    unsafe.configure(wd_heartbeat_deadtime=1, wd_priority=9)
    start_all(daemons)
    leader_of(usual, different)
    wait_until(lambda: "refusing member 2: wd_heartbeat_deadtime is '1' there and '2' here" in usual.log())
    assert "member 1 is configured differently: failover_require_consensus is 'off' there" in usual.log()
    shown = usual.command("members").stdout
    assert "member 2 is refused" in shown and "Quorum:     present (2 of 3 members in touch, 2 needed)" in shown
    assert unsafe.info()["LeaderID"] is None

    unsafe.stop()
    unsafe.configure(wd_heartbeat_deadtime=2)
    leader_of(usual, different, unsafe.start())
    assert not any("refused" in warning for warning in usual.info()["Warnings"])


def test_a_longer_list_of_members_does_not_form_a_second_majority(members):
    daemons = members(5)
    for daemon in daemons[:2]:
        daemon.configure(wd_port3=None, wd_port4=None)
    old = leader_of(*start_all(daemons[:2]))
    moved = daemons[2].start()
    wait_until(lambda: "its settings conflict" in moved.log())
    start_all(daemons[3:])
    wait_until(lambda: daemons[3].info()["AliveNodeCount"] == 1)
    heard = sum(moved.info()["DroppedMessages"].values())
    wait_until(lambda: sum(moved.info()["DroppedMessages"].values()) > heard + 50, "several leases to pass")
    assert old.info()["Escalated"] and not any("elected" in daemon.log() for daemon in daemons[2:])

    for daemon in daemons[:2]:
        daemon.stop()
    leader_of(*daemons[2:])


def test_a_reload_changes_the_key_and_a_bad_file_changes_nothing(members):
    daemons = start_all(members(2))
    leader_of(*daemons)
    daemons[0].conf.write_text("wd_priority = high\n")
    daemons[0].signal(signal.SIGHUP)
    wait_until(lambda: "the watchdog keeps its settings" in daemons[0].log())
    for daemon in daemons:
        daemon.configure(wd_authkey="another")
        daemon.signal(signal.SIGHUP)
    for daemon in daemons:
        with LocalClient(daemon.socket_path) as client:
            wait_until(lambda client=client: client.ask(b"3", IPCAuthKey="another")[0] == b"7")
    leader_of(*daemons)
    assert KEY not in daemons[0].log() and "another" not in daemons[0].log()


def test_the_last_member_serves_alone_when_confirmed_and_until_a_quorum_is_back(members):
    last, returning, _ = members(wd_heartbeat_deadtime=1)
    last.start()
    assert "Quorum:     missing" in last.command("members").stdout
    unconfirmed = last.command("serve-alone", typed="yes\n")
    assert (unconfirmed.returncode, unconfirmed.stderr) == (1, "not confirmed; nothing was changed\n")
    assert not last.info()["ServingAlone"]

    assert last.command("serve-alone", typed="the others are dead\n").returncode == 0
    leader_of(last)
    assert "SERVING ALONE" in last.command("members").stdout

    returning.start()
    wait_until(lambda: not last.info()["ServingAlone"])
    leader_of(last, returning)
    assert "which is a quorum already" in last.command("serve-alone", "--yes").stderr
