cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.statement_table cimport Call
from greenpool.relay.parts.calls cimport Calls
from greenpool.relay.parts.pending_reply cimport PendingReply
from greenpool.relay.relay cimport Relay
from greenpool.routing.decision cimport Decision

cdef int _BY_PRIMARY, _BY_CACHE, _NOT_SENT

cpdef PendingReply reply_to_query(Decision decision)
cpdef PendingReply reply_to_bind(Decision decision)
cpdef int answered_by_cache(Relay relay, Calls calls, Decision decision) except -1
cpdef int failed(Relay relay, Calls calls, PendingReply head) except -1
cdef int _end_failed(Relay relay, Calls calls, list owed) except -1
cpdef int count(Relay relay, Calls calls, int64_t now) except -1
@cython.locals(index=Py_ssize_t, call=Call)
cdef int _record_all(Relay relay, Calls calls, int64_t now) except -1
@cython.locals(calls=Calls)
cpdef int end_request(Relay relay, int64_t now) except -1
@cython.locals(calls=Calls)
cpdef answered_here(Relay relay, bint with_error)
@cython.locals(calls=Calls)
cpdef lost(Relay relay, list owed, bint committed)
@cython.locals(calls=Calls)
cpdef end_session(Relay relay)
