"""The instance's shared memory. No part of it is ever locked, so a process may be killed at any instruction."""

import copy
import hashlib
import mmap
import os
import time
from collections.abc import Collection
from dataclasses import replace

from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.errors import UserError
from greenpool.ipc import (
    budget,
    client_counts,
    cluster_areas,
    counters,
    fairness,
    inflight_writes,
    plain,
    serving_lease,
    statistics,
    view,
    workers,
    write_times,
)
from greenpool.ipc.limits import MAX_AREAS, MAX_NODES
from greenpool.native.atomic_array import AtomicArray
from greenpool.native.clock import Clock
from greenpool.native.memfd import memfd_create

RELCACHE_BYTES = 16 * 1024 * 1024
_CATALOG_CHECKS_BYTES = 1024 * 1024
_DIRECT_WRITES_BYTES = 16 * 1024 * 1024
_HEADER_BYTES = mmap.PAGESIZE
_NOTICE_BYTES = 64 * 1024
_MEMCACHED_BYTES = 8 * (write_times.DATABASE_SLOTS + 128)
_REGIONS = (
    *(workers.BYTES, cluster_areas.BYTES, write_times.BYTES, counters.BYTES),
    *(budget.BYTES, RELCACHE_BYTES, _NOTICE_BYTES),
    *(inflight_writes.BYTES, _MEMCACHED_BYTES, _CATALOG_CHECKS_BYTES, serving_lease.BYTES, _DIRECT_WRITES_BYTES),
    *(client_counts.BYTES, _NOTICE_BYTES),
)
_AREA = (view.BYTES, write_times.STANDBYS_BYTES, counters.NODES_BYTES)  # what each cluster has for itself
LAYOUT = hashlib.sha256(repr((plain.FORMAT, _REGIONS, _AREA, MAX_AREAS)).encode()).digest()[:16]


