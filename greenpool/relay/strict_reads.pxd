cimport cython
from libc.stdint cimport int64_t

from greenpool.pool.server cimport Server
from greenpool.relay.read_index cimport ReadIndex
from greenpool.relay.relay cimport Relay
from greenpool.routing.routes cimport Routes

cdef int _WAIT, _DISPROVEN
cdef int64_t _PARK_AFTER

@cython.locals(index=ReadIndex, now=int64_t, asks=bint)
cpdef int begin(Relay relay, int reason) except -1
cdef int64_t _needed(Relay relay) noexcept
@cython.locals(index=ReadIndex, node=int, connected=int64_t, position=int64_t)
cpdef bint may_send(Relay relay, Server server, bint may_bet) except -1
@cython.locals(written=int64_t)
cdef bint _is_unchanged(Relay relay, int64_t since) except -1
@cython.locals(verdict=int)
cpdef bint may_answer(Relay relay) except -1
@cython.locals(node=int, now=int64_t)
cpdef int end_read(Relay relay) except -1
@cython.locals(index=ReadIndex, routes=Routes)
cpdef bint may_leave_standby(Relay relay) except -1
