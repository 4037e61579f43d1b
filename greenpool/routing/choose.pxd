cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.write_times cimport WriteTimes
from greenpool.routing.batch cimport BatchSummary
from greenpool.routing.routes cimport Routes
from greenpool.routing.transaction cimport Transaction

cdef int _MAX_MOVES, _OWN, _STRICT, _EVERYTHING, _STATEMENT, _TRANSACTION

@cython.locals(idle=bint)
cpdef int choose(BatchSummary batch, Routes routes, Transaction transaction, WriteTimes write_times) except -1
@cython.locals(written=int64_t, needed=int64_t)
cdef bint _has_replayed(BatchSummary batch, Routes routes, Transaction transaction, WriteTimes write_times) except -1
