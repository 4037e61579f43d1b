"""Where the list of nodes comes from: pgpool.conf, or a cluster manager such as Patroni."""

from collections.abc import Callable
from typing import Any

from greenpool.config import Config


class TopologySource:
    """This base class stands for pgpool.conf, which lists the nodes and leaves the choice of a primary to greenpool."""

    def with_nodes(self, config: Config) -> Config:
        """A configuration that has just been read, with the source's nodes in it."""
        return config

    def may_be_primary(self, node: int) -> bool:
        return True

    def to_json(self) -> dict[str, Any]:
        """The keys to store in the DCS beside those of the cluster state, so that all instances number nodes alike."""
        return {}

    def adopt(self, stored: dict[str, Any], reconfigure: Callable[[Config], None]) -> None:
        """Read those keys back, and call `reconfigure` if the nodes have changed. Raises ValueError."""
