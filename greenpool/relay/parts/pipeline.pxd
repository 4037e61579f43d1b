cimport cython

from greenpool.relay.parts.pending_reply cimport PendingReply

cdef int _SYNCED, _OPEN, _BOUND, _FORWARDING, _COPYING, _SKIPPING, _PASS, _DROP, _REFRAME
cdef Py_ssize_t _ANSWERED_KEPT
cdef PendingReply _ANSWERED


@cython.final
cdef class Pipeline:
    cdef list _replies
    cdef Py_ssize_t _head
    cdef readonly Py_ssize_t owed, request_left, reply_left
    cdef int _phase, _mode
    cdef readonly int request_rest
    cdef bint _flushed
    cdef readonly bint message_waits, batch_waits

    cpdef bint is_open(self) noexcept
    cpdef bint has_bound(self) noexcept
    cpdef bint is_busy(self) noexcept
    cpdef bint is_copying(self) noexcept
    cpdef bint is_skipping(self) noexcept
    cpdef bint is_mid_request(self) noexcept
    cpdef int sent(self, PendingReply reply) except -1
    cpdef int expect(self, PendingReply reply) except -1
    cpdef bint needs_flush(self) noexcept
    cpdef int sent_flush(self) noexcept
    cpdef int hold_next_message(self, bint hold) noexcept
    cpdef int end_skipping(self) noexcept
    cpdef int begin_request(self, Py_ssize_t size, int rest) noexcept
    @cython.locals(count=Py_ssize_t)
    cpdef Py_ssize_t take_request(self, Py_ssize_t available) noexcept
    cpdef PendingReply head(self)
    cpdef int pop(self) except -1
    cpdef int begin_reply(self, Py_ssize_t size) noexcept
    @cython.locals(count=Py_ssize_t)
    cpdef Py_ssize_t take_reply(self, Py_ssize_t available) noexcept
    cpdef int end_batch(self) noexcept
