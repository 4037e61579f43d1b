"""The steps that take every member's shared listeners through a switchover or a pause. See listen/seal.py.

None of them can fail. A worker that misses one ends its listeners, unless it can prove later that they lack nothing.
"""

import math
import time
from contextlib import suppress

import gevent

from greenpool.cluster.context import ClusterContext
from greenpool.cluster.nodes.connections import NodeLink
from greenpool.cluster.nodes.node_admin import wait_for
from greenpool.cluster.peers.base import Json
from greenpool.errors import UserError

_WORKER_SECONDS = 4.0
_MEMBER_SECONDS = 5.0
_REPLAY_SECONDS = 2.0  # a commit that wrote nothing else is sent to standbys within three times wal_writer_delay
_XMAX = "SELECT txid_snapshot_xmax(txid_current_snapshot()) WHERE pg_is_in_recovery()"


def answer_requests(cluster: ClusterContext) -> None:
    def ask_workers(name: str, *arguments: Json) -> int:
        answers = cluster.bus.gather_some(name, *arguments, timeout=_WORKER_SECONDS)[0].values()
        return max(filter(None, answers), default=0)

    cluster.peers.handle("seal_listeners", lambda node, xmax: ask_workers("seal_listeners", node, xmax))
    cluster.peers.handle("resume_listeners", lambda node: ask_workers("resume_listeners", node))


def seal(cluster: ClusterContext, node: int, standby: NodeLink) -> None:
    """Until the standby that is about to be promoted has replayed every transaction that the seals cover.

    They are then renewed until the promotion, since autovacuum and direct clients may go on committing.
    """

    def renew() -> int | None:
        """How many ids the standby is behind the seals. None if there is nothing more to seal."""
        with suppress(UserError):
            if cluster.state.held and (rows := standby.query(_XMAX)):
                replayed = int(rows[0][0] or 0)
                if sealed := _ask_all(cluster, "seal_listeners", node, replayed):
                    return max(sealed - replayed, 0)
        return None

    wait_for(lambda: not renew(), time.monotonic() + _REPLAY_SECONDS)
    cluster.spawn(wait_for, lambda: renew() is None, math.inf)


def resume(cluster: ClusterContext, node: int | None) -> None:
    """On this node, or with None on the primary."""
    _ask_all(cluster, "resume_listeners", node)


def _ask_all(cluster: ClusterContext, name: str, *arguments: Json) -> int:
    def ask_others() -> list[Json]:
        with suppress(UserError):
            return cluster.peers.ask_others(name, *arguments)
        return []

    others = gevent.spawn(ask_others)
    own: int = cluster.peers.answer(name, *arguments)
    others.join(_MEMBER_SECONDS)
    return max([own, *(others.value or ())])
