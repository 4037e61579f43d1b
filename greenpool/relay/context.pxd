cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.serving_lease cimport ServingLease
from greenpool.ipc.write_times cimport WriteTimes
from greenpool.native.atomic_array cimport AtomicArray
from greenpool.native.clock cimport Clock
from greenpool.relay.parts.calls cimport CallRecorder
from greenpool.relay.read_index cimport ReadIndex
from greenpool.routing.batch cimport BatchSummary
from greenpool.sql.shape cimport Shaper
from greenpool.transport.channel cimport Actor, Loop


cdef class RelayContext:
    cdef readonly Loop loop
    cdef readonly Clock clock
    cdef readonly Shaper shaper
    cdef readonly BatchSummary batch
    cdef readonly CallRecorder recorder
    cdef readonly dict limited_shapes
    cdef readonly int index
    cdef public bint stamps_tables, draws_each_time, refuses_simple_queries
    cdef int64_t _token

    cpdef int64_t token(self) except? -1


cdef class RelayCluster:
    cdef readonly WriteTimes write_times
    cdef readonly ServingLease lease
    cdef readonly ReadIndex read_index
    cdef public Actor read_index_client
    cdef public int64_t routes_version, no_room_until
    cdef public bint marks_commits
    cdef AtomicArray _view_version
    cdef int64_t _seen_version

    @cython.locals(version=int64_t)
    cpdef int catch_up(self) except -1
