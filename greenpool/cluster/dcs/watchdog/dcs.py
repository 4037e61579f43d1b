"""The DCS of an instance with the built-in watchdog: a quorum of members decides.

The watchdog elects the leader, stores the state and counts the votes. This side applies the state that it
hands over, and only then takes the serving lease that goes with it.
"""

import json
import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

import gevent

from greenpool.cluster.dcs.base import DcsListener
from greenpool.cluster.dcs.leased import SECOND, LeasedDcs, logged_if_slow
from greenpool.cluster.dcs.liveness import a_worker_answers
from greenpool.cluster.dcs.watchdog.connection import NO_REPLY, NOT_RUNNING, Message, WatchdogConnection
from greenpool.cluster.dcs.watchdog.lifecheck import QueryLifecheck
from greenpool.cluster.dcs.watchdog.peers import WatchdogPeers
from greenpool.cluster.peers.base import Json
from greenpool.config import Config
from greenpool.config.fencing import nodes_of
from greenpool.errors import UserError
from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared

log = logging.getLogger(__name__)

_MAX_STATE = 100_000  # the watchdog's limit
_ESCALATION_WAIT = 60.0  # for the operator's commands around a move of the address


class WatchdogDcs(LeasedDcs):
    peers: WatchdogPeers

    def __init__(self, config: Config, shared: Shared, bus: Bus) -> None:
        super().__init__(config, shared, bus)
        self._connection = WatchdogConnection(config.settings, self._receive, self._lost)
        self.peers = WatchdogPeers(self._connection, shared.write_times)
        self._lifecheck = QueryLifecheck(
            config, lambda member, dead: self._connection.send("judge", member=member, dead=dead)
        )
        self._status: Message | None = None  # the watchdog's latest
        self._version: list[int] | None = None  # of the view that was last taken from this watchdog
        self._text = ""  # of the state that was last adopted
        self._state: Json = None
        self._leader_term: int | None = None  # as leader, once the listener has been told
        self._down: Counter[int] = Counter()
        self._stopping = False

    # The Dcs interface

    @property
    def leads(self) -> bool:
        # By the clock too: after a freeze, our greenlets run before the watchdog's news has been read.
        return self._status is not None and self._leader_term is not None and self._now() < self._status["leads_until"]

    @property
    def may_be_behind(self) -> bool:
        return bool(self._status and self._status.get("may_be_behind"))

    def start(self, listener: DcsListener) -> None:
        self._listener = listener
        self._tasks = [gevent.spawn(self._connection.run), gevent.spawn(self._report_liveness)]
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
                gevent.sleep(0.005 if self._connection.is_backed_up() else 0)
        gevent.killall(self._tasks)

    def report(self, node: int, down: bool) -> None:
        if down:
            self._down[node] += 1
        elif self._down.pop(node, None) is None:
            return
        self._send_reports()

    def commit(self, state: Json, fence: bool) -> None:
        leader_term, text, version = self._leader_term, json.dumps(state), None
        if len(text) > _MAX_STATE:
            raise UserError(f"the cluster's state has {len(text)} bytes, and the watchdog stores {_MAX_STATE}")
        while version is None:
            self._await(leader_term, lambda status: status["governs"])
            if (version := self._connection.request("propose", spell=leader_term, record=text)) is None:
                gevent.sleep(0.02)  # the term changed under us
        self._await(leader_term, lambda status: status["version"] >= version and status["committed"])
        if fence:
            with logged_if_slow():
                self._await(leader_term, lambda status: status["settled"])

    def ask_leader(self, name: str, *args: Json) -> Json:
        leader = self._await_leader()
        if leader == self._settings.node_id:
            return self.peers.answer(name, *args)
        return self.peers.ask(leader, name, *args)

    def successor(self, member: int | None = None) -> int:
        return self._ask_for_successor(member, hand_over=False)

    def hand_over(self, member: int | None = None) -> int:
        successor = self._ask_for_successor(member, hand_over=True)
        deadline, stepped_down = self._now() + _ESCALATION_WAIT, False
        while (status := self._status) is not None:
            if successor in status["escalated"]:
                return successor
            leader = status["leader"]
            stepped_down = stepped_down or leader != self._settings.node_id
            if stepped_down and leader != successor and not status["handing_over"]:
                instead = "no member leads yet" if leader is None else f"member {leader} leads"
                raise UserError(f"member {successor} did not take over; {instead}")
            if not self._updated.wait(max(0.0, deadline - self._now())):
                raise UserError(f"member {successor} has not taken the virtual IP within {_ESCALATION_WAIT:g} s")
        raise UserError(NOT_RUNNING)

    def _ask_for_successor(self, member: int | None, hand_over: bool) -> int:
        reply = self._connection.request("successor", member=member, hand_over=hand_over)
        if "error" in reply:
            raise UserError(f"the lead cannot be handed over: {reply['error']}")
        return int(reply["member"])

    def spared_nodes(self) -> frozenset[int]:
        settings = self._settings
        if not settings.wd_fencing:
            return frozenset()
        members = self._status.get("accounted_for", settings.members) if self._status else settings.members
        return frozenset(node for member in members for node in nodes_of(settings, member))

    def describe(self) -> dict[str, Json]:
        if self._status is None:
            raise UserError(NOT_RUNNING)
        info: dict[str, Json] = self._status["info"]
        return info

    # What the watchdog says

    def _receive(self, message: Message) -> None:
        if message["op"] == "call":
            gevent.spawn(self.peers.serve, self._connection.session, message["number"], message["body"])
            return
        before, self._status = self._status, message
        if message["informed"] and message["version"] != self._version:
            self._version = message["version"]
            self._take(message["version"], message["record"])
        self.peers.follow(set(message["proxies"]), message["hears_everyone"])
        self._follow_lease(message)
        self._follow_lead(message, before)
        self._wake_waiters()

    def _take(self, version: list[int], text: str) -> None:
        if text and text != self._text:
            try:
                self._listener.adopt(state := json.loads(text))
            except (ValueError, UserError) as error:
                log.error("this member will serve no writes, since it cannot read the cluster's state: %s", error)
                return
            self._text, self._state = text, state
            for node in self._down.keys() - set(state["attached"]):
                del self._down[node]
        self._send_reports()  # before "took", which makes them count under this view
        self._connection.send("took", version=version)

    def _follow_lease(self, status: Message) -> None:
        if status["leaving"]:
            self._retire()
        elif status["serve_until"] is not None:
            self._shared.lease.serve_until(int(status["serve_until"] * SECOND))

    def _retire(self) -> None:
        """Give the lease back, so that no failover has to wait for it."""
        self._shared.lease.serve_until(0)
        self._serving = False
        self._connection.send("retire")

    def _follow_lead(self, status: Message, before: Message | None) -> None:
        if self._leader_term != status["spell"]:
            self._leader_term = None
        # Without a primary in the state, the listener's first act may be to promote one.
        safe = status["committed" if self._primary is not None and status["record"] else "settled"]
        ready = safe and status["record"] in (self._text, "")
        if self._leader_term is None and status["spell"] is not None and ready:
            self._leader_term, before = status["spell"], None
            if self._settings.clear_memqcache_on_escalation:
                self._shared.write_times.stamp_everything()
            if self._state and not status["record"]:  # every state file was lost, while we ran on
                self._connection.send("propose", number=NO_REPLY, spell=self._leader_term, record=self._text)
            self._listener.took_lead()
        if self._leader_term is not None and any(
            not before or before[key] != status[key] for key in ("agreed", "reports")
        ):
            for node in status["agreed"]:
                self._listener.agreed(node)

    def _lost(self) -> None:
        self._status = self._leader_term = self._version = None
        self.peers.watchdog_lost()
        self._wake_waiters()

    # Waiting and asking

    def _await(self, leader_term: int | None, condition: Callable[[Message], Any]) -> None:
        while self._status is not None and leader_term is not None and self._leader_term == leader_term:
            if condition(self._status):
                return
            self._updated.wait()
        raise UserError("this member does not lead a quorum of the watchdog's members")

    def _await_leader(self) -> int:
        """An election is worth a short wait; a missing quorum is not."""
        deadline = self._now() + min(self._settings.wd_heartbeat_deadtime + 3, 10)
        while (status := self._status) is not None:
            leader: int | None = status["leader"]
            if leader is not None and (self.leads or leader != self._settings.node_id):
                return leader
            info = status["info"]
            if info["QuorumStatus"] == -1 and not info["ServingAlone"]:
                raise UserError(
                    f"the watchdog has no quorum: {info['AliveNodeCount'] + 1} members are in touch, "
                    f"and it takes {info['NodesRequireForQuorum']} to change the cluster"
                )
            if not self._updated.wait(max(0.0, deadline - self._now())):
                raise UserError("this member is not in touch with a leader; try another member")
        raise UserError(NOT_RUNNING)

    # What we tell the watchdog

    @property
    def _primary(self) -> int | None:
        primary: int | None = self._state["primary"] if self._state else None
        return primary

    def _send_reports(self) -> None:
        self._connection.send("report", down=sorted(self._down.items()), impaired=self._primary in self._down)

    def _report_liveness(self) -> None:
        """Tell the watchdog, for as long as it is so, that this proxy can serve."""
        while True:
            beat = self._status["beat"] if self._status else 0.1
            willing = self._status is not None and not self._stopping
            answers = willing and a_worker_answers(self._shared, self._bus, self._settings.wd_heartbeat_deadtime)
            if answers and not self._connection.is_backed_up():
                self._connection.send("pulse", drained=self.drained)
            if not self.peers.hears_everyone:
                self._shared.write_times.stamp_everything()
            self._log_serving_lease("Too few watchdog members confirm that its view is current")
            gevent.sleep(min(beat, 1.0 if answers else 0.1))
