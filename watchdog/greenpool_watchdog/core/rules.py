"""The settings that the state machine runs by, and the times derived from them."""

import math
from dataclasses import dataclass

NEVER = -math.inf
ADDRESS_SLACK = 1.0  # the kernel removes an expired address late


@dataclass(frozen=True, slots=True)
class Timing:
    """All in seconds. Everything follows from wd_heartbeat_deadtime, so that no setting can break the order below.

    The address lapses first, then the holder's lease, then the voters' promises.
    """

    deadtime: float  # silence after which a member counts as lost
    beat: float  # pause between two statuses
    lease: float  # counted by its holder from before it asked
    margin: float  # what a voter waits beyond the lease, for clocks that run at different rates
    address_slack: float = ADDRESS_SLACK

    @classmethod
    def of(cls, deadtime: float, keepalive: float) -> "Timing":
        # The quarter second is for the round trip: with it, the address outlives `deadtime` of silence.
        lease = deadtime + 1.25
        return cls(deadtime, beat=min(keepalive, deadtime / 6), lease=lease, margin=0.25 + 0.02 * lease)

    @property
    def promise(self) -> float:
        """How long a voter stays bound by a lease that it granted."""
        return self.lease + self.margin

    def address_lifetime(self, lease_left: float) -> int:
        """Whole seconds for which the kernel may keep the address. 0: do not add it."""
        seconds = math.floor(max(0.0, lease_left - self.address_slack))
        return seconds - seconds // 8  # the kernel's timer wheel fires long timers up to an eighth late


@dataclass(frozen=True, slots=True)
class MemberRules:
    me: int
    members: tuple[int, ...]
    timing: Timing
    witnesses: frozenset[int] = frozenset()
    priority: int = 1
    half_votes: bool = False
    remove_shutdown: bool = False
    remove_lost_after: float = 0  # 0: never
    remove_no_show_after: float = 0
    need_consensus: bool = True
    repeat_votes: bool = False
    fence_timeout: float = 0  # 0: fence_command does not power hosts off
    nodes: tuple[tuple[int, int], ...] = ()  # (member, a node on its host)

    @property
    def is_fenced_pair(self) -> bool:
        return bool(self.fence_timeout) and len(self.members) == 2 and not self.witnesses

    def quorum(self, voters: int) -> int:
        """How many of that many voters elect a leader or store a view."""
        if self.half_votes and voters % 2 == 0:
            return voters // 2
        return voters // 2 + 1

    def blocking(self, voters: int) -> int:
        """How many keep a lease alive: just enough that the rest are no quorum. One of two, two of three or four."""
        quorum = self.quorum(voters)
        return min(quorum, voters - quorum + 1)
