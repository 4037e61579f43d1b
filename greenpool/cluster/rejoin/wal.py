"""Reads the WAL of a data folder, through pg_waldump."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from greenpool.cluster.rejoin.programs import ProgramFailed, Programs

_SEGMENT = re.compile(r"([0-9A-F]{8})([0-9A-F]{8})([0-9A-F]{8})(\.partial)?")
_RECORD = re.compile(r"rmgr: (\w+) +len \(rec/tot\): *\d+/ *(\d+), tx: *(\d+), lsn: (\w+/\w+), prev \S+ desc: (.*)")
_HISTORY_LINE = re.compile(r"^\s*(\d+)\s+([0-9A-F]+/[0-9A-F]+)", re.MULTILINE)
_SMALLEST_PAGE = 1024


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(position: int) -> str:
    return f"{position >> 32:X}/{position & 0xFFFFFFFF:X}"


@dataclass(frozen=True, slots=True)
class Timeline:
    number: int
    begin: int
    end: int | None  # None for the newest


def parse_history(text: str, newest: int) -> list[Timeline]:
    """From the history file of the timeline `newest`: its ancestors, oldest first, and then itself."""
    timelines, begin = [], 0
    for number, end in _HISTORY_LINE.findall(text):
        timelines.append(Timeline(int(number), begin, parse_lsn(end)))
        begin = parse_lsn(end)
    return [*timelines, Timeline(newest, begin, None)]


@dataclass(frozen=True, slots=True)
class WalRecord:
    position: int
    length: int
    manager: str  # such as Heap or Transaction
    xid: int
    description: str


class Wal:
    def __init__(self, folder: Path, segment_bytes: int, programs: Programs) -> None:
        self.folder, self.segment_bytes, self._programs = folder, segment_bytes, programs

    def segments(self, timeline: int) -> dict[int, Path]:
        """By the position at which each begins. The last ones may be recycled files that hold nothing yet."""
        found = (_SEGMENT.fullmatch(name) for name in sorted(os.listdir(self.folder), reverse=True))
        return {
            (int(match[2], 16) << 32) + int(match[3], 16) * self.segment_bytes: self.folder / match[0]
            for match in found
            if match and int(match[1], 16) == timeline
        }

    def records(self, timeline: int, start: int) -> Iterator[WalRecord]:
        """From the first record at or after `start`, for as far as they can be read."""
        segments = {begin: path.name for begin, path in self.segments(timeline).items() if not path.suffix}
        first = segments.get(start - start % self.segment_bytes)
        if first is None:
            return
        # Unless it is given a segment, it takes their size from any file, and fails if that one is still empty.
        options = ("--path", self.folder, "--start", format_lsn(start), first, segments[max(segments)])
        with suppress(ProgramFailed):  # which is also how it reports the end of the WAL
            for line in self._programs.lines("pg_waldump", *options):
                if match := _RECORD.match(line):
                    yield WalRecord(parse_lsn(match[4]), int(match[2]), match[1], int(match[3]), match[5])

    def sample(self, timeline: int, record: WalRecord) -> tuple[str, int, bytes]:
        """The start of a record, with its file's name and its offset. It stops short of the next page's header."""
        offset = record.position % self.segment_bytes
        path = self.segments(timeline)[record.position - offset]
        with path.open("rb") as file:
            file.seek(offset)
            return path.name, offset, file.read(min(record.length, _SMALLEST_PAGE - offset % _SMALLEST_PAGE))
