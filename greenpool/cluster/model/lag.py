"""How far a standby is behind, judged from successive observations. No I/O."""

from collections import deque
from dataclasses import dataclass

from greenpool.cluster.model.observation import Observation, Sender

STALL_SECONDS = 0.75  # just under the shortest sr_check_period, so that two checks in a row are enough
STOPPED_SECONDS = 2.5
_HISTORY = 1000


@dataclass(frozen=True, slots=True)
class Lag:
    bytes: int = 0
    seconds: float = 0.0
    stalled: bool = False  # the primary has written, and the standby receives none of it
    replay_stopped: bool = False  # the standby has received WAL, and replays none of it

    def excess(self, max_bytes: int, max_milliseconds: int) -> str:
        """Why the standby may not be read from, or ""."""
        if self.stalled:
            return f"has stopped receiving WAL, and is {self.bytes} bytes behind the primary"
        if max_milliseconds and self.seconds * 1000 > max_milliseconds:
            return f"is {self.seconds:.3f} s behind the primary, past delay_threshold_by_time"
        if max_bytes and self.bytes > max_bytes:
            return f"is {self.bytes} bytes behind the primary, past delay_threshold"
        return ""


class LagMeter:
    """One standby's. It keeps its own times, since the primary's replay_lag vanishes when the standby disconnects."""

    def __init__(self) -> None:
        self._owed: deque[tuple[float, int]] = deque()  # when the primary stood at positions not yet replayed
        self._held = -1
        self._moved = 0.0
        self._backlog: tuple[int, float] | None = None  # where replay has stood with WAL in hand, and since when

    def measure(self, now: float, primary: Observation, standby: Observation, sender: Sender) -> Lag:
        if primary.position is None or standby.position is None:
            return Lag()
        if len(self._owed) == _HISTORY:
            self._owed.pop()  # the oldest are the ones that tell the lag
        if not self._owed or primary.position > self._owed[-1][1]:
            self._owed.append((now, primary.position))
        while self._owed and self._owed[0][1] <= standby.position:
            self._owed.popleft()
        if standby.held != self._held:
            self._held, self._moved = standby.held, now
        if not self._owed or standby.held <= standby.position:
            self._backlog = None
        elif self._backlog is None or self._backlog[0] != standby.position:
            self._backlog = standby.position, now
        if not self._owed:
            return Lag()
        stopped = self._backlog is not None and now - self._backlog[1] >= STOPPED_SECONDS
        seconds = max(now - self._owed[0][0], sender.replay_lag)
        return Lag(max(primary.position - standby.position, 0), seconds, self._stalled(now, standby), stopped)

    def _stalled(self, now: float, standby: Observation) -> bool:
        missing_since = next((time for time, position in self._owed if position > standby.held), None)
        if missing_since is None or standby.received is None:  # one that is fed from an archive moves in jumps
            return False
        return not standby.streaming or now - max(missing_since, self._moved) >= STALL_SECONDS
