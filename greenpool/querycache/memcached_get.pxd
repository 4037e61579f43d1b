cimport cython
from libc.stdint cimport int64_t

from greenpool.native.buffer cimport Buffer
from greenpool.transport.channel cimport Actor, Channel

cdef bytes _NO_TOKEN
cdef int64_t _MAX_LINE, _MAX_VALUE


@cython.final
cdef class Tokens:
    cdef readonly list names
    cdef readonly bytes command, count, seal
    cdef readonly int64_t read


@cython.final
cdef class Question:
    cdef readonly bytes key, text
    cdef readonly Tokens tokens
    cdef readonly int64_t asked
    cdef readonly object answer
    cdef readonly dict found

    @cython.locals(tokens=Tokens, parts=list, seal=bytes, entry=bytes)
    cpdef bint settle(self, dict unsent) except -1


cdef class Lookups(Actor):
    cdef object _owner
    cdef readonly Channel channel
    cdef readonly object waiting
    cdef public dict unsent

    cpdef int ask(self, Question question) except -1
    cdef int _send(self, Question question) except -1
    @cython.locals(channel=Channel, inbox=Buffer, size=Py_ssize_t)
    cpdef int run(self) except -1
    @cython.locals(end=Py_ssize_t, key_end=Py_ssize_t, size=int64_t, byte=int, question=Question)
    cdef Py_ssize_t _take(self, Buffer inbox) except -2
