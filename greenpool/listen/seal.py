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
    nodes: tuple[int, ...]  # those that will give out no id below xmax again

    def for_standby(self, node: int, replayed_xmax: int) -> "Seal":
        """Once promoted, it would use the ids again that it has not replayed."""
        xmax = min(self.xmax, replayed_xmax)
        return Seal(xmax, tuple(xid for xid in self.running if xid < xmax), (*self.nodes, node))


def make(link: ListeningLink) -> Seal:
    seal = _snapshot(link)
    link.sync()
    return seal


def is_unbroken(seal: Seal, link: ListeningLink) -> bool:
    """`link` has been told to listen, so it hears whatever commits from here on."""
    xmax = _snapshot(link).xmax
    if link.node not in seal.nodes or not 0 <= xmax - seal.xmax <= _MOST_IDS:
        return False
    unheard = [*seal.running, *range(seal.xmax, xmax)]
    return not unheard or not link.query(_ANY_COMMITTED % b",".join(b"%d" % xid for xid in unheard))


def _snapshot(link: ListeningLink) -> Seal:
    _, xmax, running = (link.query(_SNAPSHOT)[0][0] or b"").split(b":")
    return Seal(int(xmax), tuple(map(int, running.split(b","))) if running else (), (link.node,))
