"""SipHash-1-3 with 128 bits of output: keyed, so that no client can look for two texts that collide."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

cdef extern from "<endian.h>":
    uint64_t le64toh(uint64_t)
    uint64_t htole64(uint64_t)

cdef struct State:
    uint64_t v0, v1, v2, v3


cdef inline uint64_t rotate(uint64_t word, int bits) noexcept:
    return (word << bits) | (word >> (64 - bits))


cdef inline void mix(State* s) noexcept:
    s.v0 += s.v1
    s.v1 = rotate(s.v1, 13) ^ s.v0
    s.v0 = rotate(s.v0, 32)
    s.v2 += s.v3
    s.v3 = rotate(s.v3, 16) ^ s.v2
    s.v0 += s.v3
    s.v3 = rotate(s.v3, 21) ^ s.v0
    s.v2 += s.v1
    s.v1 = rotate(s.v1, 17) ^ s.v2
    s.v2 = rotate(s.v2, 32)


cdef inline void absorb(State* s, uint64_t word) noexcept:
    s.v3 ^= word
    mix(s)
    s.v0 ^= word


cdef inline uint64_t squeeze(State* s) noexcept:
    mix(s)
    mix(s)
    mix(s)
    return htole64(s.v0 ^ s.v1 ^ s.v2 ^ s.v3)


cdef inline uint64_t load(const unsigned char* data) noexcept:
    cdef uint64_t word
    memcpy(&word, data, 8)
    return le64toh(word)


cdef class SipHash:
    def __init__(self, bytes key not None):
        if len(key) != 16:
            raise ValueError("a SipHash key has 16 bytes")
        cdef const unsigned char* data = key
        self.k0 = load(data)
        self.k1 = load(data + 8)

    def __call__(self, bytes data not None):
        return self.digest(data, len(data))

    cdef bytes digest(self, const unsigned char* data, Py_ssize_t size):
        cdef State s
        cdef uint64_t result[2]
        cdef uint64_t last = (<uint64_t>size) << 56
        cdef Py_ssize_t at = 0
        s.v0 = self.k0 ^ 0x736f6d6570736575ULL
        s.v1 = self.k1 ^ 0x646f72616e646f6dULL ^ 0xeeULL
        s.v2 = self.k0 ^ 0x6c7967656e657261ULL
        s.v3 = self.k1 ^ 0x7465646279746573ULL
        while at + 8 <= size:
            absorb(&s, load(data + at))
            at += 8
        while at < size:
            last |= (<uint64_t>data[at]) << (8 * (at & 7))
            at += 1
        absorb(&s, last)
        s.v2 ^= 0xeeULL
        result[0] = squeeze(&s)
        s.v1 ^= 0xddULL
        result[1] = squeeze(&s)
        return PyBytes_FromStringAndSize(<char*>result, 16)
