cimport cython

from greenpool.native.buffer cimport Buffer
from greenpool.relay cimport forwarding
from greenpool.relay.parts.pending_reply cimport PreparedStatement
from greenpool.relay.relay cimport Relay
from greenpool.routing.batch cimport BatchSummary
from greenpool.routing.decision cimport Decision

cdef int _LOOK_AHEAD
cdef Decision _UNKNOWN_NAME

@cython.locals(decision=Decision)
cpdef Decision decide(Relay relay, bytes text)
@cython.locals(decision=Decision)
cpdef Decision decide_prepared(Relay relay, PreparedStatement statement)
@cython.locals(in_transaction=bint)
cpdef int begin(Relay relay, BatchSummary batch) except -1
cpdef int add(Relay relay, BatchSummary batch, Decision decision, bytes text, bint runs) except -1
@cython.locals(inbox=Buffer, at=Py_ssize_t, end=Py_ssize_t, start=Py_ssize_t, stop=Py_ssize_t, kind=int, _step=int,
               in_transaction=bint, has_choice=bint, parsed=Decision, parsed_name=bytes, name=bytes)
cpdef bint summarise(Relay relay, BatchSummary batch, Decision first) except -1
@cython.locals(text=bytes, stop=Py_ssize_t)
cdef Decision _add_text(Relay relay, BatchSummary batch, Py_ssize_t start, Py_ssize_t end, Decision decision, bint runs)
@cython.locals(statement=PreparedStatement, decision=Decision)
cdef bint _add_prepared(Relay relay, BatchSummary batch, bytes name, bint runs) except -1
