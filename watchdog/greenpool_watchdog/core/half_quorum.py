"""Whether exactly half of the members may go on without the rest.

A majority always has the current view among it. A half has it only if it has stayed awake since it last heard a
majority, and if it was not itself cut off when the others fell silent. Otherwise the rest may have gone on without it.
"""

import math

from greenpool_watchdog.core.rules import NEVER, Timing

_LATE_BEATS = 3  # a member that is well has confirmed one of our last two messages
_CHECK_SECONDS = 3.0  # the stock trusted_server_command takes two to succeed


class HalfQuorum:
    def __init__(self, timing: Timing, now: float) -> None:
        self.timing = timing
        # Inputs
        self.network_sound_at = math.inf  # when the last check of our own network that passed began; inf if none is set
        self.troubled = False
        # Results
        self.doubt = "it has not heard from a majority of the members since it started"  # empty if the view is current
        self._advanced = now
        self._majority_at = NEVER  # when a majority last confirmed that it hears us
        self._checked_after: float | None = None  # the `_majority_at` after which our network was found sound

    @property
    def half_suffices(self) -> bool:
        return not self.doubt and not self.troubled and self._checked_after == self._majority_at

    @property
    def check_due(self) -> float:
        """From when a check of our own network shows that it is the others who have gone; inf if none is needed."""
        settled = self.doubt or self._checked_after == self._majority_at
        return math.inf if settled else self._majority_at + _LATE_BEATS * self.timing.beat

    def advance(self, now: float, majority_at: float | None, rest_stopped: bool, overruled: str) -> None:
        """`majority_at` is None unless a majority is in touch. `overruled`: why only a majority may act."""
        stood_still, self._advanced = now - self._advanced > self.timing.lease, now
        if overruled:
            self.doubt = overruled
        elif majority_at is not None:
            self.doubt, self._majority_at = "", majority_at
        elif stood_still:
            self.doubt = self.doubt or "it stood still for longer than a lease, and has not heard a majority since"
        elif now > max(self._majority_at + self.timing.lease, self.check_due + _CHECK_SECONDS):
            self.doubt = "its own network failed when the other members fell silent"
        if not self.doubt and (rest_stopped or (not self.troubled and self.network_sound_at >= self.check_due)):
            self._checked_after = self._majority_at
