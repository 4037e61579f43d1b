cimport cython
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t


cdef struct Header:
    uint64_t checksum  # of all that follows
    char key[16]
    char text[8]  # tells the results of one text, for one user and database
    int64_t as_of
    int64_t stored
    uint32_t size  # of the result, which follows the tables
    uint16_t database
    uint16_t tables


@cython.final
cdef class Ring:
    cdef uint64_t[::1] _index_view
    cdef unsigned char[::1] _data_view
    cdef uint64_t* _head
    cdef uint64_t* _slots
    cdef char* _data
    cdef uint64_t _buckets, _ways
    cdef readonly uint64_t capacity, slots

    cpdef bytes get(self, bytes key, int64_t written, int64_t oldest)
    cpdef bint put(self, bytes key, bytes text, bytes result, int64_t as_of, int64_t now, int database, tuple tables) except -1
    cdef uint64_t* _bucket(self, bytes key, uint64_t* tag) except NULL
    cdef uint64_t _age(self, uint64_t slot) noexcept
    cdef char* _record(self, uint64_t slot, Header* header) noexcept
    cdef uint64_t _append(self, Header* header, const char* tables, const char* result) noexcept
