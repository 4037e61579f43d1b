"""Finds the decision for a statement's text among those that are already known."""

from collections.abc import Mapping

from greenpool.relay.parts.pending_reply import PreparedStatement
from greenpool.routing.decision import Decision, DecisionTable
from greenpool.sql.shape import Shaper

_MAX_ONE_OFFS = 1024  # twice as many as the relay looks ahead
# In these, a byte of a character can pass for a quote or a backslash.
_CLIENT_ONLY_ENCODINGS = frozenset({b"BIG5", b"GB18030", b"GBK", b"JOHAB", b"SJIS", b"SHIFT_JIS_2004", b"UHC"})


class KnownDecisions:
    def __init__(self, shaper: Shaper) -> None:
        self._shaper = shaper
        self.table: DecisionTable  # by shape, and shared with the sessions to which names mean the same
        self._one_offs: dict[bytes, Decision] | None = None  # by text; good until the next ReadyForQuery
        self._backslash_escapes = self._client_only_encoding = False
        self.catalog_checked = False  # for this request

    def use(self, table: DecisionTable) -> None:
        self.table = table

    def follow_generation(self, generation: int) -> bool:
        """Empty the table if the catalog has changed since it was filled, and return whether it has."""
        if generation == self.table.generation:
            return False
        self.table.reset(generation)
        return True

    def follow_parameters(self, reported: Mapping[bytes, bytes]) -> None:
        self._backslash_escapes = reported.get(b"standard_conforming_strings") == b"off"
        self._client_only_encoding = reported.get(b"client_encoding") in _CLIENT_ONLY_ENCODINGS

    def why_unreadable(self, text: bytes) -> str | None:
        """Why the server might cut this text into other tokens than greenpool would."""
        if self._backslash_escapes and b"\\" in text:
            return "it has a backslash while standard_conforming_strings is off"
        if self._client_only_encoding and not text.isascii():
            return "its encoding may hide a quote or a backslash inside a character"
        return None

    def find(self, text: bytes, now: int) -> Decision | None:
        if self._one_offs is not None and text in self._one_offs:
            return self._one_offs[text]
        if (self._backslash_escapes or self._client_only_encoding) and self.why_unreadable(text):
            return None
        key = self._shaper.shape(text)
        decision = None if key is None else self.table.get(key)
        if decision is not None and decision.by_literal:
            decision = self.table.get(self._shaper.exact(text))
        if decision is not None and decision.expires and decision.expires < now:
            return None
        return decision

    def attach(self, statement: PreparedStatement, decision: Decision) -> int:
        """Keep a decision with its statement. A one-off is not kept, since it may be older than the table."""
        if not decision.expires and not decision.needs_preparing and self._one_offs is None:
            statement.decision, statement.stamp = decision, self.table.stamp
        return 0

    def add_one_off(self, text: bytes, decision: Decision) -> None:
        if self._one_offs is None or len(self._one_offs) > _MAX_ONE_OFFS:
            self._one_offs = {}
        self._one_offs[text] = decision

    def forget_one_offs(self) -> int:
        self._one_offs = None
        return 0

    def set_catalog_checked(self, checked: bool) -> int:
        self.catalog_checked = checked
        return 0