class Shared:
    """Made by the supervisor before it forks. Given `fd`, it maps the memory of a supervisor that went before.

    The view, and what is known and counted of each node, are those of one cluster. `for_cluster` gives another's.
    """

    def __init__(self, fd: int | None = None, statistics_fd: int | None = None, fairness_fd: int | None = None) -> None:
        sizes = [_whole_pages(size) for size in _REGIONS]
        total = self._areas_start = _HEADER_BYTES + sum(sizes)
        self._area_bytes = sum(map(_whole_pages, _AREA))
        self._fixed_bytes = total + MAX_AREAS * self._area_bytes  # an area takes no memory until it is used
        if fd is not None and os.pread(fd, len(LAYOUT), 0) != LAYOUT:
            raise UserError("this version lays out shared memory differently; stop greenpool and start it again")
        self.fd = memfd_create("greenpool") if fd is None else fd
        if fd is None:
            os.ftruncate(self.fd, total + self._area_bytes)
            os.pwrite(self.fd, LAYOUT + os.urandom(16) + int(time.time()).to_bytes(8), 0)
        memory = memoryview(mmap.mmap(self.fd, total))
        regions = [memory[_HEADER_BYTES + sum(sizes[:index]) :][:size] for index, size in enumerate(sizes)]
        self.key = bytes(memory[16:32])  # a secret of this instance, for keyed hashes
        self.made = int.from_bytes(memory[32:40])  # Unix time, from which the counters count
        self.statistics = statistics.Statistics(self.key, statistics_fd)
        self.workers = workers.Workers(regions[0])
        self.cluster_areas = cluster_areas.ClusterAreas(regions[1])
        self.clock = Clock()
        self._write_times, self._counters = regions[2], regions[3]
        self._map_area(0)
        self._areas = {0: self}
        self.fairness = fairness.Fairness(fairness_fd)
        self.budget = budget.Budget(regions[4], self.fairness.budget_details)
        self.relcache = regions[5]
        self._paused = regions[6]
        self.inflight_writes = inflight_writes.InflightWrites(regions[7])
        self.memcached = AtomicArray(regions[8])  # see querycache/memcached_trust.py
        self.catalog_checks = regions[9]  # see catalog/watch.py
        self.lease = serving_lease.ServingLease(regions[10])
        self.direct_writes = regions[11]  # see querycache/direct_writes.py
        self.client_counts = client_counts.ClientCounts(regions[12], self.key)
        self._disabled = regions[13]
        if fd is None:
            self.lease.serve_until(serving_lease.FOR_EVER)  # with a watchdog, the control process first sets it to 0
            self.set_paused(frozenset())
            self.set_disabled(frozenset())

    def _map_area(self, number: int) -> None:
        self._area = mmap.mmap(self.fd, self._area_bytes, offset=self._areas_start + number * self._area_bytes)
        memory, sizes = memoryview(self._area), [_whole_pages(size) for size in _AREA]
        own_view, standbys, nodes = (memory[sum(sizes[:index]) :][:size] for index, size in enumerate(sizes))
        self.view = view.SharedView(own_view)
        self.write_times = write_times.WriteTimes(self._write_times, standbys)
        self.counters = counters.Counters(self._counters, nodes, self.workers.rows_used)
        self.first_node = number * MAX_NODES  # added to a node's id, this tells it from all other clusters' nodes

    def area(self, number: int) -> "Shared":
        if number not in self._areas:
            self._areas[number] = copy.copy(self)
            self._areas[number]._map_area(number)
        return self._areas[number]

    def for_cluster(self, name: str) -> "Shared":
        """Of a cluster that is in the configuration, or was."""
        return self.area(0 if name == DEFAULT_CLUSTER else self.cluster_areas.find(name))

    def make_room(self, clusters: Collection[str]) -> None:
        """The supervisor calls it before any child hears of these clusters."""
        for area in map(self.area, self.cluster_areas.left(clusters)):
            # Nobody has watched it, so it may have another primary. New transactions wait until its hosts are asked.
            if len((known := area.view.read()).nodes) > 1:
                area.write_times.set_enough(0)
                area.view.publish(replace(known, held=True))
        reused = self.cluster_areas.assign(clusters)
        last = max(map(self.cluster_areas.find, clusters), default=0)
        if os.fstat(self.fd).st_size < (size := self._areas_start + (last + 1) * self._area_bytes):
            os.ftruncate(self.fd, size)
        for area in map(self.area, reused):
            area.view.publish(view.ClusterView())
            area._area.madvise(mmap.MADV_REMOVE, _whole_pages(view.BYTES))

    def reap(self, index: int) -> None:
        """Give back all that a worker held. It may have died between a commit and its stamp."""
        crashed = self.workers.load(index).clients > 0
        self.workers.ended(index)
        self.client_counts.reap(index)
        self.budget.reap(index)
        self.fairness.statement_limits.reap(index)
        if crashed:
            self.write_times.stamp_everywhere()
        self.inflight_writes.reap(index)

    def results(self, index_bytes: int, data_bytes: int) -> tuple[memoryview, memoryview]:
        """Map the query cache, which lies behind the rest. Its size may change at an online restart; it only grows."""
        data_starts = self._fixed_bytes + _whole_pages(index_bytes)
        os.posix_fallocate(self.fd, data_starts + data_bytes - 1, 1)
        # Queries touch the index at random, and would each pay for a page fault until all of it had been seen.
        index = mmap.mmap(self.fd, index_bytes, mmap.MAP_SHARED | mmap.MAP_POPULATE, offset=self._fixed_bytes)
        return memoryview(index), memoryview(mmap.mmap(self.fd, data_bytes, offset=data_starts))

    def paused(self) -> frozenset[str | None]:
        """The databases under PAUSE, for a worker that starts meanwhile. None stands for all."""
        return _read_names(self._paused)

    def set_paused(self, databases: frozenset[str | None]) -> None:
        _write_names(self._paused, databases)

    def disabled(self) -> frozenset[str | None]:
        """The databases that take no new clients. None stands for all, while a stop waits for the clients to leave."""
        return _read_names(self._disabled)

    def set_disabled(self, databases: frozenset[str | None]) -> None:
        """Only the supervisor writes them."""
        _write_names(self._disabled, databases)


def _read_names(region: memoryview) -> frozenset[str | None]:
    try:
        return frozenset(plain.loads(region))
    except ValueError:  # being written: a message on the bus follows
        return frozenset()


def _write_names(region: memoryview, names: frozenset[str | None]) -> None:
    data = plain.dumps(names)[:_NOTICE_BYTES]
    region[: len(data)] = data


def _whole_pages(size: int) -> int:
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
