"""SHOW ACTIVITY, which every client may run."""

import math
import time

from greenpool.admin.activity import Activity, take_activity, views
from greenpool.admin.tables.cells import NullableRow
from greenpool.ipc.bus import Bus
from greenpool.session.console import Caller

_REST = 4  # times as long as the last report took
_LONGEST_REST = 2.0
_POLL = 0.02


class ShowActivity:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._next_turn = 0.0

    def rows(self, caller: Caller) -> list[NullableRow]:
        activity = take_activity(self._bus) if caller.may_monitor else self._take_in_turn(caller)
        if activity.problems:
            caller.notice("the report is incomplete", "\n".join(activity.problems) if caller.may_monitor else "")
        return views.rows(activity, caller.viewer)

    def _take_in_turn(self, caller: Caller) -> Activity:
        """A report costs every worker time, so ordinary users take turns, with a rest between them."""
        while time.monotonic() < self._next_turn:
            caller.nap(_POLL)
        began, self._next_turn = time.monotonic(), math.inf
        try:
            return take_activity(self._bus)
        finally:
            self._next_turn = time.monotonic() + min(_REST * (time.monotonic() - began), _LONGEST_REST)
