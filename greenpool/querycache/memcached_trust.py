"""What the processes of one instance know about memcached: whether it has heard of every write, and may be believed.

memcached holds a random *token* for each table, for each database and for everything. An entry is good while the tokens
that were read before its query are still there, so a write deletes tokens, and so in effect does a restart.
"""

import os
import zlib

from greenpool.ipc.limits import MAX_WORKERS
from greenpool.ipc.memory import Shared
from greenpool.ipc.write_times import EVERY_DATABASE

SECOND = 1_000_000_000
LEASE = 3 * SECOND // 2  # others believe memcached for this long after we last said that it has heard of all our writes
PREFIX = b"greenpool1:"  # with the version of the keys and values
ROSTER = PREFIX + b"instances"

# 0 while memcached has heard of every write. Else the time of the first that it missed: negative while the control
# process is emptying it, when writers must try it again.
_BEHIND = 0
_TRUSTED_UNTIL = 1
_HAS_COMPANY = 2
_NAMESPACE = 3
_ITEM_BYTES = 4
_REPORTERS = 8  # for each worker: a checksum of its pid and of the memcached that it tells of its writes
_MIRRORED = _REPORTERS + MAX_WORKERS  # for each database: the catalog's generation when its token was last deleted
_EVERY = EVERY_DATABASE


def database_token(database: int) -> bytes:
    return b"%bd%d" % (PREFIX, database)


def any_table_token(database: int) -> bytes:
    return b"%ba%d" % (PREFIX, database)


def table_token(table: int) -> bytes:
    return b"%bt%d" % (PREFIX, table)


class Trust:
    def __init__(self, shared: Shared) -> None:
        self._words, self._clock, self._workers = shared.memcached, shared.clock, shared.workers

    def may_read(self, database: int, generation: int, now: int) -> bool:
        if self._words.get(_BEHIND) or now >= self._words.get(_TRUSTED_UNTIL):
            return False
        return self.mirrored(database) >= generation

    def trust_until(self, time: int) -> None:
        self._words.put(_TRUSTED_UNTIL, time)

    def mirrored(self, database: int) -> int:
        return max(self._words.get(_MIRRORED + database), self._words.get(_MIRRORED + _EVERY))

    def note_mirrored(self, database: int, generation: int) -> None:
        self._words.raise_to(_MIRRORED + database, generation)

    @property
    def behind(self) -> int:
        return self._words.get(_BEHIND)

    def fall_behind(self) -> None:
        """memcached has missed a write."""
        since = self.behind
        while not self._words.swap(_BEHIND, since, abs(since) or self._clock.now()):
            since = self.behind

    def begin_catching_up(self) -> None:
        """After this, delete the token of everything; then call `caught_up`."""
        since = self.behind
        if since > 0:
            self._words.swap(_BEHIND, since, -since)

    def caught_up(self) -> bool:
        since = self.behind
        return since <= 0 and self._words.swap(_BEHIND, since, 0)

    def others_may_be_misled(self) -> bool:
        """Whether another instance could still serve what a write that memcached missed has changed."""
        since = abs(self.behind)
        return since != 0 and self.has_company() and self._clock.now() < since + LEASE

    def note_reporter(self, worker: int, address: object) -> None:
        self._words.put(_REPORTERS + worker, _badge(os.getpid(), address))

    def all_report(self, address: object) -> bool:
        """False while a worker from before an online restart, which uses another store or none, may still commit."""
        old = [load for load in self._workers.loads() if load.retiring]
        return not [load for load in old if self._words.get(_REPORTERS + load.index) != _badge(load.pid, address)]

    def has_company(self) -> bool:
        return self._words.get(_HAS_COMPANY) != 0

    def note_company(self, company: bool) -> None:
        self._words.put(_HAS_COMPANY, company)

    @property
    def namespace(self) -> bytes:
        """Tells this PostgreSQL cluster's entries from those of others that use the same memcached."""
        return self._words.get(_NAMESPACE).to_bytes(8, "big")

    @property
    def item_bytes(self) -> int:
        return self._words.get(_ITEM_BYTES)

    def describe(self, namespace: int, item_bytes: int) -> None:
        self._words.put(_NAMESPACE, namespace)
        self._words.put(_ITEM_BYTES, item_bytes)


def _badge(pid: int, address: object) -> int:
    return zlib.crc32(ascii((pid, address)).encode())
