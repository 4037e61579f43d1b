"""PGPOOL EXPLAIN: what would be done with a statement, and why."""

from greenpool.catalog.dependencies import Dependencies
from greenpool.relay import lookahead
from greenpool.routing import policy, reasons
from greenpool.routing.batch import BatchSummary
from greenpool.routing.choose import choose
from greenpool.routing.decision import Decision
from greenpool.session.session import Session
from greenpool.session.state.track_state import facts_of
from greenpool.session.work import classify
from greenpool.sql.facts import Facts
from greenpool.wire.codec import encode

Row = tuple[str, str, str]


def explain(session: Session, statement: str) -> list[Row]:
    text = encode(statement)
    decision, facts, dependencies = _study(session, text)
    if decision.executes and (named := session.prepared.named.get(encode(facts.statements[0].name or ""))):
        inner, facts, dependencies = _study(session, named.text)
        decision = policy.executing(decision, inner)
    cached = _cached(session, decision, dependencies)
    return [
        ("node", *_node(session, decision, text)),
        ("cached", *cached),
        ("pins", *_pins(session, facts, dependencies and (decision.dependencies or dependencies))),
    ]


def _study(session: Session, text: bytes) -> tuple[Decision, Facts, Dependencies | None]:
    facts = facts_of(session, text)
    dependencies = classify.dependencies_of(session, facts)
    return classify.decision_for(session, text, facts, dependencies), facts, dependencies


def _node(session: Session, decision: Decision, text: bytes) -> tuple[str, str]:
    if decision.local:
        return "none", decision.why
    batch, routes, primary = BatchSummary(), session.routes, session.cluster.view.primary
    lookahead.begin(session.relay, batch)
    lookahead.add(session.relay, batch, decision, text, True)
    reason = choose(batch, routes, session.transaction, session.cluster.write_times)
    if reason == reasons.NONE:
        return f"standby {routes.standby}", decision.why
    why = reasons.ALL[reason].words.format(
        statement=decision.why,
        pin=session.slot.pin_reason,
        level=session.settings.disable_load_balance_on_write,
        standby=routes.standby,
    )
    return "primary" if primary is None else f"primary {primary}", why


def _cached(session: Session, decision: Decision, dependencies: Dependencies | None) -> tuple[str, str]:
    if session.relay.cache is None:
        return "no", "memory_cache_enabled is off"
    if decision.cache is None:
        return "no", "it runs a statement that PREPARE made"
    if dependencies is None:
        return "no", "its names cannot be looked up in the middle of a transaction"
    if decision.cache.why_not or decision.noted or decision.writes:
        return "no", decision.cache.why_not or decision.why
    if session.slot.pinned:
        return "no", f"the session is pinned by {session.slot.pin_reason}"
    if session.in_transaction and not session.relay.cache.is_usable(session.transaction.status):
        return "no", "the open transaction is not READ COMMITTED, or has done more than read"
    if not session.settings.memqcache_auto_cache_invalidation:
        return "yes", "until it expires, since memqcache_auto_cache_invalidation is off"
    if decision.cache.tables is None:
        return "yes", "until any table of the database is written"
    names = sorted(f"{name.schema}.{name.name}" for name in dependencies.relations)
    return "yes", f"until a write reaches {', '.join(names)}" if names else "it reads no table"


def _pins(session: Session, facts: Facts, dependencies: Dependencies | None) -> tuple[str, str]:
    if reason := facts.pins_for_good or (dependencies and dependencies.pins_for_good):
        return "yes", f"it may leave state that cannot be replayed: {reason}"
    if dependencies and dependencies.computes_setting and session.settings.pin_for_computed_settings:
        return "yes", f"it may leave a setting that cannot be found: {dependencies.computes_setting}"
    if facts.may_pin or facts.opaque or dependencies is None or dependencies.may_pin or dependencies.opaque:
        return "perhaps", "if it leaves temporary objects, advisory locks, held cursors or a LISTEN that is not shared"
    return "no", "it leaves nothing that cannot be replayed"
