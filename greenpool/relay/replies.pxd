cimport cython
from libc.stdint cimport int64_t

from greenpool.native.buffer cimport Buffer
from greenpool.pool.server cimport Server
from greenpool.relay.link cimport Link
from greenpool.relay.pending_reply cimport PendingReply, Statement

cdef Py_ssize_t _WHOLE_ROW, _WITHHOLD, _PAID_KEPT, _TRANSACTIONS, _QUERIES, _SENT, _TRANSACTION_TIME, _QUERY_TIME, _LATENCY
cdef int64_t _FIRST_BOUND
cdef int _BUCKETS, _COMMITS
cdef PendingReply _PAID
cdef bytes _IDLE, _IN_TRANSACTION, _FAILED


cdef class ReplyRelay(Link):
    @cython.locals(server=Server, inbox=Buffer, kind=int, total=Py_ssize_t)
    cdef int _relay_replies(self) except -1
    cdef inline bint _may_acknowledge(self, Server server) except -1
    @cython.locals(count=Py_ssize_t, total=Py_ssize_t, kind=int, head=PendingReply)
    cdef inline bint _pass_plain(self, Buffer inbox) except -1
    cdef int _pass_on(self, Buffer inbox, Py_ssize_t count) except -1
    cpdef int say(self, bytes data) except -1
    cpdef int commit_to_reply(self) except -1
    @cython.locals(head=PendingReply)
    cdef inline int _reply(self, Server server, int kind, Py_ssize_t total) except -1
    cdef inline int _take_as_answer(self, PendingReply head, int kind) except -1
    cdef inline int _aside(self, Server server, int kind, Py_ssize_t total) except -1
    cdef inline PendingReply _head(self)
    @cython.locals(done=bint)
    cdef inline int _pop(self) except -1
    @cython.locals(head=PendingReply, body=bytes)
    cdef int _error(self, Server server, Py_ssize_t total) except -1
    @cython.locals(owed=PendingReply, stop=Py_ssize_t, index=Py_ssize_t)
    cdef inline int _skip_to_sync(self, Server server) except -1
    @cython.locals(head=PendingReply, before=int)
    cdef int _ready(self, Server server, int status) except -1
    @cython.locals(server=Server)
    cpdef int conclude(self) except -1
    cpdef int say_ready(self) except -1
    @cython.locals(now=int64_t, bucket=int)
    cdef inline int _count(self) except -1
