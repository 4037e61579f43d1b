"""A session's prepared statements and portals, as the client knows them."""

from typing import Any

from greenpool.relay.parts.pending_reply import PendingReply, PreparedStatement

_EMPTY: dict[bytes, Any] = {}  # shared by the sessions that have never needed one of their own


class PreparedStatements:
    def __init__(self) -> None:
        self.named: dict[bytes, PreparedStatement] = _EMPTY
        self.text_bytes = 0  # of all the named ones
        self.unnamed: PreparedStatement | None = None
        self._confirmed: PreparedStatement | None = None  # the last unnamed one that a server has accepted
        self._checkpoint: PreparedStatement | None = None
        self.portals: dict[bytes, PendingReply] = _EMPTY  # those whose execution must be watched
        self._leftovers: list[bytes] | None = None  # names of closed statements that the server may still have
        self.stand_in: bytes | None = None  # the name of a statement to bind in place of the client's
        self.arranged = False  # the server has been made ready for the message that the relay has stopped at

    def get(self, name: bytes) -> PreparedStatement | None:
        return self.named.get(name) if name else self.unnamed

    # Named statements

    def add(self, name: bytes, statement: PreparedStatement) -> None:
        if self.named is _EMPTY:
            self.named = {}
        self.named[name] = statement
        self.text_bytes += len(statement.text)

    def remove(self, name: bytes) -> PreparedStatement | None:
        statement = self.named.pop(name, None)
        if statement is not None:
            self.text_bytes -= len(statement.text)
        return statement

    def remove_all(self) -> None:
        self.named.clear()
        self.text_bytes = 0

    def add_leftover(self, name: bytes) -> None:
        self._leftovers = [*(self._leftovers or ())[-1000:], name]

    def take_leftovers(self) -> list[bytes]:
        names, self._leftovers = self._leftovers or [], None
        return names

    def set_stand_in(self, name: bytes | None) -> None:
        self.stand_in = name

    def set_arranged(self, arranged: bool) -> None:
        self.arranged = arranged

    # The unnamed statement. A Parse replaces it as it is sent, and may still fail or be skipped

    def propose_unnamed(self, statement: PreparedStatement | None) -> int:
        self.unnamed = statement
        return 0

    def confirm_unnamed(self, statement: PreparedStatement | None) -> int:
        self._confirmed = statement
        return 0

    def set_unnamed(self, statement: PreparedStatement | None) -> int:
        self.unnamed = self._confirmed = statement
        return 0

    def withdraw_unnamed(self) -> None:
        """Go back to the last that was confirmed."""
        self.unnamed = self._confirmed

    # Portals

    def watch_portal(self, name: bytes, reply: PendingReply) -> None:
        if self.portals is _EMPTY:
            self.portals = {}
        self.portals[name] = reply

    def close_portal(self, name: bytes) -> None:
        self.portals.pop(name, None)

    def close_portals(self) -> int:
        self.portals.clear()
        return 0

    # Sending a batch again

    def checkpoint(self) -> int:
        self._checkpoint = self.unnamed
        return 0

    def drop_checkpoint(self) -> int:
        self._checkpoint = None
        return 0

    def roll_back(self) -> None:
        self.set_unnamed(self._checkpoint)
        self.drop_checkpoint()
        self.close_portals()
        self.arranged = False
