"""A drill: one fault under load, and what the clients saw of it. A layout's faults.py has its faults and its report."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

from greenpool.lab.clients import AddressWatch, Attempt, Client, Load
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
        self.others = list(self._other_clients())
        self.struck = 0.0
        self.kept: set[int] = set()  # the rows of the last primary, at the end

    @abstractmethod
    def _writers(self) -> Iterable[Client]: ...

    def _other_clients(self) -> Iterable[Client]:
        """Those that may rightly learn of an old primary's commit after it has been replaced."""
        return ()

    @abstractmethod
    def _recover(self) -> None:
        """From the fault until the lab is whole. Clients work on, since an old leader may do harm as it comes back."""

    def strike(self, inject: Callable[[L, Site], object]) -> Outcome:
        writers = [self.writer, *self.insiders]
        with ExitStack() as stack:
            stack.callback(self.layout.lab.heal)  # also after Ctrl-C
            stack.callback(self.victim.thaw)
            for client in (self.watch, *writers, *self.others, self.load):
                stack.enter_context(client)
            time.sleep(self.warm_up)
            self.struck = time.monotonic()
            inject(self.layout, self.victim)
            self._recover()
        served = [attempt for writer in writers for attempt in writer.served()]
        everything = [*served, *(attempt for client in self.others for attempt in client.served())]
        self.kept = set(map(int, self.layout.on_primary("SELECT id FROM writes").split()))
        lost = sum(attempt.id not in self.kept for attempt in everything)
        late = max(late_writes(served), rival_writes(everything, self.kept))
        return Outcome(self.name, len(everything), lost, late, self.watch.most_holders)

    def _await(self, moment: Callable[[], float | None]) -> float | None:
        with suppress(TimeoutError):
            return machine.wait_until(moment, timeout=self.recovery_timeout)
        return None

    def _longest_pause(self, ended: float) -> float | None:
        return longest_pause(self.writer.served(), self.struck, ended)


def prepare(layout: Layout, clients: int) -> None:
    """Repair the lab, and make pgbench's tables if there is to be a load."""
    layout.repair()
    if clients and not layout.on_primary("SELECT to_regclass('pgbench_accounts')"):
        run(
            [*layout.client.prefix, program("pgbench"), "-iq", "-h", layout.primary().address, "-Upostgres", "postgres"]
        )
        time.sleep(1)  # for the standbys


def longest_pause(served: Iterable[Attempt], since: float, until: float) -> float | None:
    """Between two acknowledged writes, or either end of that time; None if it had no write."""
    moments = sorted(attempt.ended for attempt in served if since < attempt.ended < until)
    return max(after - before for before, after in pairwise([since, *moments, until])) if moments else None


def _replacements(served: list[Attempt]) -> dict[str, float]:
    """For each server, when its successor first acknowledged a write."""
    firsts: dict[str, float] = {}
    for attempt in sorted(served, key=lambda attempt: attempt.ended):
        firsts.setdefault(attempt.server, attempt.ended)
    return dict(zip(firsts, [*list(firsts.values())[1:], math.inf], strict=False))


def late_writes(served: list[Attempt]) -> int:
    """Writes that a server acknowledged after its successor had acknowledged one."""
    replaced = _replacements(served)
    return sum(each.ended > replaced[each.server] for each in served)


def rival_writes(served: list[Attempt], kept: Container[int]) -> int:
    """The late writes, without those that had reached the successor before it took over.

    A frozen server may have had the standby's confirmation in its socket, and passes that on when it runs again.
    """
    replaced = _replacements(served)
    late = (each for each in served if each.ended > replaced[each.server])
    return sum(each.began > replaced[each.server] or each.id not in kept for each in late)
