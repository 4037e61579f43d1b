"""Works out the decision for a statement whose shape is new."""

import re

import gevent

from greenpool.cache.catalog_rules import UNKNOWN
from greenpool.cache.policy import rule_for
from greenpool.cache.reach import Reach
from greenpool.errors import PgError
from greenpool.pool.hidden import ServerLost
from greenpool.pool.pool import Pool
from greenpool.pool.server import Server
from greenpool.routing import decision as places
from greenpool.routing import policy
from greenpool.routing.decision import Decision
from greenpool.session import routes
from greenpool.session.state import IDLE, IN_TRANSACTION, Interrupted, State
from greenpool.sql.analyze import analyze, scan_unsure
from greenpool.sql.facts import Facts

_INLINE_BYTES = 16 * 1024  # a longer text is parsed in a thread, so that the worker's other sessions go on
_MAX_ONE_OFFS = 1024  # twice as many as the relay looks ahead
_MAY_BE_DDL = re.compile(
    rb"\b(?:create|alter|drop|grant|revoke|do|call|prepared|refresh|import|reassign|into)\b(?<!insert into)", re.I
)
_BY_LITERAL = Decision("its meaning hangs on a literal")
_BY_LITERAL.by_literal = True


def classify(session: State, text: bytes) -> None:
    """Leaves a decision where the relay will find it, at once if that needs no waiting."""
    if session.is_console:
        session.one_offs[text] = policy.local()
    elif len(text) > _INLINE_BYTES:
        session.start(_classify_slowly, text, None)
        return
    else:
        facts = facts_of(session, text)
        reach = _recall(session, facts)
        if reach is None and _can_look_up(session):
            session.start(_classify_slowly, text, facts)
            return
        _keep(session, text, facts, reach, session.table.generation)
    session.host.loop.schedule(session)


def _classify_slowly(session: State, text: bytes, facts: Facts | None) -> None:
    table, generation = session.table, session.table.generation
    if facts is None:
        facts = gevent.get_hub().threadpool.apply(facts_of, (session, text))
    reach = reach_of(session, facts)
    _keep(session, text, facts, reach, generation if table is session.table else None)
    session.check()


def facts_of(session: State, text: bytes) -> Facts:
    if session.trust_lexer & 1 and b"\\" in text:
        return scan_unsure(text, "it has a backslash while standard_conforming_strings is off")
    if session.trust_lexer & 2 and not text.isascii():
        return scan_unsure(text, "its encoding may hide a quote or a backslash inside a character")
    return analyze(text)


def reach_of(session: State, facts: Facts) -> Reach | None:
    """None if the catalog cannot be asked just now."""
    reach = _recall(session, facts)
    return _look_up(session, facts) if reach is None and _can_look_up(session) else reach


def _recall(session: State, facts: Facts) -> Reach | None:
    outset, host = session.table.scope, session.host
    reach = host.knowledge.recall(outset.scope, facts, session.table.generation, host.clock.now())
    return None if outset.blind and reach != Reach() else reach


def _can_look_up(session: State) -> bool:
    """A query of ours inside the client's transaction could take its snapshot, or fail it; unless it can move."""
    if session.open or session.table.scope.blind:
        return False
    if session.status == IDLE:
        return True
    movable = session.standby_transaction and not session.fixed and session.status == IN_TRANSACTION
    return (
        movable
        and session.server is not None
        and session.host.has_catalog(session.server.pool.node, session.database_slot)
    )


def _look_up(session: State, facts: Facts) -> Reach | None:
    scope, generation = session.table.scope.scope, session.table.generation
    try:
        server = _server_to_ask(session, facts) if session.status == IDLE else session.server
        assert server is not None
        if server.login.defaults != session.defaults:  # it may not see names as the scope says
            session.take_defaults(server)
            return None
        return session.host.knowledge.fetch(server, scope, facts, generation, session.host.clock.now())
    except Interrupted:
        raise
    except ServerLost:
        if session.pinned:
            raise
        session.drop_server()
    except PgError as error:
        if error.severity != "ERROR":
            raise
        if session.status != IDLE:  # it has failed the transaction there; the journal begins it again on the primary
            session.drop_server()
    finally:
        session.just_granted = False
    return None


def _server_to_ask(session: State, facts: Facts) -> Server:
    replica = session.replica
    serving = session.primary is not None and session.host.clock.serving_now()
    wanted = session.settings.relcache_query_target == "load_balance_node" or not serving
    wanted &= not session.pinned
    if wanted and isinstance(replica, Pool) and session.host.has_catalog(replica.node, session.database_slot):
        reads_only = policy.decide(facts, Reach(), session.settings, 0).place != places.PRIMARY
        if reads_only and routes.reach_standby(session, replica) and session.server is not None:
            if session.host.has_catalog(replica.node, session.database_slot):  # it may have restarted meanwhile
                return session.server
            session.detach()
    return routes.reach_primary(session)


def decision_for(session: State, text: bytes, facts: Facts, reach: Reach | None) -> Decision:
    may_be_ddl = bool(facts.unsure and (len(text) > _INLINE_BYTES or _MAY_BE_DDL.search(text)))
    found = policy.decide(facts, reach, session.settings, session.database_slot, may_be_ddl)
    if session.results is not None:
        found.cache = rule_for(text, facts, reach or UNKNOWN, session.database_slot, session.settings)
    return found


def _keep(session: State, text: bytes, facts: Facts, reach: Reach | None, generation: int | None) -> None:
    table, host = session.table, session.host
    found = decision_for(session, text, facts, reach)
    if len(session.one_offs) > _MAX_ONE_OFFS:
        session.one_offs.clear()
    session.one_offs[text] = found
    if generation != table.generation or (reach is None and not table.scope.blind):
        found.expires = 1  # good for this once
        return
    # Whether a text can be parsed may hang on a literal, so such a verdict says nothing about its shape.
    shape = None if facts.unsure else host.shaper.shape(text)
    if shape is not None:
        host.tables.put(table, shape, _BY_LITERAL if facts.by_literal else found, len(text))
        if facts.by_literal:
            host.tables.put(table, host.shaper.exact(text), found, len(text))
