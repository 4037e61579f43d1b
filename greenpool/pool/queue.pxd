cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.budget cimport Account, Budget, Claim
from greenpool.native.clock cimport Clock
from greenpool.native.atomic_array cimport AtomicArray
from greenpool.pool.server cimport Server
from greenpool.transport.channel cimport Actor

cdef int64_t _MOVE_COST, _RECONNECT_COST, _BURST, _UNUSED


cdef class Waiter:
    cdef public Actor actor
    cdef public int64_t id, since
    cdef public object session_settings, credentials
    cdef public bint wants_last_server

    cpdef int granted(self, Server server) except -1


cdef class _IdleWatcher(Actor):
    cdef object _pool

    cpdef int run(self) except -1


cdef class PoolQueue:
    cdef Actor _idle_watcher
    cdef object __weakref__
    cdef readonly Account account
    cdef readonly Budget budget
    cdef readonly Clock clock
    cdef readonly AtomicArray counters
    cdef readonly int worker, node
    cdef readonly list idle
    cdef readonly object waiters
    cdef readonly set servers
    cdef public int entry
    cdef public bint paused
    cdef public int64_t stale_before, optional_checks_from
    cdef int64_t _in_order_until

    @cython.locals(server=Server, best=Py_ssize_t, index=Py_ssize_t)
    cpdef Server take(self, Waiter waiter)
    cpdef int enqueue(self, Waiter waiter) except -1
    @cython.locals(now=int64_t, claim=Claim, waiter=Waiter)
    cpdef int release(self, Server server, bint arrived=*) except -1
    @cython.locals(first=Waiter, before=int64_t, cost=int64_t, claim=Claim, most=int, movable=bint, needy=bint)
    cpdef Claim claim_on(self, Server server, int64_t now)
    @cython.locals(first=Waiter)
    cpdef int publish(self) except -1
    cdef inline int _lend(self, Server server, Waiter waiter) except -1
