"""A queue of bytes that owns memory only while it holds some, and the system calls that fill and empty it."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from libc.errno cimport EAGAIN, EINTR, errno
from libc.stdlib cimport free, malloc
from libc.string cimport memchr, memcpy, memmove

cdef extern from "<sys/socket.h>":
    ssize_t c_recv "recv"(int, void*, size_t, int)
    ssize_t c_send "send"(int, const void*, size_t, int)
    int MSG_DONTWAIT, MSG_NOSIGNAL

cdef enum:
    SCRATCH_BYTES = 96 * 1024  # under malloc's threshold for mapping, so that streaming reuses the heap
    SMALL = 256
    SPARES = 128

# Reads land here first, so that a short message takes a short allocation.
cdef char scratch[SCRATCH_BYTES]

# Most messages are short, and a turn of the loop holds more of them at once than malloc keeps at hand.
cdef char* spares[SPARES]
cdef int spare_count = 0


cdef inline char* allocate(Py_ssize_t size) noexcept:
    global spare_count
    if size != SMALL or not spare_count:
        return <char*>malloc(size)
    spare_count -= 1
    return spares[spare_count]


cdef inline void give_back(char* data, Py_ssize_t size) noexcept:
    global spare_count
    if size == SMALL and spare_count < SPARES:
        spares[spare_count] = data
        spare_count += 1
    elif data != NULL:
        free(data)


cdef class _ForPython:
    """Compiled callers get these inline, from the .pxd."""

    def byte(self, index):
        return (<Buffer?>self).byte(index)

    def int32(self, index):
        return (<Buffer?>self).int32(index)


@cython.final
@cython.no_gc
cdef class Buffer(_ForPython):
    def __dealloc__(self):
        free(self._data)

    cdef char* _room(self, Py_ssize_t count) except NULL:
        cdef Py_ssize_t needed = self.size + count
        cdef char* larger
        if self._data != NULL and self._start + needed <= self._capacity:
            return self._data + self._start + self.size
        if self._data != NULL and needed <= self._capacity and self.size <= self._start:
            memmove(self._data, self._data + self._start, self.size)
        else:
            needed = max(SMALL, needed + self.size)  # grows by what it holds, so copying stays linear
            larger = allocate(needed)
            if larger == NULL:
                raise MemoryError()
            if self.size:
                memcpy(larger, self._data + self._start, self.size)
            give_back(self._data, self._capacity)
            self._data, self._capacity = larger, needed
        self._start = 0
        return self._data + self.size

    cdef int _put(self, const char* data, Py_ssize_t count) except -1:
        if count > 0:
            memcpy(self._room(count), data, count)
            self.size += count
        return 0

    cpdef Py_ssize_t find_nul(self, Py_ssize_t start, Py_ssize_t stop) except -2:
        """The index of the first NUL from start up to stop, or -1."""
        if start >= stop:
            return -1
        cdef const char* at = self._at(start, stop)
        cdef const char* found = <const char*>memchr(at, 0, stop - start)
        return -1 if found == NULL else start + (found - at)

    cpdef bytes peek(self, Py_ssize_t start, Py_ssize_t stop):
        return PyBytes_FromStringAndSize(self._at(start, stop), stop - start)

    cpdef int append(self, bytes data) except -1:
        if data is None:
            raise TypeError("expected bytes")
        return self._put(PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))

    cpdef int append_header(self, int kind, Py_ssize_t body) except -1:
        cdef char header[5]
        cdef int index
        header[0] = <char>kind
        for index in range(4):
            header[1 + index] = <char>((body + 4) >> (24 - 8 * index))
        return self._put(header, 5)

    cpdef int prepend(self, bytes data) except -1:
        rest = self.peek(0, self.size)
        self.drop(self.size)
        return self.append(data + rest)

    cpdef int drop(self, Py_ssize_t count) except -1:
        self._at(0, count)
        self._start += count
        self.size -= count
        if self.size == 0:
            give_back(self._data, self._capacity)
            self._data, self._start, self._capacity = NULL, 0, 0
        return 0

    cpdef int copy_to(self, Buffer other, Py_ssize_t count) except -1:
        return other._put(self._at(0, count), count)

    cpdef int move_to(self, Buffer other, Py_ssize_t count) except -1:
        if count == self.size and other._data == NULL:
            other._data, other._start, other._capacity, other.size = self._data, self._start, self._capacity, count
            self._data, self._start, self._capacity, self.size = NULL, 0, 0, 0
            return 0
        other._put(self._at(0, count), count)
        return self.drop(count)

    cpdef Py_ssize_t receive(self, int fd) except -3:
        """Read once. Returns the count; 0 at the end of the stream or on an error; -1 if nothing is there yet."""
        cdef ssize_t count = c_recv(fd, scratch, SCRATCH_BYTES, MSG_DONTWAIT)
        if count < 0:
            return -1 if errno == EAGAIN or errno == EINTR else 0
        self._put(scratch, count)
        return count

    cpdef bint send(self, int fd) except -1:
        """Write what the socket will take. False if the connection is broken."""
        cdef ssize_t count = c_send(fd, self._at(0, self.size), self.size, MSG_DONTWAIT | MSG_NOSIGNAL)
        if count < 0:
            return errno == EAGAIN or errno == EINTR
        self.drop(count)
        return True
