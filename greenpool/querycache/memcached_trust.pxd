cimport cython
from libc.stdint cimport int64_t

from greenpool.native.atomic_array cimport AtomicArray

cdef Py_ssize_t _BEHIND, _TRUSTED_UNTIL, _HAS_COMPANY, _NAMESPACE, _ITEM_BYTES, _REPORTERS, _MIRRORED, _EVERY


@cython.final
cdef class Trust:
    cdef AtomicArray _words
    cdef object _clock, _workers

    cpdef bint may_read(self, int database, int64_t generation, int64_t now) except -1
    cpdef int64_t mirrored(self, int database) except? -1
    cpdef bint has_company(self) except -1
