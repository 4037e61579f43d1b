"""Moves the virtual IP to another member without cutting a transaction. It runs on the leader, which has the address.

The workers are taken through these stages, which concern only the clients that came through the address:

watch    All is served as usual, until the transactions that were open at the start have ended.
hold     No transaction begins and no connection is made, until the open transactions have ended. If that takes long,
         the move goes back to watching. Up to here, giving up changes nothing.
dismiss  Each client is told to connect again. Once those words have arrived, the address is handed over.
cut      The same for a move that is forced, which ends open transactions too.
"""

import logging
import math
from contextlib import suppress

import gevent
from gevent.lock import Semaphore

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.peers.base import Json
from greenpool.errors import UserError
from greenpool.ipc.inbox import SUPERVISOR, BusError
from greenpool.net.tcp_table import unfinished_connections

log = logging.getLogger(__name__)

STOP_SECONDS = 30.0  # for open transactions at a smart stop. The service managers allow the whole stop 60 s
_SECOND = 1_000_000_000
_POLL = 0.02
_FIRST_HOLD = 1.0  # seconds; each later one may last twice as long
_DELIVERY_SECONDS = 2.0
_ANSWER_SECONDS = 3.0


class AddressMove:
    def __init__(self, cluster: ClusterContext) -> None:
        self._cluster = cluster
        self._turn = Semaphore()
        self._gate_problem = ""  # why new connections cannot be made to wait
        cluster.peers.handle("move_vip", lambda *args: cluster.dcs.ask_leader("move_vip_as_leader", *args))
        cluster.peers.handle("move_vip_as_leader", self._move_as_leader)
        cluster.peers.handle("vacate_vip", self.vacate)

    @property
    def _address(self) -> str:
        settings = self._cluster.settings
        return settings.delegate_ip if settings.use_watchdog else ""

    def vacate(self, timeout: float, force: bool) -> str:
        """Move the address if this member has it and another can take it. Returns what there is to say about that."""
        if not self._address:
            return ""
        with self._turn:
            if not self._cluster.dcs.leads:
                return ""
            try:
                self._cluster.dcs.successor()
            except UserError as error:
                return f"The virtual IP stays here: {error}."
            return str(self._move(None, timeout, force)["message"])

    def _move_as_leader(self, member: int | None, timeout: float, force: bool) -> Json:
        settings = self._cluster.settings
        if not self._address:
            raise UserError("there is no virtual IP to move: that takes use_watchdog and delegate_ip")
        if self._turn.locked():
            raise UserError("the virtual IP is being moved already")
        with self._turn:
            info = self._cluster.dcs.describe()
            if info is not None and member is not None and member == info["LeaderID"]:
                message = f"Member {member} has the virtual IP {settings.delegate_ip} already."
                return {"holder": member, "cut": 0, "message": message}
            return self._move(member, timeout, force)

    def _move(self, member: int | None, timeout: float, force: bool) -> dict[str, Json]:
        if not 0 <= timeout < math.inf:
            raise UserError("the timeout must be a number of seconds, 0 or more")
        cluster, self._gate_problem = self._cluster, ""
        log.info("moving the virtual IP to member %d, between its clients' transactions", cluster.dcs.successor(member))
        try:
            count, named = self._await_rest(member, self._now() + timeout)
            if count and not force:
                more = [f"and {count - len(named)} more"] if count > len(named) else []
                heading = f"the virtual IP was not moved, since after {timeout:g} s it was still waiting for:"
                advice = "Nothing was changed. Give a longer --timeout, or use --force to end these transactions."
                raise UserError("\n  ".join([heading, *named, *more]) + f"\n{advice}")
            cluster.dcs.successor(member)
            holder, cut = self._hand_over(member, "cut" if force else "dismiss")
        finally:
            cluster.bus.broadcast("address_moved")
            with suppress(BusError):
                cluster.bus.call(SUPERVISOR, "gate", False, timeout=_ANSWER_SECONDS)
        ended = f"; {cut} open transaction(s) were ended" if cut else ""
        cluster.events.tell(f"the virtual IP was moved to member {holder}{ended}")
        return {"holder": holder, "cut": cut, "message": f"Member {holder} has the virtual IP {self._address}{ended}."}

    def _await_rest(self, member: int | None, deadline: float) -> tuple[int, list[str]]:
        """What is still in the way at the deadline. If nothing is, the clients are being held."""
        patience = _FIRST_HOLD
        while True:
            count, named = self._repeat("watch", deadline)
            if count:
                return count, named
            self._cluster.dcs.successor(member)
            count, named = self._repeat("hold", min(self._now() + patience, max(deadline, self._now() + _FIRST_HOLD)))
            if not count or self._now() >= deadline:
                return count, named
            self._cluster.bus.call(SUPERVISOR, "gate", False, timeout=_ANSWER_SECONDS)
            patience *= 2

    def _repeat(self, stage: str, deadline: float) -> tuple[int, list[str]]:
        since = self._cluster.shared.clock.now()
        while True:
            began = self._now()
            count, named = self._order(stage, since)
            if (pending := self._cluster.state.pending) and (pending.planned or pending.started):
                count, named = count + 1, ["the promotion of a node, which is under way", *named]
            if not count or self._now() >= deadline:
                return count, named
            gevent.sleep(max(_POLL, 3 * (self._now() - began)))  # with many clients, leave the workers time for them

    def _hand_over(self, member: int | None, stage: str) -> tuple[int, int]:
        """The new holder, and how many transactions were cut."""
        cut, _ = self._order(stage)
        deadline = self._now() + _DELIVERY_SECONDS
        while self._unfinished() and self._now() < deadline:
            gevent.sleep(_POLL)
            self._order(stage)
        keeper = gevent.spawn(self._keep_ordering, stage)
        try:
            return self._cluster.dcs.hand_over(member), cut
        finally:
            keeper.kill()

    def _keep_ordering(self, stage: str) -> None:
        while True:
            gevent.sleep(10 * _POLL)
            with suppress(UserError):
                self._order(stage)

    def _order(self, stage: str, since: int = 0) -> tuple[int, list[str]]:
        """Orders lapse unless they are repeated. Returns how many clients are in the way, and words for some."""
        bus = self._cluster.bus
        if stage != "watch" and not self._gate_problem:
            self._gate_problem = bus.call(SUPERVISOR, "gate", True, timeout=_ANSWER_SECONDS)
            if self._gate_problem:
                detail = f"A filter could not be put on the listening sockets to make them wait: {self._gate_problem}."
                log.warning("new connections to the virtual IP are refused while it moves", extra={"detail": detail})
        refuse_new = bool(self._gate_problem) and stage in ("dismiss", "cut")
        parts = bus.gather("move_address", self._address, stage, since, refuse_new, timeout=_ANSWER_SECONDS)
        return sum(count for count, _ in parts), [words for _, named in parts for words in named]

    def _unfinished(self) -> bool:
        """The kernel also knows of logins under way, of clients between two workers, and of words yet to arrive."""
        try:
            return unfinished_connections(self._address, self._cluster.settings.port) > 0
        except OSError:
            return True

    def _now(self) -> float:
        return self._cluster.shared.clock.now() / _SECOND
