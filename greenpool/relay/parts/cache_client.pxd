cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.write_times cimport WriteTimes
from greenpool.native.buffer cimport Buffer
from greenpool.querycache cimport cacheable
from greenpool.querycache.cache cimport QueryCache
from greenpool.relay.parts.cache_writes cimport CacheWrites
from greenpool.routing.decision cimport Decision
from greenpool.sql.shape cimport Shaper

cdef int _OUTSIDE, _MAY_USE, _MAY_NOT, _KEEPS_USE, _AS_DEFAULT, _READ_COMMITTED
cdef Py_ssize_t _HITS, _MISSES, _STORES


@cython.final
cdef class Fill:
    cdef bytes key, text, seal
    cdef tuple tables
    cdef int64_t as_of
    cdef Buffer reply


@cython.final
cdef class CacheClient:
    cdef QueryCache _cache
    cdef WriteTimes _write_times
    cdef Shaper _shaper
    cdef object _resume
    cdef readonly CacheWrites writes
    cdef readonly bytes identity, owner
    cdef readonly object session_settings
    cdef Fill _fill
    cdef tuple _answer, _vintage
    cdef int _database, _use
    cdef readonly bint unsettled, asking
    cdef bint _reads_committed

    cpdef tuple vintage(self, int64_t generation)
    cpdef bint is_usable(self, int status) noexcept
    @cython.locals(cache=QueryCache, tables=tuple, written=int64_t, key=bytes, result=bytes)
    cpdef bytes find(self, Decision decision, bytes text, bytes request, int64_t generation, int64_t now)
    @cython.locals(seal=bytes)
    cdef inline bytes _ask_memcached(self, tuple tables, bytes text, bytes request, int64_t generation, int64_t written,
                                     int64_t now)
    cdef inline bint _may_be_stored(self, bytes request, int64_t written) except -1
    @cython.locals(course=int, begins=bint)
    cpdef int sending(self, Decision decision, int status, bint identified) except -1
    cpdef bint is_filling(self) noexcept
    @cython.locals(fill=Fill, floor=int64_t)
    cpdef int begin_fill(self, int64_t began, int standby) except -1
    cpdef int add_to_fill(self, Buffer inbox, Py_ssize_t count) except -1
    cpdef int drop_fill(self) noexcept
    @cython.locals(cache=QueryCache, fill=Fill, result=bytes, stored=bint)
    cpdef int store_fill(self, int64_t began) except -1
    cpdef int end_batch(self) except -1
    cpdef int end_transaction(self) except -1
