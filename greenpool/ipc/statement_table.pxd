cimport cython
from libc.stdint cimport int64_t

from greenpool.native.atomic_array cimport AtomicArray
from greenpool.sql.statement_shape cimport StatementShape

cpdef enum:  # who answered a call
    BY_PRIMARY, BY_STANDBY, BY_CACHE, NOT_SENT

cdef enum:  # as in ipc/statistics.py, which the module checks as it is imported
    BUCKETS = 117
    UNIT_BITS = 11
    BOUNDS = 20
    FIRST_BOUND = 250000
    HINTS = 1 << 15

cdef struct Row:
    int64_t key, viewer, least, most, calls, errors, rows, time, waited, standby, cached
    int64_t[BUCKETS] buckets

cdef struct Histogram:
    int64_t[BOUNDS + 1] buckets
    int64_t total


cdef inline void observe(Histogram* histogram, int64_t nanoseconds) noexcept:
    cdef int bucket = 0
    while nanoseconds > (<int64_t>FIRST_BOUND) << bucket and bucket < BOUNDS:
        bucket += 1
    histogram.buckets[bucket] += 1
    histogram.total += nanoseconds


@cython.final
@cython.no_gc
cdef class StatementOwner:
    cdef readonly tuple names
    cdef readonly int64_t number, viewer
    cdef AtomicArray _memory
    cdef Histogram* _histograms

    cpdef int add_transaction(self, int64_t nanoseconds) noexcept
    cpdef int add_wait(self, int64_t nanoseconds) noexcept


@cython.final
@cython.no_gc
cdef class Call:
    cdef public StatementShape shape
    cdef public int64_t time, waited, rows
    cdef public int source
    cdef public bint failed, continues


@cython.final
cdef class StatementTable:
    cdef readonly object part
    cdef public Py_ssize_t limit
    cdef AtomicArray _header, _memory
    cdef Row* _rows
    cdef int64_t* _last_reset
    cdef int64_t _reset_at
    cdef Py_ssize_t _used
    cdef dict _by_key
    cdef list _free
    cdef unsigned short[HINTS] _hints

    cdef int count(self, StatementOwner owner, Call call) except -1
    cdef Row* _find(self, StatementOwner owner, StatementShape shape, int64_t key) except NULL
    cdef int _start_over(self) except -1
    cdef Py_ssize_t _free_row(self) except -1
    cdef int _fold(self, Py_ssize_t number) except -1
