cimport cython

from greenpool.native.buffer cimport Buffer
from greenpool.pool.server cimport Server
from greenpool.querycache cimport cacheable
from greenpool.relay cimport counting, forwarding, replies
from greenpool.relay.parts.cache_client cimport CacheClient
from greenpool.relay.parts.pending_reply cimport PreparedStatement
from greenpool.relay.relay cimport Relay
from greenpool.routing.decision cimport Decision
from greenpool.routing.transaction cimport Transaction

cdef int _MISS, _HIT, _WAIT
cdef Py_ssize_t _SENT

@cython.locals(outcome=int)
cpdef int look_up_query(Relay relay, CacheClient cache, Decision decision, bytes text, Py_ssize_t total) except -1
@cython.locals(inbox=Buffer, in_transaction=bint, size=Py_ssize_t, start=Py_ssize_t, stop=Py_ssize_t, end=Py_ssize_t,
               outcome=int)
cpdef int look_up_pipeline(Relay relay, CacheClient cache, Decision decision, PreparedStatement statement,
                           Py_ssize_t at) except -1
cpdef tuple vintage(Relay relay, CacheClient cache)
cdef bint _may_look_up(Relay relay, CacheClient cache, Decision decision) except -1
cdef bint _identified(Relay relay, CacheClient cache) except -1
@cython.locals(result=bytes)
cdef int _look_up(Relay relay, CacheClient cache, Decision decision, bytes text, bytes request, Py_ssize_t size) except -1
@cython.locals(transaction=Transaction)
cpdef int sending(Relay relay, CacheClient cache, Decision decision, Server server) except -1
