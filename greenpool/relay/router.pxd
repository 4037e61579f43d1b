cimport cython
from libc.stdint cimport int64_t

from greenpool.native.buffer cimport Buffer
from greenpool.pool.queue cimport PoolQueue
from greenpool.pool.server cimport Server
from greenpool.relay.pending_reply cimport Statement
from greenpool.relay.replies cimport ReplyRelay
from greenpool.routing.decision cimport Decision

cdef int _PRIMARY, _READ, _READ_ALONE, _SET, _SET_LOCAL, _BEGIN, _END, _ANYWHERE
cdef int _ENDS_FIRST, _MAX_MOVES, _LOOK_AHEAD, _NAME_BYTES
cdef Decision _UNKNOWN_NAME


@cython.final
cdef class Outlook:
    cdef bint standby, plain, in_transaction, ends, sealed
    cdef int statements, open_portals
    cdef int64_t written
    cdef Py_ssize_t size
    cdef bytes parsed
    cdef Decision parsed_decision


cdef Outlook _outlook


cdef class Router(ReplyRelay):
    @cython.locals(found=Decision)
    cpdef Decision decide(self, bytes text)
    @cython.locals(found=Decision, key=bytes)
    cpdef Decision known(self, bytes text)
    @cython.locals(found=Decision)
    cpdef Decision decide_statement(self, Statement statement)
    cdef inline int _attach_decision(self, Statement statement, Decision found) except -1
    cpdef bytes name_at(self, Py_ssize_t start, Py_ssize_t stop)
    cdef inline Statement _statement(self, bytes name)
    @cython.locals(now=int64_t, generation=int64_t)
    cdef bint _at_boundary(self) except -1
    @cython.locals(server=Server, pool=PoolQueue, stays=bint)
    cdef inline bint _route(self, Decision first) except -1
    @cython.locals(server=Server)
    cdef inline bint _route_in_transaction(self, Decision first) except -1
    cdef inline int _keep_for_retry(self) except -1
    @cython.locals(need=int64_t)
    cdef inline bint _fresh(self, int node) except -1
    @cython.locals(inbox=Buffer, at=Py_ssize_t, end=Py_ssize_t, kind=int, _step=int)
    cdef inline bint _look_ahead(self, Decision first) except -1
    @cython.locals(inbox=Buffer, start=Py_ssize_t, stop=Py_ssize_t, statement=Statement, found=Decision, text=bytes,
                   name=bytes)
    cdef inline bint _consider(self, int kind, Py_ssize_t at, Py_ssize_t end, Decision known) except -1
    @cython.locals(place=int, allowed=bint)
    cdef inline int _weigh(self, Decision found, bytes text, bint runs) except -1
