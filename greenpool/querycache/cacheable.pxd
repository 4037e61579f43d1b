cimport cython

from greenpool.native.buffer cimport Buffer


@cython.locals(before=int, kind=int, end=Py_ssize_t)
cpdef Py_ssize_t pipeline_size(Buffer inbox, Py_ssize_t at, bint in_transaction) except -1
@cython.locals(at=Py_ssize_t, kind=int)
cpdef bint is_whole_result(Buffer reply) except -1
@cython.locals(count=Py_ssize_t, size=Py_ssize_t, _index=Py_ssize_t)
cpdef bint binds_a_time(Buffer inbox, Py_ssize_t at, Py_ssize_t end) except -1
