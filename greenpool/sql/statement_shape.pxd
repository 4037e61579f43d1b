cimport cython
from libc.stdint cimport int64_t


@cython.final
@cython.no_gc
cdef class StatementShape:
    cdef readonly int64_t number
    cdef readonly str id, text
    cdef readonly bint only_begins
