"""What has happened lately: in the log, and in a short list for status reports. The list needs no login to read."""

import logging
import time
from collections import Counter, deque
from collections.abc import Hashable, Iterable
from typing import Any

log = logging.getLogger(__name__)

KEPT = 200
LONGEST_TEXT = 1000
_FAILED_LOGIN = "failed login"
_FAILED_LOGINS_KEPT = 10  # so that guessing passwords cannot push a failover off the list

Event = dict[str, Any]  # time, level and text; some have a kind, and a count of repeats


class Events:
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix  # for the log, which all clusters share
        self._recent: deque[Event] = deque(maxlen=KEPT)
        self.changes = 0  # to the list
        self.tally: Counter[tuple[str, int | None]] = Counter()  # for the metrics
        self._standing: dict[Hashable, str] = {}

    def recent(self) -> list[Event]:
        """Oldest first."""
        return list(self._recent)

    def restore(self, older: Iterable[Event]) -> None:
        self._recent = deque([*older, *self._recent], maxlen=KEPT)

    def tell(self, text: str, level: int = logging.INFO, hint: str = "") -> None:
        log.log(level, "%s%s", self._prefix, text, extra={"hint": hint} if hint else None)
        self.record(text, level)

    def record(self, text: str, level: int = logging.INFO, **more: object) -> None:
        """For what the log has already."""
        name = logging.getLevelName(level).lower()
        self._recent.append({"time": time.time(), "level": name, "text": text[:LONGEST_TEXT], **more})
        self.changes += 1

    def failed_login(self, where: str, peer: str) -> None:
        """The user's name is left out: it may be a password that was typed into the wrong field."""
        text = f"a login to {where} from {peer} failed"
        earlier = [event for event in self._recent if event.get("kind") == _FAILED_LOGIN]
        same = next((event for event in earlier if event["text"] == text), None)
        if same or len(earlier) >= _FAILED_LOGINS_KEPT:
            self._recent.remove(same or earlier[0])
        self.record(text, logging.WARNING, kind=_FAILED_LOGIN, count=same.get("count", 1) + 1 if same else 1)

    def warn(self, topic: Hashable, text: str, hint: str = "") -> None:
        """For trouble that is met again at every check: told once, until its wording changes or it is cleared."""
        if self._standing.get(topic) != text:
            self._standing[topic] = text
            self.tell(text, logging.WARNING, hint)

    def clear(self, topic: Hashable, text: str = "") -> None:
        if self._standing.pop(topic, None) is not None and text:
            self.tell(text)
