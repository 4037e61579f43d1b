from libc.stdint cimport int64_t

cpdef int set_timer(int fd, int64_t when) except -1
