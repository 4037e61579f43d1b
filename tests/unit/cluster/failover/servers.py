"""Simulated PostgreSQL servers: their WAL, streaming, replay, crashes and promotion."""

import functools
from dataclasses import dataclass

from greenpool.cluster.model.observation import Observation, Synchrony
from greenpool.cluster.model.standby_names import is_operators, may_confirm
from greenpool.cluster.nodes.queries import confirmations

RECORD_BYTES = 8192
may_confirm, confirmations = functools.cache(may_confirm), functools.cache(confirmations)


@dataclass(eq=False, slots=True)
class WalRecord:
    timeline: int
    time: float
    commit: bool = False


class Server:
    def __init__(self, world, number, first):
        self.world, self.id, self.name = world, number, f"n{number}"
        self.wal = [first]
        self.up = True
        self.starts = 0
        self.upstream = None if number == 0 else 0  # None for a primary
        self.read_only = False
        self.forked = None
        self.promoted_by = None  # the Promotion that was stored when it was told to promote itself
        self.promoting = False
        self.cut = False  # from every proxy and server
        self.hidden = False  # from the proxies alone
        self.refuses = False  # the proxies' logins
        self.broken = False  # its replication
        self.lag = self.replay_lag = 0.0  # seconds
        self.replayed = 1
        self.replaying_until = 0.0  # its own WAL, after a start
        self.has_streamed = True
        self.setting = world.standby_names  # synchronous_standby_names, as SHOW has it
        self.acting = self.setting  # what commits go by, which follows a little later
        self.deposed = False  # an automatic failover has begun to replace it under synchronous_mode

    @property
    def is_primary(self):
        return self.upstream is None

    @property
    def answers(self):
        return self.up and not self.cut and not self.hidden

    @property
    def replaying(self):
        return self.world.now < self.replaying_until

    def holds(self, record, index):
        return index < len(self.wal) and self.wal[index] is record

    @property
    def source(self):
        """The server that it streams from. It cannot if it has WAL which that one lacks."""
        if self.upstream is None or not self.up or self.cut or self.broken or self.promoting or self.replaying:
            return None
        source = self.world.servers[self.upstream]
        able = source.up and not source.cut and not source.replaying
        return source if able and source.holds(self.wal[-1], len(self.wal) - 1) else None

    def stream(self):
        if self.upstream is None or not self.up or self.replaying:
            return
        now, wal = self.world.now, self.wal
        if source := self.source:
            self.has_streamed = True
            while len(wal) < len(source.wal) and source.wal[len(wal)].time + self.lag <= now:
                wal.append(source.wal[len(wal)])
        while self.replayed < len(wal) and wal[self.replayed].time + self.replay_lag <= now:
            self.replayed += 1

    def write(self):
        self.wal.append(WalRecord(self.wal[-1].timeline, self.world.now, commit=True))

    def configure(self, setting):
        def load():
            self.acting = self.setting

        self.setting = setting
        self.world.after(self.world.random.choice([0.001, 0.05, 0.4, 2.5]) * bool(self.is_primary), load)

    def confirmers(self):
        return [other for other in self.standbys() if may_confirm(self.acting, other.name)]

    @property
    def can_acknowledge(self):
        return self.up and self.is_primary and len(self.confirmers()) >= confirmations(self.acting)

    def crash(self):
        self.up = self.promoting = False

    def start(self, replay_seconds=0.0):
        """A standby answers before it has reached the end of its own WAL, and shows only what it has replayed."""
        if self.up:
            return
        self.up, self.has_streamed, self.forked = True, False, None
        self.starts, self.acting = self.starts + 1, self.setting
        if not self.is_primary and replay_seconds:
            self.replaying_until, self.replayed = self.world.now + replay_seconds, max(1, len(self.wal) - 30)

    def promote(self):
        """It ends once all of its WAL has been replayed."""
        if self.is_primary or self.promoting or not self.up:
            return
        world, starts = self.world, self.starts
        self.promoting, self.promoted_by = True, world.stored.pending
        world.promoting(self)

        def end():
            if self.promoting and self.starts == starts:
                self.promoting, self.upstream, self.read_only, self.replaying_until = False, None, False, 0.0
                self.forked = len(self.wal) * RECORD_BYTES
                self.wal.append(WalRecord(self.wal[-1].timeline + 1, world.now))
                world.trace(f"node {self.id} is out of recovery, on timeline {self.wal[-1].timeline}")

        world.after(max(self.replaying_until - world.now, self.replay_lag, 0) + world.random.uniform(0.02, 0.4), end)

    def rebuild_from(self, primary):
        self.crash()
        self.wal, self.replayed, self.upstream = list(primary.wal), len(primary.wal), primary.id
        self.read_only, self.replaying_until, self.deposed, self.setting = False, 0.0, False, primary.setting
        self.start()

    def standbys(self):
        return [other for other in self.world.servers if other.upstream == self.id and other.source]

    def observe(self):
        end, timeline = len(self.wal) * RECORD_BYTES, self.wal[-1].timeline
        common = {"standby_names": self.setting, "confirmations": confirmations(self.setting), "waits": True}
        if self.is_primary:
            connected = tuple(other.name for other in self.standbys())
            more = {"connected": connected, "read_only": self.read_only, "forked": self.forked}
            return Observation(False, "db", timeline, position=end, **common, **more)
        source = self.source
        return Observation(
            True,
            "db",
            timeline,
            position=self.replayed * RECORD_BYTES,
            received=None if self.replaying or (not self.has_streamed and self.replayed == len(self.wal)) else end,
            replaying=self.replaying,
            streaming=source is not None,
            follows=source and source.id,
            **common,
        )

    def synchrony(self):
        return Synchrony(
            not self.is_primary,
            "db",
            self.wal[-1].timeline,
            len(self.wal) * RECORD_BYTES,
            self.setting,
            self.setting,
            is_operators(self.setting),
            loaded=self.acting == self.setting,
            confirmed={other.name: len(other.wal) * RECORD_BYTES for other in self.standbys()},
            confirming=frozenset(other.name for other in self.standbys() if may_confirm(self.setting, other.name)),
            name=self.name,
        )
