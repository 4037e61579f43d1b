cimport cython


@cython.final
@cython.no_gc
cdef class Buffer:
    cdef char* _data
    cdef Py_ssize_t _start, _capacity
    cdef readonly Py_ssize_t size

    cdef char* _room(self, Py_ssize_t count) except NULL
    cdef int _put(self, const char* data, Py_ssize_t count) except -1
    cdef const char* _at(self, Py_ssize_t start, Py_ssize_t stop) except NULL
    cpdef int byte(self, Py_ssize_t index) except -1
    cpdef Py_ssize_t int32(self, Py_ssize_t index) except? -1
    cpdef Py_ssize_t find_nul(self, Py_ssize_t start, Py_ssize_t stop) except -2
    cpdef bytes peek(self, Py_ssize_t start, Py_ssize_t stop)
    cpdef int append(self, bytes data) except -1
    cpdef int append_header(self, int kind, Py_ssize_t body) except -1
    cpdef int prepend(self, bytes data) except -1
    cpdef int drop(self, Py_ssize_t count) except -1
    cpdef int copy_to(self, Buffer other, Py_ssize_t count) except -1
    cpdef int move_to(self, Buffer other, Py_ssize_t count) except -1
    cpdef Py_ssize_t receive(self, int fd) except -3
    cpdef Py_ssize_t receive_tls(self, object tls) except -3
    cpdef bint send(self, int fd) except -1
    cpdef int send_tls(self, object tls) except -1
