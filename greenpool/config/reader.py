"""From the entries of pgpool.conf to Settings, with all that there is to say about them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from greenpool.config import legacy
from greenpool.config.databases import DatabaseEntry
from greenpool.config.errors import ConfigError, Findings, Place, excerpt, nearest
from greenpool.config.kinds import BadValue, Context
from greenpool.config.legacy_members import translate_members
from greenpool.config.param import Index
from greenpool.config.pools import Overrides
from greenpool.config.settings import MAX_NODES, Key, Settings
from greenpool.config.syntax import Assignment, read_entries
from greenpool.config.table import PARAMS, find, split_index
from greenpool.config.textfile import read_lines

MAX_SUGGESTIONS = 200  # each costs a comparison with every name, and a file with more is not a pgpool.conf


class Understood(NamedTuple):
    """A line of pgbouncer.ini that is in force, in that file's own terms."""

    name: str
    value: str
    differs: str = ""


@dataclass
class Reading:
    path: Path
    folder: Path  # where relative names start
    findings: Findings = field(default_factory=Findings)
    written: list[Assignment] = field(default_factory=list)  # as the files have them
    places: dict[Key, Place] = field(default_factory=dict)  # where each value in force was set
    settings: Settings = field(default_factory=Settings)
    # What only pgbouncer.ini holds.
    databases: dict[str, DatabaseEntry] = field(default_factory=dict)
    pools: Overrides = field(default_factory=dict)
    understood: dict[Place, Understood] = field(default_factory=dict)

    def place_of(self, name: str, index: int | None = None) -> Place:
        return self.places.get((name, index), Place(self.path))


def is_name(name: str) -> bool:
    return find(name.lower()) is not None or legacy.is_old_name(name.lower()) or name.lower() == "include"


def read_settings(path: Path) -> Reading:
    """Raises ConfigError only if the file cannot be read at all. A bad value leaves its default and a finding."""
    reading = Reading(path, path.parent)
    findings = reading.findings
    reading.written = read_entries(path, is_name, findings)
    entries = [_fold_case(entry, findings) for entry in reading.written]
    entries = legacy.translate_mode(legacy.rename(entries, findings), findings)
    entries, node_id = translate_members(entries, findings)
    settle(reading, entries, {}, node_id)
    return reading


def settle(reading: Reading, entries: list[Assignment], values: dict[Key, Any], node_id: int | None = None) -> None:
    """Makes the reading's settings from the entries, on top of `values`."""
    path = reading.path
    for entry in entries:
        _apply(entry, values, reading)
    _note_limitations(values, reading)
    optional = values.get(("wd_arbiter", None)) == "etcd" and not (path.parent / "pgpool_node_id").exists()
    if node_id is None and values.get(("use_watchdog", None)) and not optional:
        node_id = _read_node_id(reading)
    reading.settings = Settings(values, path.parent, node_id)


def suggest(name: str) -> str:
    """Names the parameter that is spelled most like `name`, if any comes close."""
    base, index = split_index(name.lower()[:80])
    names = [*PARAMS, *legacy.RENAMED, *legacy.MODE_NAMES, "include"]
    if near := nearest(base, names, cutoff=0.7):
        indexed = PARAMS[near].index if near in PARAMS else Index.NEVER
        if indexed is Index.REQUIRED or (indexed is Index.OPTIONAL and index is not None):
            return f"{near}{index or 0}"
        return legacy.RENAMED.get(near, near)
    return ""


def _fold_case(entry: Assignment, findings: Findings) -> Assignment:
    """Ignoring `SSL = on`, as Pgpool-II does, would leave a safeguard off."""
    if entry.name.islower() or entry.name in legacy.RENAMED or not is_name(entry.name):
        return entry
    findings.warn(entry.place, entry.name, f"read as {entry.name.lower()}; Pgpool-II ignores names with capitals")
    return replace(entry, name=entry.name.lower())


def _apply(entry: Assignment, values: dict[Key, Any], reading: Reading) -> None:
    findings, place, name = reading.findings, entry.place, entry.name
    param, index = find(name) or (None, None)
    if param is None:
        near = suggest(name) if len(findings) < MAX_SUGGESTIONS else ""
        findings.warn(place, name, "unknown parameter, ignored" + (f"; did you mean {near}?" if near else ""))
        return
    limit = 2 * MAX_NODES if name.startswith("heartbeat_") else MAX_NODES
    if (index is None and param.index is Index.REQUIRED) or (index or 0) >= limit:
        findings.error(place, name, f"the name must end in a number from 0 to {limit - 1}, as in {param.name}0")
        return
    try:
        context = Context(reading.folder, lambda text: findings.warn(place, name, text))
        values[param.name, index] = param.kind.parse(entry.value, context)
        reading.places[param.name, index] = place
    except BadValue as problem:
        findings.error(place, name, str(problem))


def _note_limitations(values: dict[Key, Any], reading: Reading) -> None:
    for (name, index), value in values.items():
        param, place = PARAMS[name], reading.place_of(name, index)
        spelled = name if index is None else f"{name}{index}"
        if param.refused and value:
            reading.findings.error(place, spelled, f"cannot be turned on: {param.refused}")
        elif param.inert:
            reading.findings.no_effect(place, spelled, param.inert)


def _read_node_id(reading: Reading) -> int | None:
    path = reading.path.parent / "pgpool_node_id"
    try:
        text = next((line.strip() for line in read_lines(path) if line.strip()), "")
    except ConfigError as error:
        reading.findings.error(reading.place_of("use_watchdog"), "use_watchdog", f"needs this member's number: {error}")
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        reading.findings.error(Place(path, 1), "", f"{excerpt(text)} is not a member's number, such as 0")
        return None
    return int(text)
