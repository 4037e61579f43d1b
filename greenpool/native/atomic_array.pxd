cimport cython
from libc.stdint cimport int64_t

from greenpool.native.clock cimport boot_time

cdef extern from *:
    int ORDERED "__ATOMIC_SEQ_CST"
    int RELAXED "__ATOMIC_RELAXED"
    int64_t load "__atomic_load_n"(int64_t*, int)
    void store "__atomic_store_n"(int64_t*, int64_t, int)
    int64_t add_fetch "__atomic_add_fetch"(int64_t*, int64_t, int)
    int64_t or_fetch "__atomic_or_fetch"(int64_t*, int64_t, int)
    int64_t and_fetch "__atomic_and_fetch"(int64_t*, int64_t, int)
    bint compare_and_swap "__sync_bool_compare_and_swap"(int64_t*, int64_t, int64_t)


cdef class _ForPython:
    pass


@cython.final
cdef class AtomicArray(_ForPython):
    cdef int64_t[::1] _view
    cdef int64_t* _at
    cdef readonly Py_ssize_t count

    cpdef int64_t add(self, Py_ssize_t index, int64_t amount) except? -1
    cpdef bint swap(self, Py_ssize_t index, int64_t expected, int64_t value) except -1
    cpdef int raise_to(self, Py_ssize_t index, int64_t value) except -1
    cpdef int set_bit(self, Py_ssize_t index, int bit, bint on) except -1
    cpdef int64_t total(self, Py_ssize_t first, Py_ssize_t step, Py_ssize_t count) except? -1

    cdef inline int64_t* _word(self, Py_ssize_t index) except NULL:
        if index < 0 or index >= self.count:
            raise IndexError(index)
        return self._at + index

    cdef inline int64_t get(self, Py_ssize_t index) except? -1:
        return load(self._word(index), ORDERED)

    cdef inline int put(self, Py_ssize_t index, int64_t value) except -1:
        store(self._word(index), value, ORDERED)
        return 0

    cdef inline int tally(self, Py_ssize_t index, int64_t amount) except -1:
        """Add to a word that no other process writes, without the cost of a fence."""
        cdef int64_t* word = self._word(index)
        store(word, load(word, RELAXED) + amount, RELAXED)
        return 0

    cdef inline int64_t now(self) noexcept:
        """The time in which shared words are stamped."""
        return boot_time()
