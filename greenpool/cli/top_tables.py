"""The lines that `greenpool top` shows. No I/O. Names and statements come from clients, and are made harmless here."""

import time
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from greenpool.cli.nodes import printable

Fields = Mapping[str, Any]

ORDERS = ("time", "calls", "wait", "errors", "rows")
_NAME_WIDTH = 20


class TopTable(NamedTuple):
    title: str
    header: str  # empty if there are no rows
    rows: list[str]


class _Column(NamedTuple):
    title: str
    key: str
    show: Callable[[Any], str] = str
    right: bool = False


def _duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f}{unit}"
    if seconds >= 1:
        return f"{seconds:.1f}s"
    return f"{seconds * 1000:.{0 if seconds >= 0.1 or not seconds else 1 if seconds >= 0.01 else 2}f}ms"


def _name(text: str) -> str:
    return text if len(text) <= _NAME_WIDTH else text[: _NAME_WIDTH - 1] + "~"


def _number(title: str, key: str) -> _Column:
    return _Column(title, key, str, True)


def _seconds(title: str, key: str) -> _Column:
    return _Column(title, key, _duration, True)


def _milliseconds(title: str, key: str) -> _Column:
    return _Column(title, key, lambda value: _duration(value / 1000), True)


def _share(title: str, key: str) -> _Column:
    return _Column(title, key, lambda value: f"{value:.0%}", True)


_WHO = (_Column("DATABASE", "database", _name), _Column("USER", "user", _name), _Column("APP", "application", _name))
_ACTIVITY = (
    *(_Column("ID", "id"), *_WHO, _Column("STATE", "state"), _seconds("XACT", "transaction_seconds")),
    *(_Column("WAIT", "wait"), _seconds("WAITED", "wait_seconds")),
    _Column("BLOCKED BY", "blocked_by", lambda ids: ",".join(ids[:3]) + f" +{len(ids) - 3}" * (len(ids) > 3)),
    *(_number("NODE", "node"), _number("PID", "backend_pid"), _Column("PIN", "pin", _name)),
    _Column("STATEMENT", "statement"),
)
_STATEMENTS = (
    *(_number("CALLS", "calls"), _milliseconds("TOTAL", "total_ms"), _milliseconds("WAITED", "wait_ms")),
    *(_milliseconds("MEDIAN", "median_ms"), _milliseconds("P99", "p99_ms"), _number("ROWS", "rows")),
    *(_number("ERRORS", "errors"), _share("STANDBY", "standby_share"), _share("CACHE", "cache_share")),
    *(*_WHO, _Column("ID", "id"), _Column("STATEMENT", "statement")),
)
_CLASSES = (
    *(_Column("CLASS", "class", _name), _number("WEIGHT", "weight"), _number("RESERVED", "reserved_connections")),
    _Column("MAX", "max_connections", lambda most: str(most or "-"), True),
    *(_number("CLIENTS", "clients"), _number("WAITING", "waiting"), _number("CONNECTIONS", "connections")),
    *(_seconds("USED", "connection_seconds"), _seconds("WAITED", "wait_seconds"), _number("DELAYED", "delayed")),
    *(_number("REFUSED", "refused"), _number("TIMEOUTS", "timeouts")),
    _Column("OVERLOADED", "overloaded", lambda overloaded: "yes" if overloaded else "no"),
)
# On a narrow screen these go, from the first on, so that the statement can be seen.
_DISPENSABLE = ("PID", "NODE", "PIN", "CACHE", "STANDBY", "DATABASE", "ROWS", "USER", "MEDIAN", "ERRORS", "WAITED")
_STATEMENT_ROOM = 30


def heading(snapshot: Fields) -> list[str]:
    activity = snapshot["activity"]
    states = [f"{count} {state}" for state, count in sorted(activity["counts"].items())]
    clients = ", ".join([f"{snapshot['clients']} connected", *states])
    lines = [f"greenpool at {_local_time(snapshot['time'])}   Clients: {clients}"]
    return [printable(line) for line in (*lines, *(f"Note: {problem}" for problem in activity["problems"]))]


def tables(snapshot: Fields, width: int | None = None) -> list[TopTable]:
    """Activity, statements and classes. With a `width`, the columns that matter least make room for the statement."""
    activity = snapshot["activity"]
    more = f" ({activity['omitted']} more are not listed)" if activity["omitted"] else ""
    statements = f"Statements by {snapshot['order']}, since {_local_time(snapshot['statements_since'])}"
    none = "none" if snapshot["statement_statistics"] else "none, since statement_statistics is off"
    return [
        _table(f"Busy clients{more}", _ACTIVITY, activity["clients"], width),
        _table(statements, _STATEMENTS, snapshot["statements"], width, none),
        _table("Classes", _CLASSES, snapshot["classes"], width),
    ]


def _table(
    title: str, columns: Sequence[_Column], rows: Sequence[Fields], width: int | None, none: str = "none"
) -> TopTable:
    if not rows:
        return TopTable(f"{printable(title)}: {none}", "", [])
    cells = {column: [column.title, *(_cell(column, row.get(column.key)) for row in rows)] for column in columns}
    widths = {column: max(map(_width, texts)) for column, texts in cells.items()}
    last = columns[-1]
    if width is not None and last.key == "statement":
        for dispensable in _DISPENSABLE:
            if sum(size + 2 for column, size in widths.items() if column != last) + _STATEMENT_ROOM > width:
                widths = {column: size for column, size in widths.items() if column.title != dispensable}
    padded = [[_pad(text, size, column.right) for text in cells[column]] for column, size in widths.items()]
    header, *lines = ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]
    return TopTable(printable(title), header, lines)


def _cell(column: _Column, value: object) -> str:
    return "-" if value in (None, "", []) else printable(column.show(value))


def _width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text if not unicodedata.combining(each))


def _pad(text: str, width: int, right: bool) -> str:
    blanks = " " * (width - _width(text))
    return blanks + text if right else text + blanks


def _local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
