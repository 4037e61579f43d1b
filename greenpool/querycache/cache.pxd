cimport cython
from libc.stdint cimport int64_t

from greenpool.native.ring cimport Ring
from greenpool.ipc.inflight_writes cimport WorkerWrites, InflightWrites
from greenpool.native.atomic_array cimport AtomicArray


@cython.final
cdef class QueryCache:
    cdef readonly InflightWrites inflight_writes
    cdef readonly WorkerWrites worker_writes
    cdef readonly AtomicArray counters
    cdef readonly Ring ring
    cdef readonly object memcached
    cdef readonly int64_t largest, lifetime
    cdef object _shared, _settings
