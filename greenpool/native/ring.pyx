"""A cache in shared memory: an index of slots, and a ring of records in which the newest overwrite the oldest.

The query cache keeps its results in one, and the relation cache its entries in another.

Nothing is locked. A writer claims room by moving the ring's head, fills it, and only then points a slot at it, so one
that is killed leaves nothing behind. A reader checks its own copy against the record's checksum, so a record that is
overwritten meanwhile is a miss. A result that is read shortly before its turn comes is written again at the head.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint16_t, uint64_t
from libc.string cimport memcmp, memcpy

cdef extern from *:
    int ORDERED "__ATOMIC_SEQ_CST"
    uint64_t load "__atomic_load_n"(uint64_t*, int)
    bint compare_and_swap "__sync_bool_compare_and_swap"(uint64_t*, uint64_t, uint64_t)

cdef enum:
    UNIT = 16  # records begin at multiples of this
    PLACE_BITS = 44  # of a slot: where its record is, in units since the first; the rest is a tag from its key
    WAYS = 8
    HEAD_WORDS = 8
    MAX_TABLES = 256
    ANY_TABLE = 0xFFFF

cdef uint64_t PLACE = ((<uint64_t>1) << PLACE_BITS) - 1
cdef uint64_t GONE = ~(<uint64_t>0)


def index_bytes(slots):
    return 8 * (HEAD_WORDS + slots)


cdef inline uint64_t mix(uint64_t sum, uint64_t word) noexcept:
    sum = (sum ^ word) * 0x9E3779B97F4A7C15ULL
    return sum ^ (sum >> 32)


cdef uint64_t add_up(uint64_t sum, const char* data, size_t size) noexcept:
    cdef uint64_t word
    while size >= 8:
        memcpy(&word, data, 8)
        sum, data, size = mix(sum, word), data + 8, size - 8
    word = 0
    memcpy(&word, data, size)
    return mix(sum, word)


cdef inline size_t table_bytes(Header* header) noexcept:
    return 0 if header.tables == ANY_TABLE else 2 * header.tables


cdef inline uint64_t record_bytes(Header* header) noexcept:
    return (<uint64_t>header.size + sizeof(Header) + table_bytes(header) + UNIT - 1) // UNIT * UNIT


cdef inline uint64_t checksum(Header* header, const char* result) noexcept:
    """The tables are left out: they serve only to count the entries that are still good."""
    return add_up(add_up(1, <char*>header + 8, sizeof(Header) - 8), result, header.size)


@cython.final
cdef class Ring:
    def __init__(self, index, data):
        self._index_view = memoryview(index).cast("Q")
        self._data_view = data
        self._head = &self._index_view[0]
        self._slots = self._head + HEAD_WORDS
        self._data = <char*>&self._data_view[0]
        self.capacity = self._data_view.shape[0] // UNIT * UNIT
        if self._index_view.shape[0] <= HEAD_WORDS or not self.capacity:
            raise ValueError("a ring needs a slot and some room")
        self._ways = min(WAYS, self._index_view.shape[0] - HEAD_WORDS)
        self._buckets = (self._index_view.shape[0] - HEAD_WORDS) // self._ways
        self.slots = self._buckets * self._ways

    cdef uint64_t* _bucket(self, bytes key, uint64_t* tag) except NULL:
        cdef uint64_t words[2]
        if len(key) != 16:
            raise ValueError("a key has 16 bytes")
        memcpy(words, PyBytes_AS_STRING(key), 16)
        tag[0] = (words[1] | (PLACE + 1)) & ~PLACE  # never 0, which is an empty slot
        return self._slots + words[0] % self._buckets * self._ways

    cdef uint64_t _age(self, uint64_t slot) noexcept:
        """How far the head has gone from the slot's record; GONE if it has come round."""
        cdef uint64_t age = ((load(self._head, ORDERED) // UNIT - slot) & PLACE) * UNIT
        return age if slot and age <= self.capacity else GONE

    cdef char* _record(self, uint64_t slot, Header* header) noexcept:
        """Copy the header, and return what follows it. NULL if there is no record, or it does not fit in the ring."""
        cdef uint64_t at = (slot & PLACE) * UNIT % self.capacity
        if self._age(slot) == GONE or at + sizeof(Header) > self.capacity:
            return NULL
        memcpy(header, self._data + at, sizeof(Header))
        if at + record_bytes(header) > self.capacity or table_bytes(header) > 2 * MAX_TABLES:
            return NULL
        return self._data + at + sizeof(Header)

    cdef uint64_t _append(self, Header* header, const char* tables, const char* result) noexcept:
        cdef uint64_t head, start, at, size = record_bytes(header)
        while True:
            start = head = load(self._head, ORDERED)
            at = (start // UNIT & PLACE) * UNIT % self.capacity
            if at + size > self.capacity:
                start += self.capacity - at
                at = (start // UNIT & PLACE) * UNIT % self.capacity
            if compare_and_swap(self._head, head, start + size) and at + size <= self.capacity:
                break
        memcpy(self._data + at, header, sizeof(Header))
        memcpy(self._data + at + sizeof(Header), tables, table_bytes(header))
        memcpy(self._data + at + sizeof(Header) + table_bytes(header), result, header.size)
        return start // UNIT & PLACE

    cpdef bytes get(self, bytes key, int64_t written, int64_t oldest):
        """The result, if its snapshot is later than `written` and it was stored after `oldest`."""
        cdef Header header
        cdef uint64_t tag, slot, way
        cdef uint64_t* bucket = self._bucket(key, &tag)
        cdef char* rest
        cdef char tables[2 * MAX_TABLES]
        for way in range(self._ways):
            slot = load(bucket + way, ORDERED)
            rest = self._record(slot, &header) if slot & ~PLACE == tag else NULL
            if rest == NULL or memcmp(header.key, PyBytes_AS_STRING(key), 16):
                continue
            if header.as_of <= written or header.stored <= oldest:
                continue
            result = PyBytes_FromStringAndSize(rest + table_bytes(&header), header.size)
            if checksum(&header, PyBytes_AS_STRING(result)) != header.checksum:
                continue
            if self._age(slot) > self.capacity - self.capacity // 4 and record_bytes(&header) <= self.capacity // 4:
                memcpy(tables, rest, table_bytes(&header))
                compare_and_swap(bucket + way, slot, tag | self._append(&header, tables, PyBytes_AS_STRING(result)))
            return result
        return None

    cpdef bint put(self, bytes key, bytes text, bytes result, int64_t as_of, int64_t now, int database, tuple tables) except -1:
        """False if it would take more than half the ring."""
        cdef Header header
        cdef uint16_t slots[MAX_TABLES]
        cdef uint64_t tag, slot, way, age, greatest = 0
        cdef uint64_t* bucket = self._bucket(key, &tag)
        cdef uint64_t* victim = bucket
        if len(text) < 8:
            raise ValueError("a text's digest has at least 8 bytes")
        memcpy(header.key, PyBytes_AS_STRING(key), 16)
        memcpy(header.text, PyBytes_AS_STRING(text), 8)
        header.as_of, header.stored, header.size, header.database = as_of, now, len(result), database
        header.tables = ANY_TABLE if tables is None or len(tables) > MAX_TABLES else len(tables)
        if header.size != <uint64_t>len(result) or record_bytes(&header) > self.capacity // 2:
            return False
        for way in range(table_bytes(&header) // 2):
            slots[way] = tables[way]
        header.checksum = checksum(&header, PyBytes_AS_STRING(result))
        place = self._append(&header, <char*>slots, PyBytes_AS_STRING(result))
        for way in range(self._ways):
            slot = load(bucket + way, ORDERED)
            if slot & ~PLACE == tag:
                victim = bucket + way
                break
            age = self._age(slot)
            if age > greatest:
                victim, greatest = bucket + way, age
        return compare_and_swap(victim, load(victim, ORDERED), tag | place)

    def forget(self, bytes text, limits):
        """Remove every result of a text. Returns how many of them were good; see `survey`."""
        cdef Header header
        cdef uint64_t index, slot
        cdef char* rest
        cdef dict known = {}
        good = 0
        if len(text) < 8:
            raise ValueError("a text's digest has at least 8 bytes")
        for index in range(self.slots):
            slot = load(self._slots + index, ORDERED)
            rest = self._record(slot, &header) if slot else NULL
            if rest != NULL and not memcmp(header.text, PyBytes_AS_STRING(text), 8):
                good += is_good(&header, rest, limits, known)
                compare_and_swap(self._slots + index, slot, 0)
        return good

    def survey(self, limits):
        """The slots in use, the good entries and their bytes, and the bytes that were never written.

        `limits(database, tables)` gives the `written` and `oldest` that `get` would be called with.
        """
        cdef Header header
        cdef uint64_t index, slot, used = 0, good = 0, size = 0
        cdef char* rest
        cdef dict known = {}
        for index in range(self.slots):
            slot = load(self._slots + index, ORDERED)
            rest = self._record(slot, &header) if slot else NULL
            if rest != NULL:
                used += 1
                if is_good(&header, rest, limits, known):
                    good += 1
                    size += record_bytes(&header)
        return used, good, size, self.capacity - min(self.capacity, load(self._head, ORDERED))


cdef bint is_good(Header* header, const char* tables, limits, dict known) except -1:
    cdef int64_t written, oldest
    about = (header.database, None if header.tables == ANY_TABLE else tables[: table_bytes(header)])
    found = known.get(about)
    if found is None:
        slots = None if about[1] is None else tuple(memoryview(about[1]).cast("H"))
        found = known[about] = limits(about[0], slots)
    written, oldest = found
    return header.as_of > written and header.stored > oldest
