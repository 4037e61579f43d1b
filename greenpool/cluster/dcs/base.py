"""The DCS (distributed configuration store, as in Patroni) elects a leader and stores the cluster state.

Every change of a node's state or of the primary is committed through it, by the leader. The state is a plain JSON value
here, so a DCS can store and send it without knowing what it means.
"""

from abc import ABC, abstractmethod
from typing import Protocol

import gevent

from greenpool.cluster.peers.base import Json, Peers
from greenpool.config import Config
from greenpool.errors import UserError


class DcsListener(Protocol):
    """The control process, as the DCS sees it."""

    def adopt(self, state: Json) -> None:
        """Take a committed state. Never switches greenlets, and the shared view shows it on return."""

    def took_lead(self) -> None:
        """This member now leads, and has adopted the newest state if there is one. Returns at once."""

    def agreed(self, node: int) -> None:
        """On the leader: enough members see the node down. Returns at once, and may be repeated."""

    def suspect(self, node: int, kind: str) -> None:
        """Check a node now, because another member finds it down."""


class Dcs(ABC):
    peers: Peers  # how the members reach each other
    drained = False  # set by the owner; a drained member leaves the lead to others
    _listener: DcsListener

    @property
    @abstractmethod
    def leads(self) -> bool:
        """Whether this member may commit a state and run commands."""

    @property
    def may_be_behind(self) -> bool:
        """Whether this member leads without a quorum, on a state that others may have changed without it."""
        return False

    @abstractmethod
    def start(self, listener: DcsListener) -> None:
        """Called once, after the first view is published. Must not wait for other processes."""

    @abstractmethod
    def report(self, node: int, down: bool) -> None:
        """This member's vote: down after each check that fails for good, up when the node answers or is detached."""

    @abstractmethod
    def commit(self, state: Json, fence: bool) -> None:
        """Store the state and have every member, this one included, adopt it. Raises UserError if it cannot.

        With `fence`, returns only when every other member has adopted it or has lost its serving lease.
        """

    @abstractmethod
    def ask_leader(self, name: str, *args: Json) -> Json:
        """The leader's `Peers.answer`, however long it takes. Raises its UserError, or one that says no one leads."""

    def successor(self, member: int | None = None) -> int:
        """On the leader: who would take over, of the named member or all others. Raises UserError if none can."""
        raise UserError("the lead can be handed over only with use_watchdog = on and wd_arbiter = builtin")

    def hand_over(self, member: int | None = None) -> int:
        """On the leader: returns the successor once that leads and holds the address. Raises UserError.

        This member serves on. Connections that are still open to the address are reset.
        """
        return self.successor(member)

    def spared_nodes(self) -> frozenset[int]:
        """The nodes for which a failover runs no fence_command, since their hosts are off or are known to be sound."""
        return frozenset()

    def describe(self) -> dict[str, Json] | None:
        """The members, as PCP's watchdog request reports them. None without a watchdog."""
        return None

    def reload(self, config: Config) -> None:
        return

    def stopping(self) -> None:
        """The proxy takes no new clients, and will stop when the present ones have left."""
        return

    def stop(self) -> None:
        return


class LocalDcs(Dcs):
    """For an instance without a watchdog, which always leads and needs nobody's agreement."""

    leads = True

    def __init__(self, peers: Peers) -> None:
        self.peers = peers

    def start(self, listener: DcsListener) -> None:
        self._listener = listener
        listener.took_lead()

    def report(self, node: int, down: bool) -> None:
        if down:
            self._listener.agreed(node)

    def commit(self, state: Json, fence: bool) -> None:
        self._listener.adopt(state)
        gevent.sleep(0)  # as any other DCS would, so that no caller comes to rely on running undisturbed

    def ask_leader(self, name: str, *args: Json) -> Json:
        return self.peers.answer(name, *args)
