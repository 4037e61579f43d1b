cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.write_times cimport WriteTimes
from greenpool.routing.decision cimport Decision

cdef int _OPENS, _CLOSES, _COMMITS, _READ, _SELECT, _END, _LONE_COMMIT
cdef set _NO_TABLES


@cython.final
cdef class Transaction:
    cdef readonly bytes opener
    cdef readonly set tables_written
    cdef readonly int64_t last_write, id, position
    cdef readonly int status, control, moves
    cdef readonly bint on_standby, has_read, changed, wrote, wrote_anywhere, altered, noted, read_back
    cdef readonly bint may_hide_warnings, hides_warnings, has_temporary_code, has_written, has_written_in_transaction
    cdef readonly bint unmarked, traceable

    @cython.locals(first=bint)
    cpdef int add(self, Decision decision, bytes text, bint follows_bind, bint by_table) except -1
    cdef inline int _follow_control(self, Decision decision) except -1
    cpdef int assume_write(self) except -1
    cpdef int assume_any_table(self) except -1
    cpdef bint is_committing(self) except -1
    @cython.locals(now=int64_t)
    cpdef int stamp(self, WriteTimes write_times, int database, int worker) except -1
    cpdef int mark(self) noexcept
    cpdef int set_id(self, int64_t value) noexcept
    cpdef int set_position(self, int64_t value) noexcept
    cpdef int place(self, bint on_standby) except -1
    cpdef int take_status(self, int status) except -1
    cpdef int end_request(self) except -1
    @cython.locals(noted=bint)
    cpdef bint end(self) except -1
