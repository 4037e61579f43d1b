cimport cython
from libc.stdint cimport int64_t

from greenpool.pool.queue cimport PoolQueue
from greenpool.pool.server cimport Server
from greenpool.relay cimport commit_marks, lookahead, strict_reads
from greenpool.relay.context cimport RelayCluster
from greenpool.relay.parts.server_slot cimport ServerSlot
from greenpool.relay.relay cimport Relay
from greenpool.routing cimport choose
from greenpool.routing.batch cimport BatchSummary
from greenpool.routing.decision cimport Decision
from greenpool.routing.transaction cimport Transaction

cdef int _STRICT, _READ_NODE

@cython.locals(slot=ServerSlot, cluster=RelayCluster, idle=bint, now=int64_t)
cpdef bint begin_batch(Relay relay) except -1
@cython.locals(server=Server, primary=PoolQueue)
cdef bint _may_follow(Relay relay) except -1
@cython.locals(slot=ServerSlot, batch=BatchSummary, server=Server, pool=PoolQueue, stays=bint, waited_for_primary=bint, leaves_standby=bint)
cpdef bint route(Relay relay, Decision first) except -1
@cython.locals(server=Server, transaction=Transaction)
cdef bint _route_in_transaction(Relay relay, BatchSummary batch, Decision first) except -1
@cython.locals(reason=int)
cdef int _choose(Relay relay, BatchSummary batch) except -1
@cython.locals(slot=ServerSlot, reason=int, pool=PoolQueue)
cdef int _choose_with_room(Relay relay, BatchSummary batch) except -1
cdef bint _is_fresh(Relay relay, BatchSummary batch, bint may_bet) except -1
cdef bint _keep_for_retry(Relay relay, BatchSummary batch) except -1
