"""Finds out whether a COMMIT took effect, when its connection was lost before the answer came.

relay/commit_marks.py has noted the transaction's id and a WAL position that comes before its commit record. The next
primary is asked for the status of that id. "Aborted" can be believed, but "committed" cannot: a server that never got
the transaction's WAL gives the same id to another. Where that server's recovery ended tells the two apart.
"""

import logging
import re
from dataclasses import dataclass
from enum import Enum, auto

from greenpool.errors import PgError
from greenpool.pool.internal_query import ServerLost, reading, simple
from greenpool.pool.pool import SECOND
from greenpool.pool.server import Server
from greenpool.relay.commit_marks import QUESTIONS
from greenpool.relay.parts.pending_reply import PendingReply, PreparedStatement
from greenpool.session.session import Session
from greenpool.session.work import acquire, sync_commit
from greenpool.transport.waiting import at_most
from greenpool.wire.backend import PARSE_COMPLETE, command_complete
from greenpool.wire.codec import message

_POLL = 0.1
_LEAST_SECONDS = 2  # for a primary that is there to answer, however little is left of failover_wait_timeout
_ONLY_COMMIT = re.compile(rb"Q|P?BD?ES")
_COMMITTED = command_complete("COMMIT")
_REPLIES = {"P": PARSE_COMPLETE, "B": message(b"2", b""), "D": message(b"n", b""), "E": _COMMITTED, "Q": _COMMITTED}
# Recovery from a crash resets the statistics. pg_xact_status fails for an id that has yet to be given out.
_REPORT = """
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL statement_timeout = 0;
SELECT CASE WHEN age('{id}'::xid8::xid) > 0 THEN pg_xact_status('{id}') ELSE 'unused' END,
       left(pg_walfile_name(pg_current_wal_lsn()), 8),
       pg_last_wal_replay_lsn() - '0/0',
       extract(epoch FROM now() - pg_postmaster_start_time()),
       extract(epoch FROM now() - pg_stat_get_bgwriter_stat_reset_time()),
       EXISTS (SELECT FROM pg_trigger t JOIN pg_class c ON c.oid = t.tgrelid
               WHERE t.tgdeferrable AND NOT t.tgisinternal AND c.relpersistence = 'u')
WHERE NOT pg_is_in_recovery()
"""


class CommitOutcome(Enum):
    COMMITTED = auto()
    ROLLED_BACK = auto()
    UNKNOWN = auto()
    UNDECIDED = auto()  # ask again


Verdict = tuple[CommitOutcome, str]  # with the reason


@dataclass(frozen=True, slots=True)
class CommitMark:
    """What the lost primary said."""

    id: int
    position: int  # in the WAL, before the commit record
    is_last: bool  # the position is also past all of the transaction's statements
    node: int
    timeline: int
    replayed: int  # where its own last recovery had ended, or 0


@dataclass(frozen=True, slots=True)
class CommitReport:
    """What the present primary says."""

    status: str
    node: int
    timeline: int
    replayed: int
    restarted: bool  # since the transaction began
    crashed: bool  # likewise, or its statistics were reset
    has_unlogged_triggers: bool  # deferrable ones, by which a transaction's first WAL may come after its last statement


def judge(mark: CommitMark, report: CommitReport) -> Verdict:
    same_server = (report.node, report.timeline) == (mark.node, mark.timeline)
    recovered = report.replayed != 0 and (report.timeline, report.replayed) != (mark.timeline, mark.replayed)
    if report.status in ("aborted", "unused") or (recovered and report.replayed <= mark.position):
        return CommitOutcome.ROLLED_BACK, f"node {report.node} does not have it"
    if report.status == "in progress":
        return CommitOutcome.UNDECIDED, f"node {report.node} was still at work on a transaction with its id"
    never_lost_wal = same_server and not recovered and (report.replayed != 0 or not report.crashed)
    # Otherwise `replayed` may be the end of a later recovery than the one that cut the transaction off.
    promoted_once = recovered and report.timeline == mark.timeline + 1 and not (report.restarted or report.crashed)
    knew_id = promoted_once and mark.is_last and not report.has_unlogged_triggers
    if report.status == "committed" and (never_lost_wal or knew_id):
        return CommitOutcome.COMMITTED, f"node {report.node} has it"
    return CommitOutcome.UNKNOWN, f"node {report.node} may have given its id to another transaction"


