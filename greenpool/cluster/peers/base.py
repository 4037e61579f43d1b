"""Requests and notifications between instances, whichever way they travel."""

import logging
from collections.abc import Callable
from typing import Any

from greenpool.errors import PgError, UserError

log = logging.getLogger(__name__)

Json = Any


class Peers:
    """This base class has no other instance to talk to. Arguments and answers are plain JSON values."""

    def __init__(self) -> None:
        self._handlers: dict[str, Callable[..., Json]] = {}

    def handle(self, name: str, handler: Callable[..., Json]) -> None:
        """Take one more kind of request. The handler may take long, and may raise UserError."""
        self._handlers[name] = handler

    def answer(self, name: str, *args: Json) -> Json:
        """Carry out a request on this instance."""
        if name not in self._handlers:
            raise UserError(f'this member does not know the request "{name}"')
        return self._handlers[name](*args)

    def reply_to(self, request: list[Json]) -> tuple[str, Json]:
        """For another instance's request: ("result", the answer) or ("error", its text)."""
        try:
            return "result", self.answer(*request)
        except (UserError, PgError) as error:
            return "error", str(error)
        except Exception as error:
            log.exception("internal error in a request from another instance")
            return "error", f"internal error on another instance: {error!r}"

    @property
    def hears_everyone(self) -> bool:
        """False while some instance may be serving writes that we would not be told of."""
        return True

    def tell_others(self, name: str, *args: Json) -> None:
        """Have every other instance that is in touch carry out a request. Returns at once."""

    def ask_others(self, name: str, *args: Json) -> list[Json]:
        """The answers of the instances that are in touch and share our DCS. Raises the first one's UserError."""
        return []

    def ask_all(self, name: str, *args: Json) -> list[Json]:
        """The same with this instance, which acts last, since the request may be to stop."""
        others = self.ask_others(name, *args)
        return [self.answer(name, *args), *others]

    def any_other(self, name: str, *args: Json) -> bool:
        """Whether any other instance answers True."""
        return any(self.ask_others(name, *args))
