"""SHOW LISTENERS: the channels that clients share a connection for, over all workers."""

from dataclasses import astuple

from greenpool.admin.tables.cells import INT4, INT8, TEXT, Row, row
from greenpool.ipc.bus import Bus
from greenpool.ipc.reports import ChannelReport

LISTENERS = {
    "database": TEXT,
    "channel": TEXT,
    "listeners": INT4,
    "notifications": INT8,
    "queued": INT8,
    "queued_bytes": INT8,
    "longest_queue_bytes": INT8,
}
_WORKER_SECONDS = 2.0


def take_channels(bus: Bus) -> list[ChannelReport]:
    """Those with the most listeners first. A worker that does not answer is left out."""
    merged: dict[tuple[str, str], ChannelReport] = {}
    for part in bus.gather_some("channels", timeout=_WORKER_SECONDS)[0].values():
        for report in part:
            key = report.database, report.channel
            merged[key] = _sum(merged[key], report) if key in merged else report
    return sorted(merged.values(), key=lambda report: (-report.listeners, report.database, report.channel))


def _sum(one: ChannelReport, other: ChannelReport) -> ChannelReport:
    return ChannelReport(
        one.database,
        one.channel,
        one.listeners + other.listeners,
        max(one.notifications, other.notifications),  # each worker hears the same ones
        one.queued + other.queued,
        one.queued_bytes + other.queued_bytes,
        max(one.longest_queue_bytes, other.longest_queue_bytes),
    )


def listeners(bus: Bus) -> list[Row]:
    return [row(*astuple(report)) for report in take_channels(bus)]
