"""The conversation with etcd: one request at a time, so that snapshots of the keys are applied in order."""

import logging
import math
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import gevent
from gevent.event import Event

from greenpool.cluster.dcs.etcd.client import EtcdClient, EtcdError
from greenpool.cluster.dcs.etcd.keys import EtcdKeys, EtcdTiming, Registration
from greenpool.cluster.dcs.etcd.member import LocalMember, Write
from greenpool.config import Config, Settings
from greenpool.config.table.fleet import split_place
from greenpool.errors import UserError

log = logging.getLogger(__name__)

_RETRY = 0.1
_WRITES_IN_A_ROW = 8  # then the lease is looked after again


def registration_for(settings: Settings, timing: EtcdTiming) -> Registration:
    system = os.uname()
    return Registration(
        host=settings.fleet_address,
        port=settings.fleet_port,
        client_port=settings.port,
        system=f"{system.sysname} {system.nodename}",
        number=-1 if settings.node_id is None else settings.node_id,
        priority=settings.wd_priority,
        promise=timing.promise,
    )


class EtcdSession:
    def __init__(
        self,
        config: Config,
        member: LocalMember,
        now: Callable[[], float],
        take: Callable[[EtcdKeys, float], None],
        next_write: Callable[[EtcdKeys], Write | None],
    ) -> None:
        self._member, self._now, self._take, self._next_write = member, now, take, next_write
        self._timeout = min(max(1.0, member.timing.deadtime / 6), 3.0)
        self.etcd = EtcdClient(config, self._timeout)
        self.keys: EtcdKeys | None = None
        self.asked = -math.inf  # when those keys were asked for
        self.problem = ""  # of the last round
        self._config: Config | None = None  # a reload's, until the request under way has ended
        self._wakeup, self._read = Event(), Event()
        self._renewed = -math.inf
        self._told: set[str] = set()
        self._watcher: gevent.Greenlet[..., None] | None = None
        self._watched = ""  # the endpoint
        self._watch_after = -math.inf

    def wake(self) -> None:
        self._wakeup.set()

    def reload(self, config: Config) -> None:
        self._config = config
        self.wake()

    def catch_up(self) -> None:
        """Wait a little for a read that began after this call."""
        since = self._now()
        self.wake()
        while self.asked < since and self._now() < since + 2 * self._timeout:
            self._read.clear()
            self._read.wait(_RETRY)

    def run(self) -> None:
        try:
            while True:
                self._wakeup.clear()
                self._note(self._try_round())
                self._wakeup.wait(self._pause())
        finally:
            if self._watcher:
                self._watcher.kill(block=False)

    def _pause(self) -> float:
        member, now = self._member, self._now()
        if self.problem:
            return _RETRY if now < member.serve_until else member.timing.beat
        vacancy = member.observer.vacant_at if member.observer.vacant_at > now else math.inf
        return max(0.0, min(self._renewed + member.timing.beat, vacancy) - now)

    def _try_round(self) -> str:
        try:
            self._round()
        except EtcdError as error:
            if self.etcd.lost_its_lease(error):
                self._member.lease = 0
            return str(error)
        except Exception as error:
            self._member.lease = 0  # a member that cannot read the keys must not go on holding the leader's
            if isinstance(error, UserError):
                return str(error)
            if not self.problem:
                log.exception("internal error in the conversation with etcd")
            return f"internal error: {error!r}"
        return ""

    def _note(self, problem: str) -> None:
        """Each kind of trouble is told once, since we go round the endpoints ten times a second."""
        if problem and problem not in self._told and len(self._told) < 20:
            self._told.add(problem)
            log.warning("%s", problem)
        elif self._told and not problem:
            self._told.clear()
            log.info("etcd answers at %s", self.etcd.endpoint)
        self.problem = problem

    def _round(self) -> None:
        member = self._member
        if self._config:
            self.etcd.configure(self._config)
            self._config, self._watched = None, ""
        if not member.lease or self._now() >= self._renewed + member.timing.beat:
            began = self._now()
            if not (member.lease and self.etcd.renew(member.lease)):
                member.lease, _ = self.etcd.grant(member.timing.ttl)
            self._renewed = began
        if not member.registration.host:
            member.registration = replace(member.registration, host=_own_address(self.etcd.endpoint))
        keys = self.send(None)
        for _ in range(_WRITES_IN_A_ROW):
            if (write := self._next_write(keys)) is None:
                break
            keys = self.send(write)
        else:
            self.wake()
        self._keep_watching(keys)

    def send(self, write: Write | None) -> EtcdKeys:
        """Make that write, if the keys are still as they were last read. In any case, read and apply them anew."""
        etcd, last, asked = self.etcd, self.keys, self._now()
        if write is None or last is None:
            snapshot = etcd.read()
        else:
            changes = [etcd.put(key, value) for key, value in write.put.items()]
            changes += [etcd.put(key, value, self._member.lease) for key, value in write.leased.items()]
            changes += [etcd.delete(key) for key in write.delete]
            _, snapshot = etcd.transact([etcd.unchanged(key, last.changed_at(key)) for key in write.unchanged], changes)
        self.keys, self.asked = EtcdKeys(snapshot), asked
        self._read.set()
        self._take(self.keys, asked)
        return self.keys

    def _keep_watching(self, keys: EtcdKeys) -> None:
        """From the revision in hand, so that neither a compaction nor a dropped stream can hide a change."""
        if (self._watcher and self._watched == self.etcd.endpoint) or self._now() < self._watch_after:
            return
        if self._watcher:
            self._watcher.kill(block=False)
        self._watched, self._watch_after = self.etcd.endpoint, self._now() + self._member.timing.beat
        self._watcher = gevent.spawn(self._watch, keys.revision)

    def _watch(self, after: int) -> None:
        with suppress(EtcdError):  # the next round finds out what is wrong
            for revision in self.etcd.watch(after):
                if self.keys is None or revision > self.keys.revision:
                    self.wake()


def _own_address(endpoint: str) -> str:
    """The address that this host reaches etcd from. To connect a UDP socket sends nothing."""
    try:
        family, kind, _, _, place = socket.getaddrinfo(*split_place(endpoint, 0), type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as sock:
            sock.connect(place)
            return str(sock.getsockname()[0])
    except OSError as error:
        raise UserError(f"cannot tell this host's own address ({error}); set fleet_address") from None
