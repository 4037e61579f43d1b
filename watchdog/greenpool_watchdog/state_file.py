"""The state file: this member's term, its vote and the cluster view."""

from dataclasses import replace
from pathlib import Path

from greenpool.config import json_codec
from greenpool.config.state_files import read_state, write_state
from greenpool.errors import UserError
from greenpool_watchdog.core.messages import OPTIONAL_KEYS, PersistentState

FORMAT = 1


def _boot_id() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


class StateFile:
    def __init__(self, path: Path, member: int) -> None:
        self.path = path
        self.member = member
        self._boot = _boot_id()

    def load(self) -> PersistentState:
        try:
            data = read_state(self.path)
        except FileNotFoundError:
            return PersistentState()
        except OSError as error:
            raise UserError(f"cannot read the watchdog's state file {self.path}: {error.strerror}") from None
        try:
            return self._interpret(json_codec.parse(data))
        except ValueError as error:
            raise UserError(
                f"cannot use the watchdog's state file {self.path}: {error}. If the other members are running, "
                "remove the file, and this member will learn the cluster's view from them."
            ) from None

    def _interpret(self, content: object) -> PersistentState:
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError(f"it is not in format {FORMAT}, the one that this release reads")
        if content.get("member") != self.member:
            raise ValueError(f"it was written by member {content.get('member')}, and this is member {self.member}")
        state = json_codec.decode(PersistentState, content.get("state"), OPTIONAL_KEYS)
        # While this host was off, an operator may have told the other to serve alone.
        return state if self._boot and content.get("boot") == self._boot else replace(state, both_votes=False)

    def save(self, state: PersistentState) -> None:
        """On return it would survive a power cut; a crash before that leaves the old file whole."""
        content = {"format": FORMAT, "member": self.member, "boot": self._boot, "state": state}
        try:
            write_state(self.path, json_codec.encode(content) + b"\n")
        except OSError as error:
            raise UserError(
                f"cannot write the watchdog's state file {self.path}: {error.strerror}. "
                "A member that cannot remember its vote must not take part; check work_dir."
            ) from None
