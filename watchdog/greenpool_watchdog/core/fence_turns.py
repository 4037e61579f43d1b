"""When each of two members may fence the other, so that they never do it at once.

They cannot agree once they are cut off, so the silence is divided into turns beforehand. A member counts the start of
its turn from when it last heard the other, and the end from its last message that the other confirmed. The other heard
that message later than it was sent, so turns cannot overlap, however differently the two saw the link fail.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from greenpool_watchdog.core.peer import RemoteMember
from greenpool_watchdog.core.rules import Timing

FIRST, SECOND, SPARE = PLACES = range(3)

_CLOCK_RATIO = 1.021  # of a clock that is 1% fast to one that is 1% slow
_PAUSE = 0.25  # for a request that had reached the fence device when its turn ended
_GROWTH = 8


@dataclass(frozen=True, slots=True)
class Turn:
    number: int
    start: float
    end: float


def turns(place: int, peer: RemoteMember, timing: Timing, timeout: float) -> Iterator[Turn]:
    """Those of one place, without end. Each round's are twice as long as the last's, for a fence that is slow."""
    start, length = timing.deadtime, timeout
    for number in count():
        end = start + timing.beat + length
        if number % len(PLACES) == place:
            yield Turn(number, peer.heard + start if number else peer.lost_at, peer.confirmed + end)
        start = end * _CLOCK_RATIO + _PAUSE
        if number % len(PLACES) == SPARE:
            # Under a one-way cut the other is heard for up to a promise after it last confirmed anything.
            length = min(2 * length, _GROWTH * timeout + timing.promise)


class TurnOrder:
    """This member's place in each round. The two never have the same, whichever message is the last to arrive.

    The member with the lower number decides. To change places, it has the other wait in the spare one meanwhile.
    """

    def __init__(self, decides: bool) -> None:
        self.place: int | None = None
        self._decides = decides
        self._changing = decides

    @property
    def announced(self) -> int | None:
        return None if self._changing else self.place

    def follow(self, theirs: int | None, wanted: int | None) -> None:
        """`theirs` is what the other member announces."""
        if not self._decides:
            self.place = SPARE if theirs is None else _opposite(theirs)
        elif self._changing:
            if theirs == SPARE:
                self.place, self._changing = FIRST if wanted is None else wanted, False
        elif self.place is not None and wanted not in (None, self.place) and theirs == _opposite(self.place):
            self._changing = True


def _opposite(place: int) -> int:
    return SECOND if place == FIRST else FIRST
