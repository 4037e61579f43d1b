"""Drills: a fault under load, and what the client saw of it."""

import itertools
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from greenpool.lab.ha.clients import AddressWatch, Attempt, Load, Writer
from greenpool.lab.ha.network import Site
from greenpool.lab.ha.pair import PairLayout
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.postgres import program

_WARM_UP = 1.5
_RECOVERY = 30.0  # the longest wait for service
_AFTERMATH = 2.0
_LOSS_PERCENT = 20
_SPELL_GAP = 1.0  # failures closer than this are told together


def _others(pair: PairLayout, site: Site) -> list[Site]:
    return [other for other in pair.members if other is not site]


def _deafen(pair: PairLayout, site: Site) -> None:
    for other in _others(pair, site):
        pair.lab.cut_one_way(other, site)


@dataclass(frozen=True, slots=True)
class Fault:
    text: str  # {} is the leader's host
    inject: Callable[[PairLayout, Site], object]
    moves_address: bool = True
    on_host: Callable[[PairLayout, Site], object] | None = None  # how it takes PostgreSQL along, if it does not anyway


FAULTS: Mapping[str, Fault] = {
    "stop": Fault("greenpool is stopped on {}", lambda pair, site: pair.proxies[site].stop()),
    "kill": Fault("SIGKILL on {}", lambda pair, site: pair.proxies[site].kill(), on_host=lambda _, site: site.kill()),
    "freeze": Fault(
        "SIGSTOP on {}", lambda pair, site: pair.proxies[site].freeze(), on_host=lambda _, site: site.freeze()
    ),
    "cut": Fault("{} is cut off from everyone", lambda pair, site: pair.lab.isolate(site)),
    "one-way": Fault("{} no longer hears the other members", _deafen),
    "loss": Fault(
        f"{{}} loses {_LOSS_PERCENT}% of its frames", lambda pair, site: pair.lab.lose(site, _LOSS_PERCENT), False
    ),
    "load": Fault("no fault: only the load goes on, through {}", lambda pair, site: None, False),
}


@dataclass(frozen=True, slots=True)
class Outcome:
    fault: str
    timeline: list[tuple[float, str]]  # seconds from the fault
    outage: float | None  # from the fault to service elsewhere, or else the longest pause; None if it never came back
    most_holders: int
    looks: int
    elections: int  # while the fault lasted
    acknowledged: int
    lost: int
    late_writes: int  # that the old primary acknowledged after the new one's first
    transactions_per_second: float | None

    @property
    def is_safe(self) -> bool:
        return self.most_holders <= 1 and not self.late_writes and self.outage is not None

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


def drill(pair: PairLayout, name: str, with_primary: bool, seconds: float, clients: int) -> Outcome:
    """Strikes the leader, and mends the lab afterwards. A fault that should change nothing lasts `seconds`."""
    fault = FAULTS[name]
    leader = _arrange(pair, with_primary, clients)
    inject = fault.on_host if with_primary and fault.on_host else fault.inject
    with ExitStack() as stack:
        stack.callback(pair.lab.heal)  # also after Ctrl-C
        stack.callback(leader.thaw)
        watch = stack.enter_context(AddressWatch(pair.members, pair.address))
        # One more client sits on the stricken host, where no cut keeps it from that host's proxy.
        with Writer(pair.client, pair.address) as writer, Writer(leader, leader.address, 0.2) as insider:
            with Load(pair.client, pair.address, clients) if clients else ExitStack() as load:
                time.sleep(_WARM_UP)
                elections, struck = _elections(pair), time.monotonic()
                inject(pair, leader)
                back = _await_service(writer, watch, leader, struck) if fault.moves_address else None
                time.sleep(_AFTERMATH if fault.moves_address else seconds)
                ended, elections = time.monotonic(), _elections(pair) - elections
            pair.lab.heal()
            leader.thaw()
            mended = time.monotonic()
            time.sleep(_AFTERMATH)  # an old leader is at its most dangerous as it comes back
        pair.repair()
    served = sorted(writer.served() + insider.served(), key=lambda attempt: attempt.ended)
    kept = set(pair.databases[pair.primary()].psql("SELECT id FROM writes").split())
    what = fault.text.format(f"{leader} (the primary's host)" if with_primary else leader)
    events = [(struck, what), (mended, "the drill ends: cuts are mended, and what was frozen runs again")]
    events += [(moment, _holding(pair.address, found)) for moment, found in watch.changes]
    events += _client_events(writer.attempts)
    rates = load.rates if isinstance(load, Load) else []
    return Outcome(
        fault=name,
        timeline=sorted((moment - struck, text) for moment, text in events),
        outage=back and back - struck if fault.moves_address else _longest_pause(writer.served(), struck, ended),
        most_holders=watch.most_holders,
        looks=watch.looks,
        elections=elections,
        acknowledged=len(served),
        lost=sum(str(attempt.id) not in kept for attempt in served),
        late_writes=late_writes(served),
        transactions_per_second=sum(rates) / len(rates) if rates else None,
    )


