cimport cython
from libc.stdint cimport int64_t

from greenpool.native.words cimport Words

cdef Py_ssize_t _LEASE, _EVERYTHING, _FRESH, _LATEST, _CATALOG, _DATABASE, _ANY_TABLE, _TABLE


@cython.final
cdef class Clock:
    cdef readonly Words words

    cpdef int64_t now(self) noexcept
    cpdef bint serving(self, int64_t now) except -1
    cpdef int64_t fresh(self, int node) except? -1
    cpdef int64_t catalog_generation(self, int database) except? -1
    cpdef int note_write(self, int worker, int64_t now) except -1
    cpdef int stamp_database(self, int database, int64_t now) except -1
    @cython.locals(table=Py_ssize_t)
    cpdef int stamp_tables(self, int database, set tables, int64_t now) except -1
    @cython.locals(table=Py_ssize_t, latest=int64_t)
    cpdef int64_t written(self, int database, tuple tables) except? -1
