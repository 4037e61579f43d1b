cimport cython

from greenpool.native.buffer cimport Buffer
from greenpool.pool.server cimport Server
from greenpool.relay cimport cache_lookup, counting, forwarding, lookahead, router, before_send
from greenpool.relay.parts.pending_reply cimport PendingReply, PreparedStatement
from greenpool.relay.relay cimport Relay
from greenpool.routing.decision cimport Decision

cdef PendingReply _BIND, _DESCRIBE, _EXECUTE, _CLOSE, _PARSE
cdef Py_ssize_t _CLIENT_PARSES, _SERVER_PARSES, _BINDS
cdef int _HIT

cdef bint _forward_malformed(Relay relay, Py_ssize_t total, PendingReply reply) except -1
@cython.locals(inbox=Buffer, start=Py_ssize_t, stop=Py_ssize_t, text=bytes, named=bint, alone=bint, outcome=int,
               decision=Decision, statement=PreparedStatement)
cpdef bint parse(Relay relay, Py_ssize_t total) except -1
@cython.locals(inbox=Buffer, held=Py_ssize_t, start=Py_ssize_t, stop=Py_ssize_t, reply=PendingReply, name=bytes,
               statement=PreparedStatement, decision=Decision, outcome=int, stand_in=bytes)
cpdef bint use_statement(Relay relay, int kind, Py_ssize_t total) except -1
cdef bint _use_unknown(Relay relay, bytes name, Py_ssize_t total, PendingReply reply) except -1
@cython.locals(server=Server)
cdef bint _has_copy(Relay relay, bytes name, PreparedStatement statement) except -1
@cython.locals(inbox=Buffer)
cdef bint _bind(Relay relay, Decision decision, PreparedStatement statement, Py_ssize_t start, Py_ssize_t stop,
                Py_ssize_t held) except -1
cdef bint _must_discard_sequences(Relay relay, Decision decision) except -1
@cython.locals(at=Py_ssize_t)
cdef bint _has_user_type(bytes types) except -1
@cython.locals(inbox=Buffer)
cdef bytes _portal_at(Relay relay, Py_ssize_t start, Py_ssize_t end)
@cython.locals(reply=PendingReply)
cdef PendingReply _reply_to_execute(Relay relay, Py_ssize_t total)
@cython.locals(inbox=Buffer, name=bytes, watcher=PendingReply, reply=PendingReply, start=Py_ssize_t, stop=Py_ssize_t,
               idle=bint)
cpdef bint use_portal(Relay relay, int kind, Py_ssize_t total) except -1
@cython.locals(stop=Py_ssize_t)
cpdef bint close_statement(Relay relay, Py_ssize_t total) except -1
