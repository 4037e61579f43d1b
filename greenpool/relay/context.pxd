cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.serving_lease cimport ServingLease
from greenpool.ipc.write_times cimport WriteTimes
from greenpool.native.clock cimport Clock
from greenpool.native.atomic_array cimport AtomicArray
from greenpool.sql.lexer cimport Shaper
from greenpool.transport.channel cimport Loop


cdef class RelayContext:
    cdef readonly Loop loop
    cdef readonly Clock clock
    cdef readonly WriteTimes write_times
    cdef readonly ServingLease lease
    cdef readonly Shaper shaper
    cdef readonly int index
    cdef AtomicArray _view
    cdef public int64_t view_version, version
    cdef int64_t _token
    cdef public int read_your_writes
    cdef public bint stamps_tables, draws_each_time
    cdef public object primary_patterns

    cpdef int64_t token(self) except? -1
    cpdef int catch_up(self) except -1
