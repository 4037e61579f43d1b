cimport cython
from libc.stdint cimport int64_t

from greenpool.relay.parts.pending_reply cimport PreparedStatement
from greenpool.routing.decision cimport Decision, DecisionTable
from greenpool.sql.shape cimport Shaper


@cython.final
cdef class KnownDecisions:
    cdef Shaper _shaper
    cdef readonly DecisionTable table
    cdef dict _one_offs
    cdef bint _backslash_escapes, _client_only_encoding
    cdef readonly bint catalog_checked

    cpdef bint follow_generation(self, int64_t generation) except -1
    cpdef object why_unreadable(self, bytes text)
    @cython.locals(decision=Decision, key=bytes)
    cpdef Decision find(self, bytes text, int64_t now)
    cpdef int attach(self, PreparedStatement statement, Decision decision) except -1
    cpdef int forget_one_offs(self) noexcept
    cpdef int set_catalog_checked(self, bint checked) noexcept
