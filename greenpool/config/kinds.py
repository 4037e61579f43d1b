"""The types of parameters: how each is read, checked and shown.

A kind turns Pgpool-II's notation (units, octal, abbreviations) into a plain value, and configobj's validator then
holds that value to the kind's spec.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Generic, TypeVar

from configobj.validate import ValidateError, Validator

from greenpool.config.errors import excerpt

T = TypeVar("T")

INT_MAX = 2**31 - 1
BIGINT_MAX = 2**63 - 1
TIME_UNITS = {"us": 1, "ms": 10**3, "s": 10**6, "min": 60 * 10**6, "h": 3600 * 10**6, "d": 86400 * 10**6}
SIZE_UNITS = {"B": 1, "kB": 2**10, "MB": 2**20, "GB": 2**30, "TB": 2**40}

_QUANTITY = re.compile(
    r"(?P<sign>[-+]?)(?:0[xX](?P<hex>[0-9a-fA-F]{1,20})|(?P<digits>[0-9]{1,30})(?![0-9.]|[eE][-+0-9])"
    r"|(?P<real>(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?))\s*(?P<unit>[A-Za-z]*)"
)
_VALIDATOR = Validator()


class BadValue(Exception):
    """The message says what is wrong with a value and what is allowed."""


@dataclass(frozen=True, slots=True)
class Context:
    """What a kind needs beside the text: where relative names start, and someone to tell."""

    folder: Path = Path("/")
    warn: Callable[[str], None] = lambda _text: None


class ValueType(Generic[T]):
    allowed = "text"  # completes "allowed: ..."
    spec = "string"  # in the language of configobj's validator

    def parse(self, text: str, context: Context) -> T:
        raise NotImplementedError

    def show(self, value: T) -> str:
        """As PGPOOL SHOW prints it."""
        return str(value)

    def plain(self, value: T) -> str:
        """As SHOW POOL_STATUS prints it: no units, 1 for on."""
        return self.show(value)

    def refuse(self, text: str, why: str = "is not valid") -> BadValue:
        return BadValue(f"{excerpt(text)} {why}; allowed: {self.allowed}")

    def validate(self, value: object, text: str, why: str = "is not valid") -> Any:
        try:
            return _VALIDATOR.check(self.spec, value)
        except ValidateError:
            raise self.refuse(text, why) from None


class Boolean(ValueType[bool]):
    allowed = "on, off (or true, false, yes, no, 1, 0)"
    spec = "boolean"

    def parse(self, text: str, context: Context) -> bool:
        word = text.strip().lower()
        meant = [full for full in ("true", "false", "yes", "no", "on", "off") if full.startswith(word)]
        return bool(self.validate(meant[0] if len(meant) == 1 else word, text))

    def show(self, value: bool) -> str:
        return "on" if value else "off"

    def plain(self, value: bool) -> str:
        return str(int(value))


class _Number:
    """The range and the units of a numeric parameter."""

    def __init__(self, noun: str, low: int, high: int, unit: str) -> None:
        self.unit = unit
        self.units = TIME_UNITS if unit in TIME_UNITS else SIZE_UNITS if unit else {}
        self.allowed = f"{noun} from {low}" + (f" to {high}" if high not in (INT_MAX, BIGINT_MAX) else " up")
        if unit:
            self.allowed += f", in {unit} or with a unit ({', '.join(self.units)})"
        self.too_far = f"is out of range ({low} to {high}{unit})"

    def quantity(self, kind: ValueType[Any], text: str, context: Context, octal: bool | None) -> Fraction:
        """The exact amount in the parameter's unit. A leading 0 means octal: expected if True, never if None."""
        found = _QUANTITY.fullmatch(text.strip())
        if found is None:
            raise kind.refuse(text, "is not a number")
        digits = found["digits"] or ""
        if found["hex"]:
            amount = Fraction(int(found["hex"], 16))
        elif digits.startswith("0") and octal is not None:
            if set(digits) & set("89"):
                raise kind.refuse(text, "begins with 0, which means octal, but has an 8 or a 9")
            amount = Fraction(int(digits, 8))
            if not octal and amount != int(digits):
                context.warn(f"{excerpt(text)} begins with 0, so it is octal for {amount}")
        else:
            amount = Fraction(digits or found["real"])
        if unit := found["unit"]:
            if unit not in self.units:
                raise kind.refuse(text, "has an unknown unit" if self.units else "is not a number")
            amount *= Fraction(self.units[unit], self.units[self.unit])
        return -amount if found["sign"] == "-" else amount

    def with_unit(self, value: float) -> str:
        """In the largest unit that divides the value evenly."""
        if value <= 0 or not self.unit:
            return f"{value:.15g}" if isinstance(value, float) else str(value)
        smallest = round(value * self.units[self.unit])
        name, size = next((name, size) for name, size in reversed(self.units.items()) if smallest % size == 0)
        return f"{smallest // size}{name}"


class Integer(ValueType[int]):
    def __init__(self, low: int = 0, high: int = INT_MAX, unit: str = "") -> None:
        self.number, self.unit = _Number("a whole number", low, high, unit), unit
        self.spec, self.allowed = f"integer(min={low}, max={high})", self.number.allowed

    def parse(self, text: str, context: Context) -> int:
        amount = self.number.quantity(self, text, context, octal=False)
        value = int(self.validate(round(amount), text, self.number.too_far))
        if value != amount:
            context.warn(f"{excerpt(text)} is rounded to {value}{self.unit}")
        return value

    def show(self, value: int) -> str:
        return self.number.with_unit(value)

    def plain(self, value: int) -> str:
        return str(value)


