"""Whether the primary shows all that a standby has shown. No I/O: session/read_index_client.py asks the servers.

The primary sends a commit's WAL first, and makes the commit visible afterwards: at once, or when its synchronous
standbys have answered. In between, a standby can show a commit that the primary does not. Such a transaction is open
on the primary and committed on the standby, which is how it is found.
"""

from collections.abc import Iterable
from typing import NamedTuple


class OpenTransactions(NamedTuple):
    """Those that have written, in one snapshot of the primary."""

    asked: int = 0  # when the snapshot was asked for
    listed: tuple[int, ...] = ()  # those below xmax
    xmax: int = 0  # none from here on has ended
    next_xid: int = 0  # nor has any from here on begun

    @classmethod
    def parse(cls, asked: int, snapshot: bytes, beyond_xmax: int) -> "OpenTransactions":
        _, xmax, listed = snapshot.split(b":")
        return cls(asked, tuple(map(int, listed.split(b","))) if listed else (), int(xmax), int(xmax) + beyond_xmax)

    @property
    def exist(self) -> bool:
        return bool(self.listed) or self.next_xid > self.xmax

    def among(self, xids: Iterable[int]) -> list[int]:
        return [xid for xid in xids if xid >= self.xmax or xid in self.listed]


class VisibilityCheck:
    """Of one standby."""

    def __init__(self) -> None:
        self.visible = 0  # the primary shows all that the standby showed before this time
        self.awaited: list[int] = []  # committed on the standby, and still open on the primary
        self.awaited_since = 0  # the time that `visible` reaches when those have ended

    def note_primary(self, latest: OpenTransactions) -> None:
        if not latest.exist:
            self.assume(latest.asked)
        elif self.awaited:
            self.awaited = latest.among(self.awaited)
            if not self.awaited:
                self.assume(self.awaited_since)

    def note_standby(self, asked_about: OpenTransactions, committed: Iterable[int], latest: OpenTransactions) -> None:
        """`committed` are those of `asked_about` that have committed on the standby."""
        if asked_about.asked <= self.visible:
            return
        if not (unseen := latest.among(committed)):
            self.assume(asked_about.asked)
        elif not self.awaited:  # or a steady flow of commits could keep the check from ever ending
            self.awaited, self.awaited_since = unseen, asked_about.asked

    def assume(self, time: int) -> None:
        self.visible = max(self.visible, time)
        if self.awaited_since <= self.visible:
            self.awaited = []
