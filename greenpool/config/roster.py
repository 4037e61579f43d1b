"""The nodes that Patroni lists, which take the place of those that pgpool.conf declares."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from greenpool.config import json_codec
from greenpool.config.settings import MAX_NODES, Backend, Settings
from greenpool.config.state_files import read_state

FORMAT = 1


@dataclass(frozen=True, slots=True)
class RosterEntry:
    id: int
    name: str  # Patroni's, which is also the standby's application_name
    host: str
    port: int
    balanced: bool = True  # False under the tag noloadbalance
    api_url: str = ""


Roster = tuple[RosterEntry, ...]


@dataclass(frozen=True, slots=True)
class _Stored:
    members: Roster


def roster_to_json(roster: Roster) -> dict[str, Any]:
    return json_codec.to_object(_Stored(roster), FORMAT)


def roster_from_json(data: Any) -> Roster:
    """Raises ValueError."""
    try:
        roster = json_codec.from_object(_Stored, data, FORMAT).members
    except ValueError as error:
        raise ValueError(f"the list of Patroni's members cannot be used: {error}") from None
    if not all(entry.id < MAX_NODES for entry in roster):
        raise ValueError("the list of Patroni's members has a number that no node can have")
    return roster


def roster_path(settings: Settings) -> Path:
    return Path(settings.work_dir, f"greenpool_patroni.{settings.port}")


def stored_roster(settings: Settings) -> Roster:
    """What the last run knew, so that a start does not depend on Patroni."""
    try:
        stored = json.loads(read_state(roster_path(settings)))
        return roster_from_json(stored) if set(stored["urls"]) & set(settings.patroni_urls) else ()
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return ()


def declared(settings: Settings) -> dict[int, Backend]:
    """The nodes as pgpool.conf has them, whatever roster is in force."""
    return settings.replace(backend_port0=settings.for_node("backend_port", 0)).backends
