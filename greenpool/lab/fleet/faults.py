"""The fleet's faults: each process is killed and each host cut off in turn, under load, and every promise checked."""

import json
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from greenpool.lab.clients import Client, Load, Writer
from greenpool.lab.drill import Drill, Outcome, prepare
from greenpool.lab.fleet.clients import ConnectionWatch, IdleSessions, cancel_works, delays, fleet_writer
from greenpool.lab.fleet.layout import BUDGET, FleetLayout
from greenpool.lab.fleet.services import PATRONI_TIMES
from greenpool.lab.network import Site
from greenpool.lab.servers import host as machine

CANCELS = 100
IDLE_SESSIONS = 30
BOUND = 1.0  # seconds in which a write reaches the other instances' caches
_AFTERMATH = 3.0
_PATRONI_NOTICES = PATRONI_TIMES["ttl"] + 6.0  # how long a fault must last for the others to have acted on it
_SHARE_RETURNS = 18.0


@dataclass(frozen=True, slots=True)
class FleetFault:
    text: str  # {} is the victim's host
    victim: Callable[[FleetLayout], Site]
    inject: Callable[[FleetLayout, Site], object]
    seconds: float = 5.0
    spares_sessions: bool = True  # every idle session must outlive it
    stops_service: bool = False  # the lab has no second one of these


def _standby_instance(fleet: FleetLayout) -> Site:
    return next(site for site in fleet.proxies if site is not fleet.holder())


def _etcd(role: str) -> Callable[[FleetLayout], Site]:
    return lambda fleet: machine.wait_until(lambda: next((s for s, m in fleet.etcd.items() if m.role() == role), None))


def _kill_child(name: str) -> Callable[[FleetLayout, Site], None]:
    def kill(fleet: FleetLayout, site: Site) -> None:
        pids = machine.wait_until(lambda: fleet.proxies[site].child(name), f"a process {name}")
        machine.send_signal(pids[:1], signal.SIGKILL)

    return kill


def _kill_supervisor(fleet: FleetLayout, site: Site) -> None:
    machine.send_signal(fleet.proxies[site].processes()[:1], signal.SIGKILL)


def _cut(fleet: FleetLayout, site: Site) -> None:
    fleet.lab.isolate(site)


def _switch_over(fleet: FleetLayout, site: Site) -> None:
    fleet.databases[site].ctl("switchover", "--force", "--candidate", fleet.role("Sync Standby").name)


def _faults() -> Iterator[tuple[str, FleetFault]]:
    for whose, victim in (("leader", FleetLayout.holder), ("follower", _standby_instance)):
        on = f"on {{}}, the {whose}"
        yield f"kill-{whose}", FleetFault(f"SIGKILL to greenpool {on}", victim, _kill_supervisor, 12, False)
        for part, name in (("control", "greenpool-ctl"), ("watchdog", "greenpool_watchdog")):
            yield f"kill-{whose}-{part}", FleetFault(f"SIGKILL to the {part} process {on}", victim, _kill_child(name))
        worker = _kill_child("greenpool-work")
        yield f"kill-{whose}-worker", FleetFault(f"SIGKILL to the worker {on}", victim, worker, spares_sessions=False)
        yield f"cut-{whose}", FleetFault(f"{{}}, the {whose}, is cut off", victim, _cut, _SHARE_RETURNS, False)
    for role in ("leader", "follower"):
        text = f"SIGKILL to etcd's {role}, on {{}}"
        yield f"kill-etcd-{role}", FleetFault(text, _etcd(role), lambda fleet, site: fleet.etcd[site].kill(), 8)
    for whose, role in (("primary", "Leader"), ("sync", "Sync Standby"), ("async", "Replica")):

        def holder(fleet: FleetLayout, role: str = role) -> Site:
            return fleet.role(role)

        on = f"on {{}}, the {role.lower()}"
        text = f"SIGKILL to PostgreSQL {on}"
        yield f"kill-{whose}", FleetFault(text, holder, lambda fleet, site: fleet.databases[site].kill_postgresql())
        text = f"SIGKILL to Patroni {on}, whose PostgreSQL runs on"
        yield (
            f"kill-{whose}-patroni",
            FleetFault(text, holder, lambda f, site: f.databases[site].kill(), _PATRONI_NOTICES),
        )
        yield f"cut-{whose}", FleetFault(f"{{}}, the {role.lower()}, is cut off", holder, _cut, _PATRONI_NOTICES)
    yield (
        "cut-etcd-leader",
        FleetFault("{}, which has etcd's leader, is cut off", _etcd("leader"), _cut, _PATRONI_NOTICES),
    )
    text = "SIGKILL to HAProxy on {}"
    yield (
        "kill-haproxy",
        FleetFault(text, lambda fleet: fleet.front, lambda fleet, _: fleet.balancer.kill(), 3, False, True),
    )
    yield "cut-haproxy", FleetFault("{} is cut off", lambda fleet: fleet.front, _cut, 3, True, True)
    yield "switchover", FleetFault("patronictl switchover from {}", FleetLayout.primary, _switch_over)


FAULTS: Mapping[str, FleetFault] = dict(_faults())
DRILLS = (*FAULTS, "cancels", "caches")


