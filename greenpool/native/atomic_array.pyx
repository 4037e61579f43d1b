"""Atomic 64-bit words in memory that several processes map."""

cimport cython
from libc.stdint cimport int64_t, uint64_t


cdef class _ForPython:
    """Compiled callers get these inline, from the .pxd."""

    def get(self, index):
        return (<AtomicArray?>self).get(index)

    def put(self, index, value):
        return (<AtomicArray?>self).put(index, value)

    def tally(self, index, amount):
        return (<AtomicArray?>self).tally(index, amount)

    def now(self):
        return (<AtomicArray?>self).now()


@cython.final
cdef class AtomicArray(_ForPython):
    def __init__(self, memory):
        self._view = memoryview(memory).cast("q")
        self._at = &self._view[0]
        self.count = self._view.shape[0]

    cpdef int64_t add(self, Py_ssize_t index, int64_t amount) except? -1:
        return add_fetch(self._word(index), amount, ORDERED)

    cpdef bint swap(self, Py_ssize_t index, int64_t expected, int64_t value) except -1:
        return compare_and_swap(self._word(index), expected, value)

    cpdef int raise_to(self, Py_ssize_t index, int64_t value) except -1:
        cdef int64_t* word = self._word(index)
        cdef int64_t seen = load(word, ORDERED)
        while seen < value and not compare_and_swap(word, seen, value):
            seen = load(word, ORDERED)
        return 0

    cpdef int set_bit(self, Py_ssize_t index, int bit, bint on) except -1:
        cdef int64_t mask = <int64_t>((<uint64_t>1) << bit)
        if on:
            or_fetch(self._word(index), mask, ORDERED)
        else:
            and_fetch(self._word(index), ~mask, ORDERED)
        return 0

    cpdef int64_t total(self, Py_ssize_t first, Py_ssize_t step, Py_ssize_t count) except? -1:
        cdef int64_t total = 0
        cdef Py_ssize_t index
        for index in range(count):
            total += load(self._word(first + index * step), ORDERED)
        return total
