"""A client's session: joins the compiled relay to the modules that think for it."""

import logging
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from greenpool.errors import PgError
from greenpool.ipc.counters import DATABASE_COUNTERS
from greenpool.pool.baseline import Superseded
from greenpool.pool.connect import NodeDown
from greenpool.pool.internal_query import ServerLost
from greenpool.pool.login_cache import AcceptedLogin
from greenpool.pool.pool import Pool
from greenpool.pool.server import Server
from greenpool.relay.pending_reply import PendingReply, Statement
from greenpool.relay.requests import MAX_PARSE
from greenpool.routing import policy
from greenpool.routing.decision import Decision
from greenpool.session import (
    caching,
    catalog_lookup,
    classify,
    commands,
    commits,
    errors,
    leaving,
    local,
    migration,
    notes,
    readback,
    recovery,
    reuse,
    routes,
    sequences,
    statements,
    tracing,
)
from greenpool.session.state import ClientGone, Interrupted, State
from greenpool.wire.backend import parameter_status
from greenpool.wire.codec import message, violation

log = logging.getLogger(__name__)

# In these, a byte of a character can pass for a quote or a backslash.
_CLIENT_ONLY_ENCODINGS = frozenset({b"BIG5", b"GB18030", b"GBK", b"JOHAB", b"SJIS", b"SHIFT_JIS_2004", b"UHC"})
_OF_THE_NODE = frozenset({b"in_hot_standby", b"server_version", b"default_transaction_read_only"})
_LOGINS = DATABASE_COUNTERS.index("logins")
_UNFOLLOWED = policy.unseen("it was prepared inside a function")


@lru_cache(maxsize=1024)
def shared_parameters(items: tuple[tuple[bytes, bytes], ...]) -> Mapping[bytes, bytes]:
    """So that thousands of like sessions hold one copy."""
    return dict(items)


