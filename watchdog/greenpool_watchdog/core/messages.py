"""What members tell each other, and what they keep on disk. The fields' names are the keys of both formats."""

from dataclasses import dataclass
from enum import StrEnum

Version = tuple[int, int, int]
# Keys that stored files and messages of earlier releases lack.
OPTIONAL_KEYS = frozenset(
    {"both_votes", "fence_timeout", "fence_place", "member_list", "wanted", "change"}
    | {"drained", "escalated", "successor", "lease_left"}
)


class ElectionRole(StrEnum):
    STANDBY = "standby"
    CANDIDATE = "candidate"
    LEADER = "leader"


@dataclass(frozen=True, slots=True)
class View:
    """The cluster view. `record` is the cluster state as JSON, of which the election reads nothing."""

    term: int = 0
    epoch: int = 0
    author: int = 0  # only matters after a split with half votes, when one term can have two leaders
    record: str = ""

    @property
    def version(self) -> Version:
        return (self.term, self.epoch, self.author)


@dataclass(frozen=True, slots=True)
class MemberList:
    members: frozenset[int]
    witnesses: frozenset[int]  # among those


class Stage(StrEnum):
    PREPARING = "preparing"
    READY = "ready"
    SWITCHED = "switched"


@dataclass(frozen=True, slots=True)
class ListChange:
    """One member is being added or removed."""

    old: MemberList
    new: MemberList
    stage: Stage


@dataclass(frozen=True, slots=True)
class PersistentState:
    """What must be on disk before any other member hears of it."""

    term: int = 0
    backed: int | None = None  # who had this member's vote in that term
    view: View = View()
    promise: float = 0.0  # seconds for which the next run is bound by this one, whatever its own settings
    both_votes: bool = False  # it holds the vote of the other member of a pair
    member_list: MemberList | None = None  # by which it counts, whatever its file says by now
    change: ListChange | None = None


@dataclass(frozen=True, slots=True)
class Status:
    """All that a member knows and wants. Each one supersedes the last, so any of them may be lost."""

    role: ElectionRole
    term: int
    backed: int | None
    view: View
    priority: int
    started: float  # wall-clock time, only to break ties
    free: bool  # bound by no promise: it could vote now
    favourite: int | None  # whom it would vote for
    holding: bool  # the address may still be on its interface
    proxy_answers: bool
    fit: bool  # it could lead
    starting: bool  # its proxy has not had the time to answer yet
    quorate: bool  # it is in touch with a quorum
    impaired: bool  # it cannot reach the primary
    sees_unimpaired: bool  # it knows a member that could lead and can reach the primary
    leaving: bool
    retired: bool  # it is leaving, and its proxy has given up the serving lease
    alone: bool  # an operator told it to serve alone
    down: tuple[tuple[int, int], ...]  # (node, number of reports) for the nodes that it cannot reach
    condemns: tuple[int, ...]  # members that its life check found dead
    unleased: tuple[int, ...]  # members to which it granted no lease that is still running
    taken: tuple[int, ...]  # members known to serve by this view or a later one
    expired: tuple[int, ...]  # members to which it granted no lease that is still running under an older view
    both_votes: bool = False  # it has fenced the other member of a pair, or was left its vote
    fence_timeout: float = 0.0  # 0 unless it is one of a fenced pair
    fence_place: int | None = None  # in the order of turns
    member_list: MemberList | None = None  # by which it counts
    wanted: MemberList | None = None  # by which it is willing to count
    change: ListChange | None = None
    drained: bool = False  # it should lead only if no other member can
    escalated: bool = False  # it leads, and has taken the address
    successor: int | None = None  # to whom it is handing over

    @property
    def claims(self) -> bool:
        """False releases every promise made to this member."""
        return self.role is not ElectionRole.STANDBY or self.holding


@dataclass(frozen=True, slots=True)
class Call:
    """A request from one control process to another, or its reply. The body is JSON that only they read."""

    number: int
    is_reply: bool
    body: str


@dataclass(frozen=True, slots=True)
class Envelope:
    """With neither a status nor a call, it is a greeting: it only gives the recipient something to echo."""

    sender: int
    recipient: int
    run: int  # drawn at random each time the sender starts
    sequence: int
    sent: float  # on the sender's clock
    echo_run: int  # the recipient's run, and
    echo: float  # the recipient's `sent` that the sender last accepted. Beside a status, it grants a serving lease
    pledge: float | None = None  # the recipient's `sent` on the last claim to lead that the sender backed
    status: Status | None = None
    call: Call | None = None
    lease_left: float | None = None  # if set, its serving lease ends by then: no grant so far will extend it
