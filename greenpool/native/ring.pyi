from collections.abc import Callable
from mmap import mmap

_Judge = Callable[[int, tuple[int, ...] | None], tuple[int, int]]

def index_bytes(slots: int) -> int: ...

class Ring:
    capacity: int
    slots: int
    def __init__(self, index: mmap | memoryview | bytearray, data: mmap | memoryview | bytearray) -> None: ...
    def get(self, key: bytes, written: int, oldest: int) -> bytes | None: ...
    def put(
        self,
        key: bytes,
        text: bytes,
        result: bytes,
        as_of: int,
        now: int,
        database: int,
        tables: tuple[int, ...] | None,
    ) -> bool: ...
    def forget(self, text: bytes, limits: _Judge) -> int: ...
    def survey(self, limits: _Judge) -> tuple[int, int, int, int]: ...
