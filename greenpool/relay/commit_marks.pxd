cimport cython
from libc.stdint cimport int64_t

from greenpool.native.buffer cimport Buffer
from greenpool.pool.server cimport Server
from greenpool.relay.parts.pending_reply cimport PendingReply
from greenpool.relay.parts.pipeline cimport Pipeline
from greenpool.relay.relay cimport Relay

cdef PendingReply _ID, _POSITION, _TIMELINE, _REPLAYED
cdef bytes _ASK_POSITION, _ASK_BOTH, _ASK_HISTORY
cdef int64_t _WORD

@cython.locals(pipeline=Pipeline)
cpdef int after_write(Relay relay, Server server) except -1
cpdef int before_commit(Relay relay, Server server) except -1
@cython.locals(head=PendingReply)
cpdef bint only_questions_owed(Relay relay) except -1
@cython.locals(inbox=Buffer, value=int64_t, high=int64_t, low=int64_t)
cpdef int hear(Relay relay, Server server, PendingReply question, Py_ssize_t total) except -1
