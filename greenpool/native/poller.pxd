cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Poller:
    cdef readonly int fd
    cdef void* _events

    cpdef int watch(self, int fd, int before, int events) except -1
    cpdef int64_t now(self) noexcept
    cpdef int wait(self, int milliseconds) except -1
    cpdef int fd_at(self, int index) noexcept
    cpdef int events_at(self, int index) noexcept
