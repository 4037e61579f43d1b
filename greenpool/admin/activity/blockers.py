"""Joins what the workers and the nodes have said into entries that name their blockers. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from greenpool.admin.activity.entry import Entry
from greenpool.auth.client import Row
from greenpool.ipc.reports import ActivityReport, Limit, address_text

Place = tuple[str, int]  # a cluster and a node

_HOLDERS_NAMED = 5
_PREPARED = 0  # what pg_blocking_pids gives for a prepared transaction
_LOCKS = {
    "tuple": "a row lock",
    "transactionid": "a row lock",
    "virtualxid": "another transaction to end",
    "advisory": "an advisory lock",
    "relation": "a table lock ({mode})",
}


@dataclass(frozen=True, slots=True)
class ServerProcess:
    entry: Entry
    blockers: tuple[int, ...]
    query: str = field(repr=False)  # it may hold a password

    def as_outsider(self) -> Entry:
        from greenpool.sql.statement_text import without_literals  # the control process seldom needs the parser

        # Whether a string ends at such a quote hangs on that session's standard_conforming_strings.
        certain = self.query.partition("\\'")[0]
        return replace(self.entry, statement=without_literals(certain) if certain else None)


def read_backends(place: Place, rows: Iterable[Row]) -> dict[int, ServerProcess]:
    """The rows are those of sql/locks.py. The server hides some columns from a role outside pg_read_all_stats."""
    backends = {}
    for pid, lock, mode, blockers, waited, user, database, application, host, port, *rest in rows:
        state, kind, event, state_seconds, transaction_seconds, query = rest
        entry = _outsider(place, int(pid or 0))
        entry.user = entry.role = user
        entry.database = entry.dbname = database
        entry.application = application or (None if kind == "client backend" else kind)
        entry.address = address_text(host or "", int(port)) if port else None
        entry.state = state
        entry.state_seconds, entry.transaction_seconds = _seconds(state_seconds), _seconds(transaction_seconds)
        if lock:
            waits_for = _LOCKS.get(lock, "a lock on an object ({mode})").format(mode=mode)
            entry.wait, entry.waits_for, entry.wait_seconds = "lock", waits_for, _seconds(waited)
        elif event == "SyncRep":
            entry.wait, entry.waits_for = "other", "a synchronous standby"
        pids = tuple(dict.fromkeys(map(int, blockers.split(",")))) if blockers else ()
        backends[int(pid or 0)] = ServerProcess(entry, pids, query if state and query else "")
    return backends


def _seconds(text: str | None) -> float | None:
    return None if text is None else max(float(text), 0.0)


def _outsider(place: Place, pid: int) -> Entry:
    cluster, node = place
    if pid == _PREPARED:
        return Entry(f"a prepared transaction on node {node}", cluster, ours=False, node=node, state="prepared")
    return Entry(f"pid {pid} on node {node}", cluster, ours=False, node=node, backend_pid=pid)


def join(
    before: Sequence[ActivityReport],
    nodes: Mapping[Place, Mapping[int, ServerProcess]],
    after: Sequence[ActivityReport],
) -> list[Entry]:
    """The nodes were asked between two reports. A backend counts as a client's only if it was in both."""
    entries = {report.id: _entry(report) for report in after}
    _name_holders(after, entries)
    earlier = {(report.id, report.node, report.backend_pid) for report in before}
    steady = [entries[each.id] for each in after if (each.id, each.node, each.backend_pid) in earlier]
    found = list(entries.values())
    for place, backends in nodes.items():
        ours = {each.backend_pid: each for each in steady if (each.cluster, each.node) == place and each.backend_pid}
        found += _name_lock_holders(place, backends, ours)
    return sorted(found, key=lambda entry: (-(entry.transaction_seconds or 0.0), entry.id))


def _entry(report: ActivityReport) -> Entry:
    return Entry(
        *(str(report.id), report.cluster, True, report.user, report.database, report.role, report.dbname),
        *(report.application, report.address, report.state, report.state_seconds, report.transaction_seconds),
        *(report.node, report.backend_pid, report.pin or None, report.wait or None, report.waits_for or None),
        wait_seconds=report.wait_seconds if report.wait else None,
        service_class=report.service_class or None,
        statement_id=report.statement_id or None,
        statement=report.statement or None,
    )


def _name_holders(reports: Sequence[ActivityReport], entries: Mapping[int, Entry]) -> None:
    """A client that waits for a pool is blocked by those that have held its connections longest."""
    holders: defaultdict[Limit, list[int]] = defaultdict(list)
    for report in sorted((each for each in reports if each.holds), key=lambda each: -each.held_seconds):
        for limit in report.holds:
            holders[limit].append(report.id)
    for report in reports:
        if report.awaits is not None:
            others = [str(holder) for holder in holders[report.awaits][: _HOLDERS_NAMED + 1] if holder != report.id]
            entries[report.id].blocked_by = others[:_HOLDERS_NAMED]


def _name_lock_holders(place: Place, backends: Mapping[int, ServerProcess], ours: Mapping[int, Entry]) -> list[Entry]:
    """Returns the other backends that the chains of blockers lead through."""
    known = dict(ours)
    pending = [pid for pid, entry in ours.items() if entry.state == "active"]
    while pending:
        pid = pending.pop()
        if (backend := backends.get(pid)) is None or not backend.entry.wait:
            continue
        entry, seen = known[pid], backend.entry
        entry.wait, entry.waits_for = seen.wait, seen.waits_for
        entry.wait_seconds = entry.state_seconds if seen.wait_seconds is None else seen.wait_seconds
        for blocker in backend.blockers:
            if blocker not in known:
                known[blocker] = backends[blocker].as_outsider() if blocker in backends else _outsider(place, blocker)
                pending.append(blocker)
            entry.blocked_by.append(known[blocker].id)
    return [entry for entry in known.values() if not entry.ours]
