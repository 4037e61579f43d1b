"""Works out the decision for a statement whose shape is new."""

import re

import gevent

from greenpool.catalog.dependencies import Dependencies
from greenpool.catalog.rules import UNKNOWN
from greenpool.querycache.policy import rule_for
from greenpool.routing import policy
from greenpool.routing.decision import Decision, DecisionTable
from greenpool.session.session import Session
from greenpool.session.state.track_state import facts_of
from greenpool.session.work import catalog_lookup
from greenpool.sql.facts import Facts
from greenpool.sql.statement_shape import NOT_PARSED, StatementShape
from greenpool.sql.statement_text import shape_of

_INLINE_BYTES = 16 * 1024  # a longer text is parsed in a thread, so that the worker's other sessions go on
_MAY_BE_DDL = re.compile(
    rb"\b(?:create|alter|drop|grant|revoke|do|call|prepared|refresh|import|reassign|into)\b(?<!insert into)", re.I
)
_BY_LITERAL = Decision("its meaning hangs on a literal")
_BY_LITERAL.by_literal = True


def classify(session: Session, text: bytes) -> None:
    """Leaves a decision where the relay will find it, at once if that needs no waiting."""
    if session.is_console:
        session.decisions.add_one_off(text, policy.local())
    elif len(text) > _INLINE_BYTES:
        session.relay.shape = NOT_PARSED
        session.relay.park(_classify_large, text)
        return
    else:
        facts, shape = _read(session, text)
        dependencies = _recall(session, facts)
        if dependencies is None and catalog_lookup.can_ask(session):
            session.relay.shape = shape
            session.relay.park(_classify_slowly, text, facts, shape, session.decisions.table)
            return
        _keep(session, text, facts, shape, dependencies, session.decisions.table.generation)
    session.relay.resume()


def _read(session: Session, text: bytes) -> tuple[Facts, StatementShape]:
    facts = facts_of(session, text)
    return facts, shape_of(text, facts)


def _classify_large(session: Session, text: bytes) -> None:
    table = session.decisions.table
    facts, shape = gevent.get_hub().threadpool.apply(_read, (session, text))
    session.relay.shape = shape
    _classify_slowly(session, text, facts, shape, table)


def _classify_slowly(session: Session, text: bytes, facts: Facts, shape: StatementShape, table: DecisionTable) -> None:
    dependencies, generation = _dependencies_and_generation(session, facts)
    if dependencies is not None and session.decisions.table.generation < generation:  # the look-up has met a change
        session.decisions.table.reset(generation)
    _keep(session, text, facts, shape, dependencies, generation if table is session.decisions.table else None)
    session.raise_if_interrupted()


def dependencies_of(session: Session, facts: Facts) -> Dependencies | None:
    """None if the catalog cannot be asked just now."""
    return _dependencies_and_generation(session, facts)[0]


def _recall(session: Session, facts: Facts) -> Dependencies | None:
    return None if session.decisions.table.scope.blind and facts.all_uses() else session.known_dependencies(facts)


def _dependencies_and_generation(session: Session, facts: Facts) -> tuple[Dependencies | None, int]:
    dependencies, generation = _recall(session, facts), session.decisions.table.generation
    asks = dependencies is None and catalog_lookup.can_ask(session)
    answer = catalog_lookup.look_up(session, facts) if asks else None
    return answer or (dependencies, generation)


def decision_for(session: Session, text: bytes, facts: Facts, dependencies: Dependencies | None) -> Decision:
    may_be_ddl = bool(facts.unsure and (len(text) > _INLINE_BYTES or _MAY_BE_DDL.search(text)))
    decision = policy.decide(facts, dependencies, session.settings, session.routes.database, may_be_ddl)
    if session.relay.cache is not None:
        decision.cache = rule_for(text, facts, dependencies or UNKNOWN, session.routes.database, session.settings)
        if not decision.cache.why_not and decision.cache.tables != ():
            session.cluster.direct_writes.note_cacheable(session.routes.database)
    return decision


def _keep(
    session: Session,
    text: bytes,
    facts: Facts,
    shape: StatementShape,
    dependencies: Dependencies | None,
    generation: int | None,
) -> None:
    table, context = session.decisions.table, session.context
    decision = decision_for(session, text, facts, dependencies)
    decision.shape = shape
    session.decisions.add_one_off(text, decision)
    if generation != table.generation or (dependencies is None and not table.scope.blind):
        decision.expires = 1  # good for this once
        return
    # Whether a text can be parsed may hang on a literal, so such a verdict says nothing about its shape.
    key = None if facts.unsure else context.shaper.shape(text)
    if key is not None:
        context.tables.put(table, key, _BY_LITERAL if facts.by_literal else decision, len(text))
        if facts.by_literal:
            context.tables.put(table, context.shaper.exact(text), decision, len(text))
