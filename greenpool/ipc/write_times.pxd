cimport cython
from libc.stdint cimport int64_t

from greenpool.native.atomic_array cimport AtomicArray

cdef Py_ssize_t _EVERYTHING, _ENOUGH, _FRESH, _LATEST, _CATALOG, _DATABASE, _ANY_TABLE, _TABLE, _UNSENT, _END
cdef int64_t _MAX_AGE


@cython.final
cdef class WriteTimes:
    cdef readonly AtomicArray words
    cdef AtomicArray _standbys

    cpdef int64_t now(self) noexcept
    @cython.locals(time=int64_t)
    cpdef int64_t fresh(self, int node) except? -1
    cpdef int64_t catalog_generation(self, int database) except? -1
    @cython.locals(database=Py_ssize_t)
    cpdef dict catalog_changes(self)
    cpdef int note_write(self, int worker, int64_t now) except -1
    cpdef int stamp_database(self, int database, int64_t now) except -1
    @cython.locals(table=Py_ssize_t)
    cpdef int stamp_tables(self, int database, set tables, int64_t now) except -1
    cdef int _stamp(self, Py_ssize_t word, int64_t now) except -1
    @cython.locals(index=Py_ssize_t, bits=int64_t, bit=int)
    cpdef object take_invalidations(self)
    @cython.locals(table=Py_ssize_t, latest=int64_t)
    cpdef int64_t written(self, int database, tuple tables) except? -1
