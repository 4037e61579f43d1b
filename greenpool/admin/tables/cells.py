"""How values are written in a table."""

import time

Row = tuple[str, ...]
NullableRow = tuple[str | None, ...]

INT8, INT4, TEXT, FLOAT8, NUMERIC = 20, 23, 25, 701, 1700  # the oids of the types


def row(*values: object) -> Row:
    """As in Pgpool-II, a missing value is empty text, never NULL."""
    return tuple("" if value is None else str(value) for value in values)


def nullable_row(*values: object) -> NullableRow:
    """As in PgBouncer, a missing value is NULL."""
    return tuple(None if value is None else str(value) for value in values)


def local_time(moment: float | None, zone: bool = False) -> str:
    if not moment:
        return ""
    return time.strftime("%Y-%m-%d %H:%M:%S %Z" if zone else "%Y-%m-%d %H:%M:%S", time.localtime(moment))
