"""What has happened to the cluster lately: in the log, and in a short list for status reports."""

import logging
import time
from collections import Counter, deque
from collections.abc import Hashable
from typing import Any

log = logging.getLogger(__name__)

KEPT = 200


class Events:
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix  # for the log, which all clusters share
        self._recent: deque[dict[str, Any]] = deque(maxlen=KEPT)
        self.tally: Counter[tuple[str, int | None]] = Counter()  # for the metrics
        self._standing: dict[Hashable, str] = {}

    def recent(self) -> list[dict[str, Any]]:
        """Oldest first."""
        return list(self._recent)

    def tell(self, text: str, level: int = logging.INFO, hint: str = "") -> None:
        log.log(level, "%s%s", self._prefix, text, extra={"hint": hint} if hint else None)
        self._recent.append({"time": time.time(), "level": logging.getLevelName(level).lower(), "text": text})

    def warn(self, topic: Hashable, text: str, hint: str = "") -> None:
        """For trouble that is met again at every check: told once, until its wording changes or it is cleared."""
        if self._standing.get(topic) != text:
            self._standing[topic] = text
            self.tell(text, logging.WARNING, hint)

    def clear(self, topic: Hashable, text: str = "") -> None:
        if self._standing.pop(topic, None) is not None and text:
            self.tell(text)
