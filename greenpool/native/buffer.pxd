cimport cython


cdef class _ForPython:
    pass


@cython.final
@cython.no_gc
cdef class Buffer(_ForPython):
    cdef char* _data
    cdef Py_ssize_t _start, _capacity
    cdef readonly Py_ssize_t size

    cdef char* _room(self, Py_ssize_t count) except NULL
    cdef int _put(self, const char* data, Py_ssize_t count) except -1
    cpdef Py_ssize_t find_nul(self, Py_ssize_t start, Py_ssize_t stop) except -2
    cpdef bytes peek(self, Py_ssize_t start, Py_ssize_t stop)
    cpdef int append(self, bytes data) except -1
    cpdef int append_header(self, int kind, Py_ssize_t body) except -1
    cpdef int prepend(self, bytes data) except -1
    cpdef int drop(self, Py_ssize_t count) except -1
    cpdef int copy_to(self, Buffer other, Py_ssize_t count) except -1
    cpdef int move_to(self, Buffer other, Py_ssize_t count) except -1
    cpdef Py_ssize_t receive(self, int fd) except -3
    cpdef bint send(self, int fd) except -1

    cdef inline const char* _at(self, Py_ssize_t start, Py_ssize_t stop) except NULL:
        if start < 0 or stop < start or stop > self.size:
            raise IndexError((start, stop, self.size))
        if not self.size:
            return ""
        return self._data + self._start + start

    cdef inline int byte(self, Py_ssize_t index) except -1:
        return <unsigned char>self._at(index, index + 1)[0]

    cdef inline Py_ssize_t int32(self, Py_ssize_t index) except? -1:
        cdef const unsigned char* at = <const unsigned char*>self._at(index, index + 4)
        return <int>((<unsigned int>at[0]) << 24 | at[1] << 16 | at[2] << 8 | at[3])
