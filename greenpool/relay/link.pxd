cimport cython
from libc.stdint cimport int64_t

from greenpool.native.buffer cimport Buffer
from greenpool.native.atomic_array cimport AtomicArray
from greenpool.pool.queue cimport PoolQueue, Waiter
from greenpool.pool.server cimport Server
from greenpool.relay.context cimport RelayContext
from greenpool.relay.pending_reply cimport PendingReply, Statement
from greenpool.routing.decision cimport Decision, DecisionTable
from greenpool.transport.channel cimport Channel

cdef bytes _FLUSH
cdef Py_ssize_t _ASSIGNMENTS, _WAIT_TIME


cdef class Link(Waiter):
    cdef readonly RelayContext context
    cdef readonly Channel client
    cdef public Server server
    cdef public list spares
    cdef public PoolQueue primary, replica, queued_at
    cdef public AtomicArray stats
    cdef public DecisionTable table
    cdef public dict statements, portals, one_offs
    cdef public Statement unnamed, parsed_unnamed, unnamed_before
    cdef public bytes retry, stand_in, opener
    cdef readonly Buffer withheld
    cdef readonly list owed
    cdef readonly set tables_written
    cdef public Py_ssize_t owed_head, request_left, reply_left, consumed
    cdef public int status, control, database_slot, trust_lexer, moves
    cdef public int64_t version, token, sequences, last_write, active, began, transaction_began
    cdef public bint keeps, checked, unverified, pinned, diverted, tracing, parked, closed, just_granted, prepared
    cdef public bint open, flushed, barrier, careful, copying, skipping, discarding, refused_by_standby
    cdef public bint changed, wrote, wrote_anywhere, altered, noted, read_back, bound, catalog_checked, holds_sequences, has_temporary_code
    cdef public bint starts_on_standby, has_written, has_written_in_transaction, standby_transaction, reframing
    cdef public bint shuns_standby, has_read
    cdef public int sticks, quiet

    cpdef bint owes(self) except -1
    cpdef int expect(self, PendingReply owed) except -1
    cpdef bint settle(self) except -1
    cpdef int granted(self, Server server) except -1
    cpdef int attach(self, Server server) except -1
    @cython.locals(server=Server, pool=PoolQueue)
    cpdef int detach(self) except -1
    @cython.locals(server=Server)
    cpdef bint attach_from(self, PoolQueue pool) except -1
    @cython.locals(server=Server)
    cpdef bint server_matches(self) except -1
    cpdef bint may_reuse(self, Server server) except -1
    @cython.locals(now=int64_t)
    cpdef int stamp(self) except -1
    cpdef int end_transaction(self) except -1
