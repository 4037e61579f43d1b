"""What a session and the commands that greenpool answers itself know of each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from greenpool.config import Settings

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


class Caller(Protocol):
    """The session that sent the command."""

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