def mark_of(session: Session, server: Server, owed: list[PendingReply]) -> CommitMark | None:
    """None unless all that is in doubt is the COMMIT of a transaction whose id is known."""
    transaction, login = session.transaction, server.login
    if not (transaction.id and transaction.traceable and transaction.is_committing()):
        return None
    is_last = not transaction.unmarked and not any(reply in QUESTIONS for reply in owed)
    return CommitMark(transaction.id, transaction.position, is_last, server.pool.node, login.timeline, login.replayed)


def resolve(session: Session, mark: CommitMark, owed: list[PendingReply]) -> Verdict:
    """Waits for a primary as a statement would. The session has no connection before or afterwards."""
    clock, since = session.context.clock, session.timer.began
    deadline = since + int(session.context.settings.failover_wait_timeout * SECOND)
    deadline = max(deadline, clock.now() + _LEAST_SECONDS * SECOND)
    session.resolving = True
    try:
        while (verdict := _inquire(session, mark, owed, since, deadline))[0] is CommitOutcome.UNDECIDED:
            if clock.now() > deadline:
                verdict = CommitOutcome.UNKNOWN, verdict[1]
                break
            session.wait(_POLL)
    except PgError as error:
        verdict = CommitOutcome.UNKNOWN, error.message
    finally:
        session.resolving = False
    said = verdict[0].name.lower().replace("_", " ")
    session.log(
        logging.WARNING, f"the outcome of the interrupted COMMIT of transaction {mark.id}: {said}", detail=verdict[1]
    )
    return verdict


def _inquire(session: Session, mark: CommitMark, owed: list[PendingReply], since: int, deadline: int) -> Verdict:
    cluster, verdict = session.cluster, None
    try:
        server = acquire.reach_primary(session, since)
        with at_most(max((deadline - session.context.clock.now()) / SECOND, 0) + _LEAST_SECONDS):
            verdict = _ask(session, server, mark, owed, deadline)
    except ServerLost:
        pass
    finally:
        if verdict is None:
            session.slot.discard()
        else:
            session.slot.release()
    if verdict is not None and verdict[0] is CommitOutcome.COMMITTED:
        _announce(session)
    cluster.catch_up()
    if verdict is None or not cluster.lease.holds_now() or cluster.view.primary != server.pool.node:
        return CommitOutcome.UNDECIDED, "no primary has answered"
    return verdict


def _ask(session: Session, server: Server, mark: CommitMark, owed: list[PendingReply], deadline: int) -> Verdict:
    rows = simple(server, _REPORT.format(id=mark.id)).rows()
    if not rows:
        return CommitOutcome.UNDECIDED, f"node {server.pool.node} is still in recovery"
    age = (session.context.clock.now() - session.timer.transaction_began) / SECOND
    with reading(server):
        status, timeline, replayed, running, counting, triggers = ((value or b"0").decode() for value in rows[0])
        history = int(timeline, 16), int(replayed), float(running) < age, float(counting) < age
    verdict = judge(mark, CommitReport(status, server.pool.node, *history, triggers == "t"))
    if verdict[0] is not CommitOutcome.COMMITTED:
        return verdict
    if not _ONLY_COMMIT.fullmatch(bytes(reply.request for reply in owed if not reply.hidden)):
        return CommitOutcome.UNKNOWN, f"{verdict[1]}, but the replies to the rest of its pipeline are lost"
    if doubt := sync_commit.confirm_earlier(session, server, deadline):
        return CommitOutcome.UNKNOWN, f"{verdict[1]}, but {doubt}"
    return verdict


def _announce(session: Session) -> None:
    """As before any commit is acknowledged, the caches and the other sessions must know of its writes."""
    session.relay.stamp()
    cache = session.relay.cache
    while cache is not None and cache.writes.marks is not None and not cache.writes.memcached_has_heard(1):
        session.wait(_POLL / 10)


def acknowledge(session: Session, owed: list[PendingReply]) -> None:
    """Give the replies that the server would have given, all but ReadyForQuery."""
    for reply in owed:
        if reply.hidden:
            continue
        session.relay.say(_REPLIES.get(chr(reply.request), b""))
        if isinstance(reply, PreparedStatement):
            session.prepared.confirm_unnamed(reply)
        elif reply.request == ord("Q"):
            session.prepared.confirm_unnamed(None)
