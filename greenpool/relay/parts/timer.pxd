cimport cython
from libc.stdint cimport int64_t

from greenpool.native.atomic_array cimport AtomicArray

cdef Py_ssize_t _TRANSACTIONS, _QUERIES, _TRANSACTION_TIME, _QUERY_TIME, _LATENCY
cdef int64_t _FIRST_BOUND
cdef int _BUCKETS


@cython.final
cdef class RequestTimer:
    cdef AtomicArray _stats
    cdef readonly int64_t active, began, transaction_began

    cpdef int touch(self, int64_t now) noexcept
    cpdef int begin(self, int64_t now, bint with_transaction) noexcept
    @cython.locals(bucket=int)
    cpdef int end(self, int64_t now, bint with_transaction) except -1
