cimport cython

from greenpool.native.buffer cimport Buffer
from greenpool.pool.server cimport Server
from greenpool.relay.parts.pending_reply cimport PendingReply
from greenpool.relay.relay cimport Relay

cdef int _PASS, _DROP, _REFRAME
cdef Py_ssize_t _NAME_BYTES, _RECEIVED

cpdef bytes name_at(Buffer inbox, Py_ssize_t start, Py_ssize_t stop)
cpdef bint forward(Relay relay, Py_ssize_t total, PendingReply reply) except -1
@cython.locals(inbox=Buffer, outbox=Buffer)
cpdef bint forward_renamed(Relay relay, Py_ssize_t total, PendingReply reply, bytes name, Py_ssize_t start,
                           Py_ssize_t stop) except -1
cpdef bint forward_in_pieces(Relay relay, Py_ssize_t total) except -1
cpdef bint discard(Relay relay, Py_ssize_t total) except -1
@cython.locals(inbox=Buffer, server=Server, rest=int, count=Py_ssize_t)
cpdef bint stream(Relay relay) except -1
cdef int _count(Relay relay, Py_ssize_t total) except -1
cpdef int took(Relay relay, Py_ssize_t size) except -1
