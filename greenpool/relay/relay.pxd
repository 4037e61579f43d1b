cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.statement_table cimport StatementOwner
from greenpool.native.atomic_array cimport AtomicArray
from greenpool.pool.queue cimport Waiter
from greenpool.pool.server cimport Server
from greenpool.relay.context cimport RelayCluster, RelayContext
from greenpool.relay.parts.cache_client cimport CacheClient
from greenpool.relay.parts.calls cimport Calls
from greenpool.relay.parts.decisions cimport KnownDecisions
from greenpool.relay.parts.pipeline cimport Pipeline
from greenpool.relay.parts.prepared cimport PreparedStatements
from greenpool.relay.parts.read_retry cimport ReadRetry
from greenpool.relay.parts.read_tally cimport ReadTally
from greenpool.relay.parts.server_slot cimport ServerSlot
from greenpool.relay.parts.timer cimport RequestTimer
from greenpool.routing.routes cimport Routes
from greenpool.routing.transaction cimport Transaction
from greenpool.sql.statement_shape cimport StatementShape
from greenpool.transport.channel cimport Channel

cdef bytes _FLUSH
cdef Py_ssize_t _WAIT_TIME


cdef class Relay(Waiter):
    cdef readonly RelayContext context
    cdef readonly RelayCluster cluster
    cdef readonly Channel client
    cdef readonly AtomicArray stats
    cdef readonly Pipeline pipeline
    cdef readonly Transaction transaction
    cdef readonly PreparedStatements prepared
    cdef readonly ServerSlot slot
    cdef readonly ReadRetry retry
    cdef readonly ReadTally reads
    cdef readonly Routes routes
    cdef readonly KnownDecisions decisions
    cdef readonly RequestTimer timer
    cdef readonly CacheClient cache
    cdef public Calls calls
    cdef public StatementOwner owner
    cdef public StatementShape shape
    cdef readonly object hooks, defaults
    cdef public object session, listener, permit
    cdef public bint parked, closed, tracing, diverted, authenticated, unverified

    cpdef int resume(self) except -1
    @cython.locals(waited=int64_t)
    cpdef int granted(self, Server server) except -1
    cpdef bint settle(self) except -1
    @cython.locals(server=Server)
    cpdef bint server_matches(self) except -1
    cpdef bint may_reuse(self, Server server) except -1
    cpdef int say(self, bytes data) except -1
    cpdef int release_reply(self) except -1
    cpdef int stamp(self) except -1
    cpdef int end_transaction(self) except -1
