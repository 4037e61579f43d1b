cimport cython
from libc.stdint cimport int64_t, uint64_t

from greenpool.ipc.budget cimport Account, Budget, Claim, Want
from greenpool.ipc.usage cimport Usage
from greenpool.pool.gate cimport ClassGate
from greenpool.pool.share cimport Share

cdef int64_t _MOVE_COST, _RECONNECT_COST, _BURST, _UNUSED, _PATIENCE, _SHORT_PATIENCE, _LONG_PATIENCE, _STUCK
cdef int64_t _BRIEF, _LOOK_EVERY, _TURN, _LONG_TURN, _CLEAR_LEAD, _FAR_LEAD, _CHARGE_EVERY
cdef int _BY_POOL, _RESERVED


@cython.final
cdef class Claims:
    cdef Budget _budget
    cdef Usage _usage
    cdef Account _account
    cdef int _worker
    cdef Want _want
    cdef readonly Want best
    cdef int64_t _in_order_until, _next_look

    cpdef bint is_look_due(self, int64_t took, int64_t now) noexcept
    cpdef int begin_turn(self, bint movable, int64_t now) noexcept
    @cython.locals(needy=bint, found=bint, before=int64_t, most=int64_t, at=Py_ssize_t, want=Want, lead=int64_t)
    cpdef Claim find(self, Share own, ClassGate gate, bint movable, int64_t idle_for, int64_t now)
    cdef bint _passes(self, Want want, ClassGate gate) except -1
    @cython.locals(is_short=bint, far_ahead=bint, patience=int64_t)
    cdef bint _is_pressing(self, Want want, Share own, int64_t lead, bint moves, bint needy, int64_t now) except -1
    @cython.locals(cost=int64_t)
    cpdef int pay_for(self, Claim claim, bint movable, int64_t took, int64_t now) except -1
    @cython.locals(want=Want, count=int, at=Py_ssize_t, lead=int64_t)
    cpdef int ahead_of(self, Share share, int64_t since, int64_t now) except -1
    @cython.locals(want=Want, workers=uint64_t, bit=uint64_t, at=Py_ssize_t, counted=bint)
    cpdef uint64_t workers_let_through(self, ClassGate gate) except? 0
