"""Who a session is, to the query cache: two sessions share results only if all of this is equal."""

from hashlib import blake2b

from greenpool.catalog.dependencies import Dependencies
from greenpool.errors import PgError, UserError
from greenpool.routing.decision import Decision
from greenpool.session.state import IDLE, State
from greenpool.wire.codec import encode

_FORMAT = 1  # of keys and results, which outlive an online restart
# Every other setting is in the key. These cannot change a result, and often differ from one client to the next.
_NO_MATTER = frozenset(
    {"application_name", "statement_timeout", "lock_timeout", "transaction_timeout", "synchronous_commit"}
    | {"idle_in_transaction_session_timeout", "idle_session_timeout"}
)
# A reload of postgresql.conf changes these on open connections too, and the server says so.
_REPORTED = (b"client_encoding", b"DateStyle", b"IntervalStyle", b"standard_conforming_strings", b"TimeZone")


def identify(session: State) -> None:
    identity, session_settings = session.identity, session.session_settings
    owner = _FORMAT, identity.user, identity.database, identity.role_oid, identity.database_oid
    settings = sorted(item for item in session_settings.values.items() if item[0] not in _NO_MATTER)
    reported = [session.told.get(name) for name in _REPORTED]
    whole = *owner, identity.owner, session.checked, identity.fixed, session.defaults, settings, reported
    session.cache_settings, session.cache_owner = session_settings, _digest(owner)
    session.cache_identity = _digest(whole) if session.defaults else b""
    isolation = session_settings.values.get("default_transaction_isolation") or b"".join(session.defaults[:1])
    session.reads_committed = isolation.lower() in (b"read committed", b"read uncommitted")


def _digest(parts: object) -> bytes:
    return blake2b(ascii(parts).encode(), digest_size=20).digest()


def forget(session: State, text: str) -> bool:
    """PGPOOL SET CACHE DELETE: whether there was a result to drop."""
    if session.results is None:
        return False
    identify(session)
    try:
        return session.results.forget(session.cache_owner, session.cache_identity, encode(text))
    except UserError as error:
        raise PgError("58000", str(error)) from None


def explain(session: State, found: Decision, dependencies: Dependencies | None) -> tuple[str, str]:
    if session.results is None:
        return "no", "memory_cache_enabled is off"
    if found.cache is None:
        return "no", "it runs a statement that PREPARE made"
    if dependencies is None:
        return "no", "its names cannot be looked up in the middle of a transaction"
    if found.cache.why_not or found.noted or found.writes:
        return "no", found.cache.why_not or found.why
    if session.pinned:
        return "no", f"the session is pinned by {session.pin}"
    if session.status != IDLE and not session.transaction_may_use_cache():
        return "no", "the open transaction is not READ COMMITTED, or has done more than read"
    if not session.settings.memqcache_auto_cache_invalidation:
        return "yes", "until it expires, since memqcache_auto_cache_invalidation is off"
    if found.cache.tables is None:
        return "yes", "until any table of the database is written"
    names = sorted(f"{name.schema}.{name.name}" for name in dependencies.relations)
    return "yes", f"until a write reaches {', '.join(names)}" if names else "it reads no table"
