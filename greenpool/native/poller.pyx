"""epoll, without an object for each event."""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport close

cdef extern from "<sys/epoll.h>" nogil:
    ctypedef union epoll_data_t:
        int fd
    struct epoll_event:
        unsigned int events
        epoll_data_t data
    int epoll_create1(int)
    int epoll_ctl(int, int, int, epoll_event*)
    int epoll_wait(int, epoll_event*, int, int)
    int EPOLLIN, EPOLL_CLOEXEC, EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_DEL

cdef enum:
    BATCH = 256


@cython.final
cdef class Poller:
    def __cinit__(self):
        self.fd = epoll_create1(EPOLL_CLOEXEC)
        if self.fd < 0:
            PyErr_SetFromErrno(OSError)
        self._events = calloc(BATCH, sizeof(epoll_event))
        if self._events == NULL:
            raise MemoryError()

    def __dealloc__(self):
        free(self._events)
        if self.fd >= 0:
            close(self.fd)

    cpdef int watch(self, int fd, int before, int events) except -1:
        """Change what a descriptor is watched for. No events at all takes it out of the set."""
        cdef epoll_event event
        event.events = events
        event.data.fd = fd
        if epoll_ctl(self.fd, EPOLL_CTL_DEL if not events else EPOLL_CTL_MOD if before else EPOLL_CTL_ADD, fd, &event):
            PyErr_SetFromErrno(OSError)
        return 0

    def enclose(self, int other):
        """Watch another epoll set, which may have been watching this one until now."""
        epoll_ctl(other, EPOLL_CTL_DEL, self.fd, NULL)
        self.watch(other, 0, EPOLLIN)

    def release(self, int other):
        """It may not be in this set, if its owner has made it anew."""
        epoll_ctl(self.fd, EPOLL_CTL_DEL, other, NULL)

    cpdef int64_t now(self) noexcept:
        cdef timespec time
        clock_gettime(CLOCK_MONOTONIC, &time)
        return time.tv_sec * <int64_t>1000000000 + time.tv_nsec

    cpdef int wait(self, int milliseconds) except -1:
        cdef int count
        if milliseconds:
            with nogil:
                count = epoll_wait(self.fd, <epoll_event*>self._events, BATCH, milliseconds)
        else:
            count = epoll_wait(self.fd, <epoll_event*>self._events, BATCH, 0)
        if count < 0 and errno != EINTR:
            PyErr_SetFromErrno(OSError)
        return max(count, 0)

    cpdef int fd_at(self, int index) noexcept:
        return (<epoll_event*>self._events)[index % BATCH].data.fd

    cpdef int events_at(self, int index) noexcept:
        return (<epoll_event*>self._events)[index % BATCH].events
