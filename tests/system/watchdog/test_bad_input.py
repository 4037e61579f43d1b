"""Junk, replays and broken files cost a count or a clear error, and nothing else."""

import socket
import struct
from dataclasses import replace

from greenpool_watchdog import codec

from greenpool.lab.servers.host import free_port, wait_until
from tests.system.watchdog.members import KEY, LocalClient, leader_of, start_all
from tests.unit.watchdog.test_bad_input import SETTINGS, STATUS


def send_datagram(daemon, frame):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.sendto(frame, ("127.0.0.1", daemon.port))


def test_junk_is_counted_by_its_cause_and_disturbs_nothing(members):
    daemons = start_all(members(2, wd_heartbeat_deadtime=60))
    leader_of(*daemons)
    target, term = daemons[0], daemons[0].info()["Term"]
    good = codec.seal(codec.Packet(STATUS, SETTINGS), KEY.encode())
    junk = {
        "not a greenpool watchdog's message": b"GET / HTTP/1.0\r\n\r\n",
        "another version of the protocol": good[:4] + b"\x02" + good[5:],
        "not signed with this member's wd_authkey": codec.seal(codec.Packet(STATUS, SETTINGS), b"wrong"),
        "malformed": codec.sign(b"[" * 5000, KEY.encode()),
        "the member numbers do not fit": codec.seal(codec.Packet(replace(STATUS, sender=9), SETTINGS), KEY.encode()),
    }
    for frame in junk.values():
        send_datagram(target, frame)
        with socket.create_connection(("127.0.0.1", target.port)) as stream:
            stream.sendall(struct.pack("!I", len(frame)) + frame)
            assert stream.recv(1) == b""
    with socket.create_connection(("127.0.0.1", target.port)) as stream:
        stream.sendall(b"\xff\xff\xff\xff")
        assert stream.recv(1) == b""
    idlers = [socket.create_connection(("127.0.0.1", target.port)) for _ in range(60)]

    def counts():
        dropped = target.info()["DroppedMessages"]
        return [sum(count for reason, count in dropped.items() if reason.startswith(cause)) for cause in junk]

    wait_until(lambda: counts() == [3, 2, 2, 2, 2])
    assert target.log().count("dropped a message") == len(junk)
    assert leader_of(*daemons) and target.info()["Term"] == term
    for idler in idlers:
        idler.close()


def test_replayed_heartbeats_do_not_keep_a_dead_member_alive(members):
    survivor, victim = daemons = members(2, wd_heartbeat_deadtime=1)
    with socket.socket(type=socket.SOCK_DGRAM) as tap:
        tap.bind(("127.0.0.1", free_port()))
        tap.settimeout(30)
        victim.configure(heartbeat_port0=tap.getsockname()[1])
        leader_of(*start_all(daemons))
        recorded = [tap.recv(65536) for _ in range(15)]
    victim.kill()

    def replay():
        for frame in recorded:
            send_datagram(survivor, frame)
        return survivor.sees(victim)["StateName"]

    wait_until(lambda: replay() == "LOST")
    survivor.kill()
    survivor.start()
    assert replay() == "DEAD"
    wait_until(lambda: survivor.info()["DroppedMessages"].get("too old, or replayed"))


def test_the_local_socket_refuses_bad_requests_by_name(members):
    (only,) = members(1)
    with LocalClient(only.start().socket_path) as client:

        def refusal(kind, **body):
            answer, reply = client.ask(kind, **{"IPCAuthKey": KEY, **body})
            assert answer == b"6"
            return reply["MESSAGE"]

        assert "authentication failed" in refusal(b"3", IPCAuthKey="wrong")
        assert refusal(b"3", NodeID=7) == "there is no watchdog member 7"
        assert refusal(b"3", NodeID="0") == "NodeID must be an integer"
        assert "NodeStatus must be" in refusal(b"2", NodeID=0, NodeStatus=5)
        assert "only when wd_lifecheck_method is external" in refusal(b"2", NodeID=0, NodeStatus=1)
        assert refusal(b"f") == "there is no request of type 'f'"
        assert client.ask(b"3", NodeID=0, IPCAuthKey=KEY)[1]["NodeCount"] == 1
    for broken in (b"3\x7f\0\0\0", b"3\0\0\0\2[]", b"3\0\0\0\2\xff{"):
        with LocalClient(only.socket_path) as client:
            client.sock.sendall(broken)
            assert client.receive()[1]["MESSAGE"].startswith("invalid request")
    leader_of(only)


def test_a_start_that_cannot_work_names_the_cause(members):
    (first,) = members(1)
    (second,) = members(1, wd_port0=first.start().port)
    assert "the watchdog cannot listen on 127.0.0.1" in second.refusal()
    first.stop()
    first.state_file.write_text('{"format": 1, "mem')
    assert "cannot use the watchdog's state file" in first.refusal()
    first.configure(work_dir=first.directory / "absent")
    assert "cannot write the watchdog's state file" in first.refusal()
    assert "the watchdog does not answer on" in first.command("members").stderr
