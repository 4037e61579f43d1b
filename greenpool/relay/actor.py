"""What the loop runs when a session's client or server has news."""

from greenpool.relay import replies, requests
from greenpool.relay.relay import Relay
from greenpool.transport.channel import Actor
from greenpool.wire.frontend import TERMINATE

_TERMINATE = TERMINATE


class RelayActor(Actor):
    def __init__(self, relay: Relay) -> None:
        Actor.__init__(self)
        self._relay: Relay | None = relay

    def run(self) -> int:
        relay = self._relay
        if relay is None:
            return 0
        if relay.closed:
            if not relay.parked:  # so that its memory need not wait for the garbage collector
                self._relay = relay.session = None
            return 0
        inbox = relay.client.inbox
        if relay.client.ended and (inbox.size < 5 or inbox.peek(inbox.size - 5, inbox.size) != _TERMINATE):
            relay.hooks.client_gone(relay.session)  # one that has said goodbye gets the rest of its requests run first
            return 0
        if relay.slot.spares and not relay.parked:
            relay.slot.close_lost_spares()
        if not relay.parked:
            replies.relay_replies(relay)
        if inbox.size and not relay.parked and relay.slot.queued_at is None:
            requests.relay_requests(relay)
        if relay.listener is not None:
            relay.hooks.listener_deliver(relay.session)
        return 0

    def crashed(self, error: Exception) -> None:
        assert self._relay is not None
        self._relay.hooks.crashed(self._relay.session, error)
