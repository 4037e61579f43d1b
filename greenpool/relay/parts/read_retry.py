"""What it takes to send a read again: its messages, and its reply for as long as the client has seen none of it."""

from collections.abc import Callable

from greenpool.native.buffer import Buffer


class ReadRetry:
    def __init__(self) -> None:
        self.messages: bytes | None = None  # None unless the batch in flight can be sent again
        self.withheld = Buffer()
        self.refused = False  # by a standby: the rest of its reply is dropped
        self.second_try = False  # which goes to the primary
        self.arrived = 0  # when the batch was first bound for a standby, under read_your_writes = strict
        self.held = 0  # since when it has waited to leave the session's last standby
        self.standby = -1  # the one that it was then sent to
        self.bet = 0  # the WAL position that must yet prove enough, if it was sent ahead of the primary's answer
        self._consumed = 0  # bytes of the messages that have left the client's inbox
        self._undo: list[Callable[[], object]] | None = None
        self._primary_losses = 0

    def keep(self, messages: bytes) -> int:
        self.messages, self._consumed, self._undo = messages, 0, None
        return 0

    def consume(self, size: int) -> int:
        self._consumed += size
        return 0

    def on_rewind(self, undo: Callable[[], object]) -> None:
        """Something has been done for the batch that must be undone if it is sent again."""
        if self.messages is not None:
            self._undo = self._undo or []
            self._undo.append(undo)

    def release(self, outbox: Buffer) -> bool:
        """Let the client have the reply so far, which ends the chance of a second try. Returns whether there is any."""
        self.messages = self._undo = None
        if not self.withheld.size:
            return False
        self.withheld.move_to(outbox, self.withheld.size)
        return True

    def set_arrived(self, now: int) -> int:
        self.arrived = self.arrived or now
        return 0

    def hold(self, now: int) -> int:
        self.held = self.held or now
        return 0

    def release_hold(self, as_of: int) -> int:
        """A read that is bound for another standby must see what the primary showed after that time."""
        self.held, self.arrived = 0, self.arrived and max(self.arrived, as_of)
        return 0

    def set_standby(self, node: int) -> int:
        self.standby = node
        return 0

    def set_bet(self, position: int) -> int:
        self.bet = position
        return 0

    def end_batch(self) -> int:
        self.second_try, self.arrived, self.held, self.bet = False, 0, 0, 0
        return 0

    def set_refused(self, refused: bool) -> None:
        self.refused = refused

    def set_second_try(self, second_try: bool) -> None:
        self.second_try = second_try

    def survives_loss(self, of_standby: bool) -> bool:
        """Whether to go on after a lost connection. A read that has killed the primary would do so again and again."""
        return self.messages is not None and (of_standby or not self.second_try or not self._primary_losses)

    def rewind(self, inbox: Buffer, lost_primary: bool) -> None:
        """Put the messages back at the head of the client's inbox."""
        assert self.messages is not None
        for undo in reversed(self._undo or []):
            undo()
        inbox.prepend(self.messages[: self._consumed])
        self.withheld.drop(self.withheld.size)
        self._primary_losses = (self._primary_losses if self.second_try else 0) + lost_primary
        self.messages = self._undo = None
        self.refused, self.second_try, self.bet, self.standby = False, True, 0, -1
