"""To whom a leader can hand over."""

from greenpool_watchdog.core.messages import Status
from greenpool_watchdog.core.quorum import Quorum


class NoSuccessor(Exception):
    """The text says why."""


def rank(member: int, status: Status) -> tuple[bool, bool, int, float, int]:
    """In an election, the highest is preferred."""
    return (not status.impaired, not status.drained, status.priority, -status.started, -member)


def choose_successor(quorum: Quorum, named: int | None) -> int:
    """The named member, or the best other one. Raises NoSuccessor."""
    rules = quorum.rules
    if named == rules.me:
        raise NoSuccessor(f"member {named} leads already")
    if named is not None and named not in rules.members:
        raise NoSuccessor(f"there is no watchdog member {named}")
    candidates = [named] if named is not None else sorted(quorum.peers.keys() - rules.witnesses)
    objections = {member: _objection(quorum, member) for member in candidates}
    if able := [member for member in candidates if not objections[member]]:
        return max(able, key=lambda member: rank(member, quorum.present[member]))
    reasons = "; ".join(f"member {member} {objection}" for member, objection in objections.items())
    raise NoSuccessor(reasons or "no other member runs a proxy")


def _objection(quorum: Quorum, member: int) -> str:
    status = quorum.present.get(member)
    if member in quorum.rules.witnesses:
        return "is a witness"
    if status is None:
        return "is not in touch"
    if not status.fit:
        return "cannot lead; its own status says why" if status.proxy_answers else "has no proxy that answers"
    if not status.quorate or quorum.in_touch < quorum.normally_needed:
        return "could not be elected, since too few members are in touch"
    if status.impaired:
        return "cannot reach the primary"
    return "is drained" if status.drained else ""
