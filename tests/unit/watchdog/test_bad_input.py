import json
import random
from dataclasses import replace

import pytest
from greenpool_watchdog import codec
from greenpool_watchdog.core.machine import Machine
from greenpool_watchdog.core.messages import PersistentState, View
from greenpool_watchdog.core.rules import MemberRules
from greenpool_watchdog.state_file import StateFile

from greenpool.errors import UserError
from tests.support.marks import SEED
from tests.unit.watchdog.simulation import TIMING

SETTINGS = codec.SenderSettings("Linux test", {}, {})
STATUS = Machine(MemberRules(1, (0, 1), TIMING), PersistentState(), 7, 0.0, 0.0).step(0.0).send[0]
FORMAT_1 = """{"format": 1, "member": 2, "state": {"term": 5, "backed": 0, "promise": 4.5,
    "view": {"term": 4, "epoch": 9, "author": 0, "record": "{}"}}}"""


def test_no_damage_to_a_signed_message_gets_past_the_decoder():
    chance, whole = random.Random(SEED), json.loads(codec.seal(codec.Packet(STATUS, SETTINGS), b"")[37:])
    values = [None, True, -1, 2**70, 1.5, float("nan"), "x", [], [[]], [1, 2], {}]
    refused = 0
    for _ in range(1500):
        damaged = part = json.loads(json.dumps(whole))
        while isinstance(part[key := chance.choice(list(part))], dict) and part[key] and chance.random() < 0.9:
            part = part[key]
        part[key] = chance.choice(values)
        try:
            packet = codec.unseal(codec.sign(json.dumps(damaged).encode(), b""), b"")
        except codec.InvalidMessage:
            refused += 1
            continue
        machine = Machine(MemberRules(0, (0, 1), TIMING), PersistentState(), 8, 0.0, 0.0)
        machine.receive(replace(packet.envelope, echo_run=8), 1.5)
        machine.step(1.5)
    assert 1000 < refused < 1500


def test_a_state_file_of_format_1_is_read_and_no_other(tmp_path):
    (path := tmp_path / "state").write_text(FORMAT_1)
    stored = StateFile(path, 2).load()
    assert stored == PersistentState(5, 0, View(4, 9, 0, "{}"), 4.5)
    StateFile(path, 2).save(stored)
    assert json.loads(path.read_text())["format"] == 1 and StateFile(path, 2).load() == stored
    with pytest.raises(UserError, match="written by member 2, and this is member 1"):
        StateFile(path, 1).load()
    path.write_text(FORMAT_1.replace('"format": 1', '"format": 2'))
    with pytest.raises(UserError, match="not in format 1"):
        StateFile(path, 2).load()
