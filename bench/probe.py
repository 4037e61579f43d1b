"""A greenpool that can be looked into: it counts the messages between its workers, and shows its shared memory."""

import errno
import mmap
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.contenders import Greenpool
from greenpool.errors import UserError
from greenpool.ipc.limits import MAX_WORKERS
from greenpool.lab.servers.instance import Instance

MESSAGES = "messages between workers per query"
SOCKETS = "sockets moved per query"
LINE = 64  # bytes in a cache line
_TALLIES = "messages"  # a file beside pgpool.conf, with a line for each worker: its messages, then its sockets

Snapshot = dict[int, bytes]  # pages, by offset


class _CountingInstance(Instance):
    def command_line(self, *words: str) -> list[str]:
        python, _, _, *arguments = super().command_line(*words)
        return [python, "-m", __name__, str(self.directory / _TALLIES), *arguments]


class Probed(Greenpool):
    instance_class = _CountingInstance

    def spent(self) -> dict[str, float]:
        tallies = memoryview((self.instance.directory / _TALLIES).read_bytes()).cast("q")
        return {**super().spent(), MESSAGES: sum(tallies[:: LINE // 8]), SOCKETS: sum(tallies[1 :: LINE // 8])}

    def snapshot(self) -> Snapshot:
        for link in Path(f"/proc/{self.instance.pid}/fd").iterdir():
            if os.readlink(link).startswith("/memfd:greenpool "):
                with link.open("rb", buffering=0) as memory:
                    return {at: os.pread(memory.fileno(), mmap.PAGESIZE, at) for at in _used_pages(memory.fileno())}
        raise UserError("greenpool's shared memory was not found")


def _used_pages(fd: int) -> Iterator[int]:
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(fd, start, os.SEEK_HOLE)
        yield from range(start, end, mmap.PAGESIZE)


def changed_lines(before: Snapshot, after: Snapshot) -> set[int]:
    """Their offsets. A page that was never touched reads as zeros."""
    lines = set()
    for start, new in after.items():
        if new != (old := before.get(start) or bytes(len(new))):
            lines |= {start + at for at in range(0, len(new), LINE) if new[at : at + LINE] != old[at : at + LINE]}
    return lines


def _run_counting(path: str) -> int:
    from greenpool.cli.main import main
    from greenpool.ipc.bus import Bus

    with open(path, "w+b") as file:
        file.truncate(MAX_WORKERS * LINE)
        tallies = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    put = Bus._put

    def counting_put(bus: Bus, address: int, kind: int, token: int, content: object, fds: Sequence[int] = ()) -> None:
        if address >= 0 and bus.address >= 0:
            tallies[bus.address * LINE // 8] += 1
            tallies[bus.address * LINE // 8 + 1] += len(fds)
        put(bus, address, kind, token, content, fds)

    Bus._put = counting_put  # type: ignore[assignment, method-assign]
    return main()


if __name__ == "__main__":
    sys.exit(_run_counting(sys.argv.pop(1)))
