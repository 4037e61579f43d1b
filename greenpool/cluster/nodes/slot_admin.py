"""Reading and changing a node's replication slots, and the settings that concern them."""

import time

from greenpool.cluster.model import conninfo
from greenpool.cluster.model.conninfo import READ_ONLY_MARK
from greenpool.cluster.model.observation import NodeError
from greenpool.cluster.model.slots import Slot, Slots
from greenpool.cluster.nodes import queries
from greenpool.cluster.nodes.connections import NodeLink
from greenpool.cluster.nodes.node_admin import NodeAdmin, wait_for

_SYNC_SETTINGS = ("hot_standby_feedback", "sync_replication_slots")
_ON = READ_ONLY_MARK  # spelt so that it can be told from an operator's

# Any role may ask this. The columns that are read through JSON are not in all versions.
_READ = """
SELECT pg_is_in_recovery(), (pg_control_system()).system_identifier, (pg_control_init()).bytes_per_wal_segment,
    current_setting('primary_slot_name'), current_setting('synchronized_standby_slots', true),
    current_setting('wal_level') = 'logical',
    current_setting('sync_replication_slots', true) = 'on' AND current_setting('hot_standby_feedback') = 'on',
    slot_name, restart_lsn - '0/0', confirmed_flush_lsn - '0/0', slot_type = 'logical', active, temporary,
    wal_status = 'lost' OR later ->> 'invalidation_reason' IS NOT NULL OR (later ->> 'conflicting')::boolean,
    slot.xmin IS NOT NULL OR catalog_xmin IS NOT NULL, (later ->> 'failover')::boolean, (later ->> 'synced')::boolean
FROM (SELECT) AS always LEFT JOIN (pg_replication_slots AS slot CROSS JOIN to_jsonb(slot) AS later) ON true"""
# Each change is for a primary or for a standby, and does nothing to a node whose role has changed meanwhile.
_CREATE = """
SELECT pg_create_physical_replication_slot($1, $3::boolean)
WHERE pg_is_in_recovery() = $2::boolean AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)"""
_IDLE_SLOT = "FROM pg_replication_slots WHERE slot_name = $1 AND NOT active"
_DROP = f"SELECT pg_drop_replication_slot(slot_name) {_IDLE_SLOT} AND pg_is_in_recovery() = $2::boolean"
_TARGET = "least($2::pg_lsn, pg_last_wal_replay_lsn())"
_ADVANCE = f"""
SELECT pg_replication_slot_advance(slot_name, {_TARGET})
{_IDLE_SLOT} AND pg_is_in_recovery() AND slot_type = 'physical' AND restart_lsn < {_TARGET}"""
_END_CONSUMERS = """
SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots AS slot
WHERE active AND NOT temporary AND (slot_type = 'physical' OR (to_jsonb(slot) ->> 'failover')::boolean)"""
_MARKED = "SELECT FROM pg_file_settings WHERE name = $1 AND setting = $2"


def read(link: NodeLink) -> Slots:
    rows = queries.try_to_ask(link, lambda link: link.query(_READ))
    if isinstance(rows, NodeError):
        raise rows
    by_name = {}
    for name, position, confirmed, *flags in (row[7:] for row in rows):
        if name is not None:
            logical, *others = (flag == "t" for flag in flags)
            by_name[name] = Slot(logical, None if position is None else int(position), int(confirmed or 0), *others)
    standby, system, segment, own, awaited, decodes, syncs = rows[0][:7]
    return Slots(
        standby == "t", system or "", by_name, int(segment or 1), own or "", awaited, decodes == "t", syncs == "t"
    )


def create(link: NodeLink, name: str, on_standby: bool, reserve: bool) -> None:
    link.query(_CREATE, name, int(on_standby), int(reserve))


def drop(link: NodeLink, name: str, on_standby: bool) -> None:
    link.query(_DROP, name, int(on_standby))


def advance(link: NodeLink, name: str, position: int) -> None:
    link.query(_ADVANCE, name, f"{position >> 32:X}/{position & 0xFFFFFFFF:X}")


def end_consumers(link: NodeLink) -> None:
    link.query(_END_CONSUMERS)


def reload(link: NodeLink) -> None:
    link.query("SELECT pg_reload_conf()")


def set_awaited(link: NodeLink, text: str) -> None:
    value = f"E{conninfo.literal(text)}" if text else "DEFAULT"
    link.query(f"ALTER SYSTEM SET synchronized_standby_slots = {value}")
    reload(link)


def start_sync(admin: NodeAdmin, node: int, slot: str, database: str) -> bool:
    """Returns whether anything had to be changed. The worker is turned on last, since it logs whatever it lacks."""
    link = admin.links[node]
    changed = admin.name_database(node, database)
    for name, value in (("primary_slot_name", slot), *((name, "on") for name in _SYNC_SETTINGS)):
        if link.query("SELECT current_setting($1)", name)[0][0] != value:
            link.query(f"ALTER SYSTEM SET {name} = E{conninfo.literal(_ON if name in _SYNC_SETTINGS else value)}")
            changed = True
    if changed:
        reload(link)
        wait_for(lambda: read(link).own == slot, time.monotonic() + 1)
    return changed


def stop_sync(link: NodeLink, slot: str) -> None:
    """An operator's own settings are left alone."""
    for name, value in (*((name, _ON) for name in _SYNC_SETTINGS), ("primary_slot_name", slot)):
        if link.query(_MARKED, name, value):
            link.query(f"ALTER SYSTEM RESET {name}")
    reload(link)
