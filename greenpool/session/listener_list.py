"""This worker's channels and their listeners, for SHOW LISTENERS and the metrics."""

from greenpool.ipc.reports import ChannelReport
from greenpool.listen.feed import Audience
from greenpool.session.context import WorkerContext
from greenpool.session.work.listener import SharedListener


def channel_reports(context: WorkerContext) -> list[ChannelReport]:
    audiences = [(name, audience) for feed in context.feeds.all() for name, audience in feed.audiences.items()]
    return [report for name, audience in audiences for report in _reports(name, audience)]


def _reports(channel: bytes, audience: Audience) -> list[ChannelReport]:
    """One for each name that clients give the database."""
    by_database: dict[str, list[SharedListener]] = {}
    for each in audience.subscribers:
        if isinstance(each, SharedListener):
            by_database.setdefault(each.session.identity.database, []).append(each)
    return [
        ChannelReport(
            database,
            channel.decode("utf-8", "backslashreplace"),
            listeners=len(listeners),
            notifications=audience.notifications,
            queued=sum(len(each.queue or ()) for each in listeners),
            queued_bytes=sum(each.queued_bytes for each in listeners),
            longest_queue_bytes=max(each.queued_bytes for each in listeners),
        )
        for database, listeners in by_database.items()
    ]
