"""Splits pool_hba.conf into lines of fields of tokens."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from greenpool.config.errors import ConfigError, excerpt
from greenpool.config.textfile import read_lines

_MAX_DEPTH = 10
_MAX_INCLUDES = 100  # for one line; files that name each other must not take exponential time
_PIECE = re.compile(r'(?P<comment>#.*)|(?P<comma>,)|(?P<word>(?:"[^"]*"|[^ \t,#"])+)|(?P<open>")')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_TYPOGRAPHIC_QUOTES = "\u2018\u2019\u201c\u201d\u201e"


class BadLine(Exception):
    """What is wrong with a line; the caller knows which line."""


@dataclass(frozen=True, slots=True)
class Token:
    text: str
    quoted: bool = False


def shown(text: str) -> str:
    """On a line that lacks a field, an option and its password may stand where the field was expected."""
    name, equals, _ = text.partition("=")
    return excerpt(name + (equals and "=..."))


def logical_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Joins lines that end in a backslash. A comment never continues: it could swallow a rule that rejects."""
    parts: list[str] = []
    for number, line in enumerate(lines, 1):
        if line.endswith("\\") and number < len(lines) and not _has_comment(line):
            parts.append(line[:-1])
        else:
            yield number - len(parts), "".join([*parts, line])
            parts = []


def _has_comment(line: str) -> bool:
    return any(piece.lastgroup == "comment" for piece in _PIECE.finditer(line))


def split_fields(line: str) -> list[list[Token]]:
    """Blanks part the fields. A comma straight after a token carries the field on."""
    fields: list[list[Token]] = []
    continues, previous_end = False, -1
    for piece in _PIECE.finditer(line):
        if piece.lastgroup == "open":
            raise BadLine("a double quote is not closed")
        if piece.lastgroup == "comma":
            if not continues and piece.start() != previous_end:
                raise BadLine("a comma must follow a name directly, with no blank before it")
            continues = True
        elif piece.lastgroup == "word":
            if not continues:
                fields.append([])
            fields[-1].append(_token(piece.group()))
            continues, previous_end = False, piece.end()
    return fields


def _token(word: str) -> Token:
    for character in _QUOTED.sub("", word):
        undecoded = "\udc80" <= character <= "\udcff" and character != "\udca0"
        if character in _TYPOGRAPHIC_QUOTES or not (character.isprintable() or undecoded):
            raise BadLine(f"it contains the character U+{ord(character):04X}; use plain blanks and double quotes")
    return Token(_QUOTED.sub(lambda match: match[1].replace('""', '"'), word), word.startswith('"'))


def expand_files(tokens: list[Token], folder: Path) -> list[Token]:
    """Replaces each @file by the names in it."""
    expanded = []
    includes = 0
    pending = [(token, folder, 0) for token in reversed(tokens)]
    while pending:
        token, base, depth = pending.pop()
        if token.quoted or not token.text.startswith("@") or token.text == "@":
            expanded.append(token)
            continue
        path = base / token.text[1:]
        includes += 1
        if depth >= _MAX_DEPTH or includes > _MAX_INCLUDES:
            raise BadLine(f"{token.text}: files of names are nested too deeply; does one include itself?")
        pending.extend((name, path.parent, depth + 1) for name in reversed(_names_in(path)))
    return expanded


def _names_in(path: Path) -> list[Token]:
    try:
        return [token for line in read_lines(path) for field in split_fields(line) for token in field]
    except ConfigError as error:
        raise BadLine(str(error)) from None
    except BadLine as error:
        raise BadLine(f"in {path}: {error}") from None
