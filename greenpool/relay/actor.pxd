cimport cython

from greenpool.native.buffer cimport Buffer
from greenpool.relay cimport replies, requests
from greenpool.relay.relay cimport Relay
from greenpool.transport.channel cimport Actor

cdef bytes _TERMINATE


cdef class RelayActor(Actor):
    cdef Relay _relay

    @cython.locals(relay=Relay, inbox=Buffer)
    cpdef int run(self) except -1
