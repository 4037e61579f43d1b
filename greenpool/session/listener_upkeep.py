"""A worker's routine for its listeners, a few times a second and whenever the view changes."""

from functools import cache

from greenpool.listen import connections
from greenpool.listen.link import Gap
from greenpool.pool.pool import SECOND
from greenpool.session.session import Clients, Session
from greenpool.session.work import close, listening
from greenpool.session.work.listener import SharedListener

_RETRY_EVERY = SECOND


class ListenerUpkeep:
    def __init__(self, clients: Clients) -> None:
        self._clients, self._context = clients, clients.context
        self._due = 0
        self._had_entries = bool(self._context.config.databases)  # at the last look

    def tend(self) -> None:
        now = self._context.clock.now()
        self._context.feeds.tend(now)
        if now >= self._due:
            self._due = now + _RETRY_EVERY
            if self._context.config.databases or self._had_entries:
                self._end_outdated()
            self._had_entries = bool(self._context.config.databases)
            for session in list(self._clients.unshared):
                self._try_to_share(session)

    def _end_outdated(self) -> None:
        """A database may now be on another server, and its listeners send no statement that would take them there."""
        is_outdated = cache(self._context.clusters.is_outdated)
        for each in [subscriber for feed in self._context.feeds.all() for subscriber in feed.subscribers]:
            if isinstance(each, SharedListener) and each.server is None:
                identity = each.session.identity
                if is_outdated(identity.target, identity.user):
                    close.end(each.session, Gap(f'the database "{identity.database}" is now served from elsewhere'))

    def _try_to_share(self, session: Session) -> None:
        server, view = session.server, session.cluster.view
        if session.slot.pin_reason != listening.PIN or server is None:
            self._clients.unshared.discard(session)
        elif not session.at_rest():
            pass
        elif session.relay.listener is not None:
            session.relay.park(listening.give_back)
        elif server.pool.node == view.primary and not view.held:
            feed = self._context.feeds.find(server.pool.key)
            if connections.has_room(server.pool, server) if feed is None else feed.is_steady:
                session.relay.park(listening.give_back)
