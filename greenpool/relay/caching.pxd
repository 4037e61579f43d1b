cimport cython
from libc.stdint cimport int64_t

from greenpool.querycache.cache cimport QueryCache
from greenpool.ipc.write_times cimport WriteTimes
from greenpool.native.buffer cimport Buffer
from greenpool.pool.server cimport Server
from greenpool.relay cimport cacheable
from greenpool.relay.pending_reply cimport PendingReply, Statement
from greenpool.relay.writing cimport Writing
from greenpool.routing.decision cimport Decision

cdef int _MISS, _HIT, _WAIT, _OUTSIDE, _MAY_USE, _MAY_NOT, _KEEPS_USE, _AS_DEFAULT, _READ_COMMITTED
cdef Py_ssize_t _HITS, _MISSES, _STORES, _RECEIVED, _SENT


@cython.final
cdef class Fill:
    cdef bytes key, text, seal
    cdef tuple tables
    cdef int64_t as_of
    cdef Buffer reply


cdef class Caching(Writing):
    cdef public bytes cache_identity, cache_owner
    cdef public object cache_settings, defaults
    cdef public bint reads_committed
    cdef Fill fill
    cdef tuple answer, vintage
    cdef int course
    cdef bint asking, unsettled

    @cython.locals(outcome=int)
    cdef inline int _look_up_query(self, Decision found, bytes text, Py_ssize_t total) except -1
    cdef inline int _look_up_parse(self, Decision found, Statement statement, bint unnamed, Py_ssize_t total) except -1
    @cython.locals(inbox=Buffer, size=Py_ssize_t, start=Py_ssize_t, stop=Py_ssize_t, end=Py_ssize_t, outcome=int)
    cdef inline int _look_up_pipeline(self, Decision found, Statement statement, Py_ssize_t at) except -1
    cdef inline bint _may_look_up(self, Decision found) except -1
    cpdef bint transaction_may_use_cache(self) except -1
    cdef inline bint _identified(self) except -1
    cdef inline tuple _vintage(self)
    @cython.locals(results=QueryCache, clock=WriteTimes, tables=tuple, written=int64_t, key=bytes, result=bytes)
    cdef inline int _look_up(self, Decision found, bytes text, bytes request, Py_ssize_t size) except -1
    @cython.locals(results=QueryCache, seal=bytes)
    cdef inline int _ask_memcached(self, tuple tables, bytes text, bytes request, Py_ssize_t size, int64_t written) except -1
    cdef inline bint _may_be_stored(self, QueryCache results, bytes request, int64_t written) except -1
    cdef inline int _serve(self, bytes result, bytes text, Py_ssize_t size) except -1
    @cython.locals(course=int)
    cdef inline int _sending(self, Decision found) except -1
    cpdef int take_defaults(self, Server server) except -1
    @cython.locals(floor=int64_t)
    cdef inline int _begin_fill(self, Fill fill, Server server) except -1
    cdef bint _at_boundary(self) except -1
    cdef int _pass_on(self, Buffer inbox, Py_ssize_t count) except -1
    cdef int _error(self, Server server, Py_ssize_t total) except -1
    @cython.locals(head=PendingReply)
    cdef int _ready(self, Server server, int status) except -1
    @cython.locals(results=QueryCache, clock=WriteTimes, reply=Buffer, result=bytes, stored=bint)
    cdef inline int _store(self, Fill fill, Server server) except -1
    cpdef int conclude(self) except -1
    cpdef int end_transaction(self) except -1
