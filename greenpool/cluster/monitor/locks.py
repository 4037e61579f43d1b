"""Asks a node about its locks, on a connection that no pool counts, so that it works when the pools are full."""

import time
from collections import defaultdict

import gevent
import gevent.lock

from greenpool.auth.client import Row
from greenpool.auth.node_login import NodeLogin
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model.observation import Refused, Silent
from greenpool.cluster.nodes.connections import NodeConnection
from greenpool.errors import PgError, UserError
from greenpool.sql import locks

SECONDS = 2.0
_RETRY_AFTER_REFUSAL = 60.0  # each refusal leaves an error in the server's log


class LockCheck:
    def __init__(self) -> None:
        self._turns: defaultdict[tuple[str, int], gevent.lock.Semaphore] = defaultdict(gevent.lock.Semaphore)
        self._refusals: dict[tuple[str, int], tuple[NodeLogin, float, Refused]] = {}

    def ask(self, cluster: ClusterContext, node: int, pids: list[int]) -> list[Row]:
        """Raises PgError if the node refuses our role, and UserError if it does not answer."""
        place, health = (cluster.config.cluster, node), cluster.nodes.get(node)
        if health is None or not health.reachable:
            raise UserError("it does not answer")
        try:
            with gevent.Timeout(SECONDS, UserError(f"it did not answer within {SECONDS:g} s")), self._turns[place]:
                return self._ask(cluster, node, pids)
        except Silent as error:
            raise UserError(f"it {error}") from None
        except Refused as error:
            raise PgError("42501", f"it {error}") from None

    def _ask(self, cluster: ClusterContext, node: int, pids: list[int]) -> list[Row]:
        place, login = (cluster.config.cluster, node), NodeLogin.for_roles(cluster.settings, node)
        if (last := self._refusals.get(place)) and last[0] == login and time.monotonic() < last[1]:
            raise last[2].with_traceback(None)
        try:
            with NodeConnection(cluster, node, login, parameters=locks.PARAMETERS) as connection:
                return connection.query(locks.BACKENDS, locks.as_array(pids))
        except Refused as error:
            if error.lasting:
                self._refusals[place] = login, time.monotonic() + _RETRY_AFTER_REFUSAL, error
            raise
