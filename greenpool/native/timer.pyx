"""timerfd: a descriptor that becomes readable at a time. gevent's timers are too coarse for less than a millisecond."""

from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int64_t
from posix.time cimport itimerspec

cdef extern from "<sys/timerfd.h>" nogil:
    int CLOCK_BOOTTIME, TFD_CLOEXEC, TFD_NONBLOCK, TFD_TIMER_ABSTIME
    int timerfd_create(int, int)
    int timerfd_settime(int, int, itimerspec*, itimerspec*)


def new_timer():
    cdef int fd = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC | TFD_NONBLOCK)
    if fd < 0:
        PyErr_SetFromErrno(OSError)
    return fd


cpdef int set_timer(int fd, int64_t when) except -1:
    """`when` is a time of native/clock.pyx, or 0 for never. The descriptor is not readable until then."""
    cdef itimerspec value
    value.it_interval.tv_sec = value.it_interval.tv_nsec = 0
    value.it_value.tv_sec, value.it_value.tv_nsec = when // 1000000000, when % 1000000000
    if timerfd_settime(fd, TFD_TIMER_ABSTIME, &value, NULL) < 0:
        PyErr_SetFromErrno(OSError)
    return 0
