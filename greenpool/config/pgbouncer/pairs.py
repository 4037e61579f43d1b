"""The `key=value key='a value'` lists in [databases], [users] and [peers]."""

import re
from collections.abc import Iterator

from greenpool.config.kinds import BadValue
from greenpool.config.pgbouncer.syntax import bare_value, unquote

_KEY = re.compile(r"(\w+)\s*=(\s*)")
_SINGLE = re.compile(r"'(?:[^']|'')*'(?!')")
_DOUBLE = re.compile(r'"(?:[^"]|"")*"(?!\S)')
_WORD = re.compile(r"\S*")
_LIST = re.compile(r"(?:\S*,\s+(?!\w+\s*=)(?=[^\s;#]))*\S*")  # a blank may follow each comma
_BLANKS = re.compile(r"\s*")
_FREE_TEXT = ("password", "connect_query", "auth_query")
_NO_PAIRS = "expected key=value pairs with blanks between them; put a value that has blanks in single quotes"


def read_pairs(text: str) -> Iterator[tuple[str, str]]:
    """Raises BadValue, whose message holds nothing of the text: any part of it may be a password."""
    text, at = bare_value(text, comments=False), 0
    if re.match(r"postgres(ql)?://", text):
        raise BadValue("a URI is not accepted here; write host=... port=... dbname=... user=... password=...")
    while at < len(text) and text[at] not in ";#":
        if (found := _KEY.match(text, at)) is None:
            raise BadValue(_NO_PAIRS)
        key, at = found[1].lower(), found.end()
        if key != "password" and found[2] and _KEY.match(text, at):
            raise BadValue("a key has no value, so the next pair would be taken for it; remove that key")
        value, at = _value(key, text, at)
        if key not in _FREE_TEXT and re.search(r"password\s*=|://", value, re.IGNORECASE):
            raise BadValue(_NO_PAIRS)
        yield key, value
        at = _end(_BLANKS, text, at)


def _value(key: str, text: str, at: int) -> tuple[str, int]:
    """To PgBouncer a double quote is no quote, so a password keeps its own."""
    if found := _SINGLE.match(text, at) or (key != "password" and _DOUBLE.match(text, at)):
        return unquote(found[0]), found.end()
    if text.startswith("'", at):
        raise BadValue("a closing quote is missing; write '' for a quote inside a value")
    end = _end(_LIST if key in ("host", "port") else _WORD, text, at)
    return text[at:end], end


def _end(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at
