cimport cython

from greenpool.native.buffer cimport Buffer
from greenpool.pool.server cimport Server
from greenpool.relay cimport cache_lookup, counting, extended, forwarding, lookahead, replies, router, before_send
from greenpool.relay.parts.pending_reply cimport PendingReply
from greenpool.relay.parts.pipeline cimport Pipeline
from greenpool.relay.parts.server_slot cimport ServerSlot
from greenpool.relay.relay cimport Relay
from greenpool.routing.decision cimport Decision

cdef Py_ssize_t _WHOLE, _MAX_PARSE, _MAX_MESSAGE, _MAX_SMALL
cdef PendingReply _SYNC
cdef Decision _UNSEEN
cdef int _HIT

@cython.locals(inbox=Buffer, pipeline=Pipeline, slot=ServerSlot)
cpdef int relay_requests(Relay relay) except -1
cdef bint _has_arrived(Relay relay, Py_ssize_t count) except -1
@cython.locals(pipeline=Pipeline)
cdef bint _request(Relay relay, int kind, Py_ssize_t total) except -1
cdef bint _well_framed(Relay relay, int kind, Py_ssize_t total) except -1
cdef bint _violate(Relay relay, object message) except -1
cdef bint _dispatch(Relay relay, int kind, Py_ssize_t total) except -1
@cython.locals(inbox=Buffer, text=bytes, decision=Decision, outcome=int, server=Server, watcher=PendingReply,
               reply=PendingReply)
cdef bint _query(Relay relay, int kind, Py_ssize_t total) except -1
cdef bint _sync(Relay relay, Py_ssize_t total) except -1
@cython.locals(whole=bint)
cdef bint _copy(Relay relay, int kind, Py_ssize_t total) except -1
