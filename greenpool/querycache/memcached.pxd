cimport cython
from libc.stdint cimport int64_t

from greenpool.querycache.memcached_get cimport Lookups, Question, Tokens
from greenpool.querycache.memcached_trust cimport Trust

cdef int64_t _RECENT, _MAX_UNSENT, _ITEM_OVERHEAD


@cython.final
cdef class Memcached:
    cdef readonly Trust trust
    cdef Lookups _lookups
    cdef dict _tokens, _first_seen
    cdef list _writes, _tokenless
    cdef object _loop, _write_times, _settings, _worker, _lifetime, _watch, _fills_due, _writes_due
    cdef int64_t _paused_until, _pause, _unsent_bytes
    cdef bint _connecting, _watching

    cdef bytes _key(self, bytes material)
    cpdef bint usable(self, int database, int64_t generation, int64_t now) except -1
    cpdef int ask(self, bytes request, bytes text, Tokens tokens, int64_t now, object answer) except -1
    cpdef Tokens tokens(self, int database, tuple tables)
    cpdef bytes recent_seal(self, Tokens tokens, int64_t written, int64_t now)
    @cython.locals(size=int64_t)
    cpdef bint put(self, bytes request, bytes seal, bytes result) except -1
