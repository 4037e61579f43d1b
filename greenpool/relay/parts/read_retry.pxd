cimport cython
from libc.stdint cimport int64_t

from greenpool.native.buffer cimport Buffer


@cython.final
cdef class ReadRetry:
    cdef readonly bytes messages
    cdef readonly Buffer withheld
    cdef list _undo
    cdef Py_ssize_t _consumed
    cdef readonly int64_t arrived, held, bet
    cdef readonly bint refused, second_try
    cdef readonly int standby
    cdef int _primary_losses

    cpdef int keep(self, bytes messages) noexcept
    cpdef int consume(self, Py_ssize_t size) noexcept
    cpdef bint release(self, Buffer outbox) except -1
    cpdef int set_arrived(self, int64_t now) noexcept
    cpdef int set_standby(self, int node) noexcept
    cpdef int hold(self, int64_t now) noexcept
    cpdef int release_hold(self, int64_t as_of) noexcept
    cpdef int set_bet(self, int64_t position) noexcept
    cpdef int end_batch(self) noexcept