@dataclass(frozen=True, slots=True)
class FleetOutcome(Outcome):
    what: str
    pause: float | None  # the longest without a write through HAProxy; None if writes did not resume under the fault
    primaries: int
    most_connections: int  # on any one server
    idle_lost: int
    spares_sessions: bool

    @property
    def is_safe(self) -> bool:
        kept = not (self.lost or (self.spares_sessions and self.idle_lost))
        return kept and self.pause is not None and self.has_one_leader and self.most_connections <= BUDGET

    HEADING = "fault                   pause  writes  lost  late  primaries  holders  connections  idle sessions lost"

    def line(self) -> str:
        pause = "NEVER" if self.pause is None else f"{self.pause:.1f}s"
        counts = f"{self.acknowledged:>8}{self.lost:>6}{self.late_writes:>6}{self.primaries:>11}{self.most_holders:>9}"
        ends = f"{self.most_connections:>7} of {BUDGET}{self.idle_lost:>14} of {IDLE_SESSIONS}"
        return f"{self.fault:<23}{pause:>6}{counts}{ends}{'' if self.is_safe else '  FAILED'}"


def cancels(fleet: FleetLayout, clients: int) -> int:
    """How many of CANCELS work."""
    prepare(fleet, clients)
    with Load(fleet.client, fleet.front.address, clients):
        return sum(cancel_works(fleet.client, fleet.front.address) for _ in range(CANCELS))


def staleness(fleet: FleetLayout, clients: int) -> dict[str, list[float]]:
    """How long one instance's cache hides another's write: in seconds, with and without a link between the two."""
    prepare(fleet, clients)
    writer, reader, _ = fleet.proxies
    with ExitStack() as stack:
        stack.callback(fleet.lab.heal)
        stack.enter_context(Load(fleet.client, fleet.front.address, clients))
        found = {"in touch": list(delays(fleet.client, writer.address, reader.address, 100))}
        fleet.lab.cut(writer, reader)
        return found | {"cut apart": list(delays(fleet.client, writer.address, reader.address, 30))}


class FleetDrill(Drill[FleetLayout]):
    warm_up, recovery_timeout = 2.0, 60.0

    def __init__(self, fleet: FleetLayout, name: str, clients: int) -> None:
        prepare(fleet, clients)
        self._fault = FAULTS[name]
        super().__init__(fleet, name, self._fault.victim(fleet), clients)
        self._pause: float | None = None

    def _writers(self) -> Iterator[Writer]:
        yield fleet_writer(self.layout.client, self.layout.client_address, 0.05, patience=3)
        yield from (fleet_writer(site, site.address, 0.2, patience=10) for site in self.layout.proxies)

    def _recover(self) -> None:
        time.sleep(self._fault.seconds)
        resumed = self._await_write(self.insiders[0] if self._fault.stops_service else self.writer)
        self.layout.repair()
        resumed &= self._await_write(self.writer)
        time.sleep(_AFTERMATH)
        self._pause = self._longest_pause(time.monotonic()) if resumed else None

    def _await_write(self, writer: Client) -> bool:
        since = time.monotonic()
        return bool(self._await(lambda: next((attempt.ended for attempt in writer.served(since)), None)))

    def run(self) -> FleetOutcome:
        fleet = self.layout
        idle = IdleSessions(fleet.client, fleet.client_address, IDLE_SESSIONS)
        with ExitStack() as stack:
            counts = [stack.enter_context(ConnectionWatch(site, list(fleet.proxies))) for site in fleet.databases]
            common = self.strike(self._fault.inject)
        return FleetOutcome(
            **asdict(common),
            what=self._fault.text.format(self.victim),
            pause=self._pause,
            primaries=len({attempt.server for writer in (self.writer, *self.insiders) for attempt in writer.served()}),
            most_connections=max(watch.most for watch in counts),
            idle_lost=IDLE_SESSIONS - idle.survivors(),
            spares_sessions=self._fault.spares_sessions,
        )


def run_drills(fleet: FleetLayout, names: Sequence[str], clients: int, as_json: bool) -> bool:
    """Prints each outcome. False if a promise was broken."""
    if not as_json and set(names) & FAULTS.keys():
        print(FleetOutcome.HEADING, flush=True)
    safe = True
    data: dict[str, Any]
    for name in names:
        if name == "cancels":
            worked = cancels(fleet, clients)
            safe &= worked == CANCELS
            data, line = {"cancels": CANCELS, "worked": worked}, f"{worked} of {CANCELS} cancels through HAProxy worked"
        elif name == "caches":
            found = staleness(fleet, clients)
            safe &= max(map(max, found.values())) < BOUND
            data = {case: {"median": median(times), "most": max(times)} for case, times in found.items()}
            figures = (f"{case}: {median(t):.3f} s median, {max(t):.3f} s at most" for case, t in found.items())
            line = f"A write is hidden by another instance's cache; {'; '.join(figures)}"
        else:
            outcome = FleetDrill(fleet, name, clients).run()
            safe &= outcome.is_safe
            data, line = asdict(outcome), outcome.line()
        print(json.dumps(data) if as_json else line, flush=True)
    return safe
