"""The arbiter of a proxy with a watchdog: a quorum of members decides.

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

from greenpool.cluster.dcs.base import Host, Json
from greenpool.cluster.dcs.liveness import a_worker_answers
from greenpool.cluster.dcs.watchdog.connection import ABSENT, UNHEEDED, Link, Message
from greenpool.cluster.dcs.watchdog.lifecheck import QueryLifecheck
from greenpool.config import Config
from greenpool.errors import PgError, UserError
from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared

log = logging.getLogger(__name__)

_MAX_RECORD = 100_000  # the watchdog's limit
_REUNION = "reunion"  # a request between arbiters, which the host never sees
_SECOND = 1_000_000_000


class ConsensusArbiter:
    _host: Host

    def __init__(self, config: Config, shared: Shared, bus: Bus) -> None:
        self._settings = config.settings
        self._shared = shared
        self._bus = bus
        self._link = Link(config.settings, self._receive, self._lost)
        self._lifecheck = QueryLifecheck(
            config, lambda member, dead: self._link.send("judge", member=member, dead=dead)
        )
        self._tasks: list[gevent.Greenlet[..., None]] = []
        self._state: Message | None = None  # the watchdog's latest
        self._news = Event()
        self._version: list[int] | None = None  # of the view that was last taken from this watchdog
        self._text = ""  # of the record that was last adopted
        self._record: Json = None
        self._spell: int | None = None  # as leader, once the host has been told
        self._down: Counter[int] = Counter()
        self._stopping = False
        self._serving = False

    # The Arbiter interface

    @property
    def leads(self) -> bool:
        # By the clock too: after a freeze, our greenlets run before the watchdog's news has been read.
        return self._state is not None and self._spell is not None and self._now() < self._state["leads_until"]

    def start(self, host: Host) -> None:
        self._host = host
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
            return self._host.answer(name, list(args))
        return _outcome(self._call(leader, name, args))

    def ask_all(self, name: str, *args: Json) -> list[Json]:
        """The others first, since the request may be to stop."""
        if self._state is None:
            raise UserError(ABSENT)
        calls = [gevent.spawn(self._call, member, name, args) for member in self._state["proxies"]]
        try:
            gevent.joinall(calls)
        finally:
            gevent.killall(calls, block=False)
        return [self._host.answer(name, list(args)), *(_outcome(call.get()) for call in calls)]

    def tell_others(self, name: str, *args: Json) -> None:
        for member in self._state["proxies"] if self._state else ():
            self._tell(member, name, *args)

    @property
    def hears_everyone(self) -> bool:
        return self._state is not None and bool(self._state["hears_everyone"])

    def describe(self) -> dict[str, Json]:
        if self._state is None:
            raise UserError(ABSENT)
        info: dict[str, Json] = self._state["info"]
        return info

    # What the watchdog says

    def _receive(self, message: Message) -> None:
        if message["op"] == "call":
            gevent.spawn(self._answer, self._link.session, message["number"], message["body"])
            return
        before, self._state = self._state, message
        if message["informed"] and message["version"] != self._version:
            self._version = message["version"]
            self._take(message["version"], message["record"])
        self._follow_company(message, before)
        self._follow_lease(message)
        self._follow_lead(message, before)
        self._announce()

    def _take(self, version: list[int], text: str) -> None:
        if text and text != self._text:
            try:
                self._host.adopt(record := json.loads(text))
            except (ValueError, UserError) as error:
                log.error("this member will serve no writes, since it cannot read the cluster's record: %s", error)
                return
            self._text, self._record = text, record
            for node in self._down.keys() - set(record["attached"]):
                del self._down[node]
        self._send_reports()  # before "took", which makes them count under this view
        self._link.send("took", version=version)

    def _follow_company(self, state: Message, before: Message | None) -> None:
        """While two members were apart, each may have missed the other's word of a write."""
        known = set(before["proxies"] if before else ())
        if before is None or known != set(state["proxies"]) or before["hears_everyone"] != state["hears_everyone"]:
            self._shared.clock.stamp_everything()
        for member in set(state["proxies"]) - known:
            self._tell(member, _REUNION)

    def _follow_lease(self, state: Message) -> None:
        if state["leaving"]:
            self._retire()
        elif state["serve_until"] is not None:
            self._shared.clock.serve_until(int(state["serve_until"] * _SECOND))

    def _retire(self) -> None:
        """Give the lease back, so that no failover has to wait for it."""
        self._shared.clock.serve_until(0)
        self._serving = False
        self._link.send("retire")

    def _follow_lead(self, state: Message, before: Message | None) -> None:
        if self._spell != state["spell"]:
            self._spell = None
        # Without a primary in the record, the host's first act may be to promote one.
        safe = state["committed" if self._primary is not None and state["record"] else "settled"]
        ready = safe and state["record"] in (self._text, "")
        if self._spell is None and state["spell"] is not None and ready:
            self._spell, before = state["spell"], None
            if self._settings.clear_memqcache_on_escalation:
                self._shared.clock.stamp_everything()
            if self._record and not state["record"]:  # every state file was lost, while we ran on
                self._link.send("propose", number=UNHEEDED, spell=self._spell, record=self._text)
            self._host.took_lead()
        if self._spell is not None and any(not before or before[key] != state[key] for key in ("agreed", "reports")):
            for node in state["agreed"]:
                self._host.agreed(node)

    def _lost(self) -> None:
        self._state = self._spell = self._version = None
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

    def _call(self, member: int, name: str, args: tuple[Json, ...]) -> Message:
        try:
            reply: Message = json.loads(self._link.request("call", member=member, body=json.dumps([name, args])))
        except UserError as error:
            return {"error": str(error)}
        return reply

    def _tell(self, member: int, name: str, *args: Json) -> None:
        self._link.send("call", number=UNHEEDED, member=member, body=json.dumps([name, args]))

    def _answer(self, session: int, number: int, body: str) -> None:
        try:
            name, args = json.loads(body)
            if name == _REUNION:
                self._shared.clock.stamp_everything()
            reply = json.dumps({"result": None if name == _REUNION else self._host.answer(name, args)})
        except (UserError, PgError) as error:
            reply = json.dumps({"error": str(error)})
        except Exception as error:
            log.exception("internal error in a request from another member")
            reply = json.dumps({"error": f"internal error on member {self._settings.node_id}: {error!r}"})
        if self._link.session == session:
            self._link.send("reply", number=number, body=reply)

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
            if not self.hears_everyone:
                self._shared.clock.stamp_everything()
            self._note_lease()
            gevent.sleep(min(beat, 1.0 if answers else 0.1))

    def _note_lease(self) -> None:
        serving = self._shared.clock.serving_now()
        if serving and not self._serving:
            log.info("this member has a serving lease")
        elif self._serving and not serving:
            detail = "Too few watchdog members confirm that its view is current. Statements for the primary wait."
            log.warning("this member's serving lease has run out", extra={"detail": detail})
        self._serving = serving

    def _now(self) -> float:
        return self._shared.clock.now() / _SECOND


def _outcome(reply: Message) -> Json:
    if "error" in reply:
        raise UserError(reply["error"])
    return reply["result"]
