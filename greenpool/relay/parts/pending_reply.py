"""Replies that a server still owes, and prepared statements."""

from typing import Any

from greenpool.routing.decision import Decision
from greenpool.sql.statement_shape import StatementShape


class PendingReply:
    """The reply to one request. A watched one is told how it goes."""

    def __init__(self, request: str, hidden: bool = False, watched: bool = False) -> None:
        self.request = ord(request)  # the kind of message that asked for it; Q stands for a function call too
        self.hidden = hidden
        self.watched = watched
        self.local = False  # in a session's portals: greenpool answers this one
        self.shape: StatementShape | None = None  # of the client's statement that it is about
        self.then: PendingReply | None = None  # the reply to the next Execute of the same portal
        self.continues = False  # it is for an Execute that is not its portal's first

    def hear(self, kind: int, body: bytes) -> bool | None:
        """A part of the reply has come; rows are left out. True hides it from the client."""

    def instead(self) -> bytes | None:
        """Of a watched Query: the message to send in place of the client's."""

    def undo(self, failed: bool) -> None:
        """The request failed, or was skipped because an earlier one did."""


class PreparedStatement(PendingReply):
    """A client's prepared statement. The unnamed one also stands in the queue for its own ParseComplete."""

    def __init__(self, text: bytes, types: bytes) -> None:
        self.request = ord("P")
        self.hidden = self.watched = self.local = False
        self.text = text
        self.types = types  # the end of the Parse message: a count, then the oids
        self.alias = b""  # its name on servers
        self.identity = b""  # equal to what a server lists under the alias only if that copy can stand in for it
        self.decision: Decision | None = None
        self.stamp = 0  # of the table that the decision came from
        self.vintage: Any = None
        self.origin: Any = None  # what it takes to prepare it again the same way
