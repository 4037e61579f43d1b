cimport cython
from libc.stdint cimport int64_t

from greenpool.routing.decision cimport Decision

cdef int _PRIMARY, _READ, _READ_ALONE, _SET, _SET_LOCAL, _BEGIN, _END, _ANYWHERE, _ENDS_FIRST, _OPENS
cdef int _STATEMENT, _TIES_TRANSACTION, _NO_TRANSACTION, _LATE_BEGIN, _PATTERN, _PIPELINE


@cython.final
cdef class BatchSummary:
    cdef readonly tuple reads
    cdef readonly int64_t generation
    cdef readonly Py_ssize_t size
    cdef readonly int obstacle
    cdef readonly bint pinned, second_try, repeatable, has_statements, reads_data, begins, begins_as_default, ends
    cdef bint _in_transaction, _has_run, _sealed
    cdef int _open_portals

    cpdef int reset(self, bint in_transaction, bint pinned, bint second_try, int64_t generation) except -1
    @cython.locals(place=int)
    cpdef int add(self, Decision decision, bint runs) except -1
    cpdef int match(self, Decision decision, bytes text, object primary_patterns) except -1
    cpdef int count_portals(self, int change) except -1
    cpdef int finish(self, Py_ssize_t size) except -1
    cpdef int give_up(self) except -1
    cdef inline int _refuse(self, int reason) except -1
