cimport cython
from libc.stdint cimport int64_t

from greenpool.sql.statement_shape cimport StatementShape


@cython.final
cdef class Decision:
    cdef public int place, counter, control, access
    cdef public bint plain, changes, writes, ddl, uses_sequences, rescopes, noted, needs_preparing, executes, local
    cdef public bint by_literal, stands_alone, needs_facts, runs_code, blind, only_begins, only_controls
    cdef public tuple reads, written
    cdef public int64_t expires
    cdef public object why, facts, dependencies, command, cache, advances, versions, reads_settings
    cdef public StatementShape shape
    cdef public object local_settings, query_reply, bind_reply


@cython.final
cdef class DecisionTable:
    cdef readonly object scope
    cdef public int64_t generation, stamp, due
    cdef dict _recent, _older
    cdef object __weakref__

    @cython.locals(decision=Decision)
    cpdef Decision get(self, bytes key)
