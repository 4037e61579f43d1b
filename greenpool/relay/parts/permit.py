"""The turns and places that a request has got under rates and limits. Only such a request has a permit."""

from collections.abc import Callable


class Permit:
    """The relay comes back to a message after every wait, and must not take a second turn for it."""

    __slots__ = ("_leave", "has_class_turn", "places", "tickets", "turns")

    def __init__(self, leave: Callable[[int], None]) -> None:
        self._leave = leave
        self.has_class_turn = False
        self.turns: set[str] = set()  # under the rates of these shapes
        self.places: set[int] = set()  # the rows of the limits under which it counts as running
        self.tickets: set[int] = set()  # likewise, to ask for a connection

    def take_class_turn(self) -> None:
        self.has_class_turn = True

    def use(self, shape: str) -> None:
        """A statement goes to the server."""
        self.has_class_turn = False
        self.turns.discard(shape)

    def leave_places(self) -> None:
        while self.places:
            self._leave(self.places.pop())

    def end(self) -> None:
        self.leave_places()
        while self.tickets:
            self._leave(self.tickets.pop())
