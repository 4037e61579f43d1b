cimport cython

from greenpool.native.atomic_array cimport AtomicArray
from greenpool.routing.routes cimport Routes
from greenpool.routing.transaction cimport Transaction

cdef int _FIRST, _READS, _WRITES, _FOLLOWS, _PINNED, _TRANSACTION


@cython.final
cdef class ReadTally:
    cdef AtomicArray _counters
    cdef int _reason, _access, _index

    cpdef int set_reason(self, int reason) noexcept
    @cython.locals(otherwise=int)
    cpdef int add(self, int access, AtomicArray counters, Routes routes, Transaction transaction) except -1
    cpdef int end_batch(self) except -1
