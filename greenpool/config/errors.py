"""What reading a configuration has to say about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from greenpool.errors import UserError


class ConfigError(UserError):
    """A configuration that cannot be used. The message has one line for each problem."""


class Level(Enum):
    ERROR = "error"
    WARNING = "warning"
    NO_EFFECT = "no effect"


@dataclass(frozen=True, slots=True)
class Place:
    file: Path
    line: int = 0  # 0 stands for the file as a whole

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


@dataclass(frozen=True, slots=True)
class Finding:
    level: Level
    place: Place
    name: str  # the parameter as the file spells it, if the finding is about one
    text: str

    def __str__(self) -> str:
        return ": ".join(part for part in (str(self.place), self.name, self.text) if part)


class Findings(list[Finding]):
    """Collects every problem, so that one run shows them all."""

    def error(self, place: Place, name: str, text: str) -> None:
        self.append(Finding(Level.ERROR, place, name, text))

    def warn(self, place: Place, name: str, text: str) -> None:
        self.append(Finding(Level.WARNING, place, name, text))

    def no_effect(self, place: Place, name: str, why: str) -> None:
        self.append(Finding(Level.NO_EFFECT, place, name, why))

    def of(self, level: Level) -> list[Finding]:
        return sorted((found for found in self if found.level is level), key=lambda f: (f.place.file, f.place.line))


def excerpt(text: str, limit: int = 60) -> str:
    """Someone's text in quotes, made short and printable for a message."""
    shown = "".join(char if char.isprintable() else _escape(char) for char in text[:limit])
    return f'"{shown}..."' if len(text) > limit else f'"{shown}"'


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """What a misspelt word was probably meant to be."""
    import difflib  # a right configuration never needs it

    return next(iter(difflib.get_close_matches(word[:80], known, n=1, cutoff=cutoff)), None)


def _escape(char: str) -> str:
    undecodable = "\udc80" <= char <= "\udcff"
    return f"\\x{ord(char) - 0xDC00:02x}" if undecodable else char.encode("unicode_escape").decode()
