cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Words:
    cdef int64_t[::1] _view
    cdef int64_t* _at
    cdef readonly Py_ssize_t count

    cdef int64_t* _word(self, Py_ssize_t index) except NULL
    cpdef int64_t get(self, Py_ssize_t index) except? -1
    cpdef int put(self, Py_ssize_t index, int64_t value) except -1
    cpdef int tally(self, Py_ssize_t index, int64_t amount) except -1
    cpdef int64_t add(self, Py_ssize_t index, int64_t amount) except? -1
    cpdef bint swap(self, Py_ssize_t index, int64_t expected, int64_t value) except -1
    cpdef int raise_to(self, Py_ssize_t index, int64_t value) except -1
    cpdef int set_bit(self, Py_ssize_t index, int bit, bint on) except -1
    cpdef int64_t total(self, Py_ssize_t first, Py_ssize_t step, Py_ssize_t count) except? -1
    cpdef int64_t now(self) noexcept
