"""What is known of one other member, and which of its messages can be believed."""

from enum import Enum, auto

from greenpool_watchdog.core.messages import Envelope, Status
from greenpool_watchdog.core.rules import NEVER, Timing


class Admission(Enum):
    ACCEPTED = auto()
    DUPLICATE = auto()  # seen already, or overtaken: normal with several links
    STALE = auto()  # nothing shows that it was written lately: a first contact, a long delay or a replay


class RemoteMember:
    """A message counts only if it echoes a recent one of ours, so neither a replay nor a long delay revives anyone."""

    def __init__(self, member: int, timing: Timing) -> None:
        self.id = member
        self.timing = timing
        self.run = 0
        self.sent = 0.0  # its stamp on the last message accepted: what we echo
        self.heard = NEVER  # when that was
        self.status: Status | None = None
        self.confirmed = NEVER  # our stamp that came back beside that status
        self.its_pledge: float | None = None
        self.our_pledge: float | None = None
        self.declared_dead = False
        self.retired = False  # every serving lease that we granted it is void
        self.waived = False  # it will use none of them that it has not used yet
        self.grants_end = NEVER  # when they have all run out
        self._run_since = NEVER
        self._sequence = 0
        self._call_sequence = 0  # apart, since a status on a faster link may overtake a call

    def admit(self, envelope: Envelope, our_run: int, now: float) -> Admission:
        if envelope.echo_run != our_run or not now - self.timing.promise < envelope.echo <= now:
            return Admission.STALE
        if envelope.run != self.run:
            # An earlier run cannot echo anything that we sent after meeting the present one.
            if envelope.echo <= self._run_since or envelope.call:
                return Admission.STALE
            self._meet(envelope.run, now)
        if envelope.call:
            return self._admit_call(envelope)
        if envelope.sequence <= self._sequence:
            return Admission.DUPLICATE
        self._sequence, self.sent, self.heard = envelope.sequence, envelope.sent, now
        self.retired = envelope.status is not None and envelope.status.retired
        left, timing = envelope.lease_left, self.timing
        self.waived = left is not None
        self.grants_end = now + (timing.promise if left is None else min(left, timing.lease) + timing.margin)
        if envelope.status:
            self.status, self.confirmed, self.its_pledge = envelope.status, envelope.echo, envelope.pledge
        return Admission.ACCEPTED

    def _meet(self, run: int, now: float) -> None:
        self.run, self._run_since = run, now
        self._sequence = self._call_sequence = 0
        self.our_pledge = None  # a stamp from a clock that may since have been reset
        self.declared_dead = False

    def _admit_call(self, envelope: Envelope) -> Admission:
        if envelope.sequence <= self._call_sequence:
            return Admission.DUPLICATE
        self._call_sequence = envelope.sequence
        return Admission.ACCEPTED

    @property
    def in_touch_at(self) -> float:
        """When messages last flowed both ways: being heard is not enough."""
        return min(self.heard, self.confirmed + self.timing.beat)

    @property
    def lost_at(self) -> float:
        return self.in_touch_at + self.timing.deadtime

    @property
    def left(self) -> bool:
        return self.status is not None and self.status.leaving and not self.status.claims
