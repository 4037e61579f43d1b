"""From the text of a query to its facts."""

import logging
import re
from dataclasses import replace

from greenpool.sql.admin import parse_admin
from greenpool.sql.bodies import read_blocks
from greenpool.sql.facts import Facts, Kind, Statement, Survey
from greenpool.sql.findings import TreeFindings
from greenpool.sql.guess_settings import custom_settings
from greenpool.sql.parser import NotUnderstood, Parsed, parse
from greenpool.sql.scanner import survey, tokens
from greenpool.sql.shape import MAX_TEXT_BYTES, condense
from greenpool.sql.statements import classify

log = logging.getLogger(__name__)

_CONDENSE_FROM_BYTES = 2048
_SCAN_BYTES = 1 << 16  # a regular expression holds the interpreter until it returns
_MAX_SCAN_BYTES = 16 << 20
_DATABASE = rb'(?:"((?:[^"]|""){1,63})"|\'([^\']{1,63})\'|([\w$\x80-\xff]{1,63}))'
_FREES_DATABASE = re.compile(
    rb"\b(?:(?:drop|alter)\s++database\s++(?:if\s++exists\s++)?|create\s++database\b[^;]{0,500}?\btemplate[\s=]++)"
    + _DATABASE,
    re.I,
)


def analyze(text: bytes) -> Facts:
    """Never raises: a text that is too large, too deep or not SQL gets the facts of scan_unsure."""
    try:
        return _analyze(text)
    except NotUnderstood as reason:
        return scan_unsure(text, str(reason))
    except RecursionError:
        return scan_unsure(text, "it is nested too deeply")
    except Exception as error:  # such as a tree of a form that a newer pglast brings
        log.debug("a statement could not be analysed: %s", type(error).__name__)
        return scan_unsure(text, "it could not be analysed")


def scan_unsure(text: bytes, why: str = "it was not parsed") -> Facts:
    """Assume the worst, and guess at the custom settings that it sets and the database that it needs free."""
    sets: set[str] = set()
    database = None
    for start in range(0, min(len(text), _MAX_SCAN_BYTES), _SCAN_BYTES):
        piece = text[start : start + _SCAN_BYTES + 1024]
        lowered = piece.lower()
        if b"set" in lowered and len(sets) < 1000:
            sets |= custom_settings(piece)
        if database is None and b"database" in lowered and (match := _FREES_DATABASE.search(piece)):
            name = match[1].replace(b'""', b'"') if match[1] else match[2] or match[3].lower()
            database = name.decode("utf-8", "surrogateescape")
    return Facts(
        statements=(Statement(Kind.OTHER, why, stands_alone=True),),
        unsure=why,
        by_literal=True,
        sets=frozenset(sets),
        frees_database=database,
        may_pin=True,
        opaque=True,
        not_cacheable=why,
    )


def _analyze(text: bytes) -> Facts:
    if len(text) > MAX_TEXT_BYTES:
        raise NotUnderstood("it is too large to parse")
    if parse_admin(text.decode("utf-8", "surrogateescape")) is not None:
        why = "the proxy answers it"
        return Facts((Statement(Kind.ADMIN, why),), by_literal=True, not_cacheable=why)
    # Leaving out repeated values changes no fact, unless the text itself is one, as with PREPARE.
    if len(text) >= _CONDENSE_FROM_BYTES and (shorter := condense(text)) != text:
        try:
            facts = _parse_and_gather(shorter)
        except NotUnderstood:
            pass
        else:
            if not facts.by_literal:
                return facts
    return _parse_and_gather(text)


def _parse_and_gather(text: bytes) -> Facts:
    surveyed = survey(text)
    if surveyed is None:
        raise NotUnderstood("it cannot be parsed")
    found = TreeFindings()
    statements = [_statement(parsed, found) for parsed in parse(text, surveyed)] or [Statement(Kind.EMPTY)]
    read_blocks(found)
    _note_text(surveyed, statements, found)
    facts = found.facts(statements)
    if not text.isascii():
        _check_lengths(facts)
    return facts


def _statement(parsed: Parsed, found: TreeFindings) -> Statement:
    found.begin_statement()
    statement = classify(parsed.tree, found)
    if statement.kind is not Kind.PREPARE:
        return statement
    # Versions of the parser differ on whether the blanks and comments around a statement belong to it.
    text = parsed.text
    spans = [(start, end) for _, start, end in tokens(text) or []]
    body = next(index for index, (start, end) in enumerate(spans) if text[start:end].lower() == b"as") + 1
    return replace(statement, text=text[spans[0][0] : spans[-1][1]], body=text[spans[body][0] : spans[-1][1]])


def _note_text(surveyed: Survey, statements: list[Statement], found: TreeFindings) -> None:
    found.note(leading_space=surveyed.leading_space, leading_comment=surveyed.leading_comment, hints=surveyed.hints)
    if len(statements) > 1:
        found.note(not_cacheable="it holds several statements")
    elif statements[0].kind is not Kind.READ:
        found.note(not_cacheable=statements[0].why or "it is not a plain read")
    if "NO QUERY CACHE" in surveyed.hints:
        found.note(not_cacheable="a comment forbids it")
    if surveyed.names_a_time:
        found.note(bound_to_transaction=True, not_cacheable="a string in it may be a time such as 'now'")
    if found.flags.get("bound_to_transaction"):
        found.note(not_cacheable="it depends on the transaction's time")


def _check_lengths(facts: Facts) -> None:
    """The parser cuts a name at 63 bytes of UTF-8, and the server at 63 of its own encoding, which we do not know."""
    names = [part for use in facts.all_uses() for part in use.name]
    for name in (*names, *(statement.name for statement in facts.statements)):
        if name and not name.isascii():
            raw = name.encode("utf-8", "surrogateescape")
            if raw.decode("utf-8", "replace") != name and len(raw.decode("latin-1").encode()) >= 62:
                raise NotUnderstood("it has a long name that is not UTF-8")
