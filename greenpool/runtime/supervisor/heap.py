"""Prepares the supervisor's memory for the forks. A child gets a copy of every page that it writes even one byte to."""

import ctypes
import gc
import sys

_SMALL_SIZES = range(512, 32, -16)  # of the blocks that Python's allocator keeps in pools, if `bytes` can have them
_RUN = 3072  # bytes, which even the pools of a 32-bit Python hold in one piece
_MOST_GAPS = 4000  # of one size, in case another allocator never gives out adjacent blocks

_fillers: list[bytes] = []


def prepare_for_forks() -> None:
    gc.collect()
    gc.freeze()  # or a child's first collection would walk through all objects
    # A child that evicted an entry of the cache of attributes would count down the references to its name.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    for size in _SMALL_SIZES:
        _fill_gaps(size)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
        trim(0)


def _fill_gaps(size: int) -> None:
    """Use up the free blocks between the objects, so that a child's new objects lie together on new pages.

    The allocator gives those out first. So they are gone when it has given out a long run of adjacent ones.
    """
    length, adjacent, last = size - sys.getsizeof(b""), 0, 0
    for _ in range(_MOST_GAPS):
        _fillers.append(bytes(length))
        address = id(_fillers[-1])
        adjacent, last = adjacent + size if address == last + size else 0, address
        if adjacent >= _RUN:
            return
