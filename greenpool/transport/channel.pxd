cimport cython

from greenpool.native.io_uring cimport Batch
from greenpool.native.buffer cimport Buffer
from greenpool.native.tls cimport TlsRecords
from greenpool.transport.pacing cimport Pacer

cdef int _IN, _OUT, _HANGUP, _PEER_CLOSED
cdef Py_ssize_t _HIGH_WATER, _LONGEST_READ


cdef class Actor:
    cdef bint _scheduled
    cdef Actor _next_actor

    cpdef int run(self) except -1


cdef class Loop(Pacer)


cdef class Channel:
    cdef readonly Loop loop
    cdef readonly int fd
    cdef readonly TlsRecords tls
    cdef readonly Buffer inbox, outbox
    cdef public Actor actor
    cdef public Py_ssize_t needed
    cdef readonly bint ended, broken
    cdef bint _touched, _backed_up, _short_messages, _batched
    cdef int _watched
    cdef Channel _next_touched

    cpdef bint full(self) except -1
    cpdef int touch(self) except -1
    cpdef int write(self, bytes data) except -1
    cdef int _ready(self, int events) except -1
    cdef inline Buffer _landing(self)
    @cython.locals(count=Py_ssize_t)
    cdef inline int _receive(self) except -1
    cdef inline int _received(self, bint goes_on) except -1
    cdef inline Buffer _to_send(self)
    @cython.locals(events=int, unsent=Buffer)
    cpdef int flush(self) except -1
    cdef inline int _watch(self, int events) except -1


cdef class ListeningChannel(Channel):
    cdef int _ready(self, int events) except -1


cdef class Loop(Pacer):
    cdef public Batch batch
    cdef list _channels
    cdef Actor _first_actor, _last_actor
    cdef Channel _first_touched, _last_touched
    cdef bint _awake

    cpdef int schedule(self, Actor actor) except -1
    cdef inline int _note(self, Channel channel) except -1
    cdef inline int _wake(self) except -1
    @cython.locals(index=int, size=Py_ssize_t, channel=Channel)
    cdef int _serve(self, int count) except -1
    @cython.locals(index=int, channel=Channel)
    cdef inline int _read_together(self, Batch batch, int count) except -1
    @cython.locals(fd=int)
    cdef inline Channel _channel_at(self, int index)
    cpdef int _turn(self) except -1
    @cython.locals(actor=Actor)
    cdef inline int _run_actors(self) except -1
    @cython.locals(channel=Channel, unsent=Buffer)
    cdef inline int _flush_touched(self) except -1
