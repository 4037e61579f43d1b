cimport cython
from libc.stdint cimport int64_t, uint64_t

from greenpool.ipc.budget cimport Account, Budget, Claim
from greenpool.ipc.usage cimport Standing, Usage
from greenpool.native.clock cimport Clock
from greenpool.native.atomic_array cimport AtomicArray
from greenpool.pool.claims cimport Claims
from greenpool.pool.gate cimport ClassGate
from greenpool.pool.server cimport Server
from greenpool.pool.share cimport Group, Share, Waiters
from greenpool.transport.channel cimport Actor

cdef int64_t _KEEP_FOR, _KEEP_LEAD, _KEEP_BEHIND, _OVERDUE_AFTER, _OVERDUE_PAUSE, _LONGEST_OVERDUE_PAUSE
cdef int64_t _CHARGE_EVERY, _CHARGE_FOR_OTHERS
cdef int _OVERDUE, _RESERVED


cdef class Waiter:
    cdef public Actor actor
    cdef public Group group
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
    cdef readonly list idle, kept
    cdef readonly Waiters waiters
    cdef readonly object shares
    cdef readonly set servers
    cdef public ClassGate gate
    cdef public int most_wanted
    cdef public bint paused, listed
    cdef public int64_t stale_before, optional_checks_from
    cdef dict _by_group
    cdef Group _last_group
    cdef Share _last_share
    cdef Usage _usage
    cdef Claims _claims
    cdef int64_t _overdue_from
    cdef Server _overdue_server

    @cython.locals(server=Server, share=Share)
    cpdef Server take(self, Waiter waiter)
    @cython.locals(server=Server, best=Py_ssize_t, index=Py_ssize_t)
    cdef inline Server _take_idle(self, Waiter waiter, Share share, int64_t now)
    @cython.locals(server=Server, share=Share, index=Py_ssize_t)
    cdef inline Server _take_kept(self, Waiter waiter)
    @cython.locals(share=Share)
    cdef inline Share _share_of(self, Group group)
    @cython.locals(share=Share)
    cpdef int enqueue(self, Waiter waiter) except -1
    @cython.locals(first=Waiter)
    cpdef int publish(self, Share share) except -1
    @cython.locals(share=Share, best=Share, several=bint, overdue=bint)
    cdef inline Share _next_share(self, int64_t now)
    @cython.locals(gate=ClassGate, ahead=int)
    cdef inline bint _has_room(self, Share share, int64_t since, int64_t now) except -1
    cdef inline bint _admits(self, Server server, Share share, int64_t now) except -1
    @cython.locals(now=int64_t, took=int64_t, last=Share)
    cpdef int release(self, Server server, bint arrived=*) except -1
    @cython.locals(share=Share, claim=Claim, workers=uint64_t)
    cdef inline int _pass_on(self, Server server, Share last, bint arrived, int64_t took, int64_t now) except -1
    @cython.locals(rival=Standing)
    cdef inline bint _keep(self, Server server, Share last, Share share, Claim claim, int64_t now) except -1
    cdef inline int _rest(self, Server server) except -1
    cdef inline int _begin_hold(self, Server server, Share share, int64_t now) except -1
    @cython.locals(share=Share)
    cdef inline Share _end_hold(self, Server server, int64_t now)
    cdef inline int _lend(self, Server server, Share share, Waiter waiter) except -1
    @cython.locals(waiter=Waiter)
    cdef inline int _grant(self, Server server, Share share, int64_t now) except -1
