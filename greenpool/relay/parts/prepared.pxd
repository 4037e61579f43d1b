cimport cython

from greenpool.relay.parts.pending_reply cimport PreparedStatement


@cython.final
cdef class PreparedStatements:
    cdef readonly dict named, portals
    cdef readonly PreparedStatement unnamed
    cdef readonly bytes stand_in
    cdef readonly Py_ssize_t text_bytes
    cdef PreparedStatement _confirmed, _checkpoint
    cdef list _leftovers
    cdef readonly bint arranged

    cpdef PreparedStatement get(self, bytes name)
    cpdef int propose_unnamed(self, PreparedStatement statement) noexcept
    cpdef int confirm_unnamed(self, PreparedStatement statement) noexcept
    cpdef int set_unnamed(self, PreparedStatement statement) noexcept
    cpdef int close_portals(self) except -1
    cpdef int checkpoint(self) noexcept
    cpdef int drop_checkpoint(self) noexcept
