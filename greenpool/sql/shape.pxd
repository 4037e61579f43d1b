cimport cython

from greenpool.sql.scanner cimport Scanner
from greenpool.sql.siphash cimport SipHash

cdef bytes _EVERY_BYTE, _EVERY_BYTE_LOWERED
cdef const unsigned char* _AS_WRITTEN
cdef const unsigned char* _LOWER_CASE


@cython.final
cdef class Brackets:
    cdef Py_ssize_t start, item, previous, row, row_end, cast_end, commas, comma_in_text
    cdef bint names_setting, verbatim, has_value

    cdef inline void open(self, Py_ssize_t start, bint names_setting, bint verbatim) noexcept
    cdef inline bint keeps_literals(self) noexcept


cdef class Shaper:
    cdef SipHash shapes, texts
    cdef Scanner scanner
    cdef list groups, cuts
    cdef bytearray scratch
    cdef unsigned char* out
    cdef Py_ssize_t size
    cdef bint keeps_settings

    @cython.locals(room=bytearray)
    cpdef bytes shape(self, bytes text)
    cpdef bytes exact(self, bytes text)

    @cython.locals(group=Brackets, inner=Brackets, depth=Py_ssize_t, last_end=Py_ssize_t, kind=cython.uchar, names_setting=bint)
    cdef int _write_shape(self, bytes text, bytearray room) except -1
    cdef Brackets _group(self, Py_ssize_t depth)


cdef void _put(Shaper shaper, unsigned char byte) noexcept
@cython.locals(at=Py_ssize_t, out=cython.p_uchar, size=Py_ssize_t, data="const unsigned char*",
               spelling="const unsigned char*")
cdef void _copy_token(Shaper shaper, bint fold_case, unsigned char end) noexcept
@cython.locals(start=Py_ssize_t, end=Py_ssize_t)
cdef bint _names_setting(Scanner scanner, unsigned char kind) noexcept
@cython.locals(length=Py_ssize_t, i=Py_ssize_t)
cdef bint _repeats(Shaper shaper, Py_ssize_t earlier, Py_ssize_t later) noexcept
@cython.locals(i=Py_ssize_t)
cdef bint _wrote(Shaper shaper, Py_ssize_t start, const unsigned char* expected) noexcept
cdef bint _names_savepoint(Shaper shaper) noexcept
cdef bint _is_value(Shaper shaper, Py_ssize_t start) noexcept
@cython.locals(out=cython.p_uchar, at=Py_ssize_t, is_cast=bint)
cdef bint _casts_value(Shaper shaper, Brackets inner) noexcept
cdef bint _is_typed_string(Shaper shaper, Py_ssize_t start) noexcept
cdef int _end_item(Shaper shaper, Brackets group, Py_ssize_t end_in_text) except -1
cdef int _end_row(Shaper shaper, Brackets group, Brackets inner) except -1
cdef int _drop(Shaper shaper, Brackets group, Py_ssize_t end_in_text) except -1

@cython.locals(shaper=Shaper, room=bytearray)
cpdef bytes outline(bytes text)
@cython.locals(shaper=Shaper)
cpdef bytes condense(bytes text)
