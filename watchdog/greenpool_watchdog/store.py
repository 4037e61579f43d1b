"""The state file: this member's term, its vote and the cluster view."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from greenpool.errors import UserError
from greenpool_watchdog import shapes
from greenpool_watchdog.core.messages import Durable

FORMAT = 1


class Store:
    def __init__(self, path: Path, member: int) -> None:
        self.path = path
        self.member = member

    def load(self) -> Durable:
        try:
            with self.path.open("rb") as file:
                owner, data = os.fstat(file.fileno()).st_uid, file.read()
        except FileNotFoundError:
            return Durable()
        except OSError as error:
            raise UserError(f"cannot read the watchdog's state file {self.path}: {error.strerror}") from None
        try:
            if os.geteuid() and owner not in (0, os.geteuid()):  # the default folder is /tmp
                raise ValueError("it belongs to another account")
            return self._interpret(shapes.parse(data))
        except ValueError as error:
            raise UserError(
                f"cannot use the watchdog's state file {self.path}: {error}. If the other members are running, "
                "remove the file, and this member will learn the cluster's view from them."
            ) from None

    def _interpret(self, content: object) -> Durable:
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError(f"it is not in format {FORMAT}, the one that this release reads")
        if content.get("member") != self.member:
            raise ValueError(f"it was written by member {content.get('member')}, and this is member {self.member}")
        return shapes.decode(Durable, content.get("state"))

    def save(self, durable: Durable) -> None:
        """On return it would survive a power cut; a crash before that leaves the old file whole."""
        try:
            self._replace(shapes.encode({"format": FORMAT, "member": self.member, "state": durable}) + b"\n")
        except OSError as error:
            raise UserError(
                f"cannot write the watchdog's state file {self.path}: {error.strerror}. "
                "A member that cannot remember its vote must not take part; check work_dir."
            ) from None

    def _replace(self, data: bytes) -> None:
        descriptor, temporary = tempfile.mkstemp(dir=self.path.parent, prefix=f".{self.path.name}.")
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(temporary, self.path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)
        folder = os.open(self.path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
