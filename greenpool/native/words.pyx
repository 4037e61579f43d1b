"""Atomic 64-bit words in memory that several processes map."""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from posix.time cimport clock_gettime, timespec

cdef extern from "<time.h>":
    int CLOCK_BOOTTIME

cdef extern from *:
    int ORDERED "__ATOMIC_SEQ_CST"
    int RELAXED "__ATOMIC_RELAXED"
    int64_t load "__atomic_load_n"(int64_t*, int)
    void store "__atomic_store_n"(int64_t*, int64_t, int)
    int64_t add_fetch "__atomic_add_fetch"(int64_t*, int64_t, int)
    int64_t or_fetch "__atomic_or_fetch"(int64_t*, int64_t, int)
    int64_t and_fetch "__atomic_and_fetch"(int64_t*, int64_t, int)
    bint compare_and_swap "__sync_bool_compare_and_swap"(int64_t*, int64_t, int64_t)


@cython.final
cdef class Words:
    def __init__(self, memory):
        self._view = memoryview(memory).cast("q")
        self._at = &self._view[0]
        self.count = self._view.shape[0]

    cdef int64_t* _word(self, Py_ssize_t index) except NULL:
        if index < 0 or index >= self.count:
            raise IndexError(index)
        return self._at + index

    cpdef int64_t get(self, Py_ssize_t index) except? -1:
        return load(self._word(index), ORDERED)

    cpdef int put(self, Py_ssize_t index, int64_t value) except -1:
        store(self._word(index), value, ORDERED)
        return 0

    cpdef int tally(self, Py_ssize_t index, int64_t amount) except -1:
        """Add to a word that no other process writes, without the cost of a fence."""
        cdef int64_t* word = self._word(index)
        store(word, load(word, RELAXED) + amount, RELAXED)
        return 0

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

    cpdef int64_t now(self) noexcept:
        """The time in which shared words are stamped: CLOCK_BOOTTIME, in nanoseconds."""
        cdef timespec time
        clock_gettime(CLOCK_BOOTTIME, &time)
        return time.tv_sec * <int64_t>1000000000 + time.tv_nsec
