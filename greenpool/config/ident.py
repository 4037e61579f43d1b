"""User name maps, in the form of pg_ident.conf: which system users and certificates may log in as which roles."""

import re
from dataclasses import dataclass
from pathlib import Path

from greenpool.config.errors import ConfigError
from greenpool.config.hba_tokens import BadLine, Token, expand_files, logical_lines, split_fields
from greenpool.config.name_pattern import compile_name_pattern
from greenpool.config.names import Names, read_names
from greenpool.config.textfile import read_lines

CAPTURE = "\\1"


@dataclass(frozen=True, slots=True)
class MapLine:
    line: int
    outside: str | re.Pattern[str]  # the system user's name, or the certificate's
    users: Names
    template: str = ""  # in place of `users`: a name in which \1 stands for what `outside` has captured


UserMaps = dict[str, tuple[MapLine, ...]]


def read_ident(path: Path) -> UserMaps:
    maps: dict[str, list[MapLine]] = {}
    problems = []
    for number, line in logical_lines(read_lines(path)):
        try:
            if fields := [expand_files(field, path.parent) for field in split_fields(line)]:
                name, outside, user = _three_tokens(fields)
                maps.setdefault(name.text, []).append(_read_line(number, outside, user))
        except BadLine as problem:
            problems.append(f"{path}:{number}: {problem}")
    if problems:
        raise ConfigError("\n".join(problems))
    return {name: tuple(lines) for name, lines in maps.items()}


def _three_tokens(fields: list[list[Token]]) -> list[Token]:
    if len(fields) != 3:
        raise BadLine(f"a line has three fields (map, system user, database user), and this one has {len(fields)}")
    if any(len(field) != 1 for field in fields):
        raise BadLine("a field takes one name; write a line for each, or put a value with commas in double quotes")
    return [field[0] for field in fields]


def _read_line(number: int, outside: Token, user: Token) -> MapLine:
    users = read_names([user], ("all",), groups=True)
    if not outside.text.startswith("/"):
        return MapLine(number, outside.text, users)
    pattern = compile_name_pattern(outside.text[1:])
    if not (users.names and CAPTURE in user.text):
        return MapLine(number, pattern, users)
    if not pattern.groups:
        raise BadLine(r"the database user has \1, but the regular expression has no group in parentheses")
    return MapLine(number, pattern, users, user.text)
