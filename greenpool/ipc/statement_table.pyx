"""One worker's rows of the statement statistics. Each is for one shape, database, user and application."""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memset

from greenpool.ipc import statistics as layout

cdef extern from *:
    int leading_zeros "__builtin_clzll"(unsigned long long)

assert (sizeof(Row), BUCKETS, UNIT_BITS) == (8 * layout.ROW_WORDS, layout.BUCKETS, layout.UNIT_BITS)
assert (sizeof(Histogram), FIRST_BOUND) == (8 * layout.HISTOGRAM_WORDS, layout.DURATION_BOUNDS[0])


@cython.final
@cython.no_gc
cdef class StatementOwner:
    """A database, a user and an application. Their sessions share one."""

    def __init__(self, statistics, tuple names, AtomicArray histograms not None):
        self.names = names
        self.number = statistics.number_for(*names)
        self.viewer = statistics.number_for(names[0], names[1])
        self._memory = histograms  # the database's
        self._histograms = <Histogram*>histograms._word(0)

    cpdef int add_transaction(self, int64_t nanoseconds) noexcept:
        observe(self._histograms, nanoseconds)
        return 0

    cpdef int add_wait(self, int64_t nanoseconds) noexcept:
        observe(self._histograms + 1, nanoseconds)
        return 0


@cython.final
@cython.no_gc
cdef class Call:
    """One execution of a statement. One that `continues` is a further step of another, such as a second fetch."""

    def __init__(self, StatementShape shape not None):
        self.shape = shape


cdef inline Py_ssize_t _bucket(int64_t nanoseconds) noexcept:
    """The inverse of bucket_bounds in ipc/statistics.py."""
    cdef unsigned long long units = (<unsigned long long>nanoseconds) >> UNIT_BITS
    cdef int shift = 61 - leading_zeros(units | 4)
    return min(4 * shift + <Py_ssize_t>(units >> shift), BUCKETS - 1)


@cython.final
cdef class StatementTable:
    """When it is full, the quarter of its rows with the least total time are added to the first, and are free again.

    `_hints` has, for some bits of a key, the row that last had them. That spares most calls a look into `_by_key`.
    """

    def __init__(self, statistics, int worker):
        cdef Py_ssize_t number
        self.part = layout.WorkerPart(statistics, worker)
        self.limit = 1
        self._header, self._memory = statistics.header, self.part.rows
        self._rows = <Row*>self._memory._word(0)
        self._last_reset = self._header._word(layout.RESET_AT)
        self._reset_at = self._last_reset[0]
        self._used = statistics.rows_used(worker)
        if not self._used:
            self._reset_at = 0  # so that the first call begins with an empty table
        self._by_key, self._free = {}, []
        for number in range(1, self._used):
            if self._rows[number].key:
                self._by_key[self._rows[number].key] = number
            else:
                self._free.append(number)

    def add(self, StatementOwner owner not None, Call call not None):
        self.count(owner, call)

    cdef int count(self, StatementOwner owner, Call call) except -1:
        cdef int64_t time = call.time, key = (call.shape.number ^ owner.number) | 1
        cdef Row* row = self._rows + self._hints[(key >> 1) & (HINTS - 1)]
        if self._last_reset[0] != self._reset_at or row.key != key:
            row = self._find(owner, call.shape, key)
        row.time += time
        row.waited += call.waited
        row.rows += call.rows
        row.errors += call.failed
        if call.continues:
            return 0
        row.calls += 1
        if call.source != BY_PRIMARY:
            if call.source == NOT_SENT:  # it took no time, and would make the statement look quick
                return 0
            row.standby += call.source == BY_STANDBY
            row.cached += call.source == BY_CACHE
        if time > row.most:
            row.most = time
        if time < row.least or not row.least:
            row.least = time + 1
        row.buckets[_bucket(time)] += 1
        return 0

    cdef Row* _find(self, StatementOwner owner, StatementShape shape, int64_t key) except NULL:
        if self._last_reset[0] != self._reset_at:
            self._start_over()
        cdef Py_ssize_t number = self._by_key.get(key, 0)
        if not number:
            number = self._free_row()
            memset(self._rows + number, 0, sizeof(Row))
            self.part.describe(number, key, layout.Description(shape.number, *owner.names, shape.text))
            self._rows[number].viewer = owner.viewer
            self._rows[number].key = key
            self._by_key[key] = number
        self._hints[(key >> 1) & (HINTS - 1)] = number
        return self._rows + number

    cdef int _start_over(self) except -1:
        self._reset_at = self._last_reset[0]
        self.part.empty(self._reset_at)
        self._by_key, self._free, self._used = {}, [], 1
        memset(self._hints, 0, sizeof(self._hints))
        self.part.describe(0, layout.OTHER_KEY, layout.Description(0, "", "", "", "(other)"))
        self._rows[0].key = layout.OTHER_KEY
        self.part.set_rows_used(1)
        return 0

    cdef Py_ssize_t _free_row(self) except -1:
        cdef Py_ssize_t number
        if len(self._by_key) >= self.limit:
            by_time = sorted([(self._rows[number].time, number) for number in self._by_key.values()])
            for _, number in by_time[: len(by_time) - self.limit * 3 // 4]:
                self._fold(number)
        if self._free:
            return self._free.pop()
        self._used += 1
        self.part.set_rows_used(self._used)
        return self._used - 1

    cdef int _fold(self, Py_ssize_t number) except -1:
        cdef Row* other = self._rows
        cdef Row* row = self._rows + number
        cdef Py_ssize_t word
        del self._by_key[row.key]
        self._free.append(number)
        row.key = 0
        for word in range(layout.CALLS, layout.ROW_WORDS):
            (<int64_t*>other)[word] += (<int64_t*>row)[word]
        other.most = max(other.most, row.most)
        if 0 < row.least < other.least or not other.least:
            other.least = row.least
        return 0
