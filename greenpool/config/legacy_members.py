"""Translates the watchdog's members as Pgpool-II 4.1 and older named them: "myself" and "the others".

Such files have no member ids. Sorting the members by host and port gives every one of them the same numbering.
"""

from dataclasses import dataclass, field

from greenpool.config.errors import Findings
from greenpool.config.legacy import is_old_member_name
from greenpool.config.syntax import Assignment
from greenpool.config.table import split_index

_OLD_DEFAULTS = {"wd_port": "9000", "heartbeat_port": "9694"}


@dataclass
class _OldMember:
    host: Assignment
    port: Assignment | None
    client_port: Assignment | None
    heartbeat_port: Assignment | None = None
    destinations: list[Assignment] = field(default_factory=list)
    devices: list[Assignment] = field(default_factory=list)

    def order(self) -> tuple[str, str]:
        return self.host.value.lower(), (self.port.value if self.port else _OLD_DEFAULTS["wd_port"]).zfill(5)


def translate_members(entries: list[Assignment], findings: Findings) -> tuple[list[Assignment], int | None]:
    """The entries in today's names, and this proxy's id if the file is of the old kind."""
    if not any(is_old_member_name(entry.name) for entry in entries):
        return entries, None
    numbered = any(split_index(entry.name)[0] == "wd_port" and entry.name != "wd_port" for entry in entries)
    old = {e.name: e for e in entries if is_old_member_name(e.name) or (_is_device(e) and not numbered)}
    rest = [entry for entry in entries if entry.name not in old]
    if numbered or "wd_hostname" not in old or not old["wd_hostname"].value:
        why = "hostnameN and wd_portN name the members" if numbered else "wd_hostname is empty, so there are no members"
        for entry in old.values():
            findings.no_effect(entry.place, entry.name, why)
        return rest, None

    client_port = next((entry for entry in reversed(entries) if entry.name == "port"), None)
    myself = _OldMember(old["wd_hostname"], old.get("wd_port"), client_port, old.get("wd_heartbeat_port"))
    others = [
        _OldMember(host, old.get(f"other_wd_port{index}"), old.get(f"other_pgpool_port{index}"))
        for index, host in _series(old, "other_pgpool_hostname")
    ]
    _assign_heartbeats(old, others)
    members = sorted([myself, *others], key=_OldMember.order)
    new_names: dict[str, str] = {}
    for number, member in enumerate(members):
        rest += _entries_of(member, number, new_names)
    for name, entry in old.items():
        if name in new_names:
            findings.warn(entry.place, name, f"is now {new_names[name]}, with the members numbered by host and port")
        else:
            findings.no_effect(entry.place, name, "it belongs to none of the other_pgpool_hostnameN")
    return rest, members.index(myself)


def _is_device(entry: Assignment) -> bool:
    return split_index(entry.name)[0] == "heartbeat_device"


def _series(old: dict[str, Assignment], base: str) -> list[tuple[int, Assignment]]:
    found = {split_index(name)[1] or 0: entry for name, entry in old.items() if split_index(name)[0] == base}
    return [(index, found[index]) for index in sorted(found) if found[index].value]


def _assign_heartbeats(old: dict[str, Assignment], others: list[_OldMember]) -> None:
    """A destination belongs to the member of that name; failing that, to the one in the same position."""
    destinations = _series(old, "heartbeat_destination")
    for position, (index, destination) in enumerate(destinations):
        owners = [member for member in others if member.host.value.lower() == destination.value.lower()]
        if len(owners) != 1:
            owners = others if len(others) == 1 else [others[position]] if len(others) == len(destinations) else []
        for owner in owners:
            owner.destinations.append(destination)
            owner.heartbeat_port = old.get(f"heartbeat_destination_port{index}", owner.heartbeat_port)
            if device := old.get(f"heartbeat_device{index}"):
                owner.devices.append(device)


def _entries_of(member: _OldMember, number: int, new_names: dict[str, str]) -> list[Assignment]:
    def entry(base: str, sources: list[Assignment | None], default: str) -> Assignment:
        given = [source for source in sources if source is not None]
        new_names.update({source.name: f"{base}{number}" for source in given})
        place = given[0].place if given else member.host.place
        return Assignment(f"{base}{number}", ";".join(source.value for source in given) or default, place)

    return [
        entry("hostname", [member.host], ""),
        entry("wd_port", [member.port], _OLD_DEFAULTS["wd_port"]),
        entry("pgpool_port", [member.client_port], "9999"),
        entry("heartbeat_hostname", [*member.destinations], member.host.value),
        entry("heartbeat_port", [member.heartbeat_port], _OLD_DEFAULTS["heartbeat_port"]),
        entry("heartbeat_device", [*member.devices], ""),
    ]
