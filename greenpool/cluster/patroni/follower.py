"""Following Patroni: its members become the nodes, and only its leader may become the primary.

The leading instance asks Patroni. What it learns travels with the cluster's record, so all number the nodes alike.
Patroni's word is necessary but not enough: the server must also say that it is the primary, on the newest timeline.
"""

import json
import logging
import time
from dataclasses import dataclass, replace
from typing import Any

import gevent
from gevent.event import Event

from greenpool.cluster.dcs.base import Json
from greenpool.cluster.dcs.state_files import write_atomically
from greenpool.cluster.manager import Manager
from greenpool.cluster.model.cluster_state import Cause, ClusterState
from greenpool.cluster.patroni import api
from greenpool.cluster.patroni.api import Report
from greenpool.cluster.state import guarded
from greenpool.config import Config
from greenpool.config.roster import Roster, declared, roster_from_json, roster_path, roster_to_json, with_roster
from greenpool.errors import UserError
from greenpool.ipc.bus import SUPERVISOR, Bus

log = logging.getLogger(__name__)

KEY = "patroni"  # in the record's JSON
_PERIOD, _HURRIED = 1.0, 0.2
_FRESH = 2 * api.TIMEOUT + _PERIOD


@dataclass(frozen=True, slots=True)
class Word:
    """Patroni's, as the instances have agreed on it."""

    roster: Roster = ()
    leader: str = ""  # the last one that it named
    paused: bool = False

    def to_json(self) -> Json:
        return {**roster_to_json(self.roster), "leader": self.leader, "paused": self.paused}

    @classmethod
    def from_json(cls, data: Json) -> "Word":
        return cls(roster_from_json(data), str(data.get("leader", "")), bool(data.get("paused")))


