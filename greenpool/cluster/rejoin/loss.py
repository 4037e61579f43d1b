"""What a node has that the primary lacks, and so what a rejoin would discard. Changes nothing."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from greenpool.cluster.rejoin.folder import Control, DataFolder, read_text
from greenpool.cluster.rejoin.source import Source
from greenpool.cluster.rejoin.wal import Timeline, Wal, WalRecord, format_lsn, parse_history

_COMMIT = re.compile(r"(?:COMMIT|COMMIT_PREPARED \d+:|PREPARE gid .*?:) (\d{4}-\S+ [\d:]+)?\S*( [^\s;]+)?")
_NEXT_XID = re.compile(r"RUNNING_XACTS nextXid (\d+)|CHECKPOINT_\w+ .*?; xid \d+:(\d+)")
_RELATION = re.compile(r"blkref #\d+: rel \d+/\d+/(\d+)")
# The files of pg_statistic and pg_statistic_ext_data, with their indexes and TOAST tables.
_STATISTICS = {"2619", "2696", "2840", "2841", "3429", "3430", "3431", "3433"}


def format_size(count: int) -> str:
    return f"{count} bytes" if count < 10_000 else f"{count >> 10} kB" if count < 10_000_000 else f"{count >> 20} MB"


@dataclass(slots=True)
class Loss:
    start: int | None = None  # where the node's WAL parts from the primary's
    wal_bytes: int = 0
    commits: int = 0
    last_commit: str = ""  # its time
    doubt: str = ""  # why there may be more
    files: list[Path] = field(default_factory=list)  # those that hold this WAL

    @property
    def needs_consent(self) -> bool:
        return bool(self.commits or self.doubt)

    def __str__(self) -> str:
        if not self.wal_bytes:
            return f"an unknown number of commits, because {self.doubt}" if self.doubt else "no WAL and no commit"
        commits = f"{self.commits} commit{'s' * (self.commits != 1)}" if self.commits else "no commit"
        text = f"{format_size(self.wal_bytes)} of WAL after {format_lsn(self.start or 0)}, with {commits}"
        text += f" (the last at {self.last_commit})" if self.last_commit else ""
        return f"{text}, and perhaps more, because {self.doubt}" if self.doubt else text


class Transactions:
    """Tells commits that changed something from those of ANALYZE and VACUUM, which even a read-only server makes."""

    def __init__(self) -> None:
        self._seen_from: int | None = None  # we have read all that this xid and later ones wrote
        self._writers: set[int] = set()

    def commits_data(self, record: WalRecord) -> bool:
        """Takes every record in order. A prepared transaction counts, since its client was told that it is safe."""
        xid, text = record.xid, record.description
        if record.manager != "Transaction":
            if self._seen_from is None and (match := _NEXT_XID.match(text)):
                self._seen_from = int(match[1] or match[2])
            if xid and xid not in self._writers and not _is_maintenance(record):
                self._writers.add(xid)
            return False
        if not text.startswith(("COMMIT", "PREPARE", "ABORT")):
            return False
        wrote = xid in self._writers
        self._writers.discard(xid)
        if text.startswith("ABORT"):
            return False
        seen_whole = self._seen_from is not None and (xid - self._seen_from) % 2**32 < 2**31
        return wrote or not seen_whole or not text.startswith("COMMIT ") or "subxacts:" in text or "rels:" in text


def _is_maintenance(record: WalRecord) -> bool:
    if record.manager in ("XLOG", "Standby"):  # page images for hint bits, and locks
        return True
    if record.manager == "Storage":  # VACUUM cuts off a table's empty end; TRUNCATE makes a new file
        return record.description.startswith("TRUNCATE")
    if record.description.startswith(("INPLACE", "PRUNE", "VACUUM", "VISIBLE", "FREEZE")):
        return True
    relations = _RELATION.findall(record.description)
    return bool(relations) and _STATISTICS.issuperset(relations)


def assess(folder: DataFolder, control: Control, source: Source, primary_timeline: int) -> Loss:
    wal, loss = folder.wal(control), Loss()
    if not wal.folder.is_dir():
        return Loss(doubt=f"{wal.folder} is missing")
    newest = max(control.timeline, folder.newest_timeline())
    ours = parse_history(read_text(wal.folder / f"{newest:08X}.history"), newest)
    theirs = source.history(primary_timeline)
    if ours[0].number != 1 and len(ours) == 1:
        loss.doubt = f"the history file of its timeline {newest} is missing"
    for index, timeline in enumerate(ours):
        # Two servers that are promoted one after the other can take the same number for different timelines.
        shared = [(t.number, t.begin) for t in ours[: index + 1]] == [(t.number, t.begin) for t in theirs[: index + 1]]
        fork = theirs[index].end if shared else timeline.begin
        if timeline.end is None or fork is None or timeline.end > fork:
            last_shared = _read(wal, control, timeline, fork, loss)
            if shared and not loss.doubt:
                loss.doubt = _doubt_of(last_shared, wal, control, timeline, fork, source)
    if loss.doubt:
        loss.files = [path for timeline in ours for path in wal.segments(timeline.number).values()]
    if loss.files:
        loss.files = sorted({*loss.files, *wal.folder.glob("*.history")})
    return loss


def _read(wal: Wal, control: Control, timeline: Timeline, fork: int | None, loss: Loss) -> WalRecord | None:
    """Add to `loss` what the timeline has after `fork`. Returns the last record before that."""
    segments, size = wal.segments(timeline.number), wal.segment_bytes
    start = max(control.redo, timeline.begin)
    if fork is not None and control.redo > fork:
        start = min((begin for begin in segments if begin + size > fork), default=fork)
    transactions, last_shared, reached = Transactions(), None, 0
    for record in wal.records(timeline.number, start):
        if timeline.end is not None and record.position >= timeline.end:
            break
        commits, reached = transactions.commits_data(record), record.position + record.length
        if fork is None or record.position < fork:
            last_shared = record
        elif commits:
            loss.commits += 1
            if (match := _COMMIT.match(record.description)) and match[1]:
                loss.last_commit = match[1] + (match[2] or "")
    if fork is not None and reached > fork:
        loss.start = fork if loss.start is None else loss.start
        loss.wal_bytes += reached - fork
        loss.files += [path for begin, path in segments.items() if fork - size < begin < reached]
    if timeline.number == control.timeline:
        unreadable = reached <= control.checkpoint
    else:  # only a standby can be on a timeline of which it has no record yet
        unreadable = not reached and (timeline.end is not None or not control.standby)
    if fork is not None and start > fork:
        loss.doubt = f"its WAL from {format_lsn(fork)} to {format_lsn(start)} has been recycled"
    elif unreadable:
        loss.doubt = f"its WAL cannot be read beyond {format_lsn(max(reached, start))}"
    return last_shared


def _doubt_of(
    record: WalRecord | None, wal: Wal, control: Control, timeline: Timeline, fork: int | None, source: Source
) -> str:
    """A timeline's number is no proof: a server that is started without standby.signal keeps its primary's."""
    same = source.has_wal(*wal.sample(timeline.number, record)) if record else None
    if fork is None and record and record.position >= source.flushed():
        same = False
    if same is False or (same is None and fork is None and not control.standby):
        return f"it has gone its own way on the primary's timeline {timeline.number}, from a point that is not known"
    return ""
