cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.statement_table cimport Call
from greenpool.native.buffer cimport Buffer
from greenpool.relay.parts.calls cimport Calls
from greenpool.relay.parts.pending_reply cimport PendingReply
from greenpool.relay.relay cimport Relay
from greenpool.routing.decision cimport Decision
from greenpool.sql.statement_shape cimport StatementShape

cdef int _BY_PRIMARY, _BY_STANDBY, _BY_CACHE, _NOT_SENT
cdef Py_ssize_t _MAX_UNCOUNTED

cpdef PendingReply reply_to_query(Decision decision)
cpdef PendingReply reply_to_bind(Decision decision)
@cython.locals(rows=int64_t, scale=int64_t, at=Py_ssize_t, digit=int)
cpdef int64_t rows_in_tag(Buffer buffer, Py_ssize_t end) except -1
cpdef int answered(Relay relay, Calls calls, PendingReply reply) except -1
@cython.locals(outbox=Buffer)
cpdef int answered_by_cache(Relay relay, Calls calls, Decision decision) except -1
cpdef int failed(Relay relay, Calls calls, PendingReply head) except -1
cpdef int count(Relay relay, Calls calls, int64_t now) except -1
@cython.locals(index=Py_ssize_t)
cdef int _record_all(Relay relay, Calls calls, int64_t now) except -1
cdef int _record(Relay relay, Call call) except -1
cpdef int end_request(Relay relay, Calls calls, int64_t now) except -1
