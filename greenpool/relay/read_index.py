"""Raft's read index, for read_your_writes = strict. It does no I/O: session/read_index_client.py asks the servers.

A read may use a standby that has replayed all that the primary had committed when the read arrived. So the primary is
asked where its WAL ends, once for all the reads that wait, and the standby is asked how far it has replayed.
"""

from greenpool.transport.channel import Actor

_KEPT_FOR = 2_000_000_000  # nanoseconds, like all times here
# A read is sent ahead of the answer only if the primary has said the same for this long, and has said it just now.
_STEADY_FOR, _RECENT = 100_000_000, 20_000_000
_PROBE_EVERY = 20_000_000  # while no standby can be used

PROVEN, WAIT, DISPROVEN = _PROVEN, _WAIT, _DISPROVEN = range(3)


class WalSample:
    """The primary's answers while they stayed the same."""

    def __init__(self, position: int, asked: int, learnt: int) -> None:
        self.position = position  # every commit from before `asked` lies below it
        self.asked = asked  # the last time
        self.learnt = learnt  # the first time


class StandbyProgress:
    def __init__(self) -> None:
        self.position = 0
        self.asked = 0  # when the question that gave the position was sent
        self.proven = 0  # it shows every commit from before this time
        self.wanted = 0  # when a read last needed it
        self.newest_connection = 0  # among those that such reads had
        self.shown = 0  # when it last answered a read
        self.visible = 0  # the primary shows all that it showed before this time (routing/visibility.py)
        self.visible_wanted = 0  # that must get past this time


class ReadIndex:
    def __init__(self) -> None:
        self.wanted = 0  # the primary must be asked after this time
        self.waiters: list[Actor] = []  # to run when more is known
        self.standbys: dict[int, StandbyProgress] = {}
        self._samples: list[WalSample] = []  # oldest first
        self.latest = WalSample(0, 0, 0)
        self._forgotten = 0

    def progress(self, node: int) -> StandbyProgress:
        standby = self.standbys.get(node)
        if standby is None:
            standby = self.standbys[node] = StandbyProgress()
        return standby

    # What reads ask

    def needs_primary(self) -> bool:
        return self.wanted >= self.latest.asked and self.wanted > 0

    def needs_standby(self, node: int) -> bool:
        """Whether a word from it could prove more than is known."""
        standby = self.progress(node)
        behind = standby.position < self.latest.position or standby.asked <= standby.newest_connection
        return behind or standby.visible_wanted >= max(standby.visible, 1)

    def want(self, node: int, arrived: int, now: int) -> bool:
        """A read that arrived at this time is bound for this standby. Returns whether that calls for a new question."""
        called_for = self.needs_primary()
        self.progress(node).wanted, self.wanted = now, max(self.wanted, arrived)
        return not called_for and self.needs_primary()

    def probe(self, now: int) -> bool:
        """A read goes to the primary for want of a usable standby. Now and then, find out whether that has changed."""
        if now - self.wanted < _PROBE_EVERY:
            return False
        self.wanted = now
        return True

    def ask_again(self, now: int) -> int:
        self.wanted = now
        return 0

    def is_proven(self, node: int, arrived: int, connected: int) -> bool:
        """A standby that restarts may open at an earlier position, so its word holds only for older connections."""
        standby = self.progress(node)
        return standby.proven > arrived and standby.asked > connected

    def position_to_bet_on(self, node: int, connected: int, now: int) -> int:
        """What the standby is known to have replayed, if that is likely to prove enough. Otherwise 0."""
        standby, latest = self.progress(node), self.latest
        steady = now - latest.asked < _RECENT and latest.asked - latest.learnt > _STEADY_FOR
        return standby.position if steady and standby.position >= latest.position and standby.asked > connected else 0

    def note_shown(self, node: int, now: int) -> int:
        self.progress(node).shown = now
        return 0

    def want_visible(self, node: int, shown: int) -> bool:
        """Whether it has yet to be found that the primary shows what that standby showed at that time."""
        standby = self.progress(node)
        if standby.visible > shown:
            return False
        standby.visible_wanted, self.wanted = max(standby.visible_wanted, shown), max(self.wanted, shown)
        return True

    def wait(self, actor: Actor) -> int:
        self.waiters.append(actor)
        return 0

    def wait_for_standby(self, actor: Actor, node: int, connected: int) -> int:
        standby = self.progress(node)
        standby.newest_connection = max(standby.newest_connection, connected)
        return self.wait(actor)

    def verify(self, position: int, arrived: int) -> int:
        """Of a read that was sent when its standby was known to be at this position."""
        if self._forgotten > arrived:
            return _DISPROVEN
        if self.latest.asked <= arrived:
            return _WAIT
        return _PROVEN if self._reached(position) > arrived else _DISPROVEN

    def _reached(self, position: int) -> int:
        for index in range(len(self._samples) - 1, -1, -1):
            sample = self._samples[index]
            if sample.position <= position:
                return sample.asked
        return 0

    # What the servers answer

    def note_primary(self, position: int, asked: int, now: int) -> int:
        if self._samples and self.latest.position == position:
            self.latest.asked = asked
        else:
            self.latest = WalSample(position, asked, now)
            self._samples.append(self.latest)
            oldest = self._samples[0]
            if oldest is not self.latest and now - oldest.asked > _KEPT_FOR:
                del self._samples[: len(self._samples) // 2]
        for standby in self.standbys.values():
            if standby.position >= position:
                standby.proven = asked
        return 0

    def note_standby(self, node: int, position: int, asked: int) -> int:
        standby = self.progress(node)
        standby.position, standby.asked, standby.proven = position, asked, self._reached(position)
        return 0

    def note_visible(self, node: int, time: int) -> int:
        self.progress(node).visible = time
        return 0

    def behind_since(self, node: int) -> int:
        """When the oldest answer came that the standby has yet to replay. 0 if it has replayed them all."""
        position, since = self.progress(node).position, 0
        for index in range(len(self._samples) - 1, -1, -1):
            sample = self._samples[index]
            if sample.position <= position:
                break
            since = sample.learnt
        return since

    def take_waiters(self) -> list[Actor]:
        waiters, self.waiters = self.waiters, []
        return waiters

    def forget(self, now: int) -> None:
        """The primary is another, or cannot be asked. Positions from before and after cannot be compared."""
        self._samples.clear()
        self.latest, self.wanted, self._forgotten = WalSample(0, 0, 0), 0, now
        for node in self.standbys:
            self.note_standby(node, 0, 0)
