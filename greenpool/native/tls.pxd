cimport cython

from greenpool.native.buffer cimport Buffer


@cython.final
@cython.no_gc
cdef class TlsRecords:
    cdef readonly Buffer received, unsent
    cdef Py_ssize_t _sealed
    cdef object _decrypt, _encrypt, _feed, _drain, _incoming, _outgoing

    cpdef bint decrypt(self, Buffer inbox) except -1
    cpdef bint encrypt(self, Buffer outbox) except -1
    cpdef int settle(self, Buffer outbox) except -1
