"""A drill: one fault under load, and what the clients saw of it. A layout's faults.py has its faults and its report."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

from greenpool.lab.clients import AddressWatch, Attempt, Load, Writer
from greenpool.lab.layout import Layout
from greenpool.lab.network import Site
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.postgres import program, run

L = TypeVar("L", bound=Layout)


@dataclass(frozen=True, slots=True)
class Outcome:
    fault: str
    acknowledged: int
    lost: int  # acknowledged writes that the last primary lacks
    late_writes: int  # that a primary acknowledged after its successor's first
    most_holders: int  # of the virtual IP at one time

    @property
    def has_one_leader(self) -> bool:
        return self.most_holders <= 1 and not self.late_writes


class Drill(ABC, Generic[L]):
    """One run, on a lab that has been prepared. It leaves the lab repaired."""

    warm_up: float
    recovery_timeout: float

    def __init__(self, layout: L, name: str, victim: Site, clients: int) -> None:
        self.layout, self.name, self.victim = layout, name, victim
        self.watch = AddressWatch(list(layout.proxies), layout.address)
        self.load = Load(layout.client, layout.client_address, clients)
        # The insiders write on a proxy's own host, where no cut keeps them from that proxy.
        self.writer, *self.insiders = self._writers()
        self.struck = 0.0

    @abstractmethod
    def _writers(self) -> Iterable[Writer]: ...

    @abstractmethod
    def _recover(self) -> None:
        """From the fault until the lab is whole. Clients work on, since an old leader may do harm as it comes back."""

    def strike(self, inject: Callable[[L, Site], object]) -> Outcome:
        writers = [self.writer, *self.insiders]
        with ExitStack() as stack:
            stack.callback(self.layout.lab.heal)  # also after Ctrl-C
            stack.callback(self.victim.thaw)
            for client in (self.watch, *writers, self.load):
                stack.enter_context(client)
            time.sleep(self.warm_up)
            self.struck = time.monotonic()
            inject(self.layout, self.victim)
            self._recover()
        served = [attempt for writer in writers for attempt in writer.served()]
        kept = set(self.layout.on_primary("SELECT id FROM writes").split())
        lost = sum(str(attempt.id) not in kept for attempt in served)
        return Outcome(self.name, len(served), lost, late_writes(served), self.watch.most_holders)

    def _await(self, moment: Callable[[], float | None]) -> float | None:
        with suppress(TimeoutError):
            return machine.wait_until(moment, timeout=self.recovery_timeout)
        return None

    def _longest_pause(self, ended: float) -> float | None:
        """Between the client's writes since the fault; None if it made none."""
        moments = sorted(attempt.ended for attempt in self.writer.served() if self.struck < attempt.ended < ended)
        return max(after - before for before, after in pairwise([self.struck, *moments, ended])) if moments else None


def prepare(layout: Layout, clients: int) -> None:
    """Repair the lab, and make pgbench's tables if there is to be a load."""
    layout.repair()
    if clients and not layout.on_primary("SELECT to_regclass('pgbench_accounts')"):
        run(
            [*layout.client.prefix, program("pgbench"), "-iq", "-h", layout.primary().address, "-Upostgres", "postgres"]
        )
        time.sleep(1)  # for the standbys


def late_writes(served: list[Attempt]) -> int:
    """Writes that a server acknowledged after its successor had acknowledged one."""
    firsts: dict[str, float] = {}
    for attempt in sorted(served, key=lambda attempt: attempt.ended):
        firsts.setdefault(attempt.server, attempt.ended)
    return sum(any(firsts[each.server] < first < each.ended for first in firsts.values()) for each in served)
