cimport cython

from greenpool.pool.queue cimport PoolQueue
from greenpool.pool.server cimport Server
from greenpool.relay cimport cache_lookup, commit_marks, router
from greenpool.relay.parts.pending_reply cimport PreparedStatement
from greenpool.relay.relay cimport Relay
from greenpool.routing.decision cimport Decision
from greenpool.routing.transaction cimport Transaction

cdef int _SET_LOCAL, _END, _SEVERAL

cpdef bint is_allowed(Relay relay, Decision decision) except -1
cpdef bint is_current(Relay relay, Decision decision) except -1
cpdef bint admit(Relay relay, Decision decision, PreparedStatement statement) except -1
@cython.locals(server=Server, transaction=Transaction, pool=PoolQueue)
cpdef int about_to_run(Relay relay, Decision decision, bytes text, bint simple) except -1
cdef int _mark_server(Relay relay, PoolQueue pool, Server server, Decision decision) except -1
cpdef bint is_tracked(Relay relay, Decision decision) except -1
@cython.locals(names=frozenset)
cdef bint _sets_known_custom(Relay relay, Decision decision) except -1
