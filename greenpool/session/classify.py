"""Works out the decision for a statement whose shape is new."""

import re

import gevent

from greenpool.catalog.dependencies import Dependencies
from greenpool.catalog.rules import UNKNOWN
from greenpool.querycache.policy import rule_for
from greenpool.routing import policy
from greenpool.routing.decision import Decision
from greenpool.session import catalog_lookup
from greenpool.session.state import State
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
        dependencies = _recall(session, facts)
        if dependencies is None and catalog_lookup.can_ask(session):
            session.start(_classify_slowly, text, facts)
            return
        _keep(session, text, facts, dependencies, session.table.generation)
    session.host.loop.schedule(session)


def _classify_slowly(session: State, text: bytes, facts: Facts | None) -> None:
    table = session.table
    if facts is None:
        facts = gevent.get_hub().threadpool.apply(facts_of, (session, text))
    dependencies, generation = _dependencies_and_generation(session, facts)
    if dependencies is not None and session.table.generation < generation:  # the look-up has met a change
        session.table.reset(generation)
    _keep(session, text, facts, dependencies, generation if table is session.table else None)
    session.check()


def facts_of(session: State, text: bytes) -> Facts:
    if session.trust_lexer & 1 and b"\\" in text:
        return scan_unsure(text, "it has a backslash while standard_conforming_strings is off")
    if session.trust_lexer & 2 and not text.isascii():
        return scan_unsure(text, "its encoding may hide a quote or a backslash inside a character")
    return analyze(text)


def dependencies_of(session: State, facts: Facts) -> Dependencies | None:
    """None if the catalog cannot be asked just now."""
    return _dependencies_and_generation(session, facts)[0]


def _recall(session: State, facts: Facts) -> Dependencies | None:
    outset = session.table.scope
    if outset.blind and facts.all_uses():
        return None
    return session.host.knowledge.catalog.known(outset.scope, facts, session.table.generation)


def _dependencies_and_generation(session: State, facts: Facts) -> tuple[Dependencies | None, int]:
    dependencies, generation = _recall(session, facts), session.table.generation
    answer = (
        catalog_lookup.look_up(session, facts) if dependencies is None and catalog_lookup.can_ask(session) else None
    )
    return answer or (dependencies, generation)


def decision_for(session: State, text: bytes, facts: Facts, dependencies: Dependencies | None) -> Decision:
    may_be_ddl = bool(facts.unsure and (len(text) > _INLINE_BYTES or _MAY_BE_DDL.search(text)))
    found = policy.decide(facts, dependencies, session.settings, session.database_slot, may_be_ddl)
    if session.results is not None:
        found.cache = rule_for(text, facts, dependencies or UNKNOWN, session.database_slot, session.settings)
    return found


def _keep(session: State, text: bytes, facts: Facts, dependencies: Dependencies | None, generation: int | None) -> None:
    table, host = session.table, session.host
    found = decision_for(session, text, facts, dependencies)
    if len(session.one_offs) > _MAX_ONE_OFFS:
        session.one_offs.clear()
    session.one_offs[text] = found
    if generation != table.generation or (dependencies is None and not table.scope.blind):
        found.expires = 1  # good for this once
        return
    # Whether a text can be parsed may hang on a literal, so such a verdict says nothing about its shape.
    shape = None if facts.unsure else host.shaper.shape(text)
    if shape is not None:
        host.tables.put(table, shape, _BY_LITERAL if facts.by_literal else found, len(text))
        if facts.by_literal:
            host.tables.put(table, host.shaper.exact(text), found, len(text))
