"""The faults that a drill can bring on the leader of a pair or a trio, and the timeline that it prints."""

import itertools
import json
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass

from greenpool.lab.clients import Attempt, Writer
from greenpool.lab.drill import Drill, Outcome, prepare
from greenpool.lab.ha.layout import PairLayout
from greenpool.lab.network import Site

_AFTERMATH = 2.0
_LOSS_PERCENT = 20
_BURST_GAP = 1.0  # failures closer than this are told together


def _others(pair: PairLayout, site: Site) -> list[Site]:
    return [other for other in pair.members if other is not site]


def _deafen(pair: PairLayout, site: Site) -> None:
    for other in _others(pair, site):
        pair.lab.cut_one_way(other, site)


@dataclass(frozen=True, slots=True)
class PairFault:
    text: str  # {} is the leader's host
    inject: Callable[[PairLayout, Site], object]
    moves_address: bool = True
    on_host: Callable[[PairLayout, Site], object] | None = None  # how it takes PostgreSQL along, if it does not anyway


FAULTS: Mapping[str, PairFault] = {
    "stop": PairFault("greenpool is stopped on {}", lambda pair, site: pair.proxies[site].stop()),
    "kill": PairFault(
        "SIGKILL on {}", lambda pair, site: pair.proxies[site].kill(), on_host=lambda _, site: site.kill()
    ),
    "freeze": PairFault(
        "SIGSTOP on {}", lambda pair, site: pair.proxies[site].freeze(), on_host=lambda _, site: site.freeze()
    ),
    "cut": PairFault("{} is cut off from everyone", lambda pair, site: pair.lab.isolate(site)),
    "one-way": PairFault("{} no longer hears the other members", _deafen),
    "loss": PairFault(
        f"{{}} loses {_LOSS_PERCENT}% of its frames", lambda pair, site: pair.lab.lose(site, _LOSS_PERCENT), False
    ),
    "load": PairFault("no fault: only the load goes on, through {}", lambda pair, site: None, False),
}


@dataclass(frozen=True, slots=True)
class PairOutcome(Outcome):
    timeline: list[tuple[float, str]]  # seconds from the fault
    outage: float | None  # from the fault to service elsewhere, or else the longest pause; None if it never came back
    looks: int
    elections: int  # while the fault lasted
    transactions_per_second: float | None

    @property
    def is_safe(self) -> bool:
        return self.has_one_leader and self.outage is not None

    def lines(self) -> Iterator[str]:
        for moment, text in self.timeline:
            yield f"{moment:+8.2f} s  {text}"
        outage = "clients were NOT served again" if self.outage is None else f"{self.outage:.2f} s without service"
        yield f"  Result: {outage}; {self.elections} election(s)"
        yield f"  Holders at once: {self.most_holders} at most, in {self.looks} looks"
        late = f"{self.late_writes} by a primary that had been replaced"
        yield f"  Writes: {self.acknowledged} acknowledged, {late}; {self.lost} did not reach the last primary"
        if self.transactions_per_second:
            yield f"  Load: {self.transactions_per_second:.0f} transactions a second"


