"""The two files in work_dir that outlive a restart: Pgpool's pgpool_status, and the cluster state."""

import json
import logging
import struct
from pathlib import Path

from greenpool.cluster.model import safety
from greenpool.cluster.model.cluster_state import ClusterState
from greenpool.config import ConfigError, Settings
from greenpool.config.state_files import read_state, write_state
from greenpool.config.textfile import split_lines

log = logging.getLogger(__name__)

_BINARY_WORDS = ("unused", "waiting", "up", "down")  # Pgpool before 3.4 wrote an array of these numbers


def parse_status(data: bytes, path: Path) -> set[int]:
    """The nodes that a pgpool_status lists as down. Raises ConfigError if it is not such a file."""
    if data and len(data) % 4 == 0 and all(number < 4 for (number,) in struct.iter_unpack("=I", data)):
        words = [_BINARY_WORDS[number] for (number,) in struct.iter_unpack("=I", data)]
    else:
        words = []
        for number, line in enumerate(split_lines(data, path), 1):
            word = line.strip().lower()
            if word.startswith(_BINARY_WORDS):
                words.append(word)
            elif word and not word.startswith("#"):
                raise ConfigError(f'{path}:{number}: "{line[:40]}" is not one of up, down, unused')
    return {node for node, word in enumerate(words) if word.startswith("down")}


def write_atomically(path: Path, text: str) -> None:
    """After a crash at any point, the file has either its old content or the new."""
    write_state(path, text.encode("ascii"), 0o644)


class StateFiles:
    """Trouble with these files is logged and never stops the service: every node is still checked before it serves."""

    def __init__(self, settings: Settings) -> None:
        self.status_path = Path(settings.work_dir, "pgpool_status")
        self.state_path = Path(settings.work_dir, f"greenpool_cluster.{settings.port}.json")  # work_dir may be shared
        self._written: dict[Path, str] = {}
        self._attached: frozenset[int] | None = None  # by the state that was saved last

    def read_down(self) -> set[int] | None:
        """None if there is no pgpool_status to go by."""
        try:
            data = _read(self.status_path)
            return None if data is None else parse_status(data, self.status_path)
        except ConfigError as error:
            log.warning("%s; the file is ignored, and every node is checked afresh", error)
            return None

    def read_cluster_state(self, settings: Settings) -> ClusterState | None:
        """The saved state, less what it says of nodes whose numbers have since been given to other servers."""
        data = _read(self.state_path)
        if data is None:
            return None
        try:
            stored = json.loads(data)
            state = ClusterState.from_json(stored)
            same = [node for node, place in _places(settings).items() if stored["nodes"].get(str(node)) == place]
        except (ValueError, KeyError, AttributeError, RecursionError) as error:
            log.warning("%s cannot be used: %s; the nodes are checked afresh", self.state_path, error)
            return None
        if stored.get("shared") and not settings.use_watchdog:  # the other members may have gone on without this one
            state = safety.outdated(state)
        return state.only(same) if same else None

    def save(self, state: ClusterState, settings: Settings) -> None:
        """Wherever a power cut falls, pgpool_status lists no node as down that the state has attached.

        The next start would take that for an operator's edit, and the node would not return by itself.
        """
        if self._attached is not None and state.attached - self._attached:
            self._save_status(state.attached | self._attached, settings)
        stored = {**state.to_json(), "nodes": _places(settings), "shared": settings.use_watchdog}
        self._write(self.state_path, json.dumps(stored, indent=2) + "\n")
        self._save_status(state.attached, settings)
        self._attached = state.attached

    def _save_status(self, attached: frozenset[int], settings: Settings) -> None:
        if attached:  # as Pgpool does: after a total outage, the last node to have served is the one to try
            words = (_word(node, attached, settings) for node in range(max(settings.backends, default=-1) + 1))
            self._write(self.status_path, "".join(f"{word}\n" for word in words))

    def _write(self, path: Path, text: str) -> None:
        if self._written.get(path) == text and path.exists():
            return
        try:
            write_atomically(path, text)
            self._written[path] = text
        except OSError as error:
            hint = "Node states will not outlive a restart. Set work_dir to a folder that greenpool may write to."
            log.warning("could not write %s: %s", path, error.strerror, extra={"hint": hint})


class NoStateFiles(StateFiles):
    """For a cluster whose state is found out anew at each start."""

    def read_down(self) -> None:
        return None

    def read_cluster_state(self, settings: Settings) -> None:
        return None

    def save(self, state: ClusterState, settings: Settings) -> None:
        return


def _read(path: Path) -> bytes | None:
    try:
        return read_state(path)
    except FileNotFoundError:
        return None
    except OSError as error:
        log.warning("could not read %s: %s", path, error.strerror)
        return None


def _places(settings: Settings) -> dict[int, str]:
    return {node: f"{backend.host}:{backend.port}" for node, backend in settings.backends.items()}


def _word(node: int, attached: frozenset[int], settings: Settings) -> str:
    if node not in settings.backends:
        return "unused"
    return "up" if node in attached else "down"
