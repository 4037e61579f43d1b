"""What a session and the commands that greenpool answers itself know of each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from greenpool.config import Settings
from greenpool.config.databases import CONSOLE

PGBOUNCER_VERSION = "1.25.0"  # whose commands and columns the admin database has


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    type_oid: int = 25  # text; values are sent as text whatever the type


@dataclass(frozen=True, slots=True)
class Result:
    tag: str
    columns: Sequence[Column] | None = None  # None for a command that returns no rows
    rows: Sequence[Sequence[str | None]] = ()
    notices: Sequence[str] = ()


class Owned(Protocol):
    """A line about somebody's session."""

    @property
    def cluster(self) -> str: ...

    @property
    def database(self) -> str | None: ...

    @property
    def user(self) -> str | None: ...

    @property
    def role(self) -> str | None: ...


@dataclass(frozen=True, slots=True)
class Viewer:
    """What a client may learn of other sessions. The rule is that of pg_stat_activity."""

    may_monitor: bool
    cluster: str = ""
    user: str = ""
    role: str = ""  # on the server, which differs from `user` if the database's entry forces one

    def knows_of(self, other: Owned) -> bool:
        """Its role, database, application and backend, as a server tells them to all its users."""
        return self.may_monitor or (other.cluster == self.cluster and other.database != CONSOLE)

    def sees_all_of(self, other: Owned) -> bool:
        return self.may_monitor or (self.knows_of(other) and (other.user, other.role) == (self.user, self.role))


class Caller(Protocol):
    """The session that sent the command."""

    @property
    def viewer(self) -> Viewer: ...

    @property
    def user(self) -> str: ...

    @property
    def database(self) -> str: ...

    @property
    def cluster(self) -> str:
        """The name of the one that its database is in."""

    @property
    def is_admin(self) -> bool:
        """A PostgreSQL superuser, or one of admin_users."""

    @property
    def may_monitor(self) -> bool:
        """An administrator, or one of stats_users."""

    @property
    def was_superuser(self) -> bool:
        """At an earlier login. No server has confirmed that for this one."""

    @property
    def read_node(self) -> int | None: ...

    @property
    def settings(self) -> Settings:
        """The parameters in force for this session, PGPOOL SET included."""

    def override(self, name: str, value: object) -> None:
        """PGPOOL SET: give a parameter an already checked value, for this session."""

    def forget_override(self, name: str | None) -> None:
        """PGPOOL RESET, of one parameter or of all."""

    def let_go(self) -> bool:
        """Give up the server connection in use, so that it can be closed. False in a transaction, or if pinned."""

    def notice(self, text: str, detail: str) -> None:
        """Tell the client something while the command still runs."""

    def nap(self, seconds: float) -> None:
        """Wait. Raises the error of a cancel request, or another exception if the session has ended."""

    def forget_cached(self, text: str) -> bool:
        """PGPOOL SET CACHE DELETE: drop the results of this text, and say whether there were any."""

    def explain(self, statement: str) -> Sequence[tuple[str, str, str]]:
        """Rows of (question, answer, reason): where the statement would go, whether it would be cached or pin."""


class CommandRunner(Protocol):
    def run(self, text: str, caller: Caller) -> Result: ...

    def columns(self, text: str, caller: Caller) -> Sequence[Column] | None: ...
