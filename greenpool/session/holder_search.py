"""Finds the holders of connections in all workers, at a cost that does not grow with the number of those who ask."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import gevent.lock

from greenpool.ipc.bus import Bus
from greenpool.ipc.reports import ActivityReport, Limit
from greenpool.session.console import Viewer

_NAMED = 3
_SECONDS = 0.3
_SPARE_SECONDS = 5.0  # after a worker has not answered, so that it cannot hold up every timeout
_REST = 20  # an answer is used for so many times as long as it took
_LONGEST_REST = 1.0


@dataclass(frozen=True, slots=True)
class Holders:
    reports: Sequence[ActivityReport] = ()  # the one that has held its connection longest is first
    _told: dict[Viewer, str] = field(default_factory=dict)

    def for_log(self) -> str:
        return self.describe(Viewer(may_monitor=True))

    def describe(self, viewer: Viewer) -> str:
        """Sentences for an error's detail, or "". They have no statement, since errors are often logged."""
        if viewer not in self._told:
            self._told[viewer] = self._describe(viewer)
        return self._told[viewer]

    def _describe(self, viewer: Viewer) -> str:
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


class HolderSearch:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._turn = bus, gevent.lock.Semaphore()
        self._found: dict[Limit, Holders] = {}
        self._good_until = self._ask_others_after = 0.0

    def find(
        self,
        limit: Limit,
        awaited: Callable[[], set[Limit]],
        here: Callable[[Collection[Limit]], list[ActivityReport]],
    ) -> Holders:
        """One search covers all `awaited` limits, since their waiters tend to time out together."""
        with self._turn:
            if (began := time.monotonic()) >= self._good_until:
                self._found = {}
            if limit not in self._found:
                limits = ({limit} | awaited()) - self._found.keys()
                by_limit: dict[Limit, list[ActivityReport]] = {each: [] for each in limits}
                for report in sorted(self._ask(limits, here), key=lambda report: -report.held_seconds):
                    for held in report.holds:
                        by_limit[held].append(report)
                if not self._found:
                    now = time.monotonic()
                    self._good_until = now + min(_REST * (now - began), _LONGEST_REST)
                self._found |= {each: Holders(reports) for each, reports in by_limit.items()}
            return self._found[limit]

    def _ask(
        self, limits: set[Limit], here: Callable[[Collection[Limit]], list[ActivityReport]]
    ) -> list[ActivityReport]:
        if len(self._bus.workers()) < 2 or time.monotonic() < self._ask_others_after:
            return here(limits)
        answers, failures = self._bus.gather_some("holders", list(limits), timeout=_SECONDS)
        if failures:
            self._ask_others_after = time.monotonic() + _SPARE_SECONDS
        return [report for part in answers.values() for report in part]
