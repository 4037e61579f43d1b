"""The control process's part with memcached: it decides whether memcached may be believed.

The instances that share it keep a roster there, and each rewrites its own seat by compare-and-swap, but only while
memcached has heard of all its writes. So if another's seat has changed since we last wrote ours, that instance owed
nothing at some time after we began to write. We believe memcached for one lease from then; an instance that fails to
report a write holds back its acknowledgement for one lease.
"""

import json
import logging
import os
import socket
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gevent

from greenpool.config import Settings
from greenpool.ipc.invalidations import Invalidations
from greenpool.ipc.memory import Shared
from greenpool.ipc.write_times import EVERY_DATABASE
from greenpool.querycache.memcached_client import FAILURES, address_of, connect, reason
from greenpool.querycache.memcached_trust import LEASE, ROSTER, SECOND, Trust, database_token

log = logging.getLogger(__name__)

BEAT = SECOND // 5
ABSENCE = 60 * SECOND  # after which an instance is taken to have stopped
_TICK, _RETRY = 0.05, 0.25
_SLOW, _SLOW_BEATS = SECOND // 20, 3

Seat = dict[str, Any]  # beat: a random word; run: one for each control process; ddl: a count for each database's slot


@dataclass(slots=True)
class _Other:
    seat: Seat
    changed: int  # when we saw that it had
    vouched: int = 0  # it owed nothing at some later time


