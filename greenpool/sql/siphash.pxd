from libc.stdint cimport uint64_t


cdef class SipHash:
    cdef uint64_t k0, k1

    cdef bytes digest(self, const unsigned char* data, Py_ssize_t size)
