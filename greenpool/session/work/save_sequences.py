"""Reads a session's currval and lastval before it gives up the connection that has them. See state/sequences.py."""

import gevent

from greenpool.pool.internal_query import InternalQuery, reading
from greenpool.session.session import Session
from greenpool.session.state import sequences
from greenpool.wire.codec import encode

_HOLD = 0.005
# Either function fails if it has no value to give. INFO reaches us whatever client_min_messages says.
_READ = """DO $$DECLARE s pg_catalog.text; BEGIN
  BEGIN RAISE INFO '0 %% -', pg_catalog.lastval(); EXCEPTION WHEN OTHERS THEN END;
  FOREACH s IN ARRAY '{%s}'::pg_catalog.text[] LOOP
    DECLARE r pg_catalog.regclass; BEGIN
      r := pg_catalog.regclassin(pg_catalog.textout(
        pg_catalog.convert_from(pg_catalog.decode(s, 'hex'), 'SQL_ASCII')));
      RAISE INFO '%% %% %%', r::pg_catalog.oid, pg_catalog.currval(r), r;
    EXCEPTION WHEN OTHERS THEN END;
  END LOOP; END$$"""


def discard_others(session: Session) -> None:
    """In a transaction of its own. Behind an Execute of ours, a procedure could not commit, nor VACUUM run."""
    assert session.server is not None
    session.pipeline.close()
    InternalQuery(session.server).execute("DISCARD SEQUENCES").sync().rows()
    sequences.own(session)
    session.slot.set_just_granted(True)


def hold(session: Session) -> None:
    """In place of letting the connection go. A loop of inserts, or a lastval that comes at once, needs no saving."""
    server, values, holding = session.server, session.state.sequence_values, session.clients.holding_sequences
    assert server is not None and values is not None
    pool, just_used, values.just_used = server.pool, values.just_used, False
    wanted = pool.waiters or pool.paused or pool.budget.anyone_waits() or server.close_needed
    if (wanted or not just_used or session.timer.active >= server.expires) and not session.relay.parked:
        session.relay.park(save_and_release)
        return
    if not holding:
        gevent.spawn_later(_HOLD, _end_holds, holding)
    holding.add(session)


def _end_holds(holding: set[Session]) -> None:
    for session in list(holding):
        if not session.slot.holds_sequences or not session.at_rest():
            holding.remove(session)
        elif session.context.clock.now() - session.timer.active > _HOLD * 1e9:
            holding.remove(session)
            session.relay.park(save_and_release)
    if holding:
        gevent.spawn_later(_HOLD, _end_holds, holding)


def save_and_release(session: Session) -> None:
    save(session)
    if not session.slot.pinned:
        session.slot.release()


def save(session: Session) -> None:
    """Read the values that only the connection knows, if it has any. Between transactions."""
    server, values = session.server, session.state.sequence_values
    held = session.slot.holds_sequences
    session.slot.hold_for_sequences(False)
    if not held or server is None or values is None or not session.slot.owns_sequences():
        return
    names, values.unsaved = values.unsaved, set()
    outcome = InternalQuery(server).execute(_READ % ",".join(name.hex() for name in names)).sync()
    if len(values.saved) > sequences.MAX_SEQUENCES:
        values.saved.clear()
        values.names.clear()
    with reading(server):
        for oid, value, name in (it.message.split(" ", 2) for it in outcome.notices if it.severity == "INFO"):
            values.saved[int(oid)] = int(value)
            values.names[int(oid)] = encode(name).rpartition(b".")[2].strip(b'"').lower()
