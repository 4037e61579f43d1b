"""The encrypted side of a connection, between its socket and its plain buffers. Python's ssl module does the TLS."""

import ssl

cimport cython

from greenpool.native.buffer cimport Buffer

cdef extern from "Python.h":
    object PyMemoryView_FromMemory(char*, Py_ssize_t, int)
    int PyBUF_READ, PyBUF_WRITE

cdef enum:
    RECORD = 16 * 1024  # OpenSSL's memory never shrinks, so it is handed no more than this at a time
    AT_ONCE = 4 * RECORD  # encrypted for one write to the socket
    MOST_UNSENT = 2 * AT_ONCE  # only alerts that the peer provokes, and does not read, can pass this

cdef char plain[RECORD]
cdef object plain_view = PyMemoryView_FromMemory(plain, RECORD, PyBUF_WRITE)
cdef object plain_size = RECORD


cdef inline object view(Buffer buffer, Py_ssize_t start, Py_ssize_t count):
    return PyMemoryView_FromMemory(<char*>buffer._at(start, start + count), count, PyBUF_READ)


@cython.final
@cython.no_gc
cdef class TlsRecords:
    """The socket is read into `received`, and written from `unsent`."""

    def __init__(self, session, incoming, outgoing):
        self.received, self.unsent = Buffer(), Buffer()
        self._decrypt, self._encrypt = session._sslobj.read, session._sslobj.write  # without the wrappers in Python
        self._feed, self._drain = incoming.write, outgoing.read
        self._incoming, self._outgoing = incoming, outgoing
        self.received.append(incoming.read())

    cpdef bint decrypt(self, Buffer inbox) except -1:
        """Every whole record that was received. False if the peer has ended the connection, or broken its rules."""
        cdef Py_ssize_t count
        while self.received.size:
            count = min(self.received.size, RECORD)
            try:
                self._feed(view(self.received, 0, count))
                self.received.drop(count)
                while True:
                    count = self._decrypt(plain_size, plain_view)
                    if not count:
                        return False
                    inbox._put(plain, count)
                    if not self._incoming.pending:
                        break
            except ssl.SSLWantReadError:
                pass
            except OSError:
                return False
        if self._outgoing.pending:
            self.unsent.append(self._drain())
        return self.unsent.size <= MOST_UNSENT

    cpdef bint encrypt(self, Buffer outbox) except -1:
        """The head of the outbox, unless some is still under way. False if nothing can be sent any more."""
        cdef Py_ssize_t stop = min(outbox.size, AT_ONCE)
        if self._sealed:
            return True
        try:
            while self._sealed < stop:
                self._sealed += <Py_ssize_t>self._encrypt(view(outbox, self._sealed, min(stop - self._sealed, RECORD)))
                self.unsent.append(self._drain())
        except OSError:
            return False
        return True

    cpdef int settle(self, Buffer outbox) except -1:
        """Bytes leave the outbox only once their records are sent, so that an empty one means what it does without TLS."""
        if self._sealed and not self.unsent.size:
            outbox.drop(min(self._sealed, outbox.size))
            self._sealed = 0
        return 0
