"""The DCS of an instance with the built-in watchdog: a quorum of members decides.

The watchdog elects, stores and counts. This side applies the view that it hands over, and only then takes the serving
lease that goes with it.
"""

import json
import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

import gevent
from gevent.event import Event

from greenpool.cluster.dcs.base import Dcs, DcsListener
from greenpool.cluster.dcs.liveness import a_worker_answers
from greenpool.cluster.dcs.watchdog.connection import ABSENT, UNHEEDED, Link, Message
from greenpool.cluster.dcs.watchdog.lifecheck import QueryLifecheck
from greenpool.cluster.dcs.watchdog.peers import WatchdogPeers
from greenpool.cluster.peers.base import Json
from greenpool.config import Config
from greenpool.errors import UserError
from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared

log = logging.getLogger(__name__)

_MAX_RECORD = 100_000  # the watchdog's limit
_SECOND = 1_000_000_000


class WatchdogDcs(Dcs):
    peers: WatchdogPeers

    def __init__(self, config: Config, shared: Shared, bus: Bus) -> None:
        self._settings = config.settings
        self._shared = shared
        self._bus = bus
        self._link = Link(config.settings, self._receive, self._lost)
        self.peers = WatchdogPeers(self._link, shared.write_times)
        self._lifecheck = QueryLifecheck(
            config, lambda member, dead: self._link.send("judge", member=member, dead=dead)
        )
        self._tasks: list[gevent.Greenlet[..., None]] = []
        self._state: Message | None = None  # the watchdog's latest
        self._news = Event()
        self._version: list[int] | None = None  # of the view that was last taken from this watchdog
        self._text = ""  # of the record that was last adopted
        self._record: Json = None
        self._spell: int | None = None  # as leader, once the listener has been told
        self._down: Counter[int] = Counter()
        self._stopping = False
        self._serving = False

    # The Dcs interface

    @property
    def leads(self) -> bool:
        # By the clock too: after a freeze, our greenlets run before the watchdog's news has been read.
        return self._state is not None and self._spell is not None and self._now() < self._state["leads_until"]

    def start(self, listener: DcsListener) -> None:
        self._listener = listener
        self._tasks = [gevent.spawn(self._link.run), gevent.spawn(self._pulse)]
        if self._settings.wd_lifecheck_method == "query":
            self._tasks.append(gevent.spawn(self._lifecheck.run))

    def reload(self, config: Config) -> None:
        self._settings, self._lifecheck.config = config.settings, config

    def stopping(self) -> None:
        """The proxy takes no new clients. If the old ones are slow to leave, the address moves without them."""
        self._stopping = True

    def stop(self) -> None:
        if not self._shared.workers.live():  # at an online restart they serve on, under the lease that they have
            self._retire()
            for _ in range(20):
                gevent.sleep(0.005 if self._link.is_backed_up() else 0)
        gevent.killall(self._tasks)

    def report(self, node: int, down: bool) -> None:
        if down:
            self._down[node] += 1
        elif self._down.pop(node, None) is None:
            return
        self._send_reports()

    def commit(self, record: Json, fence: bool) -> None:
        spell, text, version = self._spell, json.dumps(record), None
        if len(text) > _MAX_RECORD:
            raise UserError(f"the cluster's record has {len(text)} bytes, and the watchdog stores {_MAX_RECORD}")
        while version is None:
            self._await(spell, lambda state: state["governs"])
            if (version := self._link.request("propose", spell=spell, record=text)) is None:
                gevent.sleep(0.02)  # the term changed under us
        self._await(spell, lambda state: state["version"] >= version and state["committed"])
        if fence:
            notice = gevent.spawn_later(0.5, log.info, "waiting for the serving lease of an absent member to run out")
            try:
                self._await(spell, lambda state: state["settled"])
            finally:
                notice.kill(block=False)

    def ask_leader(self, name: str, *args: Json) -> Json:
        leader = self._await_leader()
        if leader == self._settings.node_id:
            return self.peers.answer(name, *args)
        return self.peers.ask(leader, name, *args)

    def describe(self) -> dict[str, Json]:
        if self._state is None:
            raise UserError(ABSENT)
        info: dict[str, Json] = self._state["info"]
        return info

    # What the watchdog says

    def _receive(self, message: Message) -> None:
        if message["op"] == "call":
            gevent.spawn(self.peers.serve, self._link.session, message["number"], message["body"])
            return
        before, self._state = self._state, message
        if message["informed"] and message["version"] != self._version:
            self._version = message["version"]
            self._take(message["version"], message["record"])
        self.peers.follow(set(message["proxies"]), message["hears_everyone"])
        self._follow_lease(message)
        self._follow_lead(message, before)
        self._announce()

    def _take(self, version: list[int], text: str) -> None:
        if text and text != self._text:
            try:
                self._listener.adopt(record := json.loads(text))
            except (ValueError, UserError) as error:
                log.error("this member will serve no writes, since it cannot read the cluster's record: %s", error)
                return
            self._text, self._record = text, record
            for node in self._down.keys() - set(record["attached"]):
                del self._down[node]
        self._send_reports()  # before "took", which makes them count under this view
        self._link.send("took", version=version)

    def _follow_lease(self, state: Message) -> None:
        if state["leaving"]:
            self._retire()
        elif state["serve_until"] is not None:
            self._shared.lease.serve_until(int(state["serve_until"] * _SECOND))

    def _retire(self) -> None:
        """Give the lease back, so that no failover has to wait for it."""
        self._shared.lease.serve_until(0)
        self._serving = False
        self._link.send("retire")

    def _follow_lead(self, state: Message, before: Message | None) -> None:
        if self._spell != state["spell"]:
            self._spell = None
        # Without a primary in the record, the listener's first act may be to promote one.
        safe = state["committed" if self._primary is not None and state["record"] else "settled"]
        ready = safe and state["record"] in (self._text, "")
        if self._spell is None and state["spell"] is not None and ready:
            self._spell, before = state["spell"], None
            if self._settings.clear_memqcache_on_escalation:
                self._shared.write_times.stamp_everything()
            if self._record and not state["record"]:  # every state file was lost, while we ran on
                self._link.send("propose", number=UNHEEDED, spell=self._spell, record=self._text)
            self._listener.took_lead()
        if self._spell is not None and any(not before or before[key] != state[key] for key in ("agreed", "reports")):
            for node in state["agreed"]:
                self._listener.agreed(node)

    def _lost(self) -> None:
        self._state = self._spell = self._version = None
        self.peers.watchdog_lost()
        self._announce()

    def _announce(self) -> None:
        news, self._news = self._news, Event()
        news.set()

    # Waiting and asking

    def _await(self, spell: int | None, condition: Callable[[Message], Any]) -> None:
        while self._state is not None and spell is not None and self._spell == spell:
            if condition(self._state):
                return
            self._news.wait()
        raise UserError("this member does not lead a quorum of the watchdog's members")

    def _await_leader(self) -> int:
        """An election is worth a short wait; a missing quorum is not."""
        deadline = self._now() + min(self._settings.wd_heartbeat_deadtime + 3, 10)
        while (state := self._state) is not None:
            leader: int | None = state["leader"]
            if leader is not None and (self.leads or leader != self._settings.node_id):
                return leader
            info = state["info"]
            if info["QuorumStatus"] == -1 and not info["ServingAlone"]:
                raise UserError(
                    f"the watchdog has no quorum: {info['AliveNodeCount'] + 1} members are in touch, "
                    f"and it takes {info['NodesRequireForQuorum']} to change the cluster"
                )
            if not self._news.wait(max(0.0, deadline - self._now())):
                raise UserError("this member is not in touch with a leader; try another member")
        raise UserError(ABSENT)

    # What we tell the watchdog

    @property
    def _primary(self) -> int | None:
        primary: int | None = self._record["primary"] if self._record else None
        return primary

    def _send_reports(self) -> None:
        self._link.send("report", down=sorted(self._down.items()), impaired=self._primary in self._down)

    def _pulse(self) -> None:
        """Tell the watchdog, for as long as it is so, that this proxy can serve."""
        while True:
            beat = self._state["beat"] if self._state else 0.1
            willing = self._state is not None and not self._stopping
            answers = willing and a_worker_answers(self._shared, self._bus, self._settings.wd_heartbeat_deadtime)
            if answers and not self._link.is_backed_up():
                self._link.send("pulse")
            if not self.peers.hears_everyone:
                self._shared.write_times.stamp_everything()
            self._note_lease()
            gevent.sleep(min(beat, 1.0 if answers else 0.1))

    def _note_lease(self) -> None:
        serving = self._shared.lease.holds_now()
        if serving and not self._serving:
            log.info("this member has a serving lease")
        elif self._serving and not serving:
            detail = "Too few watchdog members confirm that its view is current. Statements for the primary wait."
            log.warning("this member's serving lease has run out", extra={"detail": detail})
        self._serving = serving

    def _now(self) -> float:
        return self._shared.clock.now() / _SECOND
