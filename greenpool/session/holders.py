"""Names the clients that hold a full pool's connections, for those who wait in vain and for the log."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from greenpool.ipc.budget import BY_POOL
from greenpool.ipc.reports import ActivityReport, Limit
from greenpool.pool.pool import Pool
from greenpool.session import activity
from greenpool.session.console import Viewer
from greenpool.session.context import WorkerContext
from greenpool.session.session import Session
from greenpool.session.work.local_commands import SessionCaller

log = logging.getLogger(__name__)

_NAMED = 3
_SECONDS = 0.3
_SPARE_SECONDS = 5.0  # after a worker has not answered, so that it cannot hold up every timeout


@dataclass(frozen=True, slots=True)
class Holders:
    reports: Sequence[ActivityReport] = ()  # the one that has held its connection longest is first

    def for_client(self, session: Session) -> str:
        return self.describe(SessionCaller(session).viewer)

    def for_log(self) -> str:
        return self.describe(Viewer(may_monitor=True))

    def describe(self, viewer: Viewer) -> str:
        """Sentences for an error's detail, or "". They have no statement, since errors are often logged."""
        known = [each for each in self.reports if viewer.knows_of(each)]
        if not known:
            return ""
        groups = Counter(_who(each, viewer) for each in known).most_common(_NAMED)
        shares = [f"{count} by {who}" for who, count in groups]
        if rest := len(self.reports) - sum(count for _, count in groups):
            shares.append(f"{rest} by others")
        longest = [_doing(each) for each in known if viewer.sees_all_of(each)][:_NAMED]
        return "\n".join([f"Connections held: {'; '.join(shares)}.", *longest])


def _who(report: ActivityReport, viewer: Viewer) -> str:
    user = report.user if viewer.sees_all_of(report) else report.role
    return f'user "{user}"' + (f', application "{report.application}"' if report.application else "")


def _doing(report: ActivityReport) -> str:
    application = f', application "{report.application}"' if report.application else ""
    backend = f", backend {report.backend_pid}" if report.backend_pid else ""
    doing = f"has been {report.state} for {report.state_seconds:.1f} s"
    if report.transaction_seconds is not None:
        doing += f", in a transaction that began {report.transaction_seconds:.1f} s ago"
    if report.pin:
        doing += f", and is pinned by {report.pin}"
    return f'Client {report.id} (user "{report.user}"{application}, from {report.address}{backend}) {doing}.'


def here(context: WorkerContext, limit: Limit) -> list[ActivityReport]:
    return [activity.report(each, set()) for each, held in activity.limits_held(context).items() if limit in held]


def log_for_login(context: WorkerContext, pool: Pool) -> None:
    """The client itself is told of nobody, since no server has yet said that it may log in."""
    if held_by := find(context, pool, activity.limit_of(pool, pool.blocked or BY_POOL)).for_log():
        who = {"user": pool.key.target.user, "database": pool.key.target.alias}
        log.warning(
            "a login has waited in vain for a connection to node %d", pool.node, extra={"detail": held_by, **who}
        )


def find(context: WorkerContext, pool: Pool, limit: Limit) -> Holders:
    """In all workers. It waits for their answers, so it cannot run in the hub."""
    if pool.paused:
        return Holders()
    if len(context.bus.workers()) < 2 or time.monotonic() < context.ask_holders_after:
        found = here(context, limit)
    else:
        answers, failures = context.bus.gather_some("holders", limit, timeout=_SECONDS)
        found = [report for part in answers.values() for report in part]
        if failures:
            context.ask_holders_after = time.monotonic() + _SPARE_SECONDS
    return Holders(sorted(found, key=lambda report: -report.held_seconds))