def _elections(pair: PairLayout) -> int:
    return sum(proxy.log().count("elected leader") for proxy in pair.proxies.values())


def _arrange(pair: PairLayout, with_primary: bool, clients: int) -> Site:
    """The leader's host, once it has the primary or not, as was asked."""
    pair.repair()
    primary = pair.primary()
    database = pair.databases[primary]
    if clients and not database.psql("SELECT to_regclass('pgbench_accounts')"):
        database.run(program("pgbench"), "-iq", "-h", database.directory, "-U", "postgres", "postgres")
    leader = pair.holder()
    if (leader is primary) != with_primary:
        leader = next(site for site in pair.databases if (site is primary) == with_primary)
        pair.move_lead(leader)
    return leader


def _await_service(writer: Writer, watch: AddressWatch, leader: Site, struck: float) -> float | None:
    """When the first write was acknowledged with the address on another host."""

    def first_write() -> float | None:
        moved = [moment for moment, found in watch.changes.copy() if moment > struck and set(found) - {leader.name}]
        return min(
            (attempt.ended for attempt in writer.served(struck) if moved and attempt.ended > moved[0]), default=None
        )

    with suppress(TimeoutError):
        return machine.wait_until(first_write, timeout=_RECOVERY)
    return None


def _longest_pause(served: list[Attempt], began: float, ended: float) -> float | None:
    moments = [attempt.ended for attempt in served if began < attempt.ended < ended]
    return (
        max(after - before for before, after in zip([began, *moments], [*moments, ended], strict=True))
        if moments
        else None
    )


def late_writes(served: list[Attempt]) -> int:
    """Writes that a server acknowledged after its successor had acknowledged one."""
    firsts: dict[str, float] = {}
    for attempt in sorted(served, key=lambda attempt: attempt.ended):
        firsts.setdefault(attempt.server, attempt.ended)
    return sum(any(firsts[each.server] < first < each.ended for first in firsts.values()) for each in served)


def _holding(address: str, found: tuple[str, ...]) -> str:
    return f"{address} is on {' AND ON '.join(found) or 'no host'}"


def _client_events(attempts: list[Attempt]) -> Iterator[tuple[float, str]]:
    """Each spell of failures, and the first write after it. A failure is dated by its start: a timeout ends late."""
    spells: list[list[Attempt]] = []
    for failure in sorted((each for each in attempts if not each.server), key=lambda each: each.began):
        if not spells or failure.began > spells[-1][-1].began + _SPELL_GAP:
            spells.append([])
        spells[-1].append(failure)
    served = [each for each in attempts if each.server]
    firsts = {next(run) for _, run in itertools.groupby(served, lambda each: each.server)}
    for spell in spells:
        firsts.update(itertools.islice((each for each in served if each.ended > spell[-1].began), 1))
        for problem, count in Counter(each.problem for each in spell).items():
            yield next(each.began for each in spell if each.problem == problem), f"client: {problem} (x{count})"
    for first in firsts:
        yield first.ended, f"client: writes are taken by PostgreSQL on {first.server}"


def summary(outcomes: list[Outcome]) -> Iterator[str]:
    yield "fault     runs  seconds without service (median, most)  elections  most holders  late writes"
    for name in dict.fromkeys(outcome.fault for outcome in outcomes):
        runs = [outcome for outcome in outcomes if outcome.fault == name]
        outages = [math.inf if run.outage is None else run.outage for run in runs]
        times = f"{statistics.median(outages):.2f}, {max(outages):.2f}"
        counts = f"{sum(run.elections for run in runs):<11}{max(run.most_holders for run in runs):<14}"
        yield f"{name:<10}{len(runs):<6}{times:<40}{counts}{sum(run.late_writes for run in runs)}"
