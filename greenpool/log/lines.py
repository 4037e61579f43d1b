"""How an event is written: Pgpool-II's text form, or one JSON object."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

MAX_TEXT_CHARS = 256 * 1024

_ESCAPE = re.compile(r"%(-?[0-9]{1,3})?(.?)", re.DOTALL)
# What could forge a line or drive a terminal: controls, line separators, bidirectional overrides, undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_SESSION = "[No Connection]"


@dataclass(slots=True)
class Event:
    time: float
    severity: str
    message: str
    process: str
    pid: int
    number: int  # counts this process's events
    detail: str = ""
    hint: str = ""
    user: str = ""
    database: str = ""
    application: str = ""
    sqlstate: str = ""
    location: str = ""
    trace: tuple[str, ...] = ()


def printable(text: str) -> str:
    return _UNSAFE.sub(_escape, _cut(text))


def _cut(text: str) -> str:
    if len(text) <= MAX_TEXT_CHARS:
        return text
    return f"{text[:MAX_TEXT_CHARS]}... ({len(text) - MAX_TEXT_CHARS} more characters)"


def _escape(found: re.Match[str]) -> str:
    char = found[0]
    return f"\\x{ord(char) - 0xDC00:02x}" if "\udc80" <= char <= "\udcff" else char.encode("unicode_escape").decode()


def _clock(event: Event) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time))


_PREFIX_VALUES: dict[str, Callable[[Event], str]] = {
    "a": lambda event: event.application or event.process,
    "p": lambda event: str(event.pid),
    "P": lambda event: event.process,
    "u": lambda event: event.user or _NO_SESSION,
    "d": lambda event: event.database or _NO_SESSION,
    "l": lambda event: str(event.number),
    "t": _clock,
    "m": lambda event: f"{_clock(event)}.{int(event.time % 1 * 1000):03d}",
    "%": lambda _event: "%",
}


def expand_prefix(prefix: str, event: Event) -> str:
    def value(found: re.Match[str]) -> str:
        text = printable(_PREFIX_VALUES[found[2]](event)) if found[2] in _PREFIX_VALUES else ""
        width = int(found[1] or 0)
        return text.rjust(width) if width > 0 else text.ljust(-width)

    return _ESCAPE.sub(value, prefix)


def as_text(event: Event, prefix: str) -> bytes:
    start = expand_prefix(prefix, event)
    message = f"{event.sqlstate}: {event.message}" if event.sqlstate else event.message
    more = [("DETAIL", event.detail), ("HINT", event.hint), ("LOCATION", event.location)]
    more += [("CONTEXT", line) for line in event.trace]
    parts = [(event.severity, message), *(part for part in more if part[1])]
    return "".join(f"{start}{label}:  {printable(text)}\n" for label, text in parts).encode("utf-8", "replace")


def as_json(event: Event) -> bytes:
    texts = {
        "message": event.message,
        "detail": event.detail,
        "hint": event.hint,
        "user": event.user,
        "database": event.database,
        "application": event.application,
        "sqlstate": event.sqlstate,
        "location": event.location,
        "trace": "\n".join(event.trace),
    }
    fields = {
        "time": datetime.fromtimestamp(event.time).astimezone().isoformat(timespec="milliseconds"),
        "level": event.severity,
        "process": event.process,
        "pid": event.pid,
        # Strict readers of JSON refuse a lone surrogate, even an escaped one.
        **{name: _SURROGATE.sub(_escape, _cut(text)) for name, text in texts.items() if text or name == "message"},
    }
    return json.dumps(fields).encode() + b"\n"
