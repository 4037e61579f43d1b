"""The full-screen form of `greenpool top`."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from greenpool.cli.nodes import printable
from greenpool.cli.top_tables import ORDERS, TopTable, heading, tables
from greenpool.errors import UserError

if TYPE_CHECKING:
    import curses

    from greenpool.admin.pcp.client import PcpClient

_KEYS = "q quit  0 all  1 clients  2 statements  3 classes  s sort  space pause  arrows scroll"
_SIDEWAYS = 20  # characters for each key
_KEY_SECONDS = 0.25


def watch(client: "PcpClient", order: str, limit: int, interval: float) -> None:
    try:
        import curses

        curses.setupterm()
    except Exception as error:  # an ImportError, or curses.error
        raise UserError(f"this terminal cannot be used ({error}): set TERM, or use --once") from None
    if not curses.tigetstr("cup"):
        raise UserError("this terminal cannot move its cursor: set TERM, or use --once")
    screen = _Screen(client, order, limit, client.call("top", order, limit))
    curses.wrapper(screen.run, interval)


def share_rows(wanted: Sequence[int], room: int) -> list[int]:
    """Each table gets an equal part of the rows, and what it does not need goes to the others."""
    given = [0] * len(wanted)
    for place, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        given[index] = max(min(wanted[index], room // (len(wanted) - place)), 0)
        room -= given[index]
    return given


class _Screen:
    def __init__(self, client: "PcpClient", order: str, limit: int, snapshot: Any) -> None:
        self._client, self._order, self._limit, self._snapshot = client, order, limit, snapshot
        self._problem = ""  # why the snapshot is old
        self._view = 0  # all tables, or the number of one
        self._down = self._right = 0
        self._paused = False

    def run(self, window: "curses.window", interval: float) -> None:
        import curses

        with suppress(curses.error):
            curses.curs_set(0)
        window.timeout(int(1000 * min(interval, _KEY_SECONDS)))
        due, key = time.monotonic() + interval, 0
        while key not in (ord("q"), ord("Q")) and os.isatty(0):  # one that has hung up would make getch spin
            is_due = not self._paused and time.monotonic() >= due
            if is_due or (self._order != self._snapshot["order"] and key != curses.ERR):
                self._fetch()
                due = time.monotonic() + interval
            if is_due or key != curses.ERR:
                self._draw(window)
            key = window.getch()
            self._take(key, window.getmaxyx()[0])

    def _fetch(self) -> None:
        try:
            if self._problem:
                self._client.reconnect()
            self._snapshot, self._problem = self._client.call("top", self._order, self._limit), ""
        except UserError as error:
            self._problem = printable(f"These figures are old: {error}")

    def _take(self, key: int, height: int) -> None:
        import curses

        page = max(height - 5, 1)
        steps = {curses.KEY_DOWN: 1, curses.KEY_UP: -1, curses.KEY_NPAGE: page, curses.KEY_PPAGE: -page}
        if key in steps:
            self._down = max(self._down + steps[key], 0)
        elif key in (curses.KEY_LEFT, curses.KEY_RIGHT):
            self._right = max(self._right + (_SIDEWAYS if key == curses.KEY_RIGHT else -_SIDEWAYS), 0)
        elif ord("0") <= key <= ord("3"):
            self._view, self._down, self._right = key - ord("0"), 0, 0
        elif key in (ord("s"), ord("S")):
            self._order = ORDERS[(ORDERS.index(self._order) + 1) % len(ORDERS)]
        elif key == ord(" "):
            self._paused = not self._paused

    def _draw(self, window: "curses.window") -> None:
        import curses

        height, width = window.getmaxyx()
        lines = [(line, curses.A_NORMAL) for line in heading(self._snapshot)]
        lines += [(note, curses.A_BOLD) for note in (self._problem, "Paused" * self._paused) if note]
        # A table that is shown alone has all its columns, and can be scrolled sideways.
        shown = [tables(self._snapshot)[self._view - 1]] if self._view else tables(self._snapshot, width)
        room = height - len(lines) - 1 - sum(2 + bool(table.header) for table in shown)
        counts = share_rows([len(table.rows) for table in shown], room)
        self._keep_in_sight(shown, counts, width)
        for table, count in zip(shown, counts, strict=True):
            first = min(self._down, len(table.rows) - count)
            part = f"  [{first + 1}-{first + count} of {len(table.rows)}]" if 0 < count < len(table.rows) else ""
            lines += [("", curses.A_NORMAL), (table.title + part, curses.A_BOLD)]
            lines += [(table.header[self._right :].ljust(width), curses.A_REVERSE)] * bool(table.header)
            lines += [(row[self._right :], curses.A_NORMAL) for row in table.rows[first : first + count]]
        window.erase()
        for y, (text, style) in [*enumerate(lines[: height - 1]), (height - 1, (_KEYS, curses.A_DIM))]:
            with suppress(curses.error):  # the terminal has just shrunk
                window.insstr(y, 0, text[:width].encode(window.encoding, "replace").decode(window.encoding), style)
        window.refresh()

    def _keep_in_sight(self, shown: Sequence[TopTable], counts: Sequence[int], width: int) -> None:
        self._down = min(self._down, max(len(table.rows) - count for table, count in zip(shown, counts, strict=True)))
        longest = max((len(row) for table in shown for row in table.rows), default=0)
        self._right = min(self._right, max(longest - width, 0))
