"""How values are written in a table."""

import time

Row = tuple[str, ...]


def row(*values: object) -> Row:
    """As in Pgpool-II, a missing value is empty text, never NULL."""
    return tuple("" if value is None else str(value) for value in values)


def local_time(moment: float | None, zone: bool = False) -> str:
    if not moment:
        return ""
    return time.strftime("%Y-%m-%d %H:%M:%S %Z" if zone else "%Y-%m-%d %H:%M:%S", time.localtime(moment))
