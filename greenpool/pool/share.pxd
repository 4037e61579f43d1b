cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.usage cimport Standing, Usage

cdef int64_t _LEAST_CHARGE


@cython.final
cdef class Group:
    cdef object __weakref__
    cdef readonly object user, database, application, service_class
    cdef readonly bint has_rate


@cython.final
cdef class Share(Standing):
    cdef readonly Group group
    cdef readonly object queue
    cdef public int entry, gated, room
    cdef public bint eager
    cdef public int64_t served, released, made, assignments, connection_time, wait_time
    cdef Usage _usage
    cdef int64_t _uncharged, _counted, _charged

    cpdef int hold(self, int change, int64_t now) noexcept
    cpdef int charge(self, int64_t now, int64_t interval) except -1


@cython.final
cdef class Waiters:
    cdef readonly list shares
    cdef readonly Py_ssize_t count

    cpdef int add(self, Share share, object waiter) except -1
    cpdef object pop(self, Share share)
    cdef inline int _count_out(self, Share share) except -1
    @cython.locals(share=Share, count=Py_ssize_t)
    cpdef Py_ssize_t of_class(self, int64_t service_class) except -1
