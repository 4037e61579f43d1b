"""A worker hands sessions to others, between their transactions: when it retires, and to even out the load."""

import random

from greenpool.errors import PgError
from greenpool.ipc.bus import BusError
from greenpool.relay.parts.pending_reply import PreparedStatement
from greenpool.session.session import Clients, Session
from greenpool.session.session_state import SessionSnapshot
from greenpool.session.state import relocation, routes
from greenpool.session.work import close, listener_moves


def _can_move(session: Session) -> bool:
    """TLS cannot; nor can a session-mode client whose connection holds state that we cannot see."""
    slot, client = session.slot, session.client
    held = [server for server in (slot.server, *slot.spares) if server is not None]
    unseen = slot.holds_sequences or (slot.session_mode and any(it.dirtied_by or it.sequences for it in held))
    quiet = session.at_rest() and not (client.outbox.size or client.ended or session.prepared.portals)
    return quiet and client.tls is None and not (slot.pinned or unseen or session.transaction.read_back)


def _is_worth_moving(session: Session) -> bool:
    """Only an overload outweighs a session's currval and lastval, which stay behind on its last connection."""
    slot = session.slot
    stays = slot.session_mode or slot.pinned or session.client.tls is not None
    return not stays and (session.context.overloaded or not slot.sequences)


def divert(clients: Clients, target: int, share: float, urgent: bool, most: int, since: int) -> None:
    """Have a share of the sessions that were active `since` then move at their next transaction."""
    clients.context.bound_for, clients.context.overloaded = target, urgent
    active = [session for session in clients.sessions.values() if session.timer.active > since]
    movable = [each for each in active if _is_worth_moving(each)]
    for session in random.sample(movable, min(len(movable), int(share * len(active)), most)):
        session.relay.diverted = True


def divert_now(session: Session) -> None:
    if session.context.stopping:
        close.end(session, close.SHUTTING_DOWN, quietly=True)
    elif session.context.address_hold.holds(session.client) and session.at_rest():
        return  # its request waits in the inbox, until the session is ended or the relay is resumed
    elif routes.must_relocate(session):
        _relocate(session)
    elif not send_away(session) and session not in session.clients.departures.waiting:
        session.relay.diverted = False
        session.relay.resume()


def _relocate(session: Session) -> None:
    try:
        relocation.follow_entry(session)
    except PgError as error:
        close.end(session, error)
    else:
        session.relay.resume()


def send_away(session: Session) -> bool:
    """Whether it has gone. A listener goes a little later, if at all."""
    context = session.context
    if not _can_move(session) or not (context.retiring or _is_worth_moving(session)):
        return False
    others = [load.index for load in context.shared.workers.loads() if not load.retiring]
    others = [index for index in others if context.retiring or index == context.bound_for]
    if not others:
        return False
    if session.relay.listener is not None:
        listener_moves.ask_to_move(session, random.choice(others), _send_listener)
        return False
    return _send(session, random.choice(others), "session")


def _send_listener(session: Session, worker: int, marker: listener_moves.PlainMarker) -> bool:
    return _can_move(session) and _send(session, worker, "listener", session.relay.listener.channels, marker)


def _send(session: Session, worker: int, message: str, *more: object) -> bool:
    context = session.context
    routes.catch_up(session)  # for the newest credentials
    try:
        context.bus.cast(worker, message, snapshot(session), *more, fds=[session.client.fd])
    except BusError:
        return False
    context.shared.workers.pass_on(context.index)
    close.end(session, quietly=True)
    return True


def snapshot(session: Session) -> SessionSnapshot:
    relay, identity, state, prepared = session.relay, session.identity, session.state, session.prepared
    identity.defaults = relay.defaults
    statements = {**prepared.named, **({b"": prepared.unnamed} if prepared.unnamed else {})}
    return SessionSnapshot(
        identity=identity,
        credentials=relay.credentials,
        credentials_proved=session.context.proved.get(identity.role, 0),
        unverified=relay.unverified,
        session_settings=relay.session_settings,
        reported=state.reported,
        overrides=state.overrides,
        sequence_values=state.sequence_values,
        statements={
            name: (it.text, it.types, it.alias, it.identity, it.origin, it.vintage) for name, it in statements.items()
        },
        write_history=session.transaction.history(),
        read_node=session.routes.drawn,
        shown=(session.routes.shown_by, session.routes.shown),
        last_active=session.timer.active,
        unread=session.client.inbox.peek(0, session.client.inbox.size),
    )


def restore(session: Session, snapshot: SessionSnapshot) -> None:
    session.context.learn_credentials(session.identity, snapshot.credentials, snapshot.credentials_proved)
    session.relay.session_settings, session.relay.unverified = snapshot.session_settings, snapshot.unverified
    session.state.sequence_values = snapshot.sequence_values
    routes.set_overrides(session, snapshot.overrides or {})
    session.transaction.restore_history(snapshot.write_history)
    session.routes.set_drawn(snapshot.read_node, session.cluster.draws)
    session.routes.set_shown(*snapshot.shown)
    session.timer.touch(snapshot.last_active)
    for name, (text, types, alias, identity, origin, vintage) in snapshot.statements.items():
        statement = PreparedStatement(text, types)
        statement.alias, statement.identity, statement.origin, statement.vintage = alias, identity, origin, vintage
        if name:
            session.prepared.add(name, statement)
        else:
            session.prepared.set_unnamed(statement)
