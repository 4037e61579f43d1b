cimport cython
from libc.stdint cimport int64_t

from greenpool.transport.channel cimport Channel


@cython.final
cdef class Server(Channel):
    cdef public object pool, client, profile, unnamed, login, farewell
    cdef public dict prepared, reported
    cdef public set placeholders
    cdef public Py_ssize_t slot
    cdef public int cancels
    cdef public int64_t private_to, dirtied_by, sequences, last_client, connected, expires, used, uses
    cdef public bint guarded, reported_changed, close_needed, quiet, pinned
