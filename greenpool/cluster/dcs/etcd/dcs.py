"""The DCS under wd_arbiter = etcd: it applies what each read of the keys shows, and holds the leases that follow."""

import logging
import math
import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import gevent

from greenpool.cluster.dcs.base import DcsListener
from greenpool.cluster.dcs.etcd import report
from greenpool.cluster.dcs.etcd.keys import EtcdKeys, EtcdTiming, MemberStatus, StoredView
from greenpool.cluster.dcs.etcd.member import LocalMember, Write
from greenpool.cluster.dcs.etcd.session import EtcdSession, registration_for
from greenpool.cluster.dcs.etcd.shares import LiveShare
from greenpool.cluster.dcs.leased import SECOND, LeasedDcs, logged_if_slow
from greenpool.cluster.dcs.liveness import a_worker_answers
from greenpool.cluster.dcs.watchdog.vip import VipClient
from greenpool.cluster.peers.base import Json
from greenpool.cluster.tasks import guarded
from greenpool.config import Config
from greenpool.errors import UserError
from greenpool.ipc.bus import Bus
from greenpool.ipc.memory import Shared

if TYPE_CHECKING:
    from greenpool.cluster.peers.mesh import Mesh

log = logging.getLogger(__name__)

_SETTLING = 5.0  # for a new control process to hear from the workers and the watchdog
_SHUTDOWN_WAIT = 3.0
_HANDOVER_WAIT = 10.0
_NOT_LEADING = "this member does not hold the leader's lease in etcd"


