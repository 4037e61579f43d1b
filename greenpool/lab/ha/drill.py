"""A drill on a pair or a trio. From the fault until the lab is whole, it repairs nothing that greenpool should."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from greenpool.lab.clients import Application, Client, Probe, Writer
from greenpool.lab.drill import Drill, longest_pause, prepare
from greenpool.lab.ha.faults import FAULTS, PairFault, give_command, other_host
from greenpool.lab.ha.layout import DEAD_TIME, PairLayout, outwait
from greenpool.lab.ha.outcome import PairOutcome, client_events, summary
from greenpool.lab.network import Site

ALLOWANCE = 4.0  # seconds without writes beyond the dead time and the fence's own time
_AFTERMATH = 1.5
_HEALING_TIMEOUT = 60.0
_PATIENCE = 15.0  # of a client that sits a pause out, as each does during planned work


class PairDrill(Drill[PairLayout]):
    """The `target` has the "primary", the "leader", or "both". A lasting fault lasts `seconds` at least."""

    warm_up, recovery_timeout = 1.0, 30.0

    def __init__(
        self, pair: PairLayout, name: str, target: str = "both", seconds: float = 15, clients: int = 0
    ) -> None:
        prepare(pair, clients)
        self._fault, self._seconds = FAULTS[name], seconds
        self._application = Application(pair.client, pair.address, patience=_PATIENCE)
        super().__init__(pair, name, _place_victim(pair, self._fault, target), clients)
        self._outage: float | None = None
        self._whole_after: float | None = None
        self._flaw = ""
        self._events: list[tuple[float, str]] = []

    def _writers(self) -> Iterator[Client]:
        pair = self.layout
        yield Writer(pair.client, pair.address, patience=_PATIENCE if self._fault.planned else 1)
        yield from (Writer(site, site.address, 0.2) for site in pair.databases)

    def _other_clients(self) -> list[Client]:
        return [self._application, *map(Probe, self.layout.databases)]

    def _note(self, text: str) -> float:
        now = time.monotonic()
        if text:
            self._events.append((now, text))
        return now

    def _writes_resume(self) -> bool:
        since = time.monotonic()
        return bool(self._await(lambda: next((attempt.ended for attempt in self.writer.served(since)), None)))

    def _recover(self) -> None:
        pair, fault = self.layout, self._fault
        time.sleep(self._seconds if fault.seconds is None else fault.seconds)
        resumed = fault.seconds is not None or self._writes_resume()
        ended = self._note(fault.ending.format(self.victim))
        fault.end(pair, self.victim)
        since = self._note("both have booted") if fault.total else self.struck
        self._flaw = outwait(pair.flaw, _HEALING_TIMEOUT)
        if not self._flaw:
            self._whole_after = self._note("the lab is whole") - ended
            time.sleep(_AFTERMATH)
            self._flaw = outwait(pair.flaw, _HEALING_TIMEOUT)
        if resumed and self._writes_resume():
            self._outage = longest_pause(self.writer.served(), since, time.monotonic())

    def _failures(self) -> list[str]:
        """A client that was told to reconnect has not failed, provided that its statement did not run."""
        attempts = [*self.writer.attempts, *self._application.attempts]
        return [each.problem for each in attempts if not each.server and (not each.redirected or each.id in self.kept)]

    def run(self) -> PairOutcome:
        pair, rates = self.layout, self.load.rates
        what, elections = self._fault.text.format(_with_roles(pair, self.victim)), _count_elections(pair)
        common = self.strike(self._fault.inject)
        fences = [fence for fence in pair.fences() if fence.began > self.struck]
        events = [(self.struck, what), *self._events, *client_events(self.writer.attempts)]
        events += [(moment, _holding(pair.address, found)) for moment, found in self.watch.changes]
        events += [
            (each.ended, f"{each.by} {'has powered' if each.obeyed else 'could not power'} {each.host} off")
            for each in fences
        ]
        return PairOutcome(
            **asdict(common),
            timeline=sorted((moment - self.struck, text) for moment, text in events),
            outage=self._outage,
            bound=DEAD_TIME + ALLOWANCE + next((each.ended - each.began for each in fences if each.obeyed), 0.0),
            flaw=self._flaw,
            whole_after=self._whole_after,
            planned=self._fault.planned,
            failures=self._failures(),
            fenced=[fence.host for fence in fences],
            looks=self.watch.looks,
            elections=_count_elections(pair) - elections,
            transactions_per_second=sum(rates) / len(rates) if rates else None,
        )


def run_drills(
    pair: PairLayout, names: Sequence[str], clients: int, as_json: bool, target: str, seconds: float
) -> list[PairOutcome]:
    """Prints each outcome as it comes."""
    outcomes = []
    for name in names:
        outcomes.append(outcome := PairDrill(pair, name, target, seconds, clients).run())
        data = {**asdict(outcome), "breaches": outcome.breaches}
        print(*([json.dumps(data)] if as_json else [name, *outcome.lines(), ""]), sep="\n", flush=True)
    if not as_json and len(outcomes) > 1:
        print(*summary(outcomes), sep="\n")
    return outcomes


def _count_elections(pair: PairLayout) -> int:
    return sum(proxy.log().count("elected leader") for proxy in pair.proxies.values())


def _place_victim(pair: PairLayout, fault: PairFault, target: str) -> Site:
    """Puts the leader on the primary's host or on the standby's, and returns the host to hit."""
    primary = pair.primary()
    standby = other_host(pair, primary)
    leader = primary if target == "both" else standby
    if pair.holder() is not leader:
        give_command(pair, leader, "move-vip", str(pair.members.index(leader)))
        pair.await_wholeness()
    role = target if fault.victim == "target" else fault.victim
    return {"both": primary, "primary": primary, "standby": standby, "leader": leader}[role]


def _with_roles(pair: PairLayout, site: Site) -> str:
    roles = ["primary" if site is pair.primary() else "standby", *(["leader"] if site is pair.holder() else [])]
    return f"{site} ({', '.join(roles)})"


def _holding(address: str, found: tuple[str, ...]) -> str:
    return f"{address} is on {' AND ON '.join(found) or 'no host'}"
