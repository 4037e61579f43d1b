"""Under lasting overload, refuses the waiting statements of the lowest class that have no prospect of a turn soon."""

import logging
from dataclasses import dataclass
from itertools import islice

import gevent

from greenpool.config.classes import ServiceClass
from greenpool.ipc.budget import BY_CLASS
from greenpool.pool import waits
from greenpool.pool.pool import SECOND, Pool
from greenpool.pool.share import Share
from greenpool.session.context import WorkerContext
from greenpool.session.session import Interrupted, session_of
from greenpool.session.work import runner

log = logging.getLogger(__name__)

_TICK = 0.05  # so that a client which tries again at once cannot keep the worker busy with refusals
_LASTING = 2 * SECOND  # waits must be too long for this time before any is refused, and refusals must cease as long
_LATELY = 10 * SECOND  # a class is in use until its connection time has been faded for this long
_LOG_EVERY = 60 * SECOND


@dataclass(slots=True)
class _Backlog:
    """Of one group in one pool."""

    began: int
    assignments: int  # the share's, at the last look
    looked: int
    pace: float = 0  # connections that it gets a second
    refusing_until: int = 0

    def follow(self, share: Share, now: int) -> None:
        """The pace is an average over about _LASTING."""
        served, elapsed = share.assignments - self.assignments, now - self.looked
        self.pace += (served * SECOND - self.pace * elapsed) / max(min(now - self.began, _LASTING), elapsed, 1)
        self.assignments, self.looked = share.assignments, now


class Overload:
    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._backlogs: dict[Share, _Backlog] = {}
        self._logged: dict[str, int] = {}
        self._timer = gevent.get_hub().loop.timer(_TICK, _TICK)

    def classes(self) -> set[str]:
        """Those whose statements are being refused."""
        return {share.group.service_class.name for share, backlog in self._backlogs.items() if backlog.refusing_until}

    def tick(self) -> None:
        """Look more often than this for as long as there is a backlog."""
        now, before, self._backlogs = self._context.clock.now(), self._backlogs, {}
        if len({each.weight for each in self._context.config.classes}) > 1:
            self._backlogs = {share: backlog for share, backlog in before.items() if now < backlog.refusing_until}
            for pool in self._context.active_pools():
                for share in list(pool.waiters.shares) if pool.key.baseline and not pool.paused else ():
                    self._look(pool, share, before.get(share), now)
        if not self._backlogs:
            self._timer.stop()
        else:
            self._timer.again(self.tick)

    def _look(self, pool: Pool, share: Share, backlog: _Backlog | None, now: int) -> None:
        own = share.group.service_class
        late = 0 < own.overload_wait * SECOND < now - share.since
        if backlog is not None and 0 < backlog.refusing_until <= now:
            backlog = None
        if share.gated == BY_CLASS or not (late or (backlog and backlog.refusing_until)):
            return
        backlog = self._backlogs[share] = backlog or _Backlog(now, share.assignments, now)
        backlog.follow(share, now)
        if now - backlog.began >= _LASTING and own.overload_wait and self._is_lowest(pool, own, now):
            self._refuse_excess(pool, share, backlog, now)

    def _is_lowest(self, pool: Pool, own: ServiceClass, now: int) -> bool:
        """Of the classes that use the node. A class that is alone there takes nothing from any other."""
        waiting = {share.group.service_class.name for share in pool.waiters.shares}
        weights = [
            each.weight
            for each in self._context.config.classes
            if each.name in waiting or pool.shares.usage.fades_at(pool.shares.class_on_node(each.name)) > now - _LATELY
        ]
        return min(weights, default=0) == own.weight < max(weights, default=0)

    def _refuse_excess(self, pool: Pool, share: Share, backlog: _Backlog, now: int) -> None:
        """As many stay as will be served in half of overload_wait."""
        own = share.group.service_class
        late = [waiter for waiter in share.queue if now - waiter.since > own.overload_wait * SECOND]
        stay = max(1, int(backlog.pace * own.overload_wait / 2))
        sessions = list(filter(None, map(session_of, [*late, *islice(share.queue, len(late) + stay, None)])))
        if not sessions:
            return
        backlog.refusing_until = now + _LASTING
        message = f'"{pool.key.target.alias}" is overloaded, so the statement of the class "{own.name}" was refused'
        name, limit = waits.limit_reached(pool)
        detail = (
            f"The {limit} connections that {name} allows on node {pool.node} are in use, waits have been longer than "
            f"overload_wait ({own.overload_wait:g} s), and this class has the lowest weight."
        )
        self._context.classes.counters.add(own.name, refused=len(sessions))
        for session in sessions:
            runner.interrupt(session, Interrupted("53300", message, detail, "Nothing was run. Try again later."))
        if own.name not in self._logged or now - self._logged[own.name] > _LOG_EVERY:
            self._logged[own.name] = now
            extra = {"detail": detail, "database": pool.key.target.alias}
            log.warning('statements of the class "%s" are being refused, because of overload', own.name, extra=extra)
