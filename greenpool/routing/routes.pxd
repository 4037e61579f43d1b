cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Routes:
    cdef readonly object drawn, primary_patterns
    cdef readonly int64_t version, draws
    cdef readonly int database, standby, no_standby, read_your_writes, primary_after_write, unprovable
    cdef readonly bint starts_on_standby
