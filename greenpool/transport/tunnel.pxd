from greenpool.transport.channel cimport Actor, Channel


cdef class Tunnel(Actor):
    cdef Channel _one, _other
    cdef object _allowed, _finished

    cpdef int run(self) except -1
    cdef inline bint _carry(self, Channel source, Channel sink) except -1
