cimport cython
from libc.stdint cimport int64_t
from posix.time cimport clock_gettime, timespec

cdef extern from "<time.h>":
    int CLOCK_BOOTTIME


cdef inline int64_t boot_time() noexcept:
    cdef timespec time
    clock_gettime(CLOCK_BOOTTIME, &time)
    return time.tv_sec * <int64_t>1000000000 + time.tv_nsec


@cython.final
cdef class Clock:
    cpdef int64_t now(self) noexcept
