cimport cython
from libc.stdint cimport int64_t, uint64_t

from greenpool.native.atomic_array cimport AtomicArray

cdef Py_ssize_t _WAITING, _CEILING, _SLOTS_USED, _WANTS_USED, _WANTS, _SLOTS, _WANTS_EACH, _MAX_WORKERS
cdef Py_ssize_t _OWNER, _NODE, _DATABASE, _POOL, _PROMISED, _PID, _SECRET, _IDLE, _SINCE, _COUNT, _BLOCKED, _HOLDS
cdef Py_ssize_t _QUOTA, _ROLE, _USER, _CAPACITIES, _WIDTH
cdef int _BY_POOL, _BY_DATABASE, _BY_NODE, _BY_ROLE, _BY_USER
cdef int64_t _ORPHANED, _PATIENCE, _LONG_PATIENCE


@cython.final
cdef class Account:
    cdef readonly int node
    cdef readonly int64_t database, role, quota, pool
    cdef public int pool_limit, database_limit, node_limit, beyond_capacity, user_limit
    cdef public int64_t user


@cython.final
cdef class Claim:
    cdef readonly int worker
    cdef readonly int64_t pool, since
    cdef readonly bint same_pool


@cython.final
cdef class Budget:
    cdef AtomicArray _words

    cpdef bint anyone_waits(self) except -1
    @cython.locals(slot=Py_ssize_t, at=Py_ssize_t, in_pool=int, in_database=int, on_node=int)
    cpdef int blocked(self, Account account, int room) except -1
    @cython.locals(slot=Py_ssize_t)
    cpdef Py_ssize_t take(self, int worker, Account account) except -2
    @cython.locals(slot=Py_ssize_t, at=Py_ssize_t, count=int, owner=int64_t)
    cpdef int inbound(self, int worker, int64_t pool) except -1
    @cython.locals(worker=int, entry=Py_ssize_t, at=Py_ssize_t, best=Claim, since=int64_t, mask=uint64_t,
                   same=bint, patience=int64_t, blocked=int64_t)
    cpdef Claim oldest_claim(self, int me, Account account, bint movable, bint needy, int64_t now, int64_t before, int most)
    @cython.locals(at=Py_ssize_t)
    cpdef int advance(self, int worker, int entry, int64_t since, int count) except -1
    cpdef int set_idle(self, Py_ssize_t slot, bint idle) except -1
    @cython.locals(slot=Py_ssize_t, at=Py_ssize_t, count=int)
    cpdef int count(self, Account account, int limit, bint only_open) except -1
    cdef bint _shares_limit(self, Py_ssize_t at, Account account, int64_t limit) except -1
    @cython.locals(node=int64_t, in_reach=bint)
    cdef bint _counts_against(self, Py_ssize_t at, Account account, int64_t limit) except -1
    @cython.locals(slot=Py_ssize_t, at=Py_ssize_t, owner=int64_t)
    cpdef set idle_holders(self, Account account, int blocked)
