cimport cython
from libc.stdint cimport int64_t

from greenpool.native.buffer cimport Buffer
from greenpool.pool.server cimport Server
from greenpool.relay cimport commit_marks, counting, strict_reads
from greenpool.relay.parts.cache_client cimport CacheClient
from greenpool.relay.parts.pending_reply cimport PendingReply
from greenpool.relay.parts.pipeline cimport Pipeline
from greenpool.relay.parts.read_retry cimport ReadRetry
from greenpool.relay.parts.server_slot cimport ServerSlot
from greenpool.relay.relay cimport Relay
from greenpool.routing.transaction cimport Transaction

cdef Py_ssize_t _WHOLE_ROW, _WITHHOLD, _MAX_UNCOUNTED, _SENT
cdef bytes _IDLE, _IN_TRANSACTION, _FAILED

@cython.locals(server=Server, pipeline=Pipeline, inbox=Buffer, kind=int, total=Py_ssize_t)
cpdef int relay_replies(Relay relay) except -1
@cython.locals(transaction=Transaction, cache=CacheClient, quiet=bint)
cdef bint _may_acknowledge(Relay relay, Server server) except -1
@cython.locals(count=Py_ssize_t, rows=Py_ssize_t, total=Py_ssize_t, kind=int, head=PendingReply)
cdef bint _pass_plain(Relay relay, Buffer inbox) except -1
@cython.locals(retry=ReadRetry)
cdef int _pass_on(Relay relay, Buffer inbox, Py_ssize_t count) except -1
@cython.locals(head=PendingReply, status=int)
cdef int _reply(Relay relay, Server server, int kind, Py_ssize_t total) except -1
cdef int _take_as_answer(Relay relay, PendingReply head, int kind) except -1
cdef bint _is_unnamed_parse(PendingReply reply) noexcept
cdef int _pop(Relay relay) except -1
cdef int _catch_up(Relay relay) except -1
cdef int _asynchronous(Relay relay, Server server, int kind, Py_ssize_t total) except -1
@cython.locals(head=PendingReply, body=bytes)
cdef int _error(Relay relay, Server server, Py_ssize_t total) except -1
@cython.locals(reply=PendingReply, index=Py_ssize_t)
cdef int _skip_to_sync(Relay relay, Server server) except -1
@cython.locals(pipeline=Pipeline, transaction=Transaction, head=PendingReply)
cdef int _ready(Relay relay, Server server, int status) except -1
@cython.locals(slot=ServerSlot)
cpdef int conclude(Relay relay) except -1
@cython.locals(status=int, now=int64_t)
cdef int _say_ready(Relay relay) except -1
