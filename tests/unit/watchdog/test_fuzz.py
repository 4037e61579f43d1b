"""Damaged messages between members, with a wrong signature and with a right one; and on the local socket."""

import json
import socket
from contextlib import suppress

import pytest
from greenpool_watchdog import codec, ipc

from greenpool.config import json_codec
from tests.support.mutation import FUZZ_SCALE, mutate, seeded
from tests.unit.watchdog.simulation import World

KEY = b"the members' key"
SETTINGS = codec.SenderSettings("Linux a", {"wd_heartbeat_deadtime": "3"}, {})
ODD_VALUES = [None, True, -1, 0, 1, 2, 99, 2**63 - 1, 2**63, 0.0, -1.5, 1e308, "", "leader", "\ud800", [], [7], {}]
ODD_VALUES += [[[1, 2]], [[1]], [[[]]], float("nan")]


class Damaging(World):
    """Passes each message through `damage` on its way."""

    def __init__(self, seed, damage):
        super().__init__(seed)
        self.checks, self.damage = set(), damage  # a member with the key may lie, so nothing is promised but no crash

    def send(self, envelope):
        if damaged := self.damage(envelope):
            super().send(damaged)


def with_an_odd_value(rng, tree):
    if not (isinstance(tree, dict) and tree) or rng.random() < 0.05:
        return rng.choice(ODD_VALUES)
    name = rng.choice(list(tree))
    name = "status" if tree.get("status") and rng.random() < 0.6 else name
    return {**tree, name: with_an_odd_value(rng, tree[name])}


def test_no_damaged_frame_passes_for_signed():
    rng, seen = seeded(), []
    Damaging(1, lambda envelope: seen.append(envelope) or envelope).start().run(3)
    for _ in range(3000 * FUZZ_SCALE):
        frame = codec.seal(packet := codec.Packet(rng.choice(seen), SETTINGS), KEY)
        if (damaged := mutate(rng, frame)) == frame:
            assert codec.unseal(damaged, KEY) == packet
        else:
            with pytest.raises(codec.InvalidMessage):
                codec.unseal(damaged, KEY)


def test_signed_nonsense_is_junk_or_leaves_the_members_running():
    rng, taken = seeded(), []

    def damage(envelope):
        if rng.random() < 0.6:
            return envelope
        body = json_codec.encode(codec.Packet(envelope, SETTINGS))
        if rng.random() < 0.3:
            body = mutate(rng, body, [b"[" * 5000, b"1e999", b"9" * 5000, b"NaN"])
        else:
            body = json.dumps(with_an_odd_value(rng, json.loads(body))).encode()
        with suppress(codec.InvalidMessage):
            read = codec.unseal(codec.sign(body, KEY), KEY).envelope
            # The packet filter checks the members' numbers, and only the control process reads the record.
            if (read.sender, read.recipient) == (envelope.sender, envelope.recipient) and not (
                read.status and envelope.status and read.status.view.record != envelope.status.view.record
            ):
                taken.append(read)
                return read
        return None

    for _ in range(12 * FUZZ_SCALE):
        Damaging(rng.random(), damage).start().run(15)
    assert len(taken) > 50


def test_a_damaged_local_request_is_an_object_or_an_error():
    rng, read = seeded(), 0
    clean = ipc.message(ipc.NODE_STATUS, {"NodeID": 1, "NodeStatus": 2, "Message": "gone", "IPCAuthKey": "key"})
    for _ in range(1000 * FUZZ_SCALE):
        sender, receiver = socket.socketpair()
        with sender, receiver, suppress(ValueError, ConnectionError):
            sender.sendall(mutate(rng, clean, [b"[", b"\\u", b"1e999"]))
            sender.shutdown(socket.SHUT_WR)
            assert isinstance(ipc.read_message(receiver)[1], dict)
            read += 1
    assert read > 5
