"""Writes a statement out without its literals, parameters and comments.

The text is made from the outline of sql/shape.py, which never held them. So all texts of one shape get the same one.
"""

import re
from collections.abc import Iterator

from pglast.keywords import RESERVED_KEYWORDS, TYPE_FUNC_NAME_KEYWORDS

from greenpool.sql.analyze import analyze
from greenpool.sql.facts import Facts, Kind
from greenpool.sql.shape import outline
from greenpool.sql.statement_shape import ADMIN, NOT_PARSED, StatementShape

_WRITTEN_BYTES = 32 * 1024  # of an outline. What lies beyond still counts for the id
_TOKEN = re.compile(r"""((?:[uU]&)?"[^"]*+(?:""[^"]*+)*+"?|[a-z_\x80-\xff][^ ]*+|[-+*/<>=~!@#^&|`?%]++) ?|(.)""")
_VALUE = "?"
_SIGNS = {"V": _VALUE, "'": _VALUE, "0": _VALUE, "$": _VALUE, "C": "::", "A": ":=", "D": ".."}
_FIRST_WORD = re.compile(rb"\s*([a-zA-Z]+)\s")
_COMMANDS = """abort alter analyze begin call checkpoint close cluster comment commit copy create deallocate declare
    delete discard do drop end execute explain fetch grant insert listen lock merge move notify prepare refresh reindex
    release reset revoke rollback savepoint select set show start table truncate unlisten update vacuum values with"""
_OTHER_KEYWORDS = """between by committed conflict cursor exists function index isolation level local locked
    materialized nothing nowait nulls over partition prepared read recursive repeatable schema serializable session
    share skip transaction view write"""
_COMMAND_WORDS = frozenset(_COMMANDS.upper().split())
_KEYWORDS = {
    word: word.upper()
    for word in (*RESERVED_KEYWORDS, *TYPE_FUNC_NAME_KEYWORDS, *_COMMANDS.split(), *_OTHER_KEYWORDS.split())
}
_BEFORE_OPERAND = frozenset(_KEYWORDS.values()) - {"END", "NULL"} | {"(", "[", ","}
_OPERATOR_ENDS = tuple("-+*/<>=~!@#^&|`%")
_MAY_SET = ("SET", "ALTER", "CREATE")
_NO_SPACE_BEFORE = frozenset({",", ")", "[", "]", ";", ".", "::", ":"})
_NO_SPACE_AFTER = frozenset({"", "(", "[", ".", "::", ":"})


def shape_of(text: bytes, facts: Facts) -> StatementShape:
    """A text that does not parse keeps only its command, since a stray quote turns a string into names."""
    if facts.statements[0].kind is Kind.ADMIN:
        return ADMIN
    bare = None if facts.unsure else outline(text)
    if bare is None:
        first = _FIRST_WORD.match(text[:200])
        command = first[1].upper() if first else b""
        return StatementShape(command + b" (not parsed)") if command.decode() in _COMMAND_WORDS else NOT_PARSED
    written = "; ".join(_spaced(_hide_values(words)) for words in _statements(bare[:_WRITTEN_BYTES]))
    return StatementShape(written.encode("latin-1") or b"(empty)", bare[_WRITTEN_BYTES:])


def without_literals(text: str) -> str:
    """For any text, also one that is cut short or is not SQL."""
    data = text.encode("utf-8", "surrogateescape")
    return shape_of(data, analyze(data)).text


def _statements(bare: bytes) -> Iterator[list[str]]:
    words: list[str] = []
    for name, sign in [*_TOKEN.findall(bare.decode("latin-1")), ("", ";")]:
        word = _KEYWORDS.get(name, name) if name else _SIGNS.get(sign, sign)
        if word == ";":
            if words:
                yield words
            words = []
        elif word in ("TRUE", "FALSE", "NULL") and words and words[-1] not in ("IS", "NOT"):
            words.append(_VALUE)
        elif word == _VALUE and len(words) > 1 and words[-1] == "-" and _expects_operand(words[-2]):
            words[-1] = _VALUE
        else:
            words.append(word)


def _expects_operand(word: str) -> bool:
    return word in _BEFORE_OPERAND or word.endswith(_OPERATOR_ENDS)


def _hide_values(words: list[str]) -> list[str]:
    """Those that the grammar lets stand without quotes, and the names that drivers make up for each use."""
    if words[0] in ("SAVEPOINT", "RELEASE", "DEALLOCATE") or (words[0] == "ROLLBACK" and "TO" in words):
        return words if words[-1] == "ALL" else [*words[:-1], _VALUE]
    if words[0] not in _MAY_SET:
        return words
    setting = False
    for at, word in enumerate(words[:-1]):
        setting = word == "SET" or (setting and word != "(")
        if setting and word in ("TO", "=", "zone"):
            return [*words[: at + 1], _VALUE]
        if word == "=" and "passw" in words[at - 1].lower():
            words[at + 1] = _VALUE
    return words


def _spaced(words: list[str]) -> str:
    pieces, before = [], ""
    for word in words:
        is_call = word == "(" and before != _VALUE and not _expects_operand(before) and before != ")"
        joined = is_call or word in _NO_SPACE_BEFORE or before in _NO_SPACE_AFTER
        pieces.append(word if joined else " " + word)
        before = word
    return "".join(pieces)
