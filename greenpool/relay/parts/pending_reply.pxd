cimport cython
from libc.stdint cimport int64_t

from greenpool.routing.decision cimport Decision


cdef class PendingReply:
    cdef public int request
    cdef public bint hidden, watched, local


@cython.final
cdef class PreparedStatement(PendingReply):
    cdef public bytes text, types, alias, identity
    cdef public Decision decision
    cdef public int64_t stamp
    cdef public object origin, vintage
