"""RESET returns to a start-up value, which a shared connection does not have. So a hidden SET follows each one."""

import re

from greenpool.pool.session_settings import IDENTITY
from greenpool.session.session import Session
from greenpool.sql.facts import Kind, Statement
from greenpool.sql.scanner import tokens
from greenpool.wire.codec import encode

_LISTS = ("search_path", "temp_tablespaces")  # SET would quote their whole value as one name
_NO_SNAPSHOT = b"abort begin commit end lock release reset rollback savepoint set show start".split()
_ITEM = re.compile(rb'"((?:[^"]|"")*)"|([^\s,"]+)')


def restoring(session: Session, statement: Statement) -> list[bytes]:
    """The SET commands that must follow a statement. Unlike set_config, they take no snapshot."""
    if not statement.resets:
        return []
    startup = session.identity.startup.values
    if statement.resets != "*":
        names = [statement.resets] if statement.resets in startup else []
    else:
        names = [name for name in startup if name not in IDENTITY or statement.kind is Kind.DISCARD]
    return [b'SET "%b" TO %b' % (encode(name).replace(b'"', b'""'), _value(name, startup[name])) for name in names]


def _value(name: str, value: bytes) -> bytes:
    items = [quoted.replace(b'""', b'"') or bare.lower() for quoted, bare in _ITEM.findall(value)]
    return b", ".join(map(_literal, items if name in _LISTS and items else [value]))


def _literal(value: bytes) -> bytes:
    """It reads the same under every encoding, and whatever standard_conforming_strings says."""
    return b"E'%b'" % b"".join(b"\\x%02x" % byte for byte in value)


def spliced(text: bytes, additions: list[list[bytes]]) -> tuple[bytes, list[int], list[tuple[int, int]]] | None:
    """A Query's text with commands put in; how many follow each statement; and where they stand, in characters."""
    ends = _ends_of_statements(text) if any(additions) else []
    if len(ends) != len(additions):  # a rule or a function's body has semicolons of its own
        return None
    result, spans, done = b"", [], 0
    for end, commands in zip(ends, additions, strict=True):
        if commands:
            result += text[done:end]
            added = b"".join(b";" + command for command in commands)
            spans.append((len(result.decode("utf-8", "replace")), len(added)))
            result, done = result + added, end
    return result + text[done:], [len(commands) for commands in additions], spans


def lead_in(text: bytes) -> int:
    """How many statements come before the first that may take a snapshot."""
    count, first = 0, True
    for kind, start, stop in tokens(text) or ():
        if first and kind != ";":
            if text[start:stop].lower() not in _NO_SNAPSHOT:
                break
            count += 1
        first = kind == ";"
    return count


def _ends_of_statements(text: bytes) -> list[int]:
    ends, end = [], 0
    for kind, _, stop in tokens(text) or ():
        if kind == ";" and end:
            ends.append(end)
        end = 0 if kind == ";" else stop
    return [*ends, end] if end else ends
