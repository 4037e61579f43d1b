cimport cython
from libc.stdint cimport int64_t

from greenpool.pool.queue cimport PoolQueue, Waiter
from greenpool.pool.server cimport Server
from greenpool.relay.context cimport RelayContext
from greenpool.relay.link cimport Link
from greenpool.transport.channel cimport Actor, Channel

cdef int64_t _GOOD_FOR, _PATIENCE
cdef Py_ssize_t _MAX_TICKETS, _MAX_ARRIVALS
cdef object _UNCHECKED
cdef bytes _SSL_REQUEST, _GSSENC_REQUEST


cdef class Express
cdef class Arrival(Actor)


cdef class Ticket(Waiter):
    cdef Express _express
    cdef RelayContext _host
    cdef Link _model
    cdef Server _server
    cdef object _identity
    cdef bytes _words, _consent
    cdef list _waiting
    cdef int64_t _issued, _confirmed, _asked, _interval
    cdef bint _by_chance, repeated

    @cython.locals(host=RelayContext)
    cdef bint holds(self, int64_t now) except -1
    cdef int anticipate(self, int64_t now) except -1
    cdef int present(self, Arrival arrival, int64_t now) except -1
    @cython.locals(pool=PoolQueue, server=Server, usual=bint)
    cdef bint _ask(self, int64_t now) except -1
    @cython.locals(server=Server, answer=bytes)
    cpdef int run(self) except -1
    @cython.locals(arrival=Arrival, waiting=list, now=int64_t)
    cpdef int _conclude(self, Server server) except -1
    @cython.locals(client=Channel)
    cdef int _admit(self, Arrival arrival) except -1


cdef class Arrival(Actor):
    cdef Express _express
    cdef object _address, peer
    cdef bint _asked_for_tls, _asked_for_gss, _spoken
    cdef readonly int64_t accepted
    cdef Channel client

    @cython.locals(client=Channel, packet=bytes)
    cpdef int run(self) except -1
    @cython.locals(client=Channel)
    cdef Channel leave(self)
    @cython.locals(client=Channel)
    cpdef int turn_away(self) except -1


cdef class Express:
    cdef readonly RelayContext host
    cdef object long_way
    cdef readonly dict arrivals
    cdef readonly int checking
    cdef dict _tickets, _latest

    @cython.locals(arrival=Arrival, ticket=Ticket)
    cpdef arrive(self, fd, address)
    @cython.locals(ticket=Ticket)
    cdef int look_up(self, Arrival arrival, bytes packet) except -1
    @cython.locals(ticket=Ticket)
    cpdef expire(self, int64_t now)
