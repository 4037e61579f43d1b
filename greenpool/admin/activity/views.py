"""The activity as SHOW ACTIVITY and the status page give it, each within what the reader may see."""

import time
from collections import Counter
from typing import Any

from greenpool.admin.activity.entry import Activity, Entry
from greenpool.admin.tables.cells import FLOAT8, INT4, TEXT, NullableRow, nullable_row
from greenpool.session.console import Viewer

FORMAT = 1
LISTED = 200
HIDDEN = "<insufficient privilege>"  # as in pg_stat_activity
COLUMNS = {
    **dict.fromkeys(("id", "user", "database", "application", "address", "state"), TEXT),
    "state_seconds": FLOAT8,
    "transaction_seconds": FLOAT8,
    "cluster": TEXT,
    "node": INT4,
    "backend_pid": INT4,
    "pin": TEXT,
    "wait": TEXT,
    "waits_for": TEXT,
    "wait_seconds": FLOAT8,
    "blocked_by": TEXT,
    "class": TEXT,
    "statement_id": TEXT,
    "statement": TEXT,
}


def rows(activity: Activity, viewer: Viewer) -> list[NullableRow]:
    entries = [
        each if viewer.sees_all_of(each) else _public(each) for each in activity.entries if viewer.knows_of(each)
    ]
    entries.sort(key=lambda entry: (-(entry.transaction_seconds or 0.0), entry.id))  # the order tells nothing hidden
    listed = {entry.id for entry in entries}
    found = []
    for entry in entries:
        blockers = ", ".join(blocker for blocker in entry.blocked_by if blocker in listed)
        found.append(nullable_row(*(_values(entry) | {"blocked_by": blockers or None}).values()))
    return found


def _public(entry: Entry) -> Entry:
    """What PostgreSQL tells every role of another's session, in pg_stat_activity and pg_locks."""
    public = Entry(entry.id, entry.cluster, entry.ours, entry.role, entry.dbname, application=entry.application)
    public.node, public.backend_pid, public.statement = entry.node, entry.backend_pid, HIDDEN
    if entry.wait == "lock":
        public.wait, public.waits_for, public.blocked_by = entry.wait, entry.waits_for, entry.blocked_by
    return public


def _values(entry: Entry) -> dict[str, Any]:
    return {name: _shown(getattr(entry, "service_class" if name == "class" else name)) for name in COLUMNS}


def _shown(value: object) -> object:
    if isinstance(value, str):  # one name that is not UTF-8 would make a driver refuse the whole report
        return value.encode(errors="replace").decode()
    return round(value, 3) if isinstance(value, float) else value


def describe(activity: Activity, with_text: bool) -> dict[str, Any]:
    """The clients that are busy or block another. If there are too many, the blockers and the longest waits stay."""
    blockers = {blocker for entry in activity.entries for blocker in entry.blocked_by}
    busy = [entry for entry in activity.entries if entry.state != "idle" or entry.id in blockers]
    busy.sort(key=lambda each: (bool(each.wait) or each.id not in blockers, each.id not in blockers, -_stuck_for(each)))
    return {
        "format": FORMAT,
        "time": time.time(),
        "problems": activity.problems,
        "counts": Counter(_counted_as(entry) for entry in busy if entry.ours and entry.state != "idle"),
        "omitted": max(len(busy) - LISTED, 0),
        "clients": [
            _values(entry) | {"ours": entry.ours} | ({} if with_text else {"statement_id": None, "statement": None})
            for entry in busy[:LISTED]
        ],
    }


def _stuck_for(entry: Entry) -> float:
    return entry.wait_seconds or entry.state_seconds or 0.0


def _counted_as(entry: Entry) -> str:
    return "locked" if entry.wait == "lock" else (entry.state or "").removesuffix(" (aborted)")
