cimport cython
from libc.stdint cimport int64_t

from greenpool.native.atomic_array cimport AtomicArray

cdef Py_ssize_t _EVERY, _LATEST_DOUBT, _OVERFLOW, _HAS_MARKED, _COUNTERS, _HELD, _DOUBTS, _DATABASE, _ANY_TABLE, _TABLE
cdef Py_ssize_t _WRITERS, _END


@cython.final
cdef class InflightWrites:
    cdef readonly AtomicArray words
    cdef object _memory

    @cython.locals(table=Py_ssize_t)
    cpdef bint busy(self, int database, tuple tables) except -1
    @cython.locals(index=Py_ssize_t, word=int64_t)
    cpdef object reap(self, int worker)


@cython.final
cdef class WorkerWrites:
    cdef AtomicArray _words
    cdef int64_t _worker
    cdef dict _holders

    @cython.locals(table=Py_ssize_t)
    cpdef int mark(self, set own, int database, set tables) except -1
    cdef int _add(self, set own, object word) except -1
    cpdef int unmark(self, set own) except -1
    cpdef int enter(self, Py_ssize_t slot, int64_t database, int64_t pid) except -1
    @cython.locals(word=int64_t)
    cpdef int leave(self, Py_ssize_t slot, int64_t pid) except -1