class Port(Integer):
    """A TCP or UDP port. With `optional`, 0 stands for none."""

    def __init__(self, optional: bool = False) -> None:
        super().__init__(1024, 65535)
        self.optional = optional
        self.allowed = "a port from 1024 to 65535" + (", or 0" if optional else "")
        self.number.too_far = "is out of range"

    def parse(self, text: str, context: Context) -> int:
        return 0 if self.optional and text.strip() == "0" else super().parse(text, context)


class CountOrAuto(Integer):
    """A count, where `auto` is read as 0."""

    def __init__(self, high: int) -> None:
        super().__init__(0, high)
        self.allowed = f"auto, or a whole number from 1 to {high}"

    def parse(self, text: str, context: Context) -> int:
        return 0 if text.strip().lower() == "auto" else super().parse(text, context)

    def show(self, value: int) -> str:
        return str(value or "auto")


class FileMode(Integer):
    def __init__(self) -> None:
        super().__init__(0, 0o777)
        self.allowed = "a file mode from 0 to 0777; the leading 0 makes it octal"

    def parse(self, text: str, context: Context) -> int:
        value = int(
            self.validate(round(self.number.quantity(self, text, context, octal=True)), text, "is out of range")
        )
        if not text.strip().startswith("0"):
            context.warn(f"{excerpt(text)} has no leading 0, so it is decimal for the mode {self.show(value)}")
        return value

    def show(self, value: int) -> str:
        return f"0{value:03o}"

    def plain(self, value: int) -> str:
        return self.show(value)


class Real(ValueType[float]):
    def __init__(self, low: int = 0, high: int = INT_MAX, unit: str = "") -> None:
        self.number, self.unit = _Number("a number", low, high, unit), unit
        self.spec, self.allowed = f"float(min={low}, max={high})", self.number.allowed

    def parse(self, text: str, context: Context) -> float:
        return float(
            self.validate(float(self.number.quantity(self, text, context, octal=None)), text, self.number.too_far)
        )

    def show(self, value: float) -> str:
        return self.number.with_unit(value)

    def plain(self, value: float) -> str:
        return f"{value:.15g}"


class Seconds(Real):
    """A time that keeps its fraction, unlike those that Pgpool-II defines."""

    def __init__(self, low: int = 0) -> None:
        super().__init__(low, INT_MAX, "s")


class Choice(ValueType[str]):
    """One of some words. SHOW POOL_STATUS prints the number that Pgpool-II has for it, if `numbers` gives one."""

    def __init__(
        self,
        *words: str,
        synonyms: Mapping[str, str] | None = None,
        unsupported: Mapping[str, str] | None = None,
        numbers: tuple[int, ...] = (),
    ) -> None:
        self.words = words
        self.synonyms = synonyms or {}
        self.unsupported = unsupported or {}
        self.numbers = dict(zip(words, numbers, strict=False))
        self.allowed = ", ".join(words)
        self.spec = f"option({', '.join(map(repr, words))})"

    def parse(self, text: str, context: Context) -> str:
        word = text.strip().lower()
        if word in self.unsupported:
            raise self.refuse(text, f"is not supported: {self.unsupported[word]}")
        return str(self.validate(self.synonyms.get(word, word), text))

    def plain(self, value: str) -> str:
        return str(self.numbers.get(value, value))


class Text(ValueType[str]):
    def parse(self, text: str, context: Context) -> str:
        return text


class SecretText(Text):
    def show(self, value: str) -> str:
        return "*****"


class Location(ValueType[Path]):
    """A file or folder. A relative name starts at pgpool.conf's folder."""

    allowed = "a path, absolute or relative to pgpool.conf"

    def parse(self, text: str, context: Context) -> Path:
        if not text:
            raise self.refuse(text, "is empty")
        return Path(os.path.abspath(context.folder / text))


class OptionalLocation(ValueType[Path | None]):
    allowed = "a path, absolute or relative to pgpool.conf, or ''"

    def parse(self, text: str, context: Context) -> Path | None:
        return Location().parse(text, context) if text else None

    def show(self, value: Path | None) -> str:
        return str(value or "")


class ListOf(ValueType[tuple[str, ...]]):
    """Items are trimmed and empty ones dropped. With `item`, each must be of that kind."""

    def __init__(self, separator: str = ",", item: ValueType[Any] | None = None) -> None:
        self.separator = separator
        self.item = item or Text()
        self.allowed = f"a list separated by '{separator}'" + (f" of: {item.allowed}" if item else "")

    def parse(self, text: str, context: Context) -> tuple[str, ...]:
        items = filter(None, map(str.strip, text.split(self.separator)))
        return tuple(str(self.item.parse(item, context)) for item in items)

    def show(self, value: tuple[str, ...]) -> str:
        return self.separator.join(value)


class Matching(Text):
    """Text of a given form."""

    def __init__(self, pattern: str, allowed: str) -> None:
        self.pattern = re.compile(pattern)
        self.allowed = allowed

    def parse(self, text: str, context: Context) -> str:
        if not self.pattern.fullmatch(text.strip()):
            raise self.refuse(text)
        return text.strip()
