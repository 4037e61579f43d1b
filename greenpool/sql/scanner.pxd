cimport cython
from libc.stdint cimport uint64_t

cdef int LEADING_SPACE, LEADING_COMMENT, NAMES_A_TIME, UNICODE_ESCAPES
cdef int NO_LOAD_BALANCE, NO_QUERY_CACHE, FORCE_QUERY_CACHE
cdef uint64_t NOW, TODAY, TOMORROW, YESTERDAY


@cython.final
cdef class Scanner:
    cdef const unsigned char* data
    cdef Py_ssize_t size, start, end
    cdef int flags
    cdef uint64_t letters, breaks

    cdef void begin(self, bytes text) except *
    @cython.locals(at=Py_ssize_t, byte=cython.uchar)
    cdef unsigned char advance(self) noexcept
    @cython.locals(i=Py_ssize_t)
    cdef bint spells(self, Py_ssize_t at, Py_ssize_t end, const unsigned char* word) noexcept
    cdef bint is_word(self, const unsigned char* word) noexcept
    cdef bint has_unicode_escapes(self) noexcept
    cdef inline unsigned char _token(self, unsigned char kind, Py_ssize_t end) noexcept
    @cython.locals(byte=cython.uchar)
    cdef Py_ssize_t _skip_blanks(self, Py_ssize_t at) noexcept
    cdef Py_ssize_t _line_end(self, Py_ssize_t at) noexcept
    @cython.locals(depth=Py_ssize_t, first=Py_ssize_t)
    cdef Py_ssize_t _block_comment(self, Py_ssize_t at) noexcept
    cdef void _note_hint(self, Py_ssize_t first, Py_ssize_t end) noexcept
    @cython.locals(first=cython.uchar)
    cdef unsigned char _word(self, Py_ssize_t at) noexcept
    cdef unsigned char _quoted_name(self, Py_ssize_t at) noexcept
    @cython.locals(byte=cython.uchar, resumed=Py_ssize_t)
    cdef unsigned char _string(self, Py_ssize_t at, unsigned char prefix) noexcept
    @cython.locals(newline=bint)
    cdef Py_ssize_t _continuation(self, Py_ssize_t at) noexcept
    cdef void _escape(self, unsigned char byte) noexcept
    @cython.locals(tag=Py_ssize_t, length=Py_ssize_t, same=Py_ssize_t)
    cdef unsigned char _dollar(self, Py_ssize_t at) noexcept
    @cython.locals(digits=Py_ssize_t)
    cdef unsigned char _number(self, Py_ssize_t at) noexcept
    cdef Py_ssize_t _digits(self, Py_ssize_t at) noexcept
    @cython.locals(end=Py_ssize_t, unusual=bint, byte=cython.uchar)
    cdef unsigned char _operator(self, Py_ssize_t at) noexcept
    @cython.locals(after=cython.uchar)
    cdef unsigned char _punctuation(self, Py_ssize_t at, unsigned char byte) noexcept
    cdef inline void _watch(self, unsigned char byte) noexcept
    cdef inline bint _ends_with(self, uint64_t word, int length) noexcept


cdef bint _is_letter(unsigned char byte) noexcept
cdef bint _is_digit(unsigned char byte) noexcept
cdef bint _starts_name(unsigned char byte) noexcept
cdef bint _is_space(unsigned char byte) noexcept

@cython.locals(scanner=Scanner, kind=cython.uchar)
cpdef list tokens(bytes text)

@cython.locals(scanner=Scanner, kind=cython.uchar, outer=list, chain=Py_ssize_t, run=Py_ssize_t, inner=Py_ssize_t,
               longest=Py_ssize_t, count=Py_ssize_t, depth=Py_ssize_t)
cpdef object survey(bytes text)

@cython.locals(scanner=Scanner, byte=cython.uchar)
cpdef bint names_a_time(bytes value) except -1
