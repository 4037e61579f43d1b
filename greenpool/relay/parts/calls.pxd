cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.statement_table cimport Call, StatementTable
from greenpool.relay.parts.pending_reply cimport PendingReply
from greenpool.sql.statement_shape cimport StatementShape

cdef Py_ssize_t _MAX_PORTALS, _KEPT_CALLS


@cython.final
@cython.no_gc
cdef class Calls:
    cdef readonly int64_t arrived, since, waited, data_rows
    cdef readonly Py_ssize_t count
    cdef readonly Call first
    cdef list _others
    cdef int64_t _rows
    cdef bint _failed
    cdef PendingReply _portal
    cdef dict _portals
    cdef Calls _next

    cpdef int arrive(self, int64_t now) noexcept
    cpdef int forget_arrival(self) noexcept
    cpdef int send(self, int64_t now) noexcept
    cpdef int bind(self, bytes portal, PendingReply reply) except -1
    @cython.locals(reply=PendingReply)
    cpdef PendingReply execute(self, bytes portal)
    cpdef int close(self, bytes portal) except -1
    cpdef int add_data_rows(self, int64_t count) noexcept
    cpdef int complete(self, int64_t rows) noexcept
    cpdef int fail(self) noexcept
    @cython.locals(call=Call)
    cpdef int end(self, StatementShape shape, int source, bint continues) except -1
    cpdef Call at(self, Py_ssize_t index)
    @cython.locals(time=int64_t, waited=int64_t, sharers=Py_ssize_t, index=Py_ssize_t, call=Call)
    cpdef int share_time(self, int64_t now) except -1
    cpdef int start_over(self, int64_t since) noexcept


@cython.final
cdef class CallRecorder:
    cdef readonly StatementTable table
    cdef readonly bint counts, wanted
    cdef readonly int64_t slow_from
    cdef Calls _spare

    @cython.locals(calls=Calls)
    cpdef Calls take(self)
    cpdef int give_back(self, Calls calls) except -1
