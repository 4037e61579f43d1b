"""Runs the work for which a relay has parked, deals with its failures, and takes a pool's answers to a wait."""

import logging
from collections.abc import Callable
from typing import Any

from greenpool.errors import PgError
from greenpool.pool.baseline import Superseded
from greenpool.pool.connect import NodeDown
from greenpool.pool.internal_query import ServerLost
from greenpool.pool.login_cache import AcceptedLogin
from greenpool.pool.pool import Pool
from greenpool.session.session import ClientGone, Interrupted, Session
from greenpool.session.state import routes
from greenpool.session.state.relocation import Relocated
from greenpool.session.work import acquire, close, errors, retry

log = logging.getLogger(__name__)


def run_work(session: Session, work: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    try:
        _attempt(session, work, arguments)
    except (ClientGone, Relocated):
        pass
    except Exception as error:
        session.slot.discard()
        crashed(session, error)
    finally:
        session.relay.parked, session.interruption = False, None
        if session.relay.closed:
            close.release(session)
        else:
            session.relay.resume()


def _attempt(session: Session, work: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    try:
        try:
            work(session, *arguments)
        except (ServerLost, NodeDown):
            retry.recover(session)
    except PgError as error:
        if error.severity != "ERROR" or session.concluding:
            close.end(session, error)
        elif not session.relay.closed:
            errors.refuse(session, error)


def fail(session: Session, error: Exception) -> None:
    """As work, this fails the message that the relay has stopped at."""
    raise error


def crashed(session: Session, error: Exception) -> None:
    log.error("internal error in a session", exc_info=error, extra={"user": session.identity.user})
    session.pipeline.open()  # so that its connection is not used again
    close.end(session, PgError("XX000", "greenpool met an internal error", hint="Its log says more."), quietly=True)


def logged_in(session: Session, accepted: AcceptedLogin) -> None:
    """A server has accepted a session that was let in while none could be asked, and it has left the login pool."""
    if accepted.has_triggers:  # they have yet to fire for this client
        refused(session, Superseded("the database was given a login trigger"))
        return
    relay, identity = session.relay, session.identity
    session.slot.leave_queue()
    identity.take_in(accepted)
    relay.session_settings = accepted.starting_with(relay.session_settings)
    session.context.learn_credentials(identity, relay.credentials, session.context.clock.now())
    relay.take_defaults(identity.defaults)
    session.decisions.forget_one_offs()
    routes.refresh(session)
    session.wake()
    relay.resume()


def refused(session: Session, error: Exception) -> None:
    """The session has been taken out of a pool's queue without a connection."""
    relay, pool = session.relay, session.slot.leave_queue()
    if pool is not None:
        relay.owner.add_wait(session.context.clock.now() - relay.since)
    # A login's failure is only this statement's, unless no later login can succeed, or none has yet.
    final = isinstance(error, Superseded) or session.identity.baseline is None
    if isinstance(error, PgError) and error.severity != "ERROR" and not final:
        error = PgError(error.sqlstate, error.message, error.detail, error.hint)
    if relay.parked:
        session.interruption = error
        session.wake()
    elif isinstance(pool, Pool) and pool is not session.slot.primary and not isinstance(error, Interrupted):
        acquire.avoid_standby(session, pool, error)
        relay.resume()
    elif isinstance(error, NodeDown):
        relay.park(acquire.get_server, None, None)
    else:
        relay.park(fail, error)


def interrupt(session: Session, error: Interrupted) -> None:
    """Fail a statement that has not been sent yet."""
    if session.slot.queued_at is not None:
        session.relay.owner.add_wait(session.context.clock.now() - session.relay.since)
    session.leave_queue()
    refused(session, error)
