cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.inflight_writes cimport WorkerWrites
from greenpool.ipc.write_times cimport WriteTimes
from greenpool.pool.server cimport Server
from greenpool.querycache.cache cimport QueryCache
from greenpool.routing.decision cimport Decision
from greenpool.routing.transaction cimport Transaction


@cython.final
cdef class CacheWrites:
    cdef QueryCache _cache
    cdef WriteTimes _write_times
    cdef Transaction _transaction
    cdef object _resume
    cdef readonly set marks
    cdef int64_t _generation
    cdef Py_ssize_t _backend_slot, _told_of
    cdef int _database, _worker, _backend_pid
    cdef bint _everywhere, _telling

    @cython.locals(transaction=Transaction, writes=WorkerWrites, may_commit=bint)
    cpdef int sending(self, Decision decision, Server server, int64_t generation) except -1
    cdef inline int _databases(self) except -1
    @cython.locals(anywhere=bint)
    cdef inline set _tables(self)
    cpdef int stamp(self) except -1
    cpdef bint memcached_has_heard(self, Py_ssize_t reply_bytes) except -1
    cpdef int ready(self, int status, bint is_last) except -1
    cdef inline int _unmark(self) except -1
    cpdef int abandon(self) except -1
    cpdef int end_transaction(self) except -1
