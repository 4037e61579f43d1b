"""All the feeds of one worker: at most one for each database."""

from collections.abc import Callable, Collection
from hashlib import blake2b

import gevent
from gevent.lock import Semaphore

from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.listen.connections import ListenerLogin, has_room, open_link
from greenpool.listen.feed import Feed
from greenpool.listen.keeper import FeedKeeper
from greenpool.listen.link import Gap, ListeningLink
from greenpool.pool.connect import PoolKey
from greenpool.pool.pools import Pools

FeedKey = tuple[str, str, int]  # the cluster, and the database's name and oid


def _key(pool: PoolKey) -> FeedKey:
    return pool.target.cluster, pool.target.dbname, pool.baseline.database if pool.baseline else 0


class Feeds:
    def __init__(self, secret: bytes) -> None:
        """The secret is the instance's, and outlasts an online restart."""
        self.marker_channel = b"greenpool_" + blake2b(b"markers", digest_size=8, key=secret).hexdigest().encode()
        self._keepers: dict[FeedKey, FeedKeeper] = {}
        self._opening = Semaphore()

    def find(self, pool: PoolKey) -> Feed | None:
        """That of the database which this pool's connections are in."""
        keeper = self._keepers.get(_key(pool))
        return keeper.feed if keeper is not None and keeper.feed.gap is None else None

    def found(self, pools: Pools, link: ListeningLink) -> Feed:
        if (failed := self._keepers.get(_key(link.pool.key))) is not None:
            failed.close()
        keeper = self._keepers[_key(link.pool.key)] = FeedKeeper(pools, link, self.marker_channel)
        return keeper.feed

    def open(self, pools: Pools, node: int, logins: Collection[ListenerLogin]) -> Feed:
        """For listeners that hold no connection here. Raises Gap."""
        key = next(iter(logins)).pool._replace(node=node)
        with self._opening:
            if (feed := self.find(key)) is not None:
                return feed
            if not has_room(pools.get(key)):
                raise Gap("the limits leave no room for another listening connection")
            link = open_link(pools, node, logins)
            if (feed := self.find(key)) is None:
                return self.found(pools, link)
            link.close()
            return feed

    def all(self) -> list[Feed]:
        return [keeper.feed for keeper in self._keepers.values()]

    def links(self) -> list[ListeningLink]:
        return [feed.link for feed in self.all() if feed.link is not None]

    def stale(self, database: str | None) -> int:
        """How many connections are yet to be replaced. `database` is the name that clients give."""
        links = (keeper.feed.link for keeper in self._keepers.values() if keeper.is_stale)
        return sum(link is not None and database in (None, link.pool.key.target.alias) for link in links)

    def tend(self, now: int) -> None:
        for key, keeper in list(self._keepers.items()):
            keeper.tend(now)
            if keeper.feed.gap is not None:
                self._keepers.pop(key).close()

    def close(self) -> None:
        for keeper in self._keepers.values():
            keeper.close()

    # Steps of a switchover, of PAUSE and of RESUME

    def renewing(self) -> int:
        return sum(keeper.is_renewing for keeper in self._of(DEFAULT_CLUSTER))

    def seal_for_switchover(self, standby: int, replayed_xmax: int) -> int:
        answers = _at_once(self._of(DEFAULT_CLUSTER), lambda keeper: keeper.seal_for_switchover(standby, replayed_xmax))
        return max(filter(None, answers), default=0)

    def seal_for_pause(self) -> None:
        _at_once(self._of(None), FeedKeeper.seal_for_pause, seconds=1.0)

    def resume(self, node: int | None) -> None:
        _at_once(self._of(None if node is None else DEFAULT_CLUSTER), lambda keeper: keeper.resume(node))

    def _of(self, cluster: str | None) -> list[FeedKeeper]:
        return [keeper for key, keeper in self._keepers.items() if cluster in (None, key[0])]


def _at_once(
    keepers: list[FeedKeeper], step: Callable[[FeedKeeper], int | None], seconds: float | None = None
) -> list[int | None]:
    return [done.value for done in gevent.joinall([gevent.spawn(step, keeper) for keeper in keepers], seconds)]
