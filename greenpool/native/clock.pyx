"""The time that all processes share: CLOCK_BOOTTIME, in nanoseconds. It goes on while the host is suspended."""

cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Clock:
    cpdef int64_t now(self) noexcept:
        return boot_time()
