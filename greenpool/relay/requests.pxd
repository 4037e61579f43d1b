cimport cython
from libc.stdint cimport int64_t

from greenpool.native.buffer cimport Buffer
from greenpool.pool.queue cimport PoolQueue
from greenpool.pool.server cimport Server
from greenpool.relay.caching cimport Caching
from greenpool.relay.pending_reply cimport PendingReply, Statement
from greenpool.routing.decision cimport Decision

cdef Py_ssize_t _WHOLE, _MAX_PARSE, _MAX_MESSAGE, _MAX_SMALL, _RECEIVED, _CLIENT_PARSES, _SERVER_PARSES, _BINDS
cdef int _HIT, _SEVERAL, _COMMITS, _OPENS, _CLOSES, _READ, _SET_LOCAL, _END, _SELECT
cdef PendingReply _QUERY, _SYNC, _BIND, _DESCRIBE, _EXECUTE, _CLOSE, _PARSE
cdef Decision _MALFORMED, _UNSEEN
cdef bytes _TERMINATE, _CLOSE_COMPLETE

@cython.locals(at=Py_ssize_t)
cdef bint _has_user_type(bytes types) except -1


cdef class Relay(Caching):
    @cython.locals(spare=Server)
    cpdef int run(self) except -1
    @cython.locals(inbox=Buffer, count=Py_ssize_t)
    cdef inline int _relay_requests(self) except -1
    @cython.locals(want=Py_ssize_t)
    cdef inline bint _request(self, int kind, Py_ssize_t total) except -1
    cdef inline bint _well_framed(self, int kind, Py_ssize_t total) except -1
    cdef inline bint _dispatch(self, int kind, Py_ssize_t total) except -1
    cdef inline bint _await(self, Py_ssize_t count) except -1
    @cython.locals(count=Py_ssize_t)
    cdef inline int _stream(self) except -1
    cdef inline bint _forward(self, Py_ssize_t total, PendingReply owed) except -1
    cpdef bint discard(self, Py_ssize_t total) except -1
    cdef inline int _took(self, Py_ssize_t total) except -1
    cdef inline bint _copy(self, int kind, Py_ssize_t total) except -1
    cdef inline bint _is_current(self, Decision found) except -1
    cdef inline int _note_use(self, PoolQueue pool, Server server, Decision found) except -1
    cdef inline bint _way_is_clear(self, Decision found) except -1
    cdef inline bint _admit(self, Decision found, Statement statement) except -1
    cdef inline int _follow_control(self, Decision found) except -1
    cdef inline bint _is_notable(self, Decision found) except -1
    @cython.locals(pool=PoolQueue, server=Server, sequences=bint, first=bint)
    cdef inline int _running(self, Decision found, bytes text, bint simple) except -1
    @cython.locals(inbox=Buffer, text=bytes, found=Decision, owed=PendingReply, outcome=int)
    cdef inline bint _query(self, int kind, Py_ssize_t total) except -1
    cdef inline bint _sync(self, Py_ssize_t total) except -1
    @cython.locals(inbox=Buffer, start=Py_ssize_t, stop=Py_ssize_t, found=Decision, statement=Statement, text=bytes,
                   outcome=int, alone=bint, waits=bint)
    cdef inline bint _parse(self, Py_ssize_t total) except -1
    @cython.locals(inbox=Buffer, start=Py_ssize_t, stop=Py_ssize_t, found=Decision, statement=Statement, name=bytes,
                   held=Py_ssize_t, owed=PendingReply, outcome=int)
    cdef inline bint _use(self, int kind, Py_ssize_t total) except -1
    cdef inline bint _at_hand(self, bytes name, Statement statement) except -1
    @cython.locals(outbox=Buffer)
    cdef inline bint _forward_as(self, bytes alias, int kind, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t total, PendingReply owed) except -1
    @cython.locals(start=Py_ssize_t, stop=Py_ssize_t, owed=PendingReply, name=bytes)
    cdef inline bint _portal(self, int kind, Py_ssize_t total) except -1
    @cython.locals(stop=Py_ssize_t)
    cdef inline bint _close(self, Py_ssize_t total) except -1
