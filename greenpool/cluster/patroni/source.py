"""Patroni as the source of topology: its members become the nodes, and only its leader may become the primary.

The leading instance asks Patroni. What it learns is stored with the cluster state, so all number the nodes alike.
That Patroni names a leader is not enough: the server must also say that it is the primary, on the newest timeline.
"""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import gevent
from gevent.event import Event

from greenpool.cluster.dcs.state_files import write_atomically
from greenpool.cluster.model.topology import TopologySource
from greenpool.cluster.patroni import api
from greenpool.cluster.patroni.api import PatroniReport
from greenpool.cluster.peers.base import Json
from greenpool.config import Config
from greenpool.config.loader import with_roster
from greenpool.config.roster import Roster, declared, roster_from_json, roster_path, roster_to_json
from greenpool.errors import UserError
from greenpool.ipc.bus import SUPERVISOR, Bus

log = logging.getLogger(__name__)

_KEY = "patroni"  # beside the keys of the cluster state
PERIOD = 1.0
_FRESH = 2 * api.TIMEOUT + PERIOD


@dataclass(frozen=True, slots=True)
class Topology:
    """What Patroni has reported, as the DCS stores it."""

    roster: Roster = ()
    leader: str = ""  # the last one that it named
    paused: bool = False

    def to_json(self) -> Json:
        return {**roster_to_json(self.roster), "leader": self.leader, "paused": self.paused}

    @classmethod
    def from_json(cls, data: Json) -> "Topology":
        return cls(roster_from_json(data), str(data.get("leader", "")), bool(data.get("paused")))


