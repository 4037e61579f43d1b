"""Holds a statement back for its class's rate or for an administrator's limit on its shape, or refuses it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from greenpool.errors import PgError
from greenpool.ipc.rate import Rate
from greenpool.ipc.statement_limits import StatementLimit
from greenpool.pool.pool import SECOND
from greenpool.relay.parts.permit import Permit
from greenpool.routing.decision import ENDS_FIRST, Decision
from greenpool.session.classes import InLine
from greenpool.session.session import Interrupted, Session
from greenpool.session.work import runner

_LOOK_AGAIN = 0.005  # nothing tells of a place that comes free in another worker
_FOR_EVER = 1 << 62
_LOOK_AHEAD = 4  # messages between a Parse and its Bind


def may_run(session: Session, decision: Decision) -> bool:
    """If not, the relay comes back to the same message, or has it refused."""
    if _is_exempt(session, decision):
        return True
    relay, classes, shape = session.relay, session.context.classes, decision.shape.id
    relay.shape = decision.shape
    permit = relay.permit = relay.permit or Permit(classes.leave)
    limit, now = classes.limits.get(shape), session.context.clock.now()
    if limit is not None and limit.blocked:
        return _park(session, _refuse_blocked, shape, limit)
    if relay.group.has_rate and not permit.has_class_turn and _has_run_nothing(session):
        if _class_rate(session).book(now, now) is None:
            return _park(session, _await_class_turn, permit)
        permit.take_class_turn()
    if limit is not None and limit.rate and shape not in permit.turns:
        if classes.shared_limits.rate(limit).book(now, now) is None:
            return _park(session, _await_turn, permit, shape, limit)
        permit.turns.add(shape)
    if limit is not None and limit.concurrency and not _keeps_connection(session):
        return _enter(session, shape, limit, limit.tickets, permit.tickets)
    return True


def take_place(session: Session, decision: Decision) -> bool:
    """Under a limit on concurrency. The statement has passed `may_run`, and has its connection."""
    shape, permit = decision.shape.id, session.relay.permit
    limit = session.context.classes.limits.get(shape)
    if permit is None or limit is None or not limit.concurrency or _is_exempt(session, decision):
        return True
    return _enter(session, shape, limit, limit, permit.places)


def _enter(session: Session, shape: str, limit: StatementLimit, places: StatementLimit, taken: set[int]) -> bool:
    """`places` is the limit itself, or its tickets."""
    if places.row not in taken:
        if not session.context.classes.enter(places, session.context.clock.now()):
            return _park(session, _await_place, shape, limit, places, taken)
        taken.add(places.row)
    return True


def _is_exempt(session: Session, decision: Decision) -> bool:
    """A client whose COMMIT or ROLLBACK is refused would be left in its transaction, with its locks."""
    only_ends = decision.control & ENDS_FIRST and not decision.access
    return bool(only_ends) or decision.local or session.is_console or not _is_to_run(session)


def _keeps_connection(session: Session) -> bool:
    slot = session.slot
    in_use = session.in_transaction or session.pipeline.is_open()
    return in_use or slot.pinned or slot.holds_sequences or slot.session_mode


def _is_to_run(session: Session) -> bool:
    """A Parse counts if its Bind follows, so that the statement waits before it has taken a connection."""
    inbox, at = session.client.inbox, 0
    if inbox.byte(0) != ord("P"):
        return inbox.byte(0) != ord("D")
    for _ in range(_LOOK_AHEAD):
        at += 1 + max(inbox.int32(at + 1), 4)
        if at + 5 > inbox.size or inbox.byte(at) != ord("D"):
            break
    return at < inbox.size and inbox.byte(at) == ord("B")


def _has_run_nothing(session: Session) -> bool:
    """In its present transaction. Otherwise it would wait with a connection, and perhaps with locks."""
    return not session.in_transaction and not session.pipeline.has_bound()


def _park(session: Session, work: Callable[..., None], *arguments: object) -> bool:
    if session.relay.settle():
        session.relay.park(work, *arguments)
    return False


def _class_rate(session: Session) -> Rate:
    own = session.relay.group.service_class
    return session.context.classes.counters.rate(own.name, own.rate)


def _refuse_blocked(session: Session, shape: str, limit: StatementLimit) -> None:
    session.context.classes.shared_limits.count(limit, refused=True)
    hint = f"An administrator can run PGPOOL ALLOW STATEMENT '{shape}'."
    runner.fail(session, PgError("42501", f"statement {shape} is blocked by an administrator", hint=hint))


def _await_class_turn(session: Session, permit: Permit) -> None:
    group, counters, now = session.relay.group, session.context.classes.counters, session.context.clock.now()
    own = group.service_class
    if not group.has_rate:  # a reload has come between
        return
    rate = _class_rate(session)
    turn = rate.book(now, _deadline(session, now))
    if turn is None:
        counters.add(own.name, refused=1)
        detail = f"Its turn would not come within query_wait_timeout ({session.options.query_wait_timeout:g} s)."
        message = f'the class "{own.name}" is over its rate of {own.rate:g} transactions a second'
        raise Interrupted("53300", message, detail, "Try again later.")
    counters.add(own.name, delayed=1)
    try:
        with _waiting(session, f'the rate of the class "{own.name}"'):
            if _sleep_until(session, turn, lambda: group.service_class == own):
                permit.take_class_turn()
    finally:
        if not permit.has_class_turn:
            rate.give_back()


def _await_turn(session: Session, permit: Permit, shape: str, limit: StatementLimit) -> None:
    classes, now = session.context.classes, session.context.clock.now()
    rate = classes.shared_limits.rate(limit)
    turn = rate.book(now, _deadline(session, now))
    if turn is None:
        raise _over_limit(session, shape, limit, f"{limit.rate:g} a second")
    classes.shared_limits.count(limit, refused=False)
    try:
        with _waiting(session, f"the limit on statement {shape}"):
            if _sleep_until(session, turn, lambda: classes.limits.get(shape) == limit):
                permit.turns.add(shape)
    finally:
        if shape not in permit.turns and classes.limits.get(shape) == limit:  # a new rule has started afresh
            rate.give_back()


def _await_place(session: Session, shape: str, limit: StatementLimit, places: StatementLimit, taken: set[int]) -> None:
    classes, clock = session.context.classes, session.context.clock
    waiter = InLine(clock.now(), session.wake)
    deadline = _deadline(session, waiter.since)
    if deadline > waiter.since:
        classes.shared_limits.count(limit, refused=False)
    classes.join_line(places.row, waiter)
    try:
        with _waiting(session, f"the limit on statement {shape}", with_connection=places is limit):
            while classes.limits.get(shape) == limit:
                if classes.enter(places, clock.now(), waiter):
                    taken.add(places.row)
                    session.slot.set_just_granted(places is limit)
                    return
                if (left := (deadline - clock.now()) / SECOND) <= 0:
                    raise _over_limit(session, shape, limit, f"{limit.concurrency} at a time")
                session.wait(min(left, _LOOK_AGAIN if classes.is_first(places.row, waiter) else 60))
    finally:
        classes.leave_line(places.row, waiter)


def _over_limit(session: Session, shape: str, limit: StatementLimit, allowed: str) -> PgError:
    session.context.classes.shared_limits.count(limit, refused=True)
    detail = f"Its turn does not come within query_wait_timeout ({session.options.query_wait_timeout:g} s)."
    if not _has_run_nothing(session):
        detail = "Inside a transaction it does not wait for its turn, since that would hold a connection."
    return Interrupted("53300", f"statement {shape} is limited to {allowed}", detail, "Try again later.")


def _deadline(session: Session, now: int) -> int:
    if not _has_run_nothing(session):
        return now
    longest = session.options.query_wait_timeout
    return now + int(longest * SECOND) if longest else _FOR_EVER


def _sleep_until(session: Session, turn: int, rule_stands: Callable[[], bool]) -> bool:
    """False if the rule was changed meanwhile. The relay then asks again, by the new one."""
    while rule_stands():
        left = turn - session.context.clock.now()
        if left <= 0:
            return True
        session.wait(left / SECOND)
    return False


@contextmanager
def _waiting(session: Session, what: str, with_connection: bool = False) -> Iterator[None]:
    """A connection that was got to look the statement up goes back meanwhile."""
    classes, slot, since = session.context.classes, session.slot, session.context.clock.now()
    name = session.relay.group.service_class.name
    if not with_connection and not _keeps_connection(session):
        slot.release()
    session.waiting_for = what
    classes.delayed[name] += 1
    try:
        yield
    finally:
        session.waiting_for = ""
        classes.delayed[name] -= 1
        classes.counters.add(name, wait_time=session.context.clock.now() - since)
