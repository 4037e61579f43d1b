"""pcp.conf: lines of user:md5-of-password. It is read at each login, so a change needs no reload."""

import hmac
import re
from dataclasses import dataclass
from pathlib import Path

from greenpool.admin.pcp import frames
from greenpool.config.textfile import read_lines
from greenpool.wire.codec import encode

_ENTRY = re.compile(r"([^:]+?)\s*:\s*([0-9a-fA-F]{32})\s*(?:#.*)?")


@dataclass(frozen=True, slots=True)
class PcpUsers:
    entries: tuple[tuple[str, str], ...]  # a user may have several passwords
    problems: tuple[str, ...]

    def accept(self, user: str, response: str, salt: bytes) -> bool:
        expected = (frames.response(stored, user, salt) for name, stored in self.entries if name == user)
        return any(hmac.compare_digest(each.encode(), encode(response)) for each in expected)


def read_logins(path: Path) -> PcpUsers:
    """Raises ConfigError if the file cannot be read. A bad line is skipped, and never quoted: it may be a password."""
    entries, problems = [], []
    for number, line in enumerate(map(str.strip, read_lines(path)), 1):
        if entry := _ENTRY.fullmatch(line) if not line.startswith("#") else None:
            entries.append((entry[1], entry[2].lower()))
        elif line and not line.startswith("#"):
            problems.append(f"{path}:{number}: is not a user name, a colon and the 32 hex digits of an MD5 hash")
    return PcpUsers(tuple(entries), tuple(problems))