class Follower:
    _manager: Manager

    def __init__(self, config: Config, bus: Bus) -> None:
        self._bus, self._config = bus, config
        self._tls = api.tls_context(config.settings)
        self.word = Word(config.roster)
        self._proposal: Word | None = None
        self._reports: dict[str, tuple[float, Report]] = {}
        self._problems: dict[str, str] = {}
        self._askers: dict[str, gevent.Greenlet[..., None]] = {}
        self._asking_since: float | None = None
        self._news = Event()

    def configured(self, config: Config) -> Config:
        """With our roster: the supervisor's may be a moment older."""
        if config is not self._config:
            self._config = config
            try:
                self._tls = api.tls_context(config.settings)
            except UserError as error:
                log.error("%s; the earlier ones stay in use", error)
        return with_roster(config, self.word.roster)

    def look_once(self) -> None:
        """Before the first view of an instance that decides alone, so that it starts with its nodes."""
        self._asking_since = time.monotonic() - _FRESH
        with gevent.iwait([gevent.spawn(self._ask, url) for url in self._urls()]) as finished:
            any(self._reports for _ in finished)
        self.word = self._revised(None)
        self._pass_on()

    def attach(self, manager: Manager) -> None:
        self._manager, cluster = manager, manager.cluster
        cluster.may_lead = self.may_lead
        cluster.extras["patroni"] = self.describe
        cluster.spawn(self._run)

    # What Patroni says

    def _urls(self) -> list[str]:
        """Members that the file does not name are asked too, but never with less protection than those it does."""
        given = self._config.settings.patroni_urls
        schemes = tuple({url.partition("//")[0] for url in given})
        learned = (entry.api_url for entry in self.word.roster if entry.api_url.startswith(schemes))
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
            self._news.set()

    def _fresh(self) -> dict[str, Report]:
        return {url: report for url, (at, report) in self._reports.items() if at > time.monotonic() - _FRESH}

    def _best(self) -> Report | None:
        """A member that is cut off from Patroni's store may answer from memory."""

        def rank(item: tuple[str, Report]) -> tuple[int, bool, str]:
            url, report = item
            return report.timeline, any(m.name == report.leader and m.api_url == url for m in report.members), url

        fresh = self._fresh()
        return max(fresh.items(), key=rank)[1] if fresh else None

    def may_lead(self, node: int) -> bool:
        name = next((entry.name for entry in self.word.roster if entry.id == node), None)
        reports = self._fresh().values()
        if named := {report.leader for report in reports if report.leader}:
            return name in named
        if self.word.paused or self._asking_since is None or time.monotonic() < self._asking_since + _FRESH:
            return name == self.word.leader
        return not reports  # with Patroni out of reach, the timelines decide

    def _revised(self, primary: int | None) -> Word:
        if (report := self._best()) is None:
            return self.word
        roster = api.revise(self.word.roster, report, declared(self._config.settings), primary)
        return Word(roster, report.leader or self.word.leader, report.paused)

    # On the leader

    def _run(self) -> None:
        cluster = self._manager.cluster
        cluster.spawn(self._keep_record)
        while True:
            if cluster.arbiter.leads:
                self._asking_since = self._asking_since or time.monotonic()
                for url in self._urls():
                    if not self._askers.get(url):  # each by itself, so that a host that is gone delays no other
                        self._askers[url] = cluster.spawn(self._ask, url)
                self._tell_trouble()
            else:
                self._asking_since = None
            primary = cluster.nodes.get(-1 if cluster.record.primary is None else cluster.record.primary)
            calm = cluster.arbiter.leads and primary is not None and primary.reachable
            gevent.sleep(_PERIOD if calm else _HURRIED)

    def _tell_trouble(self) -> None:
        events = self._manager.cluster.events
        if self._fresh():
            events.clear(KEY, "Patroni answers again")
        elif all(url in self._problems for url in self._urls()):
            hint = "The nodes stay as they are. The primary is found by asking the nodes, unless Patroni was paused."
            events.warn(KEY, f"no member of Patroni answers: {self._problems[self._urls()[0]]}", hint)

    def _keep_record(self) -> None:
        while True:
            if self._news.wait(_PERIOD):
                self._manager.cluster.survey_due.set()
            self._news.clear()
            guarded(self._propose)

    def _propose(self) -> None:
        cluster = self._manager.cluster
        word = self._revised(cluster.record.primary)
        if word == self.word or not word.roster or not cluster.arbiter.leads:
            return

        def detach(record: ClusterState) -> ClusterState:
            gone = record.attached - {entry.id for entry in word.roster}
            return record.detach(gone, Cause.FAILED, "Patroni does not list it")

        cluster.change(detach)  # first by itself, while the nodes still have names to be told by
        self._proposal = word
        try:
            cluster.change(detach, always=True)
        finally:
            self._proposal = None

    def enclose(self, record: Json) -> Json:
        return {**record, KEY: (self._proposal or self.word).to_json()}

    # On every instance

    def adopt(self, record: Json) -> None:
        """Before the record itself, which may speak of the new nodes. Never switches greenlets."""
        try:
            word = Word.from_json(record[KEY]) if KEY in record else self.word
        except ValueError as error:
            raise UserError(f"the cluster's record cannot be used: {error}") from None
        before, self.word = self.word, word
        cluster = self._manager.cluster
        if word.paused != before.paused:
            cluster.events.tell("Patroni is paused: no node is removed" if word.paused else "Patroni has resumed")
        if word.roster == before.roster or not word.roster:
            return
        config, old = with_roster(self._config, word.roster), cluster.settings.backends
        new = config.settings.backends
        same = {n: node for n, node in new.items() if n in old and (node.host, node.port) == (old[n].host, old[n].port)}
        if same.keys() != new.keys() & old.keys():  # a number that now means another server is first removed
            self._manager.reconfigure(replace(config, settings=config.settings.replace(backends=same)))
        self._manager.reconfigure(config)
        self._pass_on()

    def _pass_on(self) -> None:
        settings, roster = self._config.settings, self.word.roster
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
            "leader": self.word.leader or None,
            "paused": self.word.paused,
            "members": {entry.name: entry.id for entry in self.word.roster},
            "noloadbalance": [entry.name for entry in self.word.roster if not entry.balanced],
            "problems": [self._problems[url] for url in self._urls() if asks and url in self._problems],
        }