class Roster:
    def __init__(self, shared: Shared, settings: Settings, namespace: Callable[[], int | None]) -> None:
        self._shared, self._write_times, self._trust = shared, shared.write_times, Trust(shared)
        self._client, self._namespace = connect(settings), namespace
        address = self._address = address_of(settings)
        self._where = address if isinstance(address, str) else f"{address[0]}:{address[1]}"
        self._name = (
            f"{socket.gethostname()} {','.join(settings.listen_addresses)}:{settings.port} {settings.pid_file_name}"
        )
        self._run = os.urandom(8).hex()
        self._ddl: Counter[str] = Counter()
        self._others: dict[str, _Other] = {}
        self._wrote = 0  # when we began the last write of the roster that succeeded
        self._written: dict[str, Seat] = {}  # what it held
        self._item_bytes = self._slow_beats = 0
        self._complaint = ""

    def note(self, invalidations: Invalidations) -> None:
        """The other instances' catalog facts must follow ours."""
        self._ddl.update(map(str, [EVERY_DATABASE] if invalidations.everything else invalidations.catalogs))

    def run(self) -> None:
        self._trust.trust_until(0)
        while True:
            try:
                self._catch_up()
                self._mirror()
                if self._write_times.now() >= self._wrote + BEAT:
                    self._beat()
            except FAILURES as error:
                self._item_bytes = 0
                self._trust.trust_until(0)
                self._complain(f"it does not answer: {reason(error)}")
                gevent.sleep(_RETRY)
            gevent.sleep(_TICK)

    def leave(self) -> None:
        """Spare the others their wait for us. What memcached has not heard of is voided first."""
        self._trust.trust_until(0)
        self._client.close()
        try:
            self._catch_up()
            for _ in range(5):
                seats, version = self._read()
                if seats.pop(self._name, None) is None or self._client.cas(ROSTER, json.dumps(seats), version):
                    break
        except FAILURES as error:
            log.debug("cannot leave memcached's roster: %s", reason(error))

    def _catch_up(self) -> None:
        if not self._trust.all_report(self._address):
            self._trust.fall_behind()
        elif self._trust.behind:
            self._trust.begin_catching_up()
            self._client.delete(database_token(EVERY_DATABASE))
            self._trust.caught_up()

    def _mirror(self) -> None:
        """Pass on what no writer has: a failover, a worker's death, a request to empty the cache, another's DDL."""
        for database, generation in (
            {EVERY_DATABASE: self._write_times.emptied()} | self._write_times.catalog_changes()
        ).items():
            if generation > self._trust.mirrored(database):
                self._client.delete(database_token(database))
                self._trust.note_mirrored(database, generation)

    def _read(self) -> tuple[dict[str, Seat], bytes | None]:
        text, version = self._client.gets(ROSTER)
        try:
            seats = json.loads(text or "{}")
            return {name: _checked(seat) for name, seat in seats.items()}, version
        except (ValueError, LookupError, TypeError, AttributeError):
            return {}, version

    def _beat(self) -> None:
        if not self._item_bytes:
            options = self._client.stats(b"settings")
            if options.get(b"cas_enabled") in (b"no", False):  # which, depends on pymemcache's release
                self._trust.trust_until(0)
                self._complain(
                    "it runs with -C (--disable-cas), and greenpool needs compare-and-swap: drop that option"
                )
                gevent.sleep(_RETRY)
                return
            self._item_bytes = int(options.get(b"item_size_max", 1 << 20))
        asked = self._write_times.now()
        seats, version = self._read()
        self._slow_beats = self._slow_beats + 1 if self._write_times.now() - asked > _SLOW else 0
        self._review(seats, lost=self._name not in seats or seats[self._name] != self._written.get(self._name))
        if self._trust.behind:
            return
        began = self._write_times.now()
        seats = {name: other.seat for name, other in self._others.items()}
        seats[self._name] = {"beat": os.urandom(8).hex(), "run": self._run, "ddl": dict(self._ddl)}
        text = json.dumps(seats)
        if self._client.add(ROSTER, text) if version is None else self._client.cas(ROSTER, text, version):
            self._wrote, self._written = began, seats
            self._judge()

    def _review(self, seats: dict[str, Seat], lost: bool) -> None:
        """`lost`: the roster does not descend from the one that we last wrote, as after memcached's restart."""
        now = self._write_times.now()
        for name in self._others.keys() - seats.keys():
            if not lost:
                self._drop(name)
        for name, seat in seats.items():
            other = self._others.get(name)
            if name == self._name:
                continue
            if other is None:
                self._others[name] = _Other(seat, now)
                self._hear(seat | {"ddl": {}}, seat)
            elif seat["beat"] != other.seat["beat"]:
                self._hear(other.seat, seat)
                other.seat, other.changed = seat, now
                if not lost and self._written.get(name, seat)["beat"] != seat["beat"]:
                    other.vouched = self._wrote
        for name in [name for name, other in self._others.items() if now > other.changed + ABSENCE]:
            log.warning('the instance "%s" has not been heard through memcached, and is taken to have stopped', name)
            self._drop(name)
        self._trust.note_company(bool(self._others))

    def _drop(self, name: str) -> None:
        del self._others[name]
        self._write_times.stamp_everything()  # it may have gone between a commit and its report

    def _hear(self, before: Seat, seat: Seat) -> None:
        changed = [int(database) for database, count in seat["ddl"].items() if before["ddl"].get(database) != count]
        if seat["run"] != before["run"] or EVERY_DATABASE in changed:
            self._write_times.stamp_everything()
        elif changed:
            self._write_times.take_in(Invalidations(False, changed, [], [], []))

    def _judge(self) -> None:
        namespace, now = self._namespace(), self._write_times.now()
        if self._slow_beats >= _SLOW_BEATS or namespace is None:
            self._trust.trust_until(0)
            if namespace is not None:
                self._complain(f"it takes over {_SLOW * 1000 // SECOND} ms to answer")
            return
        self._trust.describe(namespace, self._item_bytes)
        self._trust.trust_until(min([self._wrote, *(other.vouched for other in self._others.values())]) + LEASE)
        silent = sorted(name for name, other in self._others.items() if now > other.changed + LEASE)
        self._complain(f'the instance "{silent[0]}" may have writes to report' if silent else "")

    def _complain(self, complaint: str) -> None:
        if complaint and complaint.partition(":")[0] != self._complaint.partition(":")[0]:  # for another cause
            detail = "Queries are answered by PostgreSQL meanwhile."
            log.warning("memcached at %s is not used, because %s", self._where, complaint, extra={"detail": detail})
        elif self._complaint and not complaint:
            log.info("memcached at %s is used again", self._where)
        self._complaint = complaint


def _checked(seat: Seat) -> Seat:
    ddl = {str(int(database)): count for database, count in seat["ddl"].items()}
    return {"beat": seat["beat"], "run": seat["run"], "ddl": ddl}
