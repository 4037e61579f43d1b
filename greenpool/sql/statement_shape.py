"""How a statement is named to people: in SHOW STATEMENTS, SHOW ACTIVITY and the log."""

from hashlib import blake2b

MAX_SHOWN_BYTES = 1000
_ELLIPSIS = b" ... "


class StatementShape:
    """`text` has no literals. The id is a hash of all of it, so it is the same in every process and instance."""

    def __init__(self, text: bytes, rest: bytes = b"") -> None:
        self.number = int.from_bytes(blake2b(text + rest, digest_size=8).digest(), "big") >> 1
        self.id = format_id(self.number)
        self.only_begins = text.startswith((b"BEGIN", b"START TRANSACTION")) and b";" not in text
        self.text = _shortened(text.decode("utf-8", "replace").encode()).decode("utf-8", "ignore")

    def __repr__(self) -> str:
        return f"<{self.id} {self.text}>"


def format_id(number: int) -> str:
    return f"{number:016x}"


def _shortened(text: bytes) -> bytes:
    """The middle goes, since an ORM's statements begin with the same long list of columns."""
    if len(text) <= MAX_SHOWN_BYTES:
        return text
    half = (MAX_SHOWN_BYTES - len(_ELLIPSIS)) // 2
    return text[:half] + _ELLIPSIS + text[-half:]


ADMIN = StatementShape(b"(a command to greenpool)")
FUNCTION_CALL = StatementShape(b"(a function call)")
NOT_PARSED = StatementShape(b"(not parsed)")
