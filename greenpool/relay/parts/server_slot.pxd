cimport cython
from libc.stdint cimport int64_t

from greenpool.native.atomic_array cimport AtomicArray
from greenpool.pool.queue cimport PoolQueue, Waiter
from greenpool.pool.server cimport Server

cdef Py_ssize_t _ASSIGNMENTS


@cython.final
cdef class ServerSlot:
    cdef AtomicArray _stats
    cdef readonly PoolQueue primary, standby, queued_at
    cdef readonly Server server
    cdef readonly list spares
    cdef readonly object pin_reason, lasting_pin
    cdef readonly int64_t token, sequences
    cdef readonly bint session_mode, statement_mode, just_granted, pinned, holds_sequences

    @cython.locals(server=Server)
    cpdef bint acquire(self, PoolQueue pool, Waiter waiter) except -1
    @cython.locals(server=Server)
    cdef inline bint _take_spare(self, PoolQueue pool) except -1
    cpdef int attach(self, Server server, Waiter waiter) except -1
    cpdef int set_just_granted(self, bint granted) noexcept
    @cython.locals(server=Server, pool=PoolQueue)
    cpdef int release(self) except -1
    @cython.locals(server=Server)
    cpdef Server take(self)
    @cython.locals(server=Server)
    cpdef int close_lost_spares(self) except -1
    cpdef bint owns_sequences(self) noexcept
