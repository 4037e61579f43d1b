cimport cython
from libc.stdint cimport int64_t

from greenpool.native.atomic_array cimport AtomicArray


@cython.final
cdef class ServingLease:
    cdef AtomicArray _deadline

    cpdef bint holds(self, int64_t now) except -1
    cpdef bint holds_now(self) except -1
