"""PGPOOL EXPLAIN: what would be done with a statement, and why."""

from greenpool.catalog.dependencies import Dependencies
from greenpool.relay.router import MAX_MOVES
from greenpool.routing import decision as places
from greenpool.routing import policy
from greenpool.routing.decision import Decision
from greenpool.session import caching, classify
from greenpool.session.state import IDLE, State
from greenpool.sql.facts import Facts
from greenpool.wire.codec import encode

Row = tuple[str, str, str]


def explain(session: State, statement: str) -> list[Row]:
    text = encode(statement)
    found, facts, dependencies = _study(session, text)
    if found.executes and (named := session.statements.get(encode(facts.statements[0].name or ""))):
        inner, facts, dependencies = _study(session, named.text)
        found = policy.executing(found, inner)
    cached = caching.explain(session, found, dependencies)
    return [
        ("node", *_node(session, found, statement)),
        ("cached", *cached),
        ("pins", *_pins(session, facts, dependencies and (found.dependencies or dependencies))),
    ]


def _study(session: State, text: bytes) -> tuple[Decision, Facts, Dependencies | None]:
    facts = classify.facts_of(session, text)
    dependencies = classify.dependencies_of(session, facts)
    return classify.decision_for(session, text, facts, dependencies), facts, dependencies


def _node(session: State, found: Decision, statement: str) -> tuple[str, str]:
    if found.local:
        return "none", found.why
    why = found.why if found.place == places.PRIMARY else _against_standby(session, found, statement)
    if why or session.replica is None:
        primary = session.host.view.primary
        return "primary" if primary is None else f"primary {primary}", why
    return f"standby {session.replica.node}", found.why


def _against_standby(session: State, found: Decision, statement: str) -> str:
    host, in_transaction = session.host, session.status != IDLE
    if session.pinned:
        return f"the session is pinned by {session.pin}"
    if in_transaction and not session.standby_transaction:
        return "the open transaction runs there"
    if in_transaction and found.place in (places.READ_ALONE, places.SET):
        return "it ties a transaction to its server"
    if not in_transaction and found.place in (places.SET_LOCAL, places.END):
        return "no transaction is open"
    if found.place == places.BEGIN and not session.starts_on_standby:
        return "a transaction at the session's isolation level cannot move later"
    if found.place in (places.BEGIN, places.BEGIN_MOVABLE):
        if in_transaction:
            return "a transaction is already open"
        if session.sticks and session.has_written_in_transaction:
            level = session.settings.disable_load_balance_on_write
            return f"a transaction of the session has written, and disable_load_balance_on_write is {level}"
        if session.moves >= MAX_MOVES:
            return "the session's last transactions had to move there"
    if session.sticks == 2 and session.has_written:
        return "the session has written, and disable_load_balance_on_write is always"
    if found.place <= places.READ_ALONE and host.primary_patterns and host.primary_patterns.matches(statement):
        return "it matches primary_routing_query_pattern_list"
    if session.replica is None:
        if not host.settings.load_balance_mode:
            return "load_balance_mode is off"
        reads_here = session.drawn == host.view.primary
        return "it only reads, but " + (
            "this is the session's read node" if reads_here else "its standby lags or is away"
        )
    written = host.write_times.written(session.database_slot, found.reads) if host.read_your_writes == 2 else 0
    need = max(session.last_write, session.table.generation, written)
    if (host.read_your_writes == 2 or (host.read_your_writes and need)) and host.write_times.fresh(
        session.replica.node
    ) <= need:
        return f"node {session.replica.node} has yet to replay a write that the session must see (read_your_writes)"
    return ""


def _pins(session: State, facts: Facts, dependencies: Dependencies | None) -> tuple[str, str]:
    if reason := facts.pins_for_good or (dependencies and dependencies.pins_for_good):
        return "yes", f"it may leave state that cannot be replayed: {reason}"
    if dependencies and dependencies.computes_setting and session.settings.pin_for_computed_settings:
        return "yes", f"it may leave a setting that cannot be found: {dependencies.computes_setting}"
    if facts.may_pin or facts.opaque or dependencies is None or dependencies.may_pin or dependencies.opaque:
        return "perhaps", "if it leaves temporary objects, advisory locks, LISTEN or held cursors"
    return "no", "it leaves nothing that cannot be replayed"