class PatroniSource(TopologySource):
    def __init__(self, config: Config, bus: Bus) -> None:
        self._bus, self._config = bus, config
        self._tls = api.tls_context(config.settings)
        self.topology = Topology(config.roster)
        self._backends = config.settings.backends  # as the control process has them
        self._proposal: Topology | None = None
        self._reports: dict[str, tuple[float, PatroniReport]] = {}
        self._problems: dict[str, str] = {}
        self._askers: dict[str, gevent.Greenlet[..., None]] = {}
        self._asking_since: float | None = None
        self._changed = Event()

    def with_nodes(self, config: Config) -> Config:
        """With our roster: the supervisor's may be a moment older."""
        if config is not self._config:
            self._config = config
            try:
                self._tls = api.tls_context(config.settings)
            except UserError as error:
                log.error("%s; the earlier ones stay in use", error)
        config = with_roster(config, self.topology.roster)
        self._backends = config.settings.backends
        return config

    def poll_once(self) -> None:
        """Before the first view of an instance that decides alone, so that it starts with its nodes."""
        self._asking_since = time.monotonic() - _FRESH
        with gevent.iwait([gevent.spawn(self._ask, url) for url in self._urls()]) as finished:
            any(self._reports for _ in finished)
        self.topology = self.latest(None)
        self._publish_roster()

    # What Patroni says

    def _urls(self) -> list[str]:
        """Members that the file does not name are asked too, but never with less protection than those it does."""
        given = self._config.settings.patroni_urls
        schemes = tuple({url.partition("//")[0] for url in given})
        learned = (entry.api_url for entry in self.topology.roster if entry.api_url.startswith(schemes))
        return list(dict.fromkeys([*given, *learned]))

    def _ask(self, url: str) -> None:
        try:
            report = api.fetch(url, self._tls)
        except UserError as error:
            self._problems[url] = str(error)
            self._reports.pop(url, None)
            return
        self._problems.pop(url, None)
        _, before = self._reports.get(url, (0.0, None))
        self._reports[url] = time.monotonic(), report
        if report != before:
            self._changed.set()

    def _fresh(self) -> dict[str, PatroniReport]:
        return {url: report for url, (at, report) in self._reports.items() if at > time.monotonic() - _FRESH}

    def _best(self) -> PatroniReport | None:
        """A member that is cut off from Patroni's store may answer from memory."""

        def rank(item: tuple[str, PatroniReport]) -> tuple[int, bool, str]:
            url, report = item
            return report.timeline, any(m.name == report.leader and m.api_url == url for m in report.members), url

        fresh = self._fresh()
        return max(fresh.items(), key=rank)[1] if fresh else None

    def may_be_primary(self, node: int) -> bool:
        name = next((entry.name for entry in self.topology.roster if entry.id == node), None)
        reports = self._fresh().values()
        if named := {report.leader for report in reports if report.leader}:
            return name in named
        if self.topology.paused or self._asking_since is None or time.monotonic() < self._asking_since + _FRESH:
            return name == self.topology.leader
        return not reports  # with Patroni out of reach, the timelines decide

    def latest(self, primary: int | None) -> Topology:
        """What the stored topology should become. The primary's node stays until it has been replaced."""
        if (report := self._best()) is None:
            return self.topology
        roster = api.revise(self.topology.roster, report, declared(self._config.settings), primary)
        return Topology(roster, report.leader or self.topology.leader, report.paused)

    # On the leader

    def poll(self, spawn: Callable[..., "gevent.Greenlet[..., None]"]) -> None:
        """Ask each member in a task of its own, so that a host that is gone delays no other. Returns at once."""
        self._asking_since = self._asking_since or time.monotonic()
        for url in self._urls():
            if not self._askers.get(url):
                self._askers[url] = spawn(self._ask, url)

    def stop_polling(self) -> None:
        self._asking_since = None

    def wait_for_change(self, timeout: float) -> bool:
        changed = self._changed.wait(timeout)
        self._changed.clear()
        return changed

    @property
    def answers(self) -> bool:
        return bool(self._fresh())

    @property
    def outage(self) -> str:
        """The first member's error, if every member has failed to answer."""
        urls = self._urls()
        return self._problems[urls[0]] if all(url in self._problems for url in urls) else ""

    @contextmanager
    def proposing(self, topology: Topology) -> Iterator[None]:
        """A state that is committed meanwhile carries that topology."""
        self._proposal = topology
        try:
            yield
        finally:
            self._proposal = None

    def to_json(self) -> dict[str, Any]:
        return {_KEY: (self._proposal or self.topology).to_json()}

    # On every instance

    def adopt(self, stored: dict[str, Any], reconfigure: Callable[[Config], None]) -> None:
        """Before the cluster state itself, which may speak of the new nodes. Never switches greenlets."""
        before = self.topology.roster
        if _KEY in stored:
            self.topology = Topology.from_json(stored[_KEY])
        if not self.topology.roster or self.topology.roster == before:
            return
        old, config = self._backends, self.with_nodes(self._config)
        new = config.settings.backends
        same = {n: node for n, node in new.items() if n in old and (node.host, node.port) == (old[n].host, old[n].port)}
        if same.keys() != new.keys() & old.keys():  # a number that now means another server is first removed
            reconfigure(replace(config, settings=config.settings.replace(backends=same)))
        reconfigure(config)
        self._publish_roster()

    def _publish_roster(self) -> None:
        settings, roster = self._config.settings, self.topology.roster
        if not roster:
            return
        self._bus.cast(SUPERVISOR, "roster", roster)
        text = json.dumps({**roster_to_json(roster), "urls": settings.patroni_urls}, indent=2) + "\n"
        try:
            write_atomically(roster_path(settings), text)
        except OSError as error:
            hint = "The next start will know no node until Patroni answers."
            log.warning("could not write %s: %s", roster_path(settings), error.strerror, extra={"hint": hint})

    def describe(self) -> dict[str, Any]:
        asks = self._asking_since is not None
        return {
            "leader": self.topology.leader or None,
            "paused": self.topology.paused,
            "members": {entry.name: entry.id for entry in self.topology.roster},
            "noloadbalance": [entry.name for entry in self.topology.roster if not entry.balanced],
            "problems": [self._problems[url] for url in self._urls() if asks and url in self._problems],
        }
