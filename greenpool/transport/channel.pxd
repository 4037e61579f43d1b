cimport cython

from greenpool.native.batch cimport Batch
from greenpool.native.buffer cimport Buffer
from greenpool.native.poller cimport Poller

cdef int _IN, _OUT, _HANGUP, _PEER_CLOSED, _ROUNDS
cdef Py_ssize_t _HIGH_WATER


cdef class Actor:
    cdef bint _scheduled

    cpdef int run(self) except -1


cdef class Loop


cdef class Channel:
    cdef readonly Loop loop
    cdef readonly int fd
    cdef readonly object sock, tls
    cdef readonly Buffer inbox, outbox
    cdef public Actor actor
    cdef public Py_ssize_t needed
    cdef readonly bint ended, broken
    cdef bint _touched, _read_wants_write, _write_wants_read, _backed_up
    cdef int _watched

    cpdef bint full(self) except -1
    cpdef int touch(self) except -1
    cpdef int write(self, bytes data) except -1
    cdef int _ready(self, int events) except -1
    @cython.locals(count=Py_ssize_t)
    cdef int _receive(self) except -1
    @cython.locals(events=int)
    cpdef int flush(self) except -1
    cdef int _send(self) except -1
    cdef int _watch(self, int events) except -1


@cython.final
cdef class Loop:
    cdef Poller _poller
    cdef public Batch batch
    cdef list _channels, _actors, _touched
    cdef bint _awake
    cdef object _hub_loop, _watcher
    cdef public bint yield_soon

    cpdef int schedule(self, Actor actor) except -1
    cdef int _wake(self) except -1
    @cython.locals(count=int, index=int, channel=Channel, _round=int)
    cpdef int _poll(self) except -1
    @cython.locals(actor=Actor, channel=Channel, index=Py_ssize_t)
    cpdef int _turn(self) except -1
