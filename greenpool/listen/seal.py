"""Proves that nothing was notified while no connection listened.

Notifications are not in the WAL, and a standby cannot listen, so there is such a time in every switchover. But a
transaction that notifies takes a transaction id. If the only ones committed are those that had ended when the old
connection was last heard from, nothing is missing.
"""

from typing import NamedTuple

from greenpool.listen.link import ListeningLink

_MOST_IDS = 10_000
_SNAPSHOT = b"SELECT pg_current_snapshot()"
_ANY_COMMITTED = b"SELECT FROM unnest('{%b}'::xid8[]) AS id WHERE pg_xact_status(id) = 'committed' LIMIT 1"


class Seal(NamedTuple):
    """Every notification has been heard that any transaction sent whose id is below `xmax` and is not `running`."""

    xmax: int
    running: tuple[int, ...]
    nodes: tuple[int, ...]  # the one that it was made on, and any standby that is to take its place
    replayed_xmax: int = 1 << 64  # once promoted, that standby may use the ids from here on again

    def for_standby(self, node: int, replayed_xmax: int) -> "Seal":
        return self._replace(nodes=(self.nodes[0], node), replayed_xmax=replayed_xmax)

    def unheard(self, xmax: int) -> list[int] | None:
        """The ids below a server's `xmax` that it does not cover. None if there is no checking them."""
        start = min(self.xmax, self.replayed_xmax)
        if not 0 <= xmax - start <= _MOST_IDS:
            return None
        return [*(xid for xid in self.running if xid < start), *range(start, xmax)]


def make(link: ListeningLink) -> Seal:
    seal = _snapshot(link)
    link.sync()
    return seal


def is_unbroken(seal: Seal, link: ListeningLink) -> bool:
    """`link` has been told to listen, so it hears whatever commits from here on."""
    unheard = seal.unheard(_snapshot(link).xmax)
    if link.node not in seal.nodes or unheard is None:
        return False
    return not unheard or not link.query(_ANY_COMMITTED % b",".join(b"%d" % xid for xid in unheard))


def _snapshot(link: ListeningLink) -> Seal:
    _, xmax, running = (link.query(_SNAPSHOT)[0][0] or b"").split(b":")
    return Seal(int(xmax), tuple(map(int, running.split(b","))) if running else (), (link.node,))
