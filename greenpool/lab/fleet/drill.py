"""The fleet's drill: each process is killed and each host cut off in turn, under load, and every promise checked."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import pairwise

from greenpool.lab.fleet.clients import ConnectionWatch, FleetWriter, IdleSessions, cancel_works, delays
from greenpool.lab.fleet.layout import BUDGET, FleetLayout
from greenpool.lab.fleet.services import PATRONI_TIMES
from greenpool.lab.ha.clients import AddressWatch, Attempt, Load
from greenpool.lab.ha.drill import late_writes
from greenpool.lab.ha.network import Site
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.postgres import program, run

CANCELS = 100
IDLE_SESSIONS = 30
BOUND = 1.0  # seconds in which a write reaches the other instances' caches
_WARM_UP = 2.0
_RECOVERY = 60.0
_AFTERMATH = 3.0
_PATRONI_NOTICES = PATRONI_TIMES["ttl"] + 6.0  # how long a fault must last for the others to have acted on it
_SHARE_RETURNS = 18.0


@dataclass(frozen=True, slots=True)
class Fault:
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


def _faults() -> Iterator[tuple[str, Fault]]:
    for whose, victim in (("leader", FleetLayout.holder), ("follower", _standby_instance)):
        on = f"on {{}}, the {whose}"
        yield f"kill-{whose}", Fault(f"SIGKILL to greenpool {on}", victim, _kill_supervisor, 12, False)
        for part, name in (("control", "greenpool-ctl"), ("watchdog", "greenpool_watchdog")):
            yield f"kill-{whose}-{part}", Fault(f"SIGKILL to the {part} process {on}", victim, _kill_child(name))
        worker = _kill_child("greenpool-work")
        yield f"kill-{whose}-worker", Fault(f"SIGKILL to the worker {on}", victim, worker, spares_sessions=False)
        yield f"cut-{whose}", Fault(f"{{}}, the {whose}, is cut off", victim, _cut, _SHARE_RETURNS, False)
    for role in ("leader", "follower"):
        text = f"SIGKILL to etcd's {role}, on {{}}"
        yield f"kill-etcd-{role}", Fault(text, _etcd(role), lambda fleet, site: fleet.etcd[site].kill(), 8)
    for whose, role in (("primary", "Leader"), ("sync", "Sync Standby"), ("async", "Replica")):

        def holder(fleet: FleetLayout, role: str = role) -> Site:
            return fleet.role(role)

        on = f"on {{}}, the {role.lower()}"
        text = f"SIGKILL to PostgreSQL {on}"
        yield f"kill-{whose}", Fault(text, holder, lambda fleet, site: fleet.databases[site].kill_postgresql())
        text = f"SIGKILL to Patroni {on}, whose PostgreSQL runs on"
        yield f"kill-{whose}-patroni", Fault(text, holder, lambda f, site: f.databases[site].kill(), _PATRONI_NOTICES)
        yield f"cut-{whose}", Fault(f"{{}}, the {role.lower()}, is cut off", holder, _cut, _PATRONI_NOTICES)
    yield "cut-etcd-leader", Fault("{}, which has etcd's leader, is cut off", _etcd("leader"), _cut, _PATRONI_NOTICES)
    text = "SIGKILL to HAProxy on {}"
    yield "kill-haproxy", Fault(text, lambda fleet: fleet.front, lambda fleet, _: fleet.balancer.kill(), 3, False, True)
    yield "cut-haproxy", Fault("{} is cut off", lambda fleet: fleet.front, _cut, 3, True, True)
    yield "switchover", Fault("patronictl switchover from {}", lambda fleet: fleet.role("Leader"), _switch_over)


FAULTS: Mapping[str, Fault] = dict(_faults())


@dataclass(frozen=True, slots=True)
class Outcome:
    fault: str
    what: str
    pause: float | None  # the longest without a write through HAProxy; None if writes did not resume under the fault
    acknowledged: int
    lost: int
    late_writes: int  # that a primary acknowledged after its successor's first
    primaries: int
    most_holders: int
    most_connections: int  # on any one server
    idle_lost: int
    spares_sessions: bool

    @property
    def is_safe(self) -> bool:
        kept = not (self.lost or self.late_writes or (self.spares_sessions and self.idle_lost))
        return kept and self.pause is not None and self.most_holders <= 1 and self.most_connections <= BUDGET

    HEADING = "fault                   pause  writes  lost  late  primaries  holders  connections  idle sessions lost"

    def line(self) -> str:
        pause = "NEVER" if self.pause is None else f"{self.pause:.1f}s"
        counts = f"{self.acknowledged:>8}{self.lost:>6}{self.late_writes:>6}{self.primaries:>11}{self.most_holders:>9}"
        ends = f"{self.most_connections:>7} of {BUDGET}{self.idle_lost:>14} of {IDLE_SESSIONS}"
        return f"{self.fault:<23}{pause:>6}{counts}{ends}{'' if self.is_safe else '  FAILED'}"


def cancels(fleet: FleetLayout, clients: int) -> int:
    """How many of CANCELS work."""
    _prepare(fleet, clients)
    with Load(fleet.client, fleet.front.address, clients) if clients else ExitStack():
        return sum(cancel_works(fleet.client, fleet.front.address) for _ in range(CANCELS))


def staleness(fleet: FleetLayout, clients: int) -> dict[str, list[float]]:
    """How long one instance's cache hides another's write: in seconds, with and without a link between the two."""
    _prepare(fleet, clients)
    writer, reader, _ = fleet.proxies
    with ExitStack() as stack:
        stack.callback(fleet.lab.heal)
        if clients:
            stack.enter_context(Load(fleet.client, fleet.front.address, clients))
        found = {"in touch": list(delays(fleet.client, writer.address, reader.address, 100))}
        fleet.lab.cut(writer, reader)
        return found | {"cut apart": list(delays(fleet.client, writer.address, reader.address, 30))}


def drill(fleet: FleetLayout, name: str, clients: int) -> Outcome:
    """Mends the lab afterwards, with the clients still at work: an old leader is most dangerous as it comes back."""
    fault, instances, front = FAULTS[name], list(fleet.proxies), fleet.front.address
    _prepare(fleet, clients)
    victim = fault.victim(fleet)
    idle = IdleSessions(fleet.client, front, IDLE_SESSIONS)
    with ExitStack() as stack:
        stack.callback(fleet.lab.heal)  # also after Ctrl-C
        address = stack.enter_context(AddressWatch(instances, fleet.address))
        counts = [stack.enter_context(ConnectionWatch(site, instances)) for site in fleet.databases]
        writer = stack.enter_context(FleetWriter(fleet.client, front, 0.05, patience=3))
        # One more client sits on each instance's host, where neither a cut nor HAProxy keeps it from that instance.
        insiders = [stack.enter_context(FleetWriter(site, site.address, 0.2, patience=10)) for site in instances]
        if clients:
            stack.enter_context(Load(fleet.client, front, clients))
        time.sleep(_WARM_UP)
        struck = time.monotonic()
        fault.inject(fleet, victim)
        time.sleep(fault.seconds)
        resumed = _await_write(insiders[0] if fault.stops_service else writer)
        fleet.repair()
        resumed &= _await_write(writer)
        time.sleep(_AFTERMATH)
        ended = time.monotonic()
    served = [attempt for each in (writer, *insiders) for attempt in each.served()]
    kept = set(fleet.databases[fleet.role("Leader")].psql("SELECT id FROM writes").split())
    return Outcome(
        fault=name,
        what=fault.text.format(victim),
        pause=_longest_pause(writer.served(), struck, ended) if resumed else None,
        acknowledged=len(served),
        lost=sum(str(attempt.id) not in kept for attempt in served),
        late_writes=late_writes(served),
        primaries=len({attempt.server for attempt in served}),
        most_holders=address.most_holders,
        most_connections=max(watch.most for watch in counts),
        idle_lost=IDLE_SESSIONS - idle.survivors(),
        spares_sessions=fault.spares_sessions,
    )


def _prepare(fleet: FleetLayout, clients: int) -> None:
    fleet.repair()
    primary = fleet.databases[fleet.role("Leader")]
    if clients and not primary.psql("SELECT to_regclass('pgbench_accounts')"):
        run([*fleet.client.prefix, program("pgbench"), "-iq", "-h", primary.host, "-U", "postgres", "postgres"])
        time.sleep(1)  # for the standbys


def _await_write(writer: FleetWriter) -> bool:
    since = time.monotonic()
    with suppress(TimeoutError):
        return bool(machine.wait_until(lambda: writer.served(since), timeout=_RECOVERY))
    return False


def _longest_pause(served: list[Attempt], began: float, ended: float) -> float:
    moments = [began, *sorted(attempt.ended for attempt in served if began < attempt.ended < ended), ended]
    return max(after - before for before, after in pairwise(moments))
