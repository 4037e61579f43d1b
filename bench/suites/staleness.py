"""The checker's clients at two proxies, while standbys lag, restart and are promoted."""

import itertools
import random
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from bench.checker import (
    ASYNCHRONOUS,
    BACKWARD,
    ERRORS,
    NOTIFIED,
    ON_STANDBYS,
    PATIENCE,
    READS,
    SCHEMA,
    STALE,
    STYLES,
    WRITES,
    Checker,
)
from bench.failover import CHECKS, command, connect, form_watchdog, status
from bench.results import Results
from bench.rig import Rig
from greenpool.errors import UserError
from greenpool.lab.servers.host import wait_until
from greenpool.lab.servers.instance import Instance
from greenpool.lab.servers.postgres import PostgresCluster, PostgresServer

SHARE = "% of reads on standbys"
MILLION = 1_000_000
_BETWEEN = "between the events"
_COMMON = {**CHECKS, "auto_failback": True, "auto_failback_interval": 0}
_OWN = ({"pool_mode": "transaction", "statement_level_load_balance": True}, {"pool_mode": "session"})


class Run:
    """Each event lasts for `step` reads, so a slow machine checks as much as a fast one."""

    def __init__(self, servers: Sequence[PostgresServer], proxies: Sequence[Instance], step: int) -> None:
        self.servers, self.proxies, self._step = servers, proxies, step
        self.checker = Checker(servers[0], proxies)
        self.judge = self.checker.judge
        self.events: Counter[str] = Counter()
        self.by_event: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def _standby(self) -> PostgresServer:
        return random.choice([server for server in self.servers if server is not self.checker.primary])

    def _goes_on(self, more: Mapping[str, int]) -> Callable[[], bool]:
        """A condition that holds once the counts have grown by that much."""
        goal = self.judge.counts() + Counter(more)

        def reached() -> bool:
            self.checker.raise_failure()
            counts = self.judge.counts()
            return all(counts[kind] >= goal[kind] for kind in more)

        return reached

    def _hold(self) -> None:
        wait_until(self._goes_on({READS: self._step, WRITES: 30}), "reads and writes to go on", PATIENCE)

    def await_whole_cluster(self) -> None:
        def is_whole() -> bool:
            with suppress(UserError):  # a proxy is still starting
                reports = [status(proxy) for proxy in self.proxies]
                return all(
                    report["primary"] == self.servers.index(self.checker.primary)
                    and all(node["serving"] for node in report["nodes"])
                    for report in reports
                )
            return False

        wait_until(is_whole, "all nodes to serve", PATIENCE)

    def _recover(self) -> None:
        self.await_whole_cluster()
        more = {ON_STANDBYS: self._step // 4, NOTIFIED: 5}
        wait_until(self._goes_on(more), "reads on the standbys, and notifications", PATIENCE)

    def long_lags(self) -> None:
        standby = self._standby()
        standby.psql("SELECT pg_wal_replay_pause()")
        self._hold()
        standby.psql("SELECT pg_wal_replay_resume()")

    def spells_of_short_lags(self) -> None:
        """Too short for a proxy to learn that the standby is behind."""
        done, deadline = self._goes_on({READS: self._step, WRITES: 30}), time.monotonic() + PATIENCE
        with connect(self._standby()) as session:
            while not done():
                if time.monotonic() > deadline:
                    raise TimeoutError(f"waited {PATIENCE} s for reads and writes to go on")
                for action in ("pause", "resume"):
                    session.execute(f"SELECT pg_wal_replay_{action}()")
                    time.sleep(random.uniform(0, 0.04))

    def spells_of_asynchronous_commits(self) -> None:
        """With no other commit to flush them, they are visible on the primary long before they are sent."""
        self.checker.styles = [ASYNCHRONOUS]
        self._hold()
        self.checker.styles = STYLES

    def restarts(self) -> None:
        self._standby().restart()

    def crashes(self) -> None:
        """The standby opens again at an earlier position than it had reached, and stays there for a while."""
        standby = self._standby()
        standby.kill()
        standby.settings["recovery_min_apply_delay"] = "1h"
        standby.start()
        self._hold()
        standby.configure(recovery_min_apply_delay=0)

    def switchovers(self) -> None:
        old, new = self.checker.primary, self._standby()
        self.judge.primaries = frozenset([old.port, new.port])
        command(self.proxies[0], "switchover", self.servers.index(new))
        self.checker.primary = new
        self._hold()
        command(self.proxies[0], "rejoin", self.servers.index(old), "--log", old.log_file)
        self.judge.primaries = frozenset([new.port])

    @contextmanager
    def _counted_as(self, name: str) -> Iterator[None]:
        before = self.judge.counts()
        try:
            yield
        finally:
            self.by_event[name] += self.judge.counts() - before

    def play(self, events: Sequence[Callable[["Run"], None]], reads: int = 0) -> Counter[str]:
        """Every event once, and then in turn until that many reads are done."""
        with self.checker.running():
            for number, event in enumerate(itertools.cycle(events)):
                with self._counted_as(_BETWEEN):
                    self._recover()
                if number >= len(events) and self.judge.counts()[READS] >= reads:
                    break
                with self._counted_as(name := event.__name__.replace("_", " ")):
                    event(self)
                self.events[name] += 1
        return self.judge.counts()


LAGS = (Run.long_lags, Run.spells_of_short_lags, Run.spells_of_asynchronous_commits)
EVENTS = (*LAGS, Run.restarts, Run.switchovers, Run.crashes)


@contextmanager
def staged(step: int, members: bool = True, **parameters: object) -> Iterator[Run]:
    """Three nodes and two proxies. A switchover needs the proxies to be `members` of one watchdog."""
    with ExitStack() as stack:
        cluster = stack.enter_context(PostgresCluster(2))
        cluster.primary.psql(SCHEMA)
        cluster.catch_up()
        common = {**_COMMON, "failover_method": "builtin" if members else "follow"}
        proxies = [stack.enter_context(Instance(cluster.servers, common | own | parameters)) for own in _OWN]
        if members:
            form_watchdog(stack, proxies, deadtime=10)
        for proxy in proxies:
            proxy.start(wait=not members)
        run = Run(cluster.servers, proxies, step)
        try:
            if members:
                wait_until(lambda: all("has a serving lease" in each.log() for each in proxies), "leases", PATIENCE)
            run.await_whole_cluster()
            yield run
        except Exception:
            for proxy in proxies:
                print(f"The log of greenpool at port {proxy.port} ends:\n{proxy.log()[-4000:]}", file=sys.stderr)
            raise
        for log in (proxy.log() for proxy in proxies):
            if crash := re.search("Traceback|internal error", log):
                raise UserError(f"greenpool logged a crash:\n{log[crash.start() :][:3000]}")


def _sample(counts: Counter[str]) -> dict[str, float]:
    share = 100 * counts[ON_STANDBYS] / max(counts[READS], 1)
    return {READS: counts[READS], SHARE: share, **{kind: counts[kind] for kind in (STALE, BACKWARD, WRITES, ERRORS)}}


def _report(rig: Rig, run: Run, reads: int) -> None:
    load, counts = "two proxies and direct writes", run.judge.counts()
    for note in [*run.judge.notes, *(f"{count} times: {error}" for error, count in run.judge.errors.most_common(5))]:
        print(note, file=sys.stderr)
    rig.record(Results(load, {name: [_sample(each)] for name, each in run.by_event.items()}))
    bounds = {READS: {"least": reads}, SHARE: {"least": 25}, STALE: {"most": 0}, BACKWARD: {"most": 0}}
    for what, value in {**_sample(counts), NOTIFIED: counts[NOTIFIED], **run.events}.items():
        rig.state(load, what, [value], **bounds.get(what, {}))


def staleness(rig: Rig) -> None:
    """Stale and backward reads in a million, while standbys lag, restart and are promoted."""
    reads, step = (10_000, 2000) if rig.quick else (MILLION, 20_000)
    with staged(step, **rig.parameters) as run:
        try:
            run.play(EVENTS, reads)
        finally:
            _report(rig, run, reads)
