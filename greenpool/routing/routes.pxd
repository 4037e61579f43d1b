cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Routes:
    cdef readonly object drawn, primary_patterns
    cdef readonly int64_t version, draws, shown
    cdef readonly int database, standby, no_standby, read_your_writes, primary_after_write, unprovable, shown_by
    cdef readonly bint starts_on_standby

    cpdef int set_shown(self, int node, int64_t time) noexcept
