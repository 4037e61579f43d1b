"""Tells the client of the changes that a server reports by ParameterStatus, except those that belong to the node."""

from greenpool.session.session import Session
from greenpool.session.session_state import shared_parameters
from greenpool.wire.backend import parameter_status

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
    if changed:
        session.client.write(b"".join(parameter_status(name, value) for name, value in changed.items()))
        session.set_reported(shared_parameters(tuple({**known, **changed}.items())))
