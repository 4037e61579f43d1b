"""Keeps the events in work_dir, so that they outlive a restart. Trouble with the file never stops the service."""

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gevent
import gevent.event

from greenpool.cluster.events import KEPT, LONGEST_TEXT, Event, Events
from greenpool.config import Settings
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.config.state_files import read_state, write_state

log = logging.getLogger(__name__)

FORMAT = 1
_PERIOD = 1.0
_STOP_SECONDS = 2.0
_YEAR_9999 = 253_370_000_000


def events_path(settings: Settings) -> Path:
    return Path(settings.work_dir, f"greenpool_events.{settings.port}.json")  # work_dir may be shared


class EventFile:
    def __init__(self, path: Path, by_cluster: Callable[[], Mapping[str, Events]]) -> None:
        self._path, self._by_cluster = path, by_cluster
        self._saved: list[int] = []
        self._problem = ""
        self._stopping = gevent.event.Event()
        self._saver = gevent.Greenlet(self._keep_saving)

    def start(self) -> None:
        stored = self._read()
        for name, events in self._by_cluster().items():
            events.restore(event for cluster, event in stored if cluster == name)
        self._saver.start()

    def stop(self) -> None:
        self._stopping.set()
        self._saver.join(_STOP_SECONDS)

    def _read(self) -> list[tuple[str, Event]]:
        try:
            stored = json.loads(read_state(self._path))
            if stored["format"] != FORMAT:
                raise ValueError(f"it is not of format {FORMAT}")
            return [(each.get("cluster", DEFAULT_CLUSTER), _checked(each)) for each in stored["events"][-2 * KEPT :]]
        except FileNotFoundError:
            return []
        except OSError as error:
            problem = error.strerror
        except ValueError as error:
            problem = str(error)
        except (LookupError, TypeError, AttributeError, RecursionError):
            problem = "it is not a list of events"
        log.warning("%s cannot be used: %s; the list of events begins anew", self._path, problem)
        return []

    def _keep_saving(self) -> None:
        while not self._stopping.wait(_PERIOD):
            self._save()
        self._save()

    def _save(self) -> None:
        clusters = dict(self._by_cluster())
        changes = [events.changes for events in clusters.values()]
        if changes == self._saved and not self._problem:
            return
        own = clusters.pop(DEFAULT_CLUSTER).recent()
        others = [event | {"cluster": name} for name, events in clusters.items() for event in events.recent()]
        others.sort(key=lambda event: event["time"])
        data = json.dumps({"format": FORMAT, "events": own + others[-KEPT:]}, indent=1, ensure_ascii=False) + "\n"
        # In a thread, since a slow disk must not hold up a failover.
        problem = gevent.get_hub().threadpool.apply(_write, (self._path, data.encode(errors="replace")))
        if problem and problem != self._problem:
            hint = "Events will not outlive a restart. Set work_dir to a folder that greenpool may write to."
            log.warning("could not write %s: %s", self._path, problem, extra={"hint": hint})
        self._saved, self._problem = changes, problem


def _write(path: Path, data: bytes) -> str:
    try:
        write_state(path, data)
    except OSError as error:
        return error.strerror or str(error)
    return ""


def _checked(stored: dict[str, Any]) -> Event:
    """Keys that this version does not know are dropped."""
    if not 0 <= stored["time"] < _YEAR_9999:
        raise ValueError("an event's time is out of range")
    event = {"time": stored["time"], "level": str(stored["level"])[:16], "text": str(stored["text"])[:LONGEST_TEXT]}
    return event | {key: stored[key] for key, kind in (("kind", str), ("count", int)) if type(stored.get(key)) is kind}
