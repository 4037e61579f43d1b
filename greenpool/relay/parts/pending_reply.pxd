cimport cython
from libc.stdint cimport int64_t

from greenpool.routing.decision cimport Decision
from greenpool.sql.statement_shape cimport StatementShape


cdef class PendingReply:
    cdef public int request
    cdef public bint hidden, watched, local, continues
    cdef public StatementShape shape
    cdef public PendingReply then


@cython.final
cdef class PreparedStatement(PendingReply):
    cdef public bytes text, types, alias, identity
    cdef public Decision decision
    cdef public int64_t stamp
    cdef public object origin, vintage
