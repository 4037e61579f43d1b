cimport cython
from libc.stdint cimport int64_t, uint64_t

from greenpool.ipc.usage cimport Standing
from greenpool.native.atomic_array cimport AtomicArray

cdef Py_ssize_t _WAITING, _CEILING, _SLOTS_USED, _WANTS_USED, _WANTS, _SLOTS, _WANTS_EACH, _MAX_WORKERS
cdef Py_ssize_t _OWNER, _NODE, _DATABASE, _POOL, _PROMISED, _PID, _SECRET, _IDLE, _SINCE, _COUNT, _BLOCKED, _HOLDS
cdef Py_ssize_t _QUOTA, _ROLE, _USER, _CAPACITIES, _WIDTH
cdef Py_ssize_t _CLASS, _WEIGHT, _HEAD_START, _HELD, _URGENCY, _GATED, _HAS_IDLE, _DETAIL_WIDTH, _WANT_DETAILS
cdef Py_ssize_t _CLASS_ON_NODE, _USER_ON_NODE, _CLASS_IN_POOL, _USER_IN_POOL, _APPLICATION, _RIVAL
cdef int _BY_POOL, _BY_DATABASE, _BY_NODE, _BY_ROLE, _BY_USER, _BY_CLASS
cdef int64_t _ORPHANED


@cython.final
cdef class Account:
    cdef readonly int node
    cdef readonly int64_t database, role, quota, pool
    cdef public int pool_limit, database_limit, node_limit, beyond_capacity, user_limit
    cdef public int64_t user


@cython.final
cdef class Claim:
    cdef readonly int worker
    cdef readonly int64_t pool
    cdef readonly bint same_pool


@cython.final
cdef class Want(Standing):
    cdef readonly int worker, blocked
    cdef readonly int64_t pool
    cdef readonly bint same_pool, same_node, servable, holds, has_idle, gated


cdef class Holdings:
    cdef readonly int64_t service_class
    cdef readonly int in_pool, in_database, of_user, on_node


@cython.final
cdef class Budget:
    cdef AtomicArray _words, _details

    cpdef bint anyone_waits(self) except -1
    @cython.locals(slot=Py_ssize_t, at=Py_ssize_t, in_pool=int, in_database=int, on_node=int)
    cpdef int blocked(self, Account account, int room) except -1
    @cython.locals(slot=Py_ssize_t)
    cpdef Py_ssize_t take(self, int worker, Account account) except -2
    @cython.locals(slot=Py_ssize_t, at=Py_ssize_t, count=int, owner=int64_t)
    cpdef int inbound(self, int worker, int64_t pool) except -1
    @cython.locals(worker=int, entry=Py_ssize_t, first=Py_ssize_t, at=Py_ssize_t, mask=uint64_t)
    cpdef Py_ssize_t next_want(self, Py_ssize_t position, int me, Account account, Want want) except -1
    @cython.locals(words=AtomicArray, at=Py_ssize_t, in_reach=bint)
    cdef int _read_want(self, Py_ssize_t position, Account account, Want want) except -1
    @cython.locals(details=AtomicArray, at=Py_ssize_t)
    cpdef int describe(self, int worker, int entry, Standing who, bint gated, bint has_idle) except -1
    cpdef int set_holder(self, Py_ssize_t slot, int64_t service_class) except -1
    @cython.locals(each=Holdings, slot=Py_ssize_t, at=Py_ssize_t, holder=int64_t)
    cpdef int count_holdings(self, Account account, list classes, Py_ssize_t but_slot) except -1
    @cython.locals(most=int64_t, ceiling=int64_t, capacity=int64_t)
    cpdef int64_t node_limit(self, Account account) except -1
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
