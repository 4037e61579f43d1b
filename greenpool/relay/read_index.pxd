cimport cython
from libc.stdint cimport int64_t

from greenpool.transport.channel cimport Actor

cdef int64_t _KEPT_FOR, _STEADY_FOR, _RECENT, _PROBE_EVERY
cdef int _PROVEN, _WAIT, _DISPROVEN


@cython.final
cdef class WalSample:
    cdef readonly int64_t position, asked, learnt


@cython.final
cdef class StandbyProgress:
    cdef readonly int64_t position, asked, proven, wanted, newest_connection, shown, visible, visible_wanted


@cython.final
cdef class ReadIndex:
    cdef readonly int64_t wanted
    cdef readonly list waiters
    cdef readonly dict standbys
    cdef readonly WalSample latest
    cdef list _samples
    cdef int64_t _forgotten

    @cython.locals(standby=StandbyProgress)
    cpdef StandbyProgress progress(self, int node)
    cpdef bint needs_primary(self) noexcept
    @cython.locals(standby=StandbyProgress, behind=bint)
    cpdef bint needs_standby(self, int node) except -1
    @cython.locals(called_for=bint)
    cpdef bint want(self, int node, int64_t arrived, int64_t now) except -1
    cpdef bint probe(self, int64_t now) noexcept
    @cython.locals(standby=StandbyProgress)
    cpdef bint is_proven(self, int node, int64_t arrived, int64_t connected) except -1
    @cython.locals(standby=StandbyProgress, latest=WalSample, steady=bint)
    cpdef int64_t position_to_bet_on(self, int node, int64_t connected, int64_t now) except -1
    cpdef int ask_again(self, int64_t now) noexcept
    cpdef int note_shown(self, int node, int64_t now) except -1
    cpdef int note_visible(self, int node, int64_t time) except -1
    @cython.locals(standby=StandbyProgress)
    cpdef bint want_visible(self, int node, int64_t shown) except -1
    cpdef int wait(self, Actor actor) except -1
    @cython.locals(standby=StandbyProgress)
    cpdef int wait_for_standby(self, Actor actor, int node, int64_t connected) except -1
    cpdef int verify(self, int64_t position, int64_t arrived) except -1
    @cython.locals(index=Py_ssize_t, sample=WalSample)
    cdef int64_t _reached(self, int64_t position) except -1
    @cython.locals(oldest=WalSample, standby=StandbyProgress)
    cpdef int note_primary(self, int64_t position, int64_t asked, int64_t now) except -1
    @cython.locals(standby=StandbyProgress)
    cpdef int note_standby(self, int node, int64_t position, int64_t asked) except -1
    @cython.locals(position=int64_t, since=int64_t, index=Py_ssize_t, sample=WalSample)
    cpdef int64_t behind_since(self, int node) except -1
