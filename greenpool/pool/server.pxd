cimport cython
from libc.stdint cimport int64_t

from greenpool.transport.channel cimport Channel

cdef Py_ssize_t _MAX_UNCHECKED


@cython.final
cdef class Server(Channel):
    cdef public object pool, client, share, session_settings, unnamed, login, fatal_error
    cdef public dict prepared, reported
    cdef public set placeholders, custom_settings, unchecked
    cdef public Py_ssize_t slot
    cdef public int cancels
    cdef public int64_t private_to, dirtied_by, sequences, last_client, connected, expires, used, uses
    cdef public int64_t used_by, last_user, generation, ran_by
    cdef public bint guarded, reported_changed, close_needed, quiet, pinned, ran_unknown

    cpdef int note_unchecked(self, int64_t session, object versions) except -1
