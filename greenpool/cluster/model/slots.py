"""Replication slots, and whether a standby could take them over. No I/O."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

# Ends a synchronized_standby_slots that we wrote. That list can hold no made-up name, and PostgreSQL skips blanks.
_MARK = "   "
_NODE_SLOT = re.compile(r"greenpool_node(\d+)")


@dataclass(frozen=True, slots=True)
class Slot:
    logical: bool = False
    position: int | None = None  # it keeps the WAL from here on; None until it is first used
    confirmed: int = 0  # how far a logical slot's consumer has got
    active: bool = False
    temporary: bool = False
    invalid: bool = False
    holds_rows: bool = False  # it has an xmin, which keeps vacuum back
    failover: bool = False  # PostgreSQL 17 and later can synchronize it to standbys
    synced: bool = False


@dataclass(frozen=True, slots=True)
class Slots:
    """One node's slots, and the settings that concern them."""

    in_recovery: bool
    system_id: str = ""
    by_name: Mapping[str, Slot] = field(default_factory=dict)
    segment: int = 16 << 20  # WAL is kept in files of this size
    own: str = ""  # primary_slot_name
    awaited: str | None = None  # synchronized_standby_slots; None before PostgreSQL 17
    decodes: bool = False  # wal_level = logical
    syncs: bool = False  # sync_replication_slots and hot_standby_feedback are on

    def lasting(self) -> dict[str, Slot]:
        return {name: slot for name, slot in sorted(self.by_name.items()) if not (slot.temporary or slot.invalid)}

    def physical(self) -> dict[str, Slot]:
        return {name: slot for name, slot in self.lasting().items() if not slot.logical}

    def for_failover(self) -> dict[str, Slot]:
        return {name: slot for name, slot in self.lasting().items() if slot.failover}


def slot_for(node: int) -> str:
    """The one that we give a standby which needs a slot on the primary, and has none."""
    return f"greenpool_node{node}"


def made_for(name: str) -> int | None:
    match = _NODE_SLOT.fullmatch(name)
    return int(match[1]) if match else None


def awaiting(names: Iterable[str]) -> str:
    """A value for synchronized_standby_slots."""
    listed = ", ".join(sorted(names))
    return listed and listed + _MARK


def is_our_list(awaited: str | None) -> bool:
    return bool(awaited and awaited.strip() and awaited.endswith(_MARK))


def is_spoilt(copy: Slot, original: Slot) -> bool:
    """Whether a physical copy must be made anew. One with an xmin dates from when its node was the primary."""
    return copy.invalid or copy.holds_rows or (copy.position is None) != (original.position is None)


def at_risk(primary: Slots, standby: Slots, of_nodes: Collection[str]) -> dict[str, str]:
    """The slots whose consumers could not go on at that standby, each with the reason.

    `of_nodes` are the slots through which the nodes themselves stream, which are made again where they are needed.
    """
    reasons = {name: _risk(slot, standby.lasting().get(name), standby) for name, slot in primary.lasting().items()}
    return {name: reason for name, reason in reasons.items() if reason and name not in of_nodes}


def _risk(slot: Slot, copy: Slot | None, standby: Slots) -> str:
    if not slot.logical:
        if copy is None or copy.logical or (copy.position is None and slot.position is not None):
            return "it has no copy there"
        ahead = slot.position is not None and (copy.position or 0) // standby.segment > slot.position // standby.segment
        return "its consumer needs WAL from before its copy was made" if ahead else ""
    if standby.awaited is None:
        return "it is logical, and PostgreSQL can move such a slot only from version 17 on"
    if not slot.failover:
        return "it is logical, and was made without the option failover"
    if not standby.decodes:
        return "it is logical, and that node lacks wal_level = logical"
    return "" if copy and copy.synced else "PostgreSQL has not yet synchronized it; that node's log may say why"


def describe(risks: Mapping[str, str]) -> str:
    return "; ".join(f'"{name}", since {reason}' for name, reason in risks.items())
