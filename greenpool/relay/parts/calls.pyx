"""A transaction's statements, from their arrival until the statement statistics have counted them."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t

from greenpool.sql.statement_shape import NOT_PARSED

cdef enum:
    MAX_PORTALS = 1000
    KEPT_CALLS = 16


@cython.final
@cython.no_gc
cdef class Calls:
    """A session has one only during a transaction. They are used again and again, so a query allocates nothing."""

    def __init__(self):
        self.last = Call(NOT_PARSED)
        self._earlier = []

    cpdef int bind_named(self, bytes portal, PendingReply reply) except -1:
        if self._portals is None or len(self._portals) >= MAX_PORTALS:
            self._portals, self._holds_more = {}, True
        self._portals[portal] = reply.then
        return 0

    cpdef PendingReply execute_named(self, bytes portal):
        cdef PendingReply reply = None if self._portals is None else self._portals.get(portal)
        if reply is not None and not reply.continues:
            self._portals[portal] = reply.then
        return reply

    cpdef int close_named(self, bytes portal) except -1:
        if self._portals is not None:
            self._portals.pop(portal, None)
        return 0

    cpdef Call at(self, Py_ssize_t index):
        return self.last if index == self.count - 1 else self._earlier[index]

    cpdef int share_time(self, int64_t now) except -1:
        """A server sends the replies to a pipeline together, so its calls get equal shares, and a BEGIN gets none."""
        cdef int64_t time = now - self.since if self.since else 0, waited = self._waited
        cdef Py_ssize_t index, sharers = 0
        cdef Call call
        for index in range(self.count):
            sharers += not self.at(index).shape.only_begins
        for index in range(self.count):
            call = self.at(index)
            if sharers and call.shape.only_begins:
                call.time = call.waited = 0
            else:
                call.time, call.waited, waited = time // (sharers or self.count), waited, 0
        return 0

    def rewind(self):
        """The batch is to be sent again, and only that try will count."""
        self.count = self._rows = self._data_rows = 0
        self._failed = False

    cdef int _set_aside(self) except -1:
        """Make room in `last` for another call."""
        if self.count > len(self._earlier):
            self._earlier.append(Call(NOT_PARSED))
            self._holds_more |= self.count > KEPT_CALLS
        self._earlier[self.count - 1], self.last = self.last, self._earlier[self.count - 1]
        return 0

    cdef int _let_go(self) except -1:
        self._portals, self._holds_more = None, False
        del self._earlier[KEPT_CALLS:]
        return 0


@cython.final
cdef class CallRecorder:
    """What a worker's sessions count their calls with."""

    def __init__(self, StatementTable table not None):
        self.table = table
        self._slow_from = INT64_MAX
        self._all = []

    def configure(self, bint counts, Py_ssize_t limit, int64_t slow_milliseconds):
        self._counts, self.table.limit = counts, limit
        self._slow_from = INT64_MAX if slow_milliseconds < 0 else slow_milliseconds * 1_000_000
        self.wanted = counts or slow_milliseconds >= 0

    cdef int _make_spare(self) except -1:
        calls = Calls()
        self._all.append(calls)
        self._spare = <void*>calls
        return 0
