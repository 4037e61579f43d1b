"""pgbouncer.ini's syntax: sections of `name = value` lines, comments and %include.

No message quotes a line, since it may hold a password.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from greenpool.config.errors import ConfigError, Findings, Place, excerpt
from greenpool.config.syntax import CURLY_QUOTES, MAX_INCLUDE_DEPTH
from greenpool.config.textfile import read_lines

SECTIONS = ("pgbouncer", "databases", "users", "peers", "greenpool")

_MAX_FILES = 1000  # files that each include the next several times must not take exponential time
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*\""""
_SIGN = re.compile(rf"\s*(?:\[\s*(?:{'|'.join(SECTIONS)})\s*\]|%include\s)", re.IGNORECASE)
_SECTION = re.compile(r"\[([^\]]*)\]\s*(.*)")
_INCLUDE = re.compile(r"%include(?:\s+(.*))?", re.IGNORECASE)
_SETTING = re.compile(rf"({_QUOTED}|[\w.*$@-]+)\s*=\s*(.*)")
_IN_QUOTES = re.compile(rf"({_QUOTED})\s*(?:[;#].*)?")
_COMMENT = re.compile(r"(?:^|\s)[;#]")
_ODD_BLANKS = "\u200b\udca0"  # a paste from a web page brings them; the second is Latin-1's no-break space


@dataclass(frozen=True, slots=True)
class IniLine:
    section: str
    name: str  # empty on the line that begins the section
    value: str = field(repr=False)
    place: Place


def is_ini(path: Path) -> bool:
    """By a line that no pgpool.conf can hold, or by its name. Raises ConfigError if it cannot be read."""
    return any(map(_SIGN.match, read_lines(path))) or path.name == "pgbouncer.ini"


def unquote(text: str) -> str:
    return text[1:-1].replace(text[0] * 2, text[0]) if re.fullmatch(_QUOTED, text) else text


def bare_value(text: str, *, comments: bool = True) -> str:
    """Without the quotes around it, or a comment after it. Without `comments`, as for SQL, ; and # are text."""
    if found := _IN_QUOTES.fullmatch(text):
        return unquote(found[1])
    return _COMMENT.split(text, 1)[0].rstrip() if comments else text


def read_ini_lines(path: Path, findings: Findings) -> list[IniLine]:
    return list(_Scanner(findings).read(path, ()))


class _Scanner:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.section: str | None = None  # it holds into an included file, and out of it again
        self.files = 0

    def read(self, path: Path, outer: tuple[Path, ...]) -> Iterator[IniLine]:
        chain = (*outer, path.resolve())
        for number, line in enumerate(read_lines(path), 1):
            place, text = Place(path, number), line.strip().strip(_ODD_BLANKS).strip()
            if found := _SECTION.fullmatch(text):
                yield from self._begin(found[1].strip(), place)
                text = found[2]
            if not text or text[0] in ";#":
                continue
            if found := _INCLUDE.fullmatch(text):
                yield from self._include(bare_value(found[1] or ""), place, chain)
            else:
                yield from self._setting(text, place)

    def _begin(self, name: str, place: Place) -> Iterator[IniLine]:
        self.section = name.lower()
        if self.section in SECTIONS:
            yield IniLine(self.section, "", "", place)
        else:
            shown = excerpt(name.partition("=")[0])
            self.findings.error(place, "", f"there is no section {shown}; use one of {', '.join(SECTIONS)}")

    def _setting(self, text: str, place: Place) -> Iterator[IniLine]:
        found = _SETTING.fullmatch(text)
        if found is None or not (name := unquote(found[1])):
            self.findings.error(place, "", _explain(text))
        elif self.section is None:
            self.findings.error(place, "", "this line is in no section; put [pgbouncer] or [databases] above it")
        elif found[2][:1] and found[2][0] in CURLY_QUOTES:
            self.findings.error(place, name, "the value is in typographic quotes; use plain ones, or none")
        elif self.section in SECTIONS:
            yield IniLine(self.section, name, found[2], place)

    def _include(self, name: str, place: Place, chain: tuple[Path, ...]) -> Iterator[IniLine]:
        self.files += 1
        try:
            if not name:
                raise ConfigError("the name of a file must follow")
            path = Path(os.path.abspath(name))
            if path.resolve() in chain:
                raise ConfigError(f"{path} includes itself")
            if len(chain) > MAX_INCLUDE_DEPTH or self.files > _MAX_FILES:
                raise ConfigError(f"at most {_MAX_FILES} files may be included, nested {MAX_INCLUDE_DEPTH} deep")
            if not os.path.isabs(name) and not path.exists():
                raise ConfigError(f"there is no {path}; as in PgBouncer, a relative name starts at the current folder")
            yield from self.read(path, chain)
        except (ConfigError, OSError, RuntimeError) as error:  # resolve() raises the last two on a loop of links
            self.findings.error(place, "%include", str(error))


def _explain(text: str) -> str:
    if text.startswith("["):
        return "the ] after the section's name is missing"
    if re.match(r"include\s", text, re.IGNORECASE):
        return "write %include to include a file"
    return "expected name = value on one line; put a name with blanks in quotes, and ; or # before a comment"
