"""Who a session is, to the query cache: two sessions share results only if all of this is equal."""

from hashlib import blake2b

from greenpool.errors import PgError, UserError
from greenpool.session.session import Session
from greenpool.wire.codec import encode

_FORMAT = 2  # of keys and results, which outlive an online restart
# Every other setting is in the key. These cannot change a result, and often differ from one client to the next.
_NO_MATTER = frozenset(
    {"application_name", "statement_timeout", "lock_timeout", "transaction_timeout", "synchronous_commit"}
    | {"idle_in_transaction_session_timeout", "idle_session_timeout"}
)
# A reload of postgresql.conf changes these on open connections too, and the server says so.
_REPORTED = (b"client_encoding", b"DateStyle", b"IntervalStyle", b"standard_conforming_strings", b"TimeZone")


def identify(session: Session) -> None:
    relay, identity, own = session.relay, session.identity, session.relay.session_settings
    assert relay.cache is not None
    owner = _FORMAT, *identity.target, identity.role_oid, identity.database_oid
    settings = sorted(item for item in own.values.items() if item[0] not in _NO_MATTER)
    reported = [session.state.reported.get(name) for name in _REPORTED]
    whole = *owner, identity.owner, relay.authenticated, identity.startup_only, relay.defaults, settings, reported
    isolation = own.values.get("default_transaction_isolation") or b"".join(relay.defaults[:1])
    reads_committed = isolation.lower() in (b"read committed", b"read uncommitted")
    shares = relay.defaults and relay.listener is None  # a listener may be told of a commit that the cache has not seen
    relay.cache.identify(_digest(whole) if shares else b"", _digest(owner), own, reads_committed)


def _digest(parts: object) -> bytes:
    return blake2b(ascii(parts).encode(), digest_size=20).digest()


def forget(session: Session, text: str) -> bool:
    """PGPOOL SET CACHE DELETE: whether there was a result to drop."""
    cache, client = session.context.query_cache, session.relay.cache
    if cache is None or client is None:
        return False
    identify(session)
    try:
        return cache.forget(client.owner, client.identity, encode(text))
    except UserError as error:
        raise PgError("58000", str(error)) from None
