"""Tells the client of the changes that a server reports by ParameterStatus, except those that belong to the node."""

from greenpool.ipc.view import PrimarySettings
from greenpool.session.session import Session
from greenpool.session.session_state import shared_parameters
from greenpool.wire.backend import parameter_status
from greenpool.wire.codec import decode

_OF_THE_NODE = frozenset({b"in_hot_standby", b"server_version", b"default_transaction_read_only"})


def report(session: Session) -> None:
    server, known = session.server, session.state.reported
    assert server is not None
    server.reported_changed = False
    if server.reported == known:
        return
    changed = {name: value for name, value in server.reported.items() if known.get(name) != value}
    for name in _OF_THE_NODE & changed.keys():
        # Read-only may be the session's own choice, or a standby's default, or what a switchover has set.
        imposed = session.server_is_standby() or session.cluster.view.held
        chosen = changed[name] == b"off" or session.transaction.noted or not imposed
        if name != b"default_transaction_read_only" or not chosen:
            del changed[name]
    _tell(session, changed)


def follow_reload(session: Session, primary: PrimarySettings) -> None:
    """The primary tells of a reload once on each connection, and a standby's new connection never does."""
    identity = session.identity
    if session.in_transaction or session.transaction.noted:  # what the session has set is not known yet
        session.routes.invalidate()
        return
    identity.settings_as_of = primary.read_at
    if identity.baseline is None:
        return
    own = {name.lower() for name, _ in (*identity.baseline.defaults, *identity.startup_only)}
    values = {name: value for name, value in primary.values if value is not None and name not in own}
    if isolation := values.get("default_transaction_isolation"):
        identity.isolation = decode(isolation)
    changed = {}
    for spelling, known in session.state.reported.items():
        name = decode(spelling).lower()
        if name not in session.relay.session_settings.values and values.get(name, known) != known:
            changed[spelling] = values[name]
    _tell(session, changed)


def _tell(session: Session, changed: dict[bytes, bytes]) -> None:
    if changed:
        session.client.write(b"".join(parameter_status(name, value) for name, value in changed.items()))
        session.set_reported(shared_parameters(tuple({**session.state.reported, **changed}.items())))
