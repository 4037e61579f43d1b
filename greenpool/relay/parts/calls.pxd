# What every query does is inline here, since the calls between modules would cost more than the work.

cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.statement_table cimport Call, StatementOwner, StatementTable
from greenpool.native.buffer cimport Buffer
from greenpool.relay.parts.pending_reply cimport PendingReply
from greenpool.sql.statement_shape cimport StatementShape


@cython.final
@cython.no_gc
cdef class Calls:
    cdef readonly int64_t arrived  # when the request in hand did
    cdef readonly int64_t since  # when it was sent, or when the calls before it were counted
    cdef int64_t _waited  # between the two
    cdef readonly Py_ssize_t count  # of the calls that have ended and are not counted yet
    cdef readonly Call last  # of those
    cdef list _earlier
    cdef int64_t _rows, _data_rows  # of the call that is being answered; and its DataRows since a CommandComplete
    cdef bint _failed
    cdef PendingReply _portal  # the reply that an Execute of the unnamed portal will be owed
    cdef dict _portals  # likewise, for the named ones
    cdef bint _holds_more  # than a simple query leaves behind
    cdef void* _next  # among the spare ones

    cpdef int bind_named(self, bytes portal, PendingReply reply) except -1
    cpdef PendingReply execute_named(self, bytes portal)
    cpdef int close_named(self, bytes portal) except -1
    cpdef Call at(self, Py_ssize_t index)
    cpdef int share_time(self, int64_t now) except -1
    cdef int _set_aside(self) except -1
    cdef int _let_go(self) except -1

    # Requests

    cdef inline void arrive(self, int64_t now) noexcept:
        if not self.arrived:
            self.arrived = now

    cdef inline void forget_arrival(self) noexcept:
        self.arrived = 0

    cdef inline void send(self, int64_t now) noexcept:
        if not self.since:
            self.since = now
            self._waited = now - self.arrived if self.arrived else 0

    cdef inline void bind(self, PendingReply reply) noexcept:
        """Of the unnamed portal. `reply` is what the Bind is owed."""
        self._portal = reply.then

    cdef inline PendingReply execute(self):
        """The reply that is owed, if the unnamed portal is known."""
        cdef PendingReply reply = self._portal
        if reply is not None and not reply.continues:
            self._portal = reply.then
        return reply

    # Replies

    cdef inline void add_data_rows(self, int64_t count) noexcept:
        self._data_rows += count

    cdef inline void suspend(self) noexcept:
        """A portal has given as many rows as were asked for."""
        self._rows += self._data_rows

    cdef inline void complete(self, Buffer buffer, Py_ssize_t end) noexcept:
        """Take the rows from the CommandComplete that ends there. The kind of that message is no digit."""
        cdef const unsigned char* at = <const unsigned char*>buffer._data + buffer._start + end - 2
        cdef unsigned long long scale = 1
        while c'0' <= at[0] <= c'9':
            self._rows += <int64_t>((at[0] - c'0') * scale)
            scale *= 10
            at -= 1
        self._data_rows = 0

    cdef inline void fail(self) noexcept:
        self._failed = True

    cdef inline int end(self, StatementShape shape, int source, bint continues) except -1:
        if self.count:
            self._set_aside()
        if self.last.shape is not shape:
            self.last.shape = shape
        self.last.source, self.last.continues = source, continues
        self.last.rows, self.last.failed = self._rows, self._failed
        self._rows = self._data_rows = 0
        self._failed = False
        self.count += 1
        return 0

    cdef inline int answered(self, PendingReply reply, bint by_standby) except -1:
        """The server has ended its reply to a Query or an Execute. BY_STANDBY is 1, and BY_PRIMARY is 0."""
        if reply.shape is None:
            self._rows = self._data_rows = 0
            return 0
        return self.end(reply.shape, by_standby, reply.continues)

    cdef inline void time_last(self, int64_t now) noexcept:
        """It is the only one."""
        self.last.time, self.last.waited = now - self.since if self.since else 0, self._waited

    cdef inline void start_over(self, int64_t since) noexcept:
        """The calls are counted. With a `since`, more are under way."""
        self.count = self.arrived = self._waited = 0
        self.since = since


@cython.final
cdef class CallRecorder:
    cdef readonly StatementTable table
    cdef readonly bint wanted
    cdef bint _counts
    cdef int64_t _slow_from
    cdef list _all  # keeps the spare ones alive
    cdef void* _spare

    cdef int _make_spare(self) except -1

    cdef inline Calls take(self):
        if self._spare == NULL:
            self._make_spare()
        cdef void* calls = self._spare
        self._spare = (<Calls>calls)._next
        return <Calls>calls

    cdef inline int give_back(self, Calls calls) except -1:
        """Its next session may be another user's, so nothing of this one's portals stays."""
        if calls._portal is not None:
            calls._portal = None
        if calls._holds_more:
            calls._let_go()
        calls._next = self._spare
        self._spare = <void*>calls
        return 0

    cdef inline bint record(self, StatementOwner owner, Call call) except -1:
        """Returns whether the call is to be logged as slow."""
        if self._counts:
            self.table.count(owner, call)
        return call.time + call.waited >= self._slow_from
