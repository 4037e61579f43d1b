cimport cython
from libc.stdint cimport int64_t

from greenpool.querycache.cache cimport QueryCache
from greenpool.ipc.write_times cimport WriteTimes
from greenpool.ipc.inflight_writes cimport WorkerWrites
from greenpool.pool.server cimport Server
from greenpool.relay.router cimport Router
from greenpool.routing.decision cimport Decision


cdef class Writing(Router):
    cdef public QueryCache results
    cdef set marks
    cdef int64_t written_under
    cdef Py_ssize_t writer_slot, told_of
    cdef int writer_pid
    cdef bint everywhere, telling

    @cython.locals(marker=WorkerWrites, database=int, anywhere=bint)
    cdef inline int _writing(self, Decision found) except -1
    @cython.locals(clock=WriteTimes)
    cpdef int stamp(self) except -1
    cdef int _relay_replies(self) except -1
    cdef inline bint _memcached_has_heard(self, Server server) except -1
    cdef inline int _unmark(self) except -1
    cdef inline int _ended_unannounced(self) except -1
    cpdef int abandon_writes(self) except -1
