cimport cython
from libc.stdint cimport int64_t

from greenpool.cache.ring cimport Ring
from greenpool.ipc.marks cimport Marker, Marks
from greenpool.native.words cimport Words


@cython.final
cdef class Results:
    cdef readonly Marks marks
    cdef readonly Marker marker
    cdef readonly Words counters
    cdef readonly Ring ring
    cdef readonly object memcached
    cdef readonly int64_t largest, lifetime
    cdef object _shared, _settings
