"""PgBouncer's notations, where they differ from those of the parameters that its keys set."""

import math
import re
from pathlib import Path
from typing import Any

from greenpool.config.kinds import Boolean, Choice, Context, Integer, Location, Real, Seconds, Text, ValueType
from greenpool.config.pgbouncer.syntax import unquote


class Switch(Boolean):
    allowed = "0 or 1 (or off, on)"

    def parse(self, text: str, context: Context) -> bool:
        return bool(text.strip("-0")) if re.fullmatch(r"-?[0-9]+", text) else super().parse(text, context)


class Switched(ValueType[Any]):
    """A switch that picks one of two values."""

    def __init__(self, off: object, on: object) -> None:
        self.off, self.on = off, on

    def parse(self, text: str, context: Context) -> Any:
        return self.on if Switch().parse(text, context) else self.off

    def plain(self, value: Any) -> str:
        return str(int(value != self.off))


class Scaled(ValueType[float]):
    """A time that PgBouncer gives in another unit than the parameter's, or with a fraction that it cannot hold."""

    def __init__(self, unit: str, factor: float, *, whole: bool = True) -> None:
        self.given, self.factor, self.whole = Real(0, 2_000_000 if unit == "s" else 2 * 10**9, unit), factor, whole

    def parse(self, text: str, context: Context) -> float:
        value = self.given.parse(text, context) * self.factor
        return math.ceil(round(value, 9)) if self.whole else value

    def plain(self, value: float) -> str:
        return Seconds().plain(value / self.factor)


class Words(ValueType[tuple[str, ...]]):
    allowed = "names separated by ','"

    def parse(self, text: str, context: Context) -> tuple[str, ...]:
        return tuple(filter(None, (unquote(word.strip()) for word in text.split(","))))

    def plain(self, value: tuple[str, ...]) -> str:
        return ",".join(value)


class Spaced(Words):
    """Names that cannot have blanks in them, so that a blank parts them as a comma does."""

    def parse(self, text: str, context: Context) -> tuple[str, ...]:
        return super().parse(",".join(text.split()), context)


class SocketFolder(Words):
    def parse(self, text: str, context: Context) -> tuple[str, ...]:
        if not text or text.startswith("@"):
            return (text,) if text else ()
        return (str(Location().parse(text, context)),)


class PidFile(ValueType[Path | None]):
    def parse(self, text: str, context: Context) -> Path | None:
        return Location().parse(text, context) if text else None


class OneQuery(ValueType[tuple[str, ...]]):
    """Sent whole, as PgBouncer sends it: a semicolon may stand inside a string."""

    def parse(self, text: str, context: Context) -> tuple[str, ...]:
        return tuple(filter(None, [text.rstrip("; ")]))

    def plain(self, value: tuple[str, ...]) -> str:
        return "; ".join(value)


class Protocols(ValueType[str]):
    """Gives the oldest version that is allowed."""

    allowed = "secure, all, or a list that has tlsv1.2 or tlsv1.3"
    _NAMES = {"secure": "23", "default": "23", "all": "0123", "legacy": "0123", "tlsv1": "0123"}  # noqa: RUF012

    def parse(self, text: str, context: Context) -> str:
        minors: set[str] = set()
        for word in filter(None, re.split(r"[,:\s]+", text.lower() or "secure")):
            name = word.removeprefix("!")
            if not (named := set(self._NAMES.get(name, name[-1:] if re.fullmatch(r"tlsv1\.[0-3]", name) else ""))):
                raise self.refuse(text)
            minors = minors | named if name == word else (minors or set("0123")) - named
        if not minors & set("23"):
            raise self.refuse(text, "allows only versions that are no longer safe")
        if minors & set("01"):
            context.warn("TLS 1.0 and 1.1 stay off, since they are no longer safe")
        if "3" not in minors:
            context.warn("TLS 1.3 stays on as well")
        return "tlsv1.2" if "2" in minors else "tlsv1.3"

    def plain(self, value: str) -> str:
        return value if value == "tlsv1.3" else "secure"


class Ciphers(Text):
    def parse(self, text: str, context: Context) -> str:
        if text.lower() in ("all", "insecure", "compat", "legacy"):
            context.warn("weak ciphers stay off; to allow one, name it in OpenSSL's notation")
            return ""
        return "" if text.lower() in ("default", "secure", "fast", "normal") else text

    def plain(self, value: str) -> str:
        return value or "default"


class Curve(Text):
    def parse(self, text: str, context: Context) -> str:
        if text.lower() == "none":
            context.warn("elliptic curves stay on, since TLS 1.3 needs them")
        return "" if text.lower() in ("auto", "none") else text

    def plain(self, value: str) -> str:
        return value or "auto"


class Verbosity(ValueType[str]):
    def parse(self, text: str, context: Context) -> str:
        level = Integer().parse(text, context)
        return f"debug{min(level, 5)}" if level else "warning"

    def plain(self, value: str) -> str:
        return value[-1] if value.startswith("debug") else "0"


def ssl_mode(synonyms: dict[str, str]) -> Choice:
    return Choice("disable", "allow", "prefer", "require", "verify-ca", "verify-full", synonyms=synonyms)
