"""PostgreSQL's parser, through pglast, kept from overflowing the stack or holding the interpreter for long."""

import json
from typing import NamedTuple

from pglast.parser import ParseError, parse_sql_json

from greenpool.sql.facts import Survey
from greenpool.sql.findings import Node
from greenpool.sql.scanner import survey

# libpg_query writes its tree by recursion, without looking at the stack. This depth takes under 1 MB of it.
MAX_DEPTH = 10_000
# A tree takes some 500 bytes a token, and the garbage collector holds the interpreter while it looks through it.
MAX_TOKENS = 100_000
_SMALL_TREE_BYTES = 200_000
# At each /* the scanner reads on to the end of the run of operator characters, so its work on a run is quadratic.
MAX_SYMBOL_RUN = 130
_SYMBOLS = bytes.maketrans(b"~!@#^&|`?+-*/%<>=", b"*" * 17)
_COLUMN: Node = {"ColumnRef": {}}


class NotUnderstood(Exception):
    """The message says why, and quotes none of the text, which may hold a password."""


class Parsed(NamedTuple):
    tree: Node
    text: bytes


def parse(text: bytes, surveyed: Survey) -> list[Parsed]:
    """Each statement of the text. May raise RecursionError too."""
    if surveyed.depth > MAX_DEPTH:
        raise RecursionError
    if surveyed.tokens > MAX_TOKENS:
        raise NotUnderstood("it is too large to parse")
    if b"/*" in text and b"*" * (MAX_SYMBOL_RUN + 1) in text.translate(_SYMBOLS):
        raise NotUnderstood("it has too long a run of symbols to parse")
    # pglast takes only Unicode. To the grammar all bytes over 127 are alike, so Latin-1 carries any other encoding.
    encoding = "utf-8" if _is_utf8(text) else "latin-1"
    source = text.decode(encoding)
    if encoding != "utf-8" and surveyed.unicode_escapes:
        raise NotUnderstood("it has Unicode escapes and is not UTF-8")
    try:
        tree = parse_sql_json(source)
    except (ParseError, UnicodeError):
        raise NotUnderstood("it cannot be parsed") from None
    if encoding != "utf-8":
        tree = tree.encode(encoding).decode("utf-8", "surrogateescape")
    # A hook in Python lets other threads run while a large tree is decoded.
    hook = None if len(tree) < _SMALL_TREE_BYTES else _pruned
    seen = source.encode()  # the parser counts in these bytes
    return [
        Parsed(item["stmt"], _span(seen, item).decode().encode(encoding))
        for item in json.loads(tree, object_hook=hook).get("stmts", [])
    ]


def parse_all(text: bytes) -> list[Parsed]:
    surveyed = survey(text)
    if surveyed is None:
        raise NotUnderstood("it cannot be parsed")
    return parse(text, surveyed)


def _is_utf8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True


def _pruned(node: Node) -> Node:
    """Without the commonest leaves, which no fact depends on: bare columns, and the values in a row or an IN list."""
    if "ColumnRef" in node and len(node["ColumnRef"]["fields"]) == 1:
        return _COLUMN
    if "items" in node:
        node["items"] = [item for item in node["items"] if "A_Const" not in item and "ParamRef" not in item]
    return node


def _span(seen: bytes, item: Node) -> bytes:
    start = item.get("stmt_location", 0)
    return seen[start : start + item["stmt_len"]] if "stmt_len" in item else seen[start:]
