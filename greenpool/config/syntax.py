"""pgpool.conf's syntax: `name [=] value`, any number to a line, with `#` comments and `include`.

Whatever Pgpool-II reads as its author meant is read the same here. Where Pgpool-II would silently take some other
value, the result is the intended value with a warning, or an error.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from greenpool.config.errors import ConfigError, Findings, Place, excerpt
from greenpool.config.textfile import read_lines

MAX_INCLUDE_DEPTH = 10

_BLANK = r"\s\u200b\ufeff\udca0"  # also what a paste from a web page brings; the last is Latin-1's no-break space
_BLANKS = re.compile(f"[{_BLANK}]*")
_NAME = re.compile(r"[^\W\d][\w.-]*")
_BARE = re.compile(f"[^{_BLANK}#'\"=]+")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")
_UNIT = re.compile(rf"[{_BLANK}]+([kKMGT]?B|us|ms|s|min|h|d)(?![^{_BLANK}#])")
_PGPOOL_BARE = re.compile(r"[^\W\d][\w.:/-]*|[-+]?[0-9]\w*|[-+]?[0-9]*\.[0-9]*([eE][-+]?[0-9]+)?")
CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e\u00b4`\udc91\udc92\udc93\udc94"


@dataclass(frozen=True, slots=True)
class Assignment:
    name: str
    value: str = field(repr=False)
    place: Place


class _BadLine(Exception):
    """The rest of the line cannot be trusted. Neither it nor an unknown name is quoted: they may be a password."""


def read_entries(path: Path, is_name: Callable[[str], bool], findings: Findings) -> list[Assignment]:
    """Every setting of a file and of those it includes, in order. Raises ConfigError if `path` is unreadable."""
    return list(_read(path, is_name, findings, ()))


def _read(
    path: Path, is_name: Callable[[str], bool], findings: Findings, outer: tuple[Path, ...]
) -> Iterator[Assignment]:
    chain = (*outer, path.resolve())
    for number, line in enumerate(read_lines(path), 1):
        for entry in scan_line(line, Place(path, number), is_name, findings):
            if entry.name.lower() != "include":
                yield entry
                continue
            included = path.parent / entry.value
            try:
                if included.resolve() in chain:
                    raise ConfigError(f"{included} includes itself")
                if len(chain) > MAX_INCLUDE_DEPTH:
                    raise ConfigError(f"files may be nested only {MAX_INCLUDE_DEPTH} deep")
                yield from _read(included, is_name, findings, chain)
            except (ConfigError, OSError, RuntimeError) as error:  # resolve() raises the last two on a loop of links
                findings.error(entry.place, "include", str(error))


def scan_line(line: str, place: Place, is_name: Callable[[str], bool], findings: Findings) -> list[Assignment]:
    """The settings on one line; none at all if any part of it is wrong."""
    scanner = _Scanner(line, place, findings)
    entries: list[Assignment] = []
    try:
        while not scanner.at_end():
            if entries and not scanner.at_setting(is_name):
                raise _BadLine("unexpected text after the value; put the whole value in single quotes: name = 'a b'")
            entries.append(scanner.entry(is_name))
    except _BadLine as problem:
        findings.error(place, scanner.name if is_name(scanner.name) else "", str(problem))
        return []
    return entries


class _Scanner:
    def __init__(self, line: str, place: Place, findings: Findings) -> None:
        self.line = line
        self.place = place
        self.findings = findings
        self.at = 0
        self.name = ""

    def at_end(self) -> bool:
        self._take(_BLANKS)
        return self.line[self.at : self.at + 1] in ("", "#")

    def at_setting(self, is_name: Callable[[str], bool]) -> bool:
        """Tells a second setting on the line from the second word of a value that lacks its quotes."""
        word = _NAME.match(self.line, self.at)
        return word is not None and is_name(word[0])

    def entry(self, is_name: Callable[[str], bool]) -> Assignment:
        self.name = self._take(_NAME)
        if not self.name:
            found = excerpt(self.line[self.at])
            raise _BadLine(f"expected a parameter's name, found {found}; settings are name = value, comments begin #")
        if not self.at_end() and self.line[self.at] == "=":
            self.at += 1
        elif self.line.startswith(":", self.at):
            raise _BadLine('a name is followed by "=", not by ":"')
        elif not is_name(self.name) and self.at_end():
            raise _BadLine("this is not a setting; settings are name = value, comments begin #")
        if self.at_end():
            raise _BadLine("has no value; write '' for an empty one")
        return Assignment(self.name, self._value(), self.place)

    def _value(self) -> str:
        first = self.line[self.at]
        if first == "'":
            return self._single_quoted()
        if first == '"':
            return self._double_quoted()
        if first in CURLY_QUOTES:
            raise _BadLine("the value is in typographic quotes; use plain single quotes (')")
        return self._bare()

    def _single_quoted(self) -> str:
        """As in Pgpool-II, backslashes stay, and the longest reading wins. '' is one quote, as in PostgreSQL."""
        line, pieces = self.line, []
        start = search = self.at + 1
        closed: tuple[int, int, int] | None = None
        while (quote := line.find("'", search)) >= 0:
            if line[quote - 1] != "\\" and line.startswith("'", quote + 1):
                pieces.append(line[start : quote + 1])
                start = search = quote + 2
                continue
            closed, search = (len(pieces), start, quote), quote + 1
            if line[quote - 1] != "\\":
                break
        if closed is None:
            raise _BadLine("the closing quote is missing; a value cannot go on to the next line")
        count, start, quote = closed
        self.at = quote + 1
        return "".join(pieces[:count]) + line[start:quote]

    def _double_quoted(self) -> str:
        start, end = self.at + 1, self.line.find('"', self.at + 1)
        if end < 0:
            raise _BadLine("the closing quote is missing; a value cannot go on to the next line")
        self.at = end + 1
        self._warn("read as the text between the double quotes, which Pgpool-II does not do; use single quotes")
        return self.line[start:end]

    def _bare(self) -> str:
        value = self._take(_BARE)
        if not value:
            raise _BadLine('has a second "="')
        if _NUMBER.fullmatch(value) and (unit := self._take(_UNIT)):
            value = f"{value} {unit.split()[-1]}"
            self._warn(f"read as '{value}', where Pgpool-II drops the unit; put the value in single quotes")
        elif not _PGPOOL_BARE.fullmatch(value) and self.at_end():
            self._warn("read as written, which Pgpool-II does not do; put the value in single quotes")
        return value

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.line, self.at)
        if found is None:
            return ""
        self.at = found.end()
        return found[0]

    def _warn(self, text: str) -> None:
        self.findings.warn(self.place, self.name, text)
