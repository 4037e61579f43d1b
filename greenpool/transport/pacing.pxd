cimport cython
from libc.stdint cimport int64_t

from greenpool.native.poller cimport Poller

cdef int _ROUNDS, _DENSE, _SLEEP
cdef int64_t _PERIOD, _STINT


cdef class Pacer:
    cdef Poller _poller
    cdef object _hub_loop, _found
    cdef list _watchers
    cdef int _wakes
    cdef int64_t _period_ends
    cdef bint _has_led
    cdef public bint yield_soon
    cdef readonly bint leads

    cdef int _serve(self, int count) except -1
    @cython.locals(dense=bint)
    cdef inline int _review(self, int64_t now) except -1
    @cython.locals(count=int, _round=int, now=int64_t)
    cpdef int _poll(self) except -1
    @cython.locals(has_led=bint)
    cpdef int _keep_up(self) except -1
    @cython.locals(count=int, now=int64_t, until=int64_t)
    cpdef int _lead(self) except -1
