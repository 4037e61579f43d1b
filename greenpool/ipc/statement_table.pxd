cimport cython
from libc.stdint cimport int64_t

from greenpool.native.atomic_array cimport AtomicArray
from greenpool.sql.statement_shape cimport StatementShape

cdef int _BY_PRIMARY, _BY_STANDBY, _BY_CACHE, _NOT_SENT, _UNIT_BITS, _BOUNDS
cdef Py_ssize_t _KEY, _VIEWER, _LEAST, _MOST, _CALLS, _ERRORS, _ROWS, _TIME, _WAITED, _STANDBY, _CACHED
cdef Py_ssize_t _FIRST_BUCKET, _ROW_WORDS, _RESET_AT, _TRANSACTIONS, _WAITS
cdef int64_t _FIRST_BOUND, _HINT_MASK


@cython.final
@cython.no_gc
cdef class StatementOwner:
    cdef readonly tuple names
    cdef readonly int64_t number, viewer
    cdef AtomicArray _histograms

    cpdef int add_transaction(self, int64_t nanoseconds) except -1
    cpdef int add_wait(self, int64_t nanoseconds) except -1
    @cython.locals(bucket=int)
    cdef inline int _add(self, Py_ssize_t first, int64_t nanoseconds) except -1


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
    cdef AtomicArray _header
    cdef int64_t[::1] _words
    cdef unsigned short[::1] _hints
    cdef int64_t _reset_at
    cdef Py_ssize_t _used
    cdef dict _rows
    cdef list _free

    @cython.locals(key=int64_t, at=Py_ssize_t, time=int64_t, bucket=Py_ssize_t, units=int64_t)
    cpdef int add(self, StatementOwner owner, Call call) except -1
    cdef int _start_over(self) except -1
    @cython.locals(row=Py_ssize_t, word=Py_ssize_t)
    cdef Py_ssize_t _find(self, StatementOwner owner, StatementShape shape, int64_t key) except -1
    @cython.locals(row=Py_ssize_t)
    cdef Py_ssize_t _free_row(self) except -1
    @cython.locals(at=Py_ssize_t, word=Py_ssize_t)
    cdef int _fold(self, Py_ssize_t row) except -1
