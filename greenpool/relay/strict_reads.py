"""Holds a read back, or its reply, until the read index shows that its standby has every earlier commit.

When a session leaves a standby, it also holds the batch until the primary shows all that the session has seen there.
From then on, the read index covers that too.
"""

from greenpool.pool.server import Server
from greenpool.relay.read_index import DISPROVEN, WAIT
from greenpool.relay.relay import Relay
from greenpool.routing import reasons

_WAIT, _DISPROVEN = WAIT, DISPROVEN
_PARK_AFTER = 50_000_000  # nanoseconds; a longer wait must be open to a cancel request and a timeout


def begin(relay: Relay, reason: int) -> int:
    """Takes and returns the reason why a batch goes to the primary. With none, the question goes out at once."""
    index, now = relay.cluster.read_index, relay.timer.active
    if reason:
        asks = reason == relay.routes.unprovable and index.probe(now)
    elif not relay.cluster.lease.holds(now):  # what we take for the primary may have been replaced
        return reasons.NOT_ASKED
    else:
        relay.retry.set_arrived(now)
        asks = index.want(relay.routes.standby, _needed(relay), now)
    if asks:
        relay.context.loop.schedule(relay.cluster.read_index_client)
    return reason


def _needed(relay: Relay) -> int:
    """The standby must also have the catalog that the batch's decisions rest on."""
    return max(relay.retry.arrived, relay.decisions.table.generation)


def may_send(relay: Relay, server: Server, may_bet: bool) -> bool:
    """If not, the relay keeps the connection, and is run again when more is known."""
    index, node, connected = relay.cluster.read_index, relay.routes.standby, server.login.established
    if index.is_proven(node, _needed(relay), connected):
        relay.retry.set_standby(node)
        return True
    position = index.position_to_bet_on(node, connected, relay.timer.active) if may_bet else 0
    if position and _is_unchanged(relay, index.latest.asked):
        relay.retry.set_standby(node)
        relay.retry.set_bet(position)
        index.wait(relay.actor)  # type: ignore[arg-type]
        return True
    relay.slot.set_just_granted(True)
    index.wait_for_standby(relay.actor, node, connected)  # type: ignore[arg-type]
    relay.context.loop.schedule(relay.cluster.read_index_client)
    return False


def _is_unchanged(relay: Relay, since: int) -> bool:
    """After a write that greenpool knows of, the bet is sure to be lost, and the primary would get the read."""
    written = relay.cluster.write_times.written(relay.routes.database, None)
    return written < since and relay.decisions.table.generation < relay.retry.arrived


def may_answer(relay: Relay) -> bool:
    """Of a read that was sent ahead of the primary's answer. If the bet is lost, the primary runs it again."""
    if not relay.pipeline.is_busy():  # it has not been sent after all, and will be routed again
        return True
    verdict = relay.cluster.read_index.verify(relay.retry.bet, relay.retry.arrived)
    if verdict == _WAIT:
        relay.cluster.read_index.wait(relay.actor)  # type: ignore[arg-type]
        return False
    relay.retry.set_bet(0)
    if verdict == _DISPROVEN:
        relay.retry.set_refused(True)
        relay.hooks.abandon_read(relay.session)
    return True


def end_read(relay: Relay) -> int:
    """The standby's reply is complete, or is as much as the client will get."""
    node, now = relay.retry.standby, relay.context.clock.now()
    relay.retry.set_standby(-1)
    relay.routes.set_shown(node, now)
    return relay.cluster.read_index.note_shown(node, now)


def may_leave_standby(relay: Relay) -> bool:
    """If not, the relay is run again when more is known."""
    index, routes = relay.cluster.read_index, relay.routes
    if not index.want_visible(routes.shown_by, routes.shown):
        routes.set_shown(-1, 0)
        relay.retry.release_hold(index.latest.asked - 1)
        return True
    relay.context.loop.schedule(relay.cluster.read_index_client)
    relay.retry.hold(relay.timer.active)
    if relay.timer.active - relay.retry.held > _PARK_AFTER:
        relay.park(relay.hooks.await_visibility)
    else:
        index.wait(relay.actor)  # type: ignore[arg-type]
    return False
