"""Who may change the cluster's record.

Every change of a node's state or of the primary passes through an arbiter. A proxy that runs alone is its own
(`LocalArbiter`); with a watchdog, a majority of the members decides. Records, arguments and answers are plain JSON
values, so an arbiter can store and send them without knowing what they mean.
"""

from typing import Any, Protocol

import gevent

from greenpool.config import Config

Json = Any


class Host(Protocol):
    """The control process, as its arbiter sees it."""

    def adopt(self, record: Json) -> None:
        """Take a committed record. Never switches greenlets, and the shared view shows it on return."""

    def took_lead(self) -> None:
        """This member now leads, and has adopted the newest record if there is one. Returns at once."""

    def agreed(self, node: int) -> None:
        """On the leader: enough members see the node down. Returns at once, and may be repeated."""

    def answer(self, name: str, args: list[Json]) -> Json:
        """Carry out what `ask_leader` or `ask_all` sent. May take long; raises UserError."""


class Arbiter(Protocol):
    @property
    def leads(self) -> bool:
        """Whether this member may commit records and run commands."""

    @property
    def hears_everyone(self) -> bool:
        """False while some member may be serving writes that we would not be told of."""

    def start(self, host: Host) -> None:
        """Called once, after the first view is published. Must not wait for other processes."""

    def reload(self, config: Config) -> None: ...

    def stopping(self) -> None:
        """The proxy takes no new clients, and will stop when the present ones have left."""

    def stop(self) -> None: ...

    def report(self, node: int, down: bool) -> None:
        """This member's vote: down after each check that fails for good, up when the node answers or is detached."""

    def commit(self, record: Json, fence: bool) -> None:
        """Store the record and have every member, this one included, adopt it. Raises UserError if it cannot.

        With `fence`, returns only when every other member has adopted it or has lost its serving lease.
        """

    def ask_leader(self, name: str, *args: Json) -> Json:
        """The leader's `Host.answer`, however long it takes. Raises its UserError, or one that says no one leads."""

    def ask_all(self, name: str, *args: Json) -> list[Json]:
        """`Host.answer` of every member that is in touch, this one included."""

    def tell_others(self, name: str, *args: Json) -> None:
        """Have every other member that is in touch run `Host.answer`. Returns at once."""

    def describe(self) -> dict[str, Json] | None:
        """The members, as PCP's watchdog request reports them. None without a watchdog."""


class LocalArbiter:
    """The arbiter of a proxy without a watchdog: its own word is enough."""

    leads = hears_everyone = True
    _host: Host

    def start(self, host: Host) -> None:
        self._host = host
        host.took_lead()

    def reload(self, config: Config) -> None:
        pass

    def stopping(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def report(self, node: int, down: bool) -> None:
        if down:
            self._host.agreed(node)

    def commit(self, record: Json, fence: bool) -> None:
        self._host.adopt(record)
        gevent.sleep(0)  # as any other arbiter would, so that no caller comes to rely on running undisturbed

    def ask_leader(self, name: str, *args: Json) -> Json:
        return self._host.answer(name, list(args))

    def ask_all(self, name: str, *args: Json) -> list[Json]:
        return [self._host.answer(name, list(args))]

    def tell_others(self, name: str, *args: Json) -> None:
        pass

    def describe(self) -> None:
        return None