class PairDrill(Drill[PairLayout]):
    """A fault that should change nothing lasts `seconds`."""

    warm_up, recovery_timeout = 1.5, 30.0

    def __init__(self, pair: PairLayout, name: str, with_primary: bool, seconds: float, clients: int) -> None:
        prepare(pair, clients)
        super().__init__(pair, name, _place_leader(pair, with_primary), clients)
        self._fault, self._with_primary, self._seconds = FAULTS[name], with_primary, seconds
        self._outage: float | None = None
        self._elections, self._mended = -_count_elections(pair), 0.0

    def _writers(self) -> list[Writer]:
        return [Writer(self.layout.client, self.layout.address), Writer(self.victim, self.victim.address, 0.2)]

    def _recover(self) -> None:
        if self._fault.moves_address:
            back = self._await(self._first_write_elsewhere)
            self._outage = back and back - self.struck
            time.sleep(_AFTERMATH)
        else:
            time.sleep(self._seconds)
            self._outage = self._longest_pause(time.monotonic())
        self._elections += _count_elections(self.layout)
        self.load.stop()
        self.layout.lab.heal()
        self.victim.thaw()
        self._mended = time.monotonic()
        time.sleep(_AFTERMATH)
        for writer in (self.writer, *self.insiders):
            writer.stop()
        self.layout.repair()

    def _first_write_elsewhere(self) -> float | None:
        """When the first write was acknowledged with the address on another host."""
        changes = self.watch.changes.copy()
        moved = next((at for at, found in changes if at > self.struck and set(found) - {self.victim.name}), math.inf)
        return min(
            (attempt.ended for attempt in self.writer.served(self.struck) if attempt.ended > moved), default=None
        )

    def run(self) -> PairOutcome:
        fault, rates = self._fault, self.load.rates
        common = self.strike(fault.on_host if self._with_primary and fault.on_host else fault.inject)
        what = fault.text.format(f"{self.victim} (the primary's host)" if self._with_primary else self.victim)
        events = [
            (self.struck, what),
            (self._mended, "the drill ends: cuts are mended, and what was frozen runs again"),
        ]
        events += [(moment, _holding(self.layout.address, found)) for moment, found in self.watch.changes]
        events += _client_events(self.writer.attempts)
        return PairOutcome(
            **asdict(common),
            timeline=sorted((moment - self.struck, text) for moment, text in events),
            outage=self._outage,
            looks=self.watch.looks,
            elections=self._elections,
            transactions_per_second=sum(rates) / len(rates) if rates else None,
        )


def run_drills(
    pair: PairLayout, names: Sequence[str], clients: int, as_json: bool, with_primary: bool, seconds: float
) -> bool:
    """Prints each outcome. False if a promise was broken."""
    outcomes = []
    for name in names:
        outcomes.append(outcome := PairDrill(pair, name, with_primary, seconds, clients).run())
        print(*([json.dumps(asdict(outcome))] if as_json else [name, *outcome.lines(), ""]), sep="\n", flush=True)
    if not as_json and len(outcomes) > 1:
        print(*_summary(outcomes), sep="\n")
    return all(outcome.is_safe for outcome in outcomes)


def _count_elections(pair: PairLayout) -> int:
    return sum(proxy.log().count("elected leader") for proxy in pair.proxies.values())


def _place_leader(pair: PairLayout, with_primary: bool) -> Site:
    """The leader's host, once it has the primary or not, as was asked."""
    primary, leader = pair.primary(), pair.holder()
    if (leader is primary) != with_primary:
        leader = next(site for site in pair.databases if (site is primary) == with_primary)
        pair.move_lead(leader)
    return leader


def _holding(address: str, found: tuple[str, ...]) -> str:
    return f"{address} is on {' AND ON '.join(found) or 'no host'}"


def _client_events(attempts: list[Attempt]) -> Iterator[tuple[float, str]]:
    """Each burst of failures, and the first write after it. A failure is dated by its start: a timeout ends late."""
    bursts: list[list[Attempt]] = []
    for failure in sorted((each for each in attempts if not each.server), key=lambda each: each.began):
        if not bursts or failure.began > bursts[-1][-1].began + _BURST_GAP:
            bursts.append([])
        bursts[-1].append(failure)
    served = [each for each in attempts if each.server]
    firsts = {next(run) for _, run in itertools.groupby(served, lambda each: each.server)}
    for burst in bursts:
        firsts.update(itertools.islice((each for each in served if each.ended > burst[-1].began), 1))
        for problem, count in Counter(each.problem for each in burst).items():
            yield next(each.began for each in burst if each.problem == problem), f"client: {problem} (x{count})"
    for first in firsts:
        yield first.ended, f"client: writes are taken by PostgreSQL on {first.server}"


def _summary(outcomes: list[PairOutcome]) -> Iterator[str]:
    yield "fault     runs  seconds without service (median, most)  elections  most holders  late writes"
    for name in dict.fromkeys(outcome.fault for outcome in outcomes):
        runs = [outcome for outcome in outcomes if outcome.fault == name]
        outages = [math.inf if run.outage is None else run.outage for run in runs]
        times = f"{statistics.median(outages):.2f}, {max(outages):.2f}"
        counts = f"{sum(run.elections for run in runs):<11}{max(run.most_holders for run in runs):<14}"
        yield f"{name:<10}{len(runs):<6}{times:<40}{counts}{sum(run.late_writes for run in runs)}"
