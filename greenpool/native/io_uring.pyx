# cython: boundscheck=False, wraparound=False
"""Many sends, or many reads, in one system call, by io_uring.

Each send wakes a process, which may then take our CPU as soon as the call returns. One call for all of them spares
those switches. Nothing here waits or stays in flight: what a socket will not take stays in its buffer, and whoever
sends it the ordinary way learns why. The same goes for a read that brings nothing.
"""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.unistd cimport close

from greenpool.native.buffer cimport Buffer

cdef extern from "<sys/syscall.h>":
    long SYS_io_uring_setup, SYS_io_uring_enter

cdef extern from "<unistd.h>":
    long syscall(long, ...)

cdef extern from "<sys/socket.h>":
    int MSG_DONTWAIT, MSG_NOSIGNAL

cdef extern from "<linux/io_uring.h>":
    struct io_sqring_offsets:
        uint32_t tail, array
    struct io_cqring_offsets:
        uint32_t head, tail, ring_mask, cqes
    struct io_uring_params:
        uint32_t sq_entries, cq_entries, features
        io_sqring_offsets sq_off
        io_cqring_offsets cq_off
    struct io_uring_sqe:
        uint8_t opcode
        int32_t fd
        uint64_t addr, user_data
        uint32_t len, msg_flags
    struct io_uring_cqe:
        uint64_t user_data
        int32_t res
    int IORING_OP_RECV, IORING_OP_SEND, IORING_ENTER_GETEVENTS, IORING_FEAT_FAST_POLL
    long IORING_OFF_SQ_RING, IORING_OFF_SQES

cdef enum:
    ENTRIES = 128
    LARGEST = 16 * 1024  # a longer send is worth a call of its own
    SHORT_READ = 1088  # no power of two, so that the heads of the slots do not compete for the same cache sets

LONGEST_READ = SHORT_READ
cdef char landing[ENTRIES][SHORT_READ]


@cython.final
cdef class Batch:
    """Raises OSError where the kernel lacks io_uring, or forbids it."""

    def __cinit__(self):
        cdef io_uring_params params
        memset(&params, 0, sizeof(params))
        self._rings = self._entries = MAP_FAILED
        self._buffers = [None] * ENTRIES
        self._fd = syscall(SYS_io_uring_setup, <long>ENTRIES, &params)
        if self._fd < 0:
            PyErr_SetFromErrno(OSError)
        if not params.features & IORING_FEAT_FAST_POLL:  # Linux 5.7, by when it could send, and had one mapping
            raise OSError("the kernel is too old")
        self._rings_size = max(
            params.sq_off.array + params.sq_entries * sizeof(uint32_t),
            params.cq_off.cqes + params.cq_entries * sizeof(io_uring_cqe),
        )
        self._rings = mmap(NULL, self._rings_size, PROT_READ | PROT_WRITE, MAP_SHARED, self._fd, IORING_OFF_SQ_RING)
        self._entries = mmap(
            NULL, ENTRIES * sizeof(io_uring_sqe), PROT_READ | PROT_WRITE, MAP_SHARED, self._fd, IORING_OFF_SQES
        )
        if self._rings == MAP_FAILED or self._entries == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        cdef char* rings = <char*>self._rings
        self._submitted = <unsigned int*>(rings + params.sq_off.tail)
        self._completed = <unsigned int*>(rings + params.cq_off.tail)
        self._seen = <unsigned int*>(rings + params.cq_off.head)
        self._completions = rings + params.cq_off.cqes
        self._completion_mask = (<unsigned int*>(rings + params.cq_off.ring_mask))[0]
        cdef int index
        for index in range(ENTRIES):
            (<unsigned int*>(rings + params.sq_off.array))[index] = index

    def __dealloc__(self):
        if self._rings != MAP_FAILED:
            munmap(self._rings, self._rings_size)
        if self._entries != MAP_FAILED:
            munmap(self._entries, ENTRIES * sizeof(io_uring_sqe))
        if self._fd >= 0:
            close(self._fd)

    cdef void* _entry(self, int opcode, int fd, const char* data, Py_ssize_t size, Buffer buffer) except NULL:
        cdef io_uring_sqe* entry = <io_uring_sqe*>self._entries + (self._submitted[0] + self._count) % ENTRIES
        memset(entry, 0, sizeof(io_uring_sqe))
        entry.opcode = opcode
        entry.fd = fd
        entry.addr = <uint64_t><size_t>data
        entry.len = size
        entry.msg_flags = MSG_DONTWAIT | (MSG_NOSIGNAL if opcode == IORING_OP_SEND else 0)
        entry.user_data = self._count
        self._buffers[self._count] = buffer
        self._count += 1
        return entry

    cpdef int add(self, int fd, Buffer buffer) except -1:
        """The buffer must not change before `send`."""
        if buffer.size > LARGEST:
            return 0
        self._entry(IORING_OP_SEND, fd, buffer._at(0, buffer.size), buffer.size, buffer)
        return self.send() if self._count == ENTRIES else 0

    cpdef int send(self) except -1:
        """Drops from each buffer what has been sent."""
        return self._run(False)

    cpdef int add_read(self, int fd, Buffer buffer) except -1:
        self._entry(IORING_OP_RECV, fd, landing[self._count], SHORT_READ, buffer)
        return self.read() if self._count == ENTRIES else 0

    cpdef int read(self) except -1:
        """Appends to each buffer what has come, up to SHORT_READ bytes."""
        return self._run(True)

    cdef int _run(self, bint reading) except -1:
        """One that is alone is left for the ordinary way."""
        cdef long count = self._count, taken = 0, index
        cdef io_uring_cqe* done
        if count > 1:
            # The kernel touches the rings only inside our calls, so these need no barriers.
            self._submitted[0] += count
            taken = max(0, syscall(SYS_io_uring_enter, <long>self._fd, count, 0L, 0L, NULL, 0L))
            self._submitted[0] -= count - taken
        self._count = 0
        while taken:
            if self._seen[0] == self._completed[0]:
                syscall(SYS_io_uring_enter, <long>self._fd, 0L, 1L, <long>IORING_ENTER_GETEVENTS, NULL, 0L)
                continue
            done = <io_uring_cqe*>self._completions + (self._seen[0] & self._completion_mask)
            self._seen[0] += 1
            taken -= 1
            if done.res > 0 and reading:
                (<Buffer>self._buffers[done.user_data])._put(landing[done.user_data], done.res)
            elif done.res > 0:
                (<Buffer>self._buffers[done.user_data]).drop(done.res)
        for index in range(count):
            self._buffers[index] = None
        return 0