class EtcdDcs(LeasedDcs):
    peers: "Mesh"

    def __init__(self, config: Config, shared: Shared, bus: Bus, mesh: "Mesh", share: LiveShare | None) -> None:
        super().__init__(config, shared, bus)
        self.peers, self._share = mesh, share
        self._timing = EtcdTiming.of(config.settings.wd_heartbeat_deadtime)
        self._member = LocalMember(mesh.name, registration_for(config.settings, self._timing), self._timing)
        self._session = EtcdSession(config, self._member, self._now, self._take, self._next_write)
        self._vip = VipClient(config.settings, self._session.wake)
        mesh.handle("as_leader", self._as_leader)
        self._born = self._now()
        self._answered = -math.inf  # a worker
        self._down: Counter[int] = Counter()
        self._leadership: object | None = None  # as leader, once the listener has been told
        self._escalated = False
        self._release: gevent.Greenlet[..., None] | None = None
        self._stopping = self._retired = self._handing_over = False

    # The Dcs interface

    @property
    def leads(self) -> bool:
        # By the clock too: after a freeze, our greenlets run before etcd's news has been read.
        return self._leadership is not None and self._now() < self._member.leads_until

    def start(self, listener: DcsListener) -> None:
        self._listener = listener
        self._member.address_gone = False  # an earlier control process may have led
        self._vip.start()
        self._tasks = [gevent.spawn(task) for task in (self._session.run, self._check_workers, self._tick)]

    def reload(self, config: Config) -> None:
        self._settings = config.settings
        self._session.reload(config)

    def stopping(self) -> None:
        self._stopping = True
        gevent.spawn_later(0.25, self._session.wake)  # the address stays for the proxy's last words to its clients

    def stop(self) -> None:
        gevent.killall(self._tasks)
        if not self._shared.workers.live():  # at an online restart they serve on, under the lease that they have
            with suppress(UserError), gevent.Timeout(_SHUTDOWN_WAIT, UserError):
                self._leave()
        self._vip.stop()

    def _leave(self) -> None:
        member, session = self._member, self._session
        self._retired = True
        self._shared.lease.serve_until(0)
        member.leads_until = -math.inf
        keys = session.send(None)
        if keys.term.holder == member.name:
            member.address_gone = self._vip.resign(_SHUTDOWN_WAIT / 2)
            keys = session.send(member.step_down(keys))
        while self._share and (write := self._share.give_back(keys)):
            keys = session.send(write)
        session.send(member.deregister())

    def report(self, node: int, down: bool) -> None:
        if not down:
            self._down.pop(node, None)
        elif self._settings.allow_multiple_failover_requests_from_node:
            self._down[node] += 1
        else:
            self._down[node] = 1
        self._session.wake()

    def commit(self, state: Json, fence: bool) -> None:
        member, leadership = self._member, self._leadership
        base = member.view
        proposal = member.proposal = StoredView(base.serial + 1, secrets.token_hex(8), state)
        try:
            self._session.wake()
            self._await(leadership, lambda: member.view is not base)
        finally:
            member.proposal = None
        if member.view.mark != proposal.mark:
            raise UserError("the cluster's state in etcd was changed by someone else meanwhile")
        if fence:
            with logged_if_slow():
                self._await(leadership, self._is_settled)

    def ask_leader(self, name: str, *args: Json) -> Json:
        deadline = self._now() + min(self._timing.deadtime + 6, 10)  # an election is worth a short wait
        while not self.leads:
            keys = self._session.keys
            if self._session.problem and self._now() >= self._member.serve_until:
                raise UserError(f"the cluster cannot be changed without etcd: {self._session.problem}")
            if keys and (peer := self.peers.peer_named(keys.leader)):
                answer = peer.call("as_leader", name, *args)
                self._session.catch_up()  # so that this member shows what the leader has just done
                return answer
            if not self._updated.wait(max(0.0, deadline - self._now())):
                raise UserError("this member is not in touch with a leader; try another member")
        return self.peers.answer(name, *args)

    def _as_leader(self, name: str, *args: Json) -> Json:
        """Another member's `ask_leader`. It may have seen our key before we are ready."""
        deadline = self._now() + self._timing.promise
        while not self.leads and self._now() < min(deadline, self._member.leads_until):
            self._updated.wait(self._timing.beat)
        if not self.leads:
            raise UserError(_NOT_LEADING)
        return self.peers.answer(name, *args)

    def successor(self, member: int | None = None) -> int:
        """The election follows the priorities, so only the next in line can be named."""
        keys = self._session.keys
        if not self.leads or keys is None:
            raise UserError(_NOT_LEADING)
        others = [keys.registrations[name] for name in keys.candidates() if name != self._member.name]
        if not others:
            raise UserError("no other member can lead")
        numbers = {
            (row["HostName"], row["WdPort"]): row["ID"]
            for row in self.describe()["WatchdogNodes"]
            if row["StateName"] == "STANDBY"
        }
        best: int | None = numbers.get((others[0].host, others[0].port))
        if best is None:
            raise UserError("no other member is in touch")
        if member not in (None, best):
            raise UserError(f"under etcd the lead can only go to member {best}, the next in line by wd_priority")
        return best

    def hand_over(self, member: int | None = None) -> int:
        self.successor(member)
        deadline = self._now() + self._timing.promise + _HANDOVER_WAIT
        self._handing_over = True
        try:
            self._session.wake()
            while self._now() < deadline:
                self._updated.wait(0.05)
                for row in self.describe()["WatchdogNodes"][1:]:
                    if row["StateName"] == "LEADER" and (row["Holding"] or not self._settings.delegate_ip):
                        return int(row["ID"])
            raise UserError("this member has given up the lead, but no other has taken the virtual IP; see their logs")
        finally:
            self._handing_over = False
            self._session.wake()

    def describe(self) -> dict[str, Json]:
        self._update_status()
        return report.describe(self._member, self._session, self._settings, self.peers.warnings(), self._now())

    # What etcd says

    def _take(self, keys: EtcdKeys, asked: float) -> None:
        """Never switches greenlets. A state that cannot be used raises UserError, and renews nothing."""
        if self._retired:
            return
        member = self._member
        if member.is_newer(keys.view):
            self._adopt(keys.view)
        self._update_status()
        self._end_leadership()  # before the renewal: a lease with a gap is a new one
        member.see(keys, asked, now := self._now())
        if member.serve_until > now:
            self._shared.lease.serve_until(int(member.serve_until * SECOND))
        self.peers.follow(
            {(registration.host, registration.port) for registration in member.observer.serving(now).values()}
        )
        # Without news from etcd, a member may join unseen. Past our lease that is let go, or reads would stop too.
        self.peers.list_is_stale = (asked + self._timing.beat + 0.5, member.serve_until)
        if self._share:
            self._share.see(keys, member.observer, asked, now)
        self._follow_lead(keys, now)
        self._wake_waiters()

    def _adopt(self, view: StoredView) -> None:
        self._listener.adopt(view.record)
        self._member.view = view
        for node in self._down.keys() - set(view.record["attached"]):
            del self._down[node]

    def _update_status(self) -> None:
        member, now = self._member, self._now()
        reasons = {
            "it is stopping": self._stopping,
            "it is drained": self.drained,
            "it is handing the lead over": self._handing_over,
            self._vip.unfit: bool(self._vip.unfit),
            "its proxy does not answer": now >= self._answered + self._timing.deadtime,
        }
        member.starting = now < self._born + _SETTLING and not (self._stopping or self.drained or self._handing_over)
        member.status = MemberStatus(
            down={str(node): reports for node, reports in sorted(self._down.items())},
            unfit=next((reason for reason, holds in reasons.items() if holds), ""),
            impaired=bool(member.view.record) and member.view.record["primary"] in self._down,
            holding=self._vip.holding,
        )

    def _follow_lead(self, keys: EtcdKeys, now: float) -> None:
        member = self._member
        if now >= member.leads_until:
            self._end_leadership()
            if member.resigning and not member.address_gone and not self._release:
                self._release = gevent.spawn(self._let_address_go)
            return
        if not self._escalated:
            log.info("elected leader in term %d by a lease in etcd", keys.term.number)
        self._escalated, member.address_gone = True, False
        self._vip.lead_until(member.leads_until)
        if self._leadership is None and keys.view.mark == member.view.mark and self._is_settled():
            self._leadership = object()  # only now, since the listener's first act may be to promote a node
            if self._settings.clear_memqcache_on_escalation:
                self._shared.write_times.stamp_everything()
            self._listener.took_lead()
        if self._leadership is not None:
            settings = self._settings
            for node in keys.agreed_down(settings.failover_when_quorum_exists and settings.failover_require_consensus):
                self._listener.agreed(node)

    def _end_leadership(self) -> None:
        if self._escalated and self._now() >= self._member.leads_until:
            log.info("no longer the leader: %s", self._member.resigning or "its lease was not renewed")
            self._leadership, self._escalated = None, False
            self._vip.lead_until(0.0)

    def _let_address_go(self) -> None:
        if self._vip.resign(self._timing.lease) and not self._escalated:
            self._member.address_gone = True
            self._session.wake()

    def _next_write(self, keys: EtcdKeys) -> Write | None:
        now = self._now()
        return self._member.next_write(keys, now) or (self._share.next_write(keys, now) if self._share else None)

    def _is_settled(self) -> bool:
        return not set(self._member.observer.laggards(self._now())) - {self._member.name}

    # Waiting

    def _await(self, leadership: object | None, condition: Callable[[], bool]) -> None:
        while self.leads and self._leadership is leadership:
            if condition():
                return
            self._updated.wait(0.05)
        raise UserError(_NOT_LEADING)

    def _check_workers(self) -> None:
        while True:
            asked, was_fit = self._now(), self._now() < self._answered + self._timing.deadtime
            if answers := a_worker_answers(self._shared, self._bus, self._timing.deadtime):
                self._answered = asked
                if not was_fit:
                    self._session.wake()
            gevent.sleep(self._timing.beat if answers else 0.1)

    def _tick(self) -> None:
        while True:
            guarded(self._check_leases)
            gevent.sleep(self._timing.beat)

    def _check_leases(self) -> None:
        """What must happen even while etcd says nothing."""
        self._end_leadership()
        self._wake_waiters()
        self._log_serving_lease("etcd does not confirm that its view is current")
        if self._serving and (keys := self._session.keys):
            for node in set(keys.agreed_down(need_majority=False)) - self._down.keys():
                self._listener.suspect(node, "connect")
