"""What the relay asks of the session. session/hooks.py says which function answers each; all take the session first."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from greenpool.errors import PgError
from greenpool.ipc.statement_table import Call
from greenpool.pool.login_cache import AcceptedLogin
from greenpool.relay.parts.pending_reply import PendingReply, PreparedStatement
from greenpool.routing.decision import Decision

S = TypeVar("S")  # the session


@dataclass(frozen=True, slots=True)
class Hooks(Generic[S]):
    # These run in the hub, and must not block. Some park the relay, and then return False or None.

    # Routing
    refresh_routes: Callable[[S], None]
    redraw: Callable[[S], None]
    find_room: Callable[[S], bool]
    classify: Callable[[S, bytes], None]  # a text whose decision is not known
    decide_execute: Callable[[S, Decision], Decision | None]
    may_run: Callable[[S, Decision], bool]  # if its class has a rate, or its shape a limit
    take_place: Callable[[S, Decision], bool]  # and then, once it has a connection
    queued: Callable[[S], None]  # while it has a permit, or connections to other nodes
    check_catalog: Callable[[S, Decision], bool]
    divert: Callable[[S], None]  # between transactions, if `diverted` is set

    # A statement on its way to the server
    check_placeholders: Callable[[S, Decision], bool]
    arrange: Callable[[S, Decision, PreparedStatement | None], None]
    track: Callable[[S, Decision, bytes, PreparedStatement | None, bytes], PendingReply | None]
    track_types: Callable[[S, PreparedStatement], None]
    track_unknown_statement: Callable[[S, bytes], None]
    claim_sequences: Callable[[S, bool], None]
    advance_sequences: Callable[[S, Decision, bytes], None]
    parse: Callable[[S, bytes, PreparedStatement, Decision], None]
    parse_from_memory: Callable[[S, bytes, PreparedStatement, Decision], bool]
    describe_unnamed: Callable[[S, PreparedStatement], PendingReply]
    close_statement: Callable[[S, bytes], None]
    identify_to_cache: Callable[[S], None]

    # Replies
    error: Callable[[S, bytes], bytes]
    notice: Callable[[S, bytes], bool]
    notification: Callable[[S, bytes], None]
    report_parameters: Callable[[S], None]
    may_acknowledge: Callable[[S], bool]
    committed: Callable[[S], None]  # with changes that have yet to be read back
    end_transaction: Callable[[S], None]
    hold_sequences: Callable[[S], None]
    abandon_read: Callable[[S], None]  # whose reply from a standby will be dropped

    # Only while `listener` is set
    listener_may_begin: Callable[[S], bool]
    listener_may_run: Callable[[S], bool]
    listener_ready: Callable[[S], None]
    listener_deliver: Callable[[S], None]

    # The pool's answers to a wait
    wake: Callable[[S], None]
    refused: Callable[[S, Exception], None]
    logged_in: Callable[[S, AcceptedLogin], None]

    # The log, and the end
    trace: Callable[[S, str, int, bytes], None]
    slow_statement: Callable[[S, Call], None]
    client_gone: Callable[[S], None]
    end: Callable[[S, PgError | None], None]
    crashed: Callable[[S, Exception], None]

    # These may wait. The relay is parked meanwhile, and `run_work` runs them in a greenlet.
    run_work: Callable[[S, Callable[..., None], tuple[Any, ...]], None]
    get_server: Callable[[S, Decision | None, Any], None]
    await_lease: Callable[[S], None]
    await_visibility: Callable[[S], None]
    move_transaction: Callable[[S, Decision | None], None]
    discard_sequences: Callable[[S], None]
    save_sequences: Callable[[S], None]
    answer_locally: Callable[[S], None]
    read_back: Callable[[S], None]
    retry: Callable[[S], None]
    recover: Callable[[S], None]
    fail: Callable[[S, Exception], None]
