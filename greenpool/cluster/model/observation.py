"""What a node says about itself."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from greenpool.errors import UserError


class NodeError(UserError):
    """A node did not do what we asked. The text completes "node 1 ..."."""


class Silent(NodeError):
    """Nothing there can serve a client."""

    def __init__(self, text: str, hung: bool = False, unresolved: bool = False) -> None:
        super().__init__(text)
        self.hung = hung
        self.unresolved = unresolved  # we have no address for it, which says nothing of the server


class Refused(NodeError):
    """The server turned down our login or our query, or the trouble is on our side. The node has not failed."""

    def __init__(self, text: str, sqlstate: str = "") -> None:
        super().__init__(text)
        self.sqlstate = sqlstate

    @property
    def lasting(self) -> bool:
        """A matter of passwords, roles or databases, which will not pass by itself as a full server does."""
        return self.sqlstate[:2] in ("28", "3D", "42")


@contextmanager
def blaming(node: int) -> Iterator[None]:
    """Complete the text of a NodeError with the node's number."""
    try:
        yield
    except NodeError as error:
        raise UserError(f"node {node} {error}") from None


@dataclass(frozen=True, slots=True)
class WalEnd:
    end: int  # of a primary's last record: the flushed position comes too early under synchronous_commit = off
    flushed: int


@dataclass(frozen=True, slots=True)
class Sender:
    """A row of the primary's pg_stat_replication."""

    state: str = ""
    sync_state: str = ""
    replay_lag: float = 0.0  # seconds


@dataclass(frozen=True, slots=True)
class Observation:
    """A server that hides its WAL, as some hosted ones do, leaves all but `in_recovery` at the defaults."""

    in_recovery: bool
    system_id: str = ""
    timeline: int = 0
    timeline_exact: bool = True  # a standby shows a role outside pg_monitor only a timeline that it has been on
    position: int | None = None  # bytes of WAL: what a primary has flushed, or a standby has replayed
    received: int | None = None  # what a standby holds, replayed or not; None if it has never streamed
    streaming: bool = False
    upstream: tuple[str, int] | None = None
    follows: int | None = None  # the node at `upstream`, if the configuration names it in the same words
    read_only: bool = False  # default_transaction_read_only
    confirmations: int = 0  # how many standbys a commit waits for
    senders: Mapping[str, Sender] = field(default_factory=dict)  # by application name
    connected: tuple[str, ...] = ()  # the application name of each standby, with any repeats
    standby_names: str = ""  # synchronous_standby_names
    waits: bool = False  # synchronous_commit has a commit wait for those standbys, unless its session says otherwise
    replaying: bool = False  # a standby has started and not reached the end of its own WAL, so it may hold more
    forked: int | None = None  # how far a primary had replayed when it was promoted

    @property
    def held(self) -> int:
        """How far its WAL would reach if it were promoted; at least that far, while it is `replaying`."""
        return max(self.position or 0, self.received or 0)

    def is_on(self, timeline: int) -> bool:
        return self.streaming and self.timeline == timeline


@dataclass(frozen=True, slots=True)
class Synchrony:
    """What a superuser sees of a node's synchronous replication. Standbys' names are in lower case."""

    in_recovery: bool
    system_id: str = ""
    timeline: int = 0  # a primary's
    position: int = 0  # what a primary has flushed
    setting: str = ""  # synchronous_standby_names
    in_file: str = ""  # what that will be after a reload
    operators: bool = False  # an operator has set it somewhere, even if ours hides that
    forbidden: str = ""  # why we cannot change it; completes "node 1 ..."
    waits: bool = True  # as in Observation
    loaded: bool = True  # the checkpointer, which tells sessions whether to wait, is not too busy for a reload
    confirmed: Mapping[str, int] = field(default_factory=dict)  # how far each standby that streams has confirmed
    confirming: frozenset[str] = frozenset()  # the standbys whose word can end a commit's wait
    twins: frozenset[str] = frozenset()  # names that several standbys use
    name: str = ""  # the application_name in a standby's primary_conninfo, as it is written there

    def is_of(self, system_id: str, timeline: int) -> bool:
        return (self.system_id, self.timeline) == (system_id, timeline)


@dataclass(frozen=True, slots=True)
class Poll:
    """The answers of several nodes at about one moment."""

    seen: Mapping[int, Observation] = field(default_factory=dict)
    errors: Mapping[int, NodeError] = field(default_factory=dict)

    def refusing(self, lasting: bool = False) -> list[int]:
        errors = sorted(self.errors.items())
        return [node for node, error in errors if isinstance(error, Refused) and (error.lasting or not lasting)]

    def primaries(self) -> dict[int, Observation]:
        return {node: seen for node, seen in self.seen.items() if not seen.in_recovery}

    def standbys(self) -> dict[int, Observation]:
        return {node: seen for node, seen in self.seen.items() if seen.in_recovery}
