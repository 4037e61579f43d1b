"""Which replication slots a standby could take over."""

import pytest

from greenpool.cluster.model import slots
from greenpool.cluster.model.slots import Slot, Slots

FEED = Slot(logical=True, position=100, failover=True)
RECENT = {"awaited": "", "decodes": True}


@pytest.mark.parametrize(
    ("slot", "copy", "standby", "reason"),
    [
        (Slot(position=150), Slot(position=199), {}, ""),
        (Slot(position=150), Slot(position=200), {}, "from before its copy"),
        (Slot(position=150), Slot(position=100, invalid=True), {}, "no copy"),
        (Slot(position=150), Slot(), {}, "no copy"),
        (Slot(), Slot(), {}, ""),
        (Slot(temporary=True), None, {}, ""),
        (Slot(invalid=True), None, {}, ""),
        (Slot(logical=True), None, {}, "version 17"),
        (Slot(logical=True), None, RECENT, "option failover"),
        (FEED, None, {"awaited": ""}, "wal_level"),
        (FEED, Slot(logical=True, synced=True, temporary=True), RECENT, "not yet"),
        (FEED, FEED, RECENT, "not yet"),
        (FEED, Slot(logical=True, synced=True), RECENT, ""),
    ],
)
def test_a_slot_is_at_risk_unless_its_consumer_could_go_on(slot, copy, standby, reason):
    nodes = Slots(False, by_name={"s": slot}), Slots(True, by_name={"s": copy} if copy else {}, segment=100, **standby)
    found = slots.at_risk(*nodes, of_nodes=()).get("s", "")
    assert reason in found and bool(reason) == bool(found)
    assert not slots.at_risk(*nodes, of_nodes={"s"})


def test_our_list_of_awaited_slots_is_told_from_an_operators():
    assert slots.is_our_list(slots.awaiting(["b", "a"]))
    assert not any(map(slots.is_our_list, [None, "", "a, b", slots.awaiting([])]))
