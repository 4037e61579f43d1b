cimport cython
from libc.stdint cimport int64_t

from greenpool.ipc.budget cimport Account, Budget, Holdings

cdef int _BY_POOL, _BY_DATABASE, _BY_NODE, _BY_USER, _BY_CLASS, _UNLIMITED


@cython.final
cdef class ClassRule(Holdings):
    cdef readonly int64_t most, reserved_on_node, reserved_in_pool, reserved_in_database, reserved_of_user

    cdef int64_t beyond_reserved(self, int limit) noexcept


@cython.final
cdef class ClassGate:
    cdef Budget _budget
    cdef Account _account
    cdef list _rules
    cdef public int size
    cdef readonly int limit
    cdef readonly bint reserved
    cdef int64_t _in_pool, _in_database, _of_user, _on_node

    cpdef int count(self, Py_ssize_t but_slot) except -1
    @cython.locals(rule=ClassRule)
    cpdef ClassRule rule(self, int64_t service_class)
    @cython.locals(rule=ClassRule, account=Account, room=int64_t)
    cpdef int room(self, int64_t service_class, int ahead, int only) except -1
    @cython.locals(each=ClassRule, common=int64_t, own=int64_t)
    cdef int64_t _within(self, ClassRule rule, int limit, int64_t unreserved, int64_t room) except? -1