class Session(State):
    __slots__ = ()

    def welcome(self, words: bytes) -> None:
        """End the login. `words` are its messages up to the cancel key."""
        self.client.write(b"%bK\0\0\0\x0c%bZ\0\0\0\x05I" % (words, self.identity.key))
        self.stats.tally(_LOGINS, 1)
        self.begin()

    def begin(self) -> None:
        self.host.sessions[self.identity.key] = self
        self.client.actor = self
        if self.client.inbox.size or self.client.ended:
            self.host.loop.schedule(self)

    def tell(self, parameters: Mapping[bytes, bytes]) -> None:
        """Record what the client has been told."""
        self.told, self.cache_settings = parameters, None
        self.trust_lexer = (parameters.get(b"standard_conforming_strings") == b"off") | (
            parameters.get(b"client_encoding") in _CLIENT_ONLY_ENCODINGS
        ) << 1

    def carry_out(self, work: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        try:
            self._attempt(work, arguments)
        except ClientGone:
            pass
        except Exception as error:
            self.drop_server()
            self.crashed(error)
        finally:
            self.parked, self.interruption = False, None
            if self.closed:
                leaving.release(self)
            else:
                self.host.loop.schedule(self)

    def _attempt(self, work: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        try:
            try:
                work(self, *arguments)
            except (ServerLost, NodeDown):
                recovery.recover(self)
        except PgError as error:
            if error.severity != "ERROR" or self.concluding:
                leaving.end(self, error)
            elif not self.closed:
                errors.refuse(self, error)

    def crashed(self, error: Exception) -> None:
        log.error("internal error in a session", exc_info=error, extra={"user": self.identity.user})
        self.open = True  # so that its connection is not used again
        leaving.end(self, PgError("XX000", "greenpool met an internal error", hint="Its log says more."), quietly=True)

    def logged_in(self, accepted: AcceptedLogin) -> None:
        """It has been taken out of the login pool's queue."""
        if accepted.has_triggers:  # they have yet to fire for this client
            self.refused(Superseded("the database was given a login trigger"))
            return
        self.queued_at = None
        routes.logged_in(self, accepted)
        self.wake()
        self.host.loop.schedule(self)

    def refused(self, error: Exception) -> None:
        """It has been taken out of a pool's queue without a connection."""
        pool, self.queued_at = self.queued_at, None
        # A login's failure is only this statement's, unless no later login can succeed, or none has yet.
        final = isinstance(error, Superseded) or self.identity.baseline is None
        if isinstance(error, PgError) and error.severity != "ERROR" and not final:
            error = PgError(error.sqlstate, error.message, error.detail, error.hint)
        if self.parked:
            self.interruption = error
            self.wake()
        elif isinstance(pool, Pool) and pool is not self.primary and not isinstance(error, Interrupted):
            routes.give_way(self, pool, error)
            self.host.loop.schedule(self)
        elif isinstance(error, NodeDown):
            self.start(routes.get_server, None, None)
        else:
            self.start(_fail, error)

    # What the relay asks for and gets at once

    def on_transaction_end(self) -> None:
        notes.end_transaction(self)

    def on_commit_unread(self) -> None:
        if self.pending is not None:
            self.pending.committed = True

    def on_stale_routes(self) -> None:
        routes.refresh(self)

    def on_draw(self) -> None:
        routes.redraw(self)

    def on_execute(self, decision: Decision) -> Decision | None:
        return commands.executed(self, decision)

    def on_note(
        self, decision: Decision, text: bytes, statement: Statement | None, arguments: bytes
    ) -> PendingReply | None:
        commits.take_note(self, decision, text)
        return notes.take_note(self, decision, text, statement, arguments)

    def on_parse(self, name: bytes, statement: Statement, decision: Decision) -> None:
        statements.parse(self, name, statement, decision)

    def on_parse_waits(self, name: bytes, statement: Statement, decision: Decision) -> bool:
        return statements.parse_from_memory(self, name, statement, decision)

    def on_close(self, name: bytes) -> None:
        statements.close(self, name)

    def on_describe_unnamed(self, statement: Statement) -> PendingReply:
        assert self.server is not None
        return statements.Describing(self, self.server, statement, hidden=False)

    def on_unknown_name(self, name: bytes) -> None:
        statements.make_absent(self, name)
        if self.pinned and name:
            notes.take_note(self, _UNFOLLOWED, b"", None, b"")
            self.changed = self.wrote = self.wrote_anywhere = True

    def on_foreign_sequences(self, simple: bool) -> None:
        sequences.claim(self, simple)

    def on_sequences_advance(self, decision: Decision, text: bytes) -> None:
        sequences.advancing(self, decision, text)

    def on_sequences_held(self) -> None:
        sequences.hold(self)

    def on_catalog_due(self, decision: Decision) -> bool:
        return catalog_lookup.may_go_on(self, decision)

    def on_reads_settings(self, decision: Decision) -> bool:
        if reuse.shows_placeholder(self, decision.reads_settings):
            self.start(recovery.change_connection)
        return not self.parked

    def on_user_types(self, statement: Statement) -> None:
        notes.note_types(self, statement)

    def on_error(self, body: bytes) -> bytes:
        return errors.from_server(self, body)

    def on_notice(self, body: bytes) -> bool:
        if commits.ends_wait(body):
            self.start(commits.withdraw_success)
        return not self.parked

    def on_acknowledge(self) -> bool:
        return commits.may_acknowledge(self)

    def on_notification(self, body: bytes) -> bytes:
        return self.as_notified(message(b"A", body))

    def on_parameters_changed(self) -> None:
        server = self.server
        assert server is not None
        server.reported_changed = False
        if server.reported == self.told:
            return
        news = {name: value for name, value in server.reported.items() if self.told.get(name) != value}
        for name in _OF_THE_NODE & news.keys():
            # Read-only may be the session's own choice, or a standby's default, or the seal of a switchover.
            chosen = news[name] == b"off" or self.noted or not (self.on_standby() or self.host.view.held)
            if name != b"default_transaction_read_only" or not chosen:
                del news[name]
        if news:
            self.client.write(b"".join(parameter_status(name, value) for name, value in news.items()))
            self.tell(shared_parameters(tuple({**self.told, **news}.items())))

    def on_trace(self, what: str, kind: int, content: bytes) -> None:
        tracing.trace(self, what, kind, content)

    def on_cache_identity(self) -> None:
        caching.identify(self)

    def on_cache_hit(self, text: bytes) -> None:
        tracing.cache_hit(self, text)

    def on_spare_disturbed(self, server: Server) -> None:
        self.spares.remove(server)
        server.pool.lost_while_idle(server)

    def on_violation(self, message: str) -> None:
        leaving.end(self, violation(message))

    def on_oversized(self, size: int) -> None:
        text = f"a statement of {size} bytes is too large to prepare; the limit is {MAX_PARSE >> 20} MB"
        self.start(_fail, PgError("54000", text, hint="Pass large values as parameters, or use COPY."))

    def on_client_gone(self, politely: bool) -> None:
        if politely or not leaving.let_finish(self):
            leaving.end(self)

    # What it parks for

    def need_decision(self, text: bytes) -> None:
        classify.classify(self, text)

    def need_server(self, decision: Decision | None, pool: Any) -> None:
        if self.is_console:
            self.start(_fail, PgError("0A000", "this database takes only admin commands"))
        else:
            self.start(routes.get_server, decision, pool)

    def need_move(self, decision: Decision | None) -> None:
        self.start(recovery.move, decision)

    def need_preparation(self, decision: Decision, statement: Statement | None) -> None:
        commands.prepare_for(self, decision, statement)

    def need_own_sequences(self) -> None:
        self.start(sequences.claim_apart)

    def need_saved_sequences(self) -> None:
        self.start(sequences.save_and_let_go)

    def need_answer(self, decision: Decision | None) -> None:
        self.start(local.answer, decision)

    def need_word(self) -> None:
        if self.host.stopping:
            leaving.end(self, leaving.SHUTTING_DOWN, quietly=True)
        elif not migration.send_away(self):
            self.diverted = False
            self.host.loop.schedule(self)

    def need_lease(self) -> None:
        self.start(routes.await_lease)

    def need_read_back(self) -> None:
        self.start(readback.read_back)

    def need_retry(self) -> None:
        self.start(recovery.retry)

    def need_recovery(self) -> None:
        if self.wrote:
            self.stamp()
        self.start(recovery.recover)


def _fail(session: State, error: Exception) -> None:
    raise error
