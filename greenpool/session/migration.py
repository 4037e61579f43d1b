"""A worker hands sessions to others, between their transactions: when it retires, and to even out the load."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from greenpool.auth.credentials import Credentials
from greenpool.ipc.bus import BusError
from greenpool.ipc.plain import record
from greenpool.pool.session_settings import SessionSettings
from greenpool.relay.pending_reply import Statement
from greenpool.session import leaving, routes, statements
from greenpool.session.context import WorkerContext
from greenpool.session.state import Identity, State

Packed = tuple[bytes, bytes, bytes, bytes, Any, Any]  # a statement's text, types, alias, identity, origin and vintage

_CARRIED = (
    *("unverified", "overrides", "last_write", "has_written", "has_written_in_transaction", "active", "drawn"),
    "sequence_values",
)


@record("session_snapshot")
@dataclass(slots=True)
class Luggage:
    identity: Identity
    credentials: Credentials
    session_settings: SessionSettings
    told: Mapping[bytes, bytes]
    statements: dict[bytes, Packed]  # the unnamed one too
    unread: bytes
    values: list[Any]
    proved: int  # when the credentials last were


def can_move(session: State) -> bool:
    """TLS cannot; nor can a session-mode client whose connection holds state that we cannot see."""
    held = [server for server in (session.server, *session.spares) if server is not None]
    unseen = session.holds_sequences or (session.keeps and any(it.dirtied_by or it.sequences for it in held))
    quiet = session.at_rest() and not session.client.outbox.size and not session.client.ended and not session.portals
    return quiet and session.client.tls is None and not session.pinned and not unseen and not session.read_back


def _is_worth_moving(session: State) -> bool:
    """Only an overload outweighs a session's currval and lastval, which stay behind on its last connection."""
    return not (session.keeps or session.pinned) and (session.host.overloaded or not session.sequences)


def divert(host: WorkerContext, target: int, share: float, urgent: bool, most: int, since: int) -> None:
    """Have a share of the sessions that were active `since` then move at their next transaction."""
    host.bound_for, host.overloaded = target, urgent
    active = [session for session in host.sessions.values() if session.active > since]
    movable = [each for each in active if _is_worth_moving(each)]
    for session in random.sample(movable, min(len(movable), int(share * len(active)), most)):
        session.diverted = True


def send_away(session: State) -> bool:
    host = session.host
    others = [load.index for load in host.shared.workers.loads() if not load.retiring] if can_move(session) else []
    if not host.retiring:
        others = [index for index in others if index == host.bound_for and _is_worth_moving(session)]
    if not others:
        return False
    routes.catch_up(session)  # for the newest credentials
    session.identity.defaults = session.defaults
    named = {**session.statements, **({b"": session.unnamed} if session.unnamed else {})}
    packed = {name: (it.text, it.types, it.alias, it.identity, it.origin, it.vintage) for name, it in named.items()}
    inbox, values = session.client.inbox, [getattr(session, name) for name in _CARRIED]
    unread, proved = inbox.peek(0, inbox.size), host.proved.get((session.identity.user, session.identity.role_oid), 0)
    luggage = Luggage(
        session.identity, session.credentials, session.session_settings, session.told, packed, unread, values, proved
    )
    try:
        host.bus.cast(random.choice(others), "session", luggage, fds=[session.client.fd])
    except BusError:
        return False
    host.shared.workers.pass_on(host.index)
    leaving.end(session, quietly=True)
    return True


def unpack(session: State, luggage: Luggage) -> None:
    session.host.learn_credentials(session.identity, luggage.credentials, luggage.proved)
    session.session_settings = luggage.session_settings
    for name, value in zip(_CARRIED, luggage.values, strict=True):
        setattr(session, name, value)
    session.draws = session.host.draws
    if session.overrides and "client_idle_limit" in session.overrides:
        session.host.timed.add(session)
    for statement_name, (text, types, alias, identity, origin, vintage) in luggage.statements.items():
        statement = Statement(text, types)
        statement.alias, statement.identity, statement.origin, statement.vintage = alias, identity, origin, vintage
        if statement_name:
            statements.remember(session, statement_name, statement)
        else:
            session.unnamed = session.parsed_unnamed = statement
