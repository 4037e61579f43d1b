cimport cython
from libc.stdint cimport int64_t

from greenpool.native.atomic_array cimport AtomicArray

cdef int64_t _FADING, _UNIT, _DECISIVE
cdef int _OVERDUE


cdef class Standing:
    cdef public int64_t quota, service_class, weight, head_start, since, count, held
    cdef public int64_t class_on_node, user_on_node, class_in_pool, user_in_pool, application, rival
    cdef public int urgency


@cython.final
cdef class Usage:
    cdef AtomicArray _words

    cpdef int charge(self, Standing who, int64_t nanoseconds, int64_t now) except -1
    @cython.locals(old=int64_t, had=double, ahead=double)
    cdef int _add(self, Py_ssize_t cell, int64_t nanoseconds, int64_t now) except -1
    @cython.locals(same_pool=bint)
    cpdef int64_t lead(self, Standing one, Standing other, int64_t now) except? -1
    cdef inline int64_t _less(self, Py_ssize_t cell, Py_ssize_t other, int64_t now) except? -1
    @cython.locals(lead=int64_t)
    cpdef bint precedes(self, Standing one, Standing other, int64_t now) except -1
