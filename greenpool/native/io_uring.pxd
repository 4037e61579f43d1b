cimport cython

from greenpool.native.buffer cimport Buffer


@cython.final
cdef class Batch:
    cdef int _fd
    cdef void* _rings
    cdef void* _entries
    cdef size_t _rings_size
    cdef unsigned int* _submitted
    cdef unsigned int* _completed
    cdef unsigned int* _seen
    cdef void* _completions
    cdef unsigned int _completion_mask, _count
    cdef list _buffers

    cdef void* _entry(self, int opcode, int fd, const char* data, Py_ssize_t size, Buffer buffer) except NULL
    cdef int _run(self, bint reading) except -1
    cpdef int add_read(self, int fd, Buffer buffer) except -1
    cpdef int read(self) except -1
    cpdef int add(self, int fd, Buffer buffer) except -1
    cpdef int send(self) except -1
