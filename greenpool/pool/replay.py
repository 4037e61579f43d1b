"""Gives a server connection a session's settings, and rids it of what other sessions left."""

from collections.abc import Iterable, Mapping

from greenpool.auth.credentials import Credentials
from greenpool.errors import PgError
from greenpool.pool.internal_query import CANCELLED, OURS, InternalQuery, reading, simple
from greenpool.pool.server import UNKNOWN, Server
from greenpool.pool.session_settings import IDENTITY, SessionSettings
from greenpool.wire.codec import encode

NOBODY = -1  # in place of a session's token: state that every session must be spared
MAX_SETTINGS = 1000  # that follow a session; one with more is pinned. PostgreSQL 15 takes quadratic time to make them
MAX_SETTINGS_BYTES = 16 * 1024 * 1024  # that follow a session. Of a longer value, we fetch only enough to know it

Change = tuple[str, bytes | None]  # None resets

# Text travels in hexadecimal, so that it means the same under every client_encoding.
_TEXT = "pg_catalog.convert_from(pg_catalog.decode({}, 'hex'), 'SQL_ASCII')"
_SET = f"""
SELECT pg_catalog.convert_to(pg_catalog.set_config({_TEXT.format("name")}, {_TEXT.format("value")}, $3), 'SQL_ASCII')
FROM ROWS FROM (pg_catalog.unnest($1::pg_catalog.text[]), pg_catalog.unnest($2::pg_catalog.text[])) AS t(name, value)
"""
_GET = f"""
SELECT pg_catalog.substr(
    pg_catalog.convert_to(pg_catalog.current_setting({_TEXT.format("name")}, true), 'SQL_ASCII'),
    1, {MAX_SETTINGS_BYTES + 1})
FROM pg_catalog.unnest($1::pg_catalog.text[]) AS t(name)
"""
_NOT_ALLOWED = "42501"


def add_sets(query: InternalQuery, changes: Iterable[Change], *, local: bool = False) -> InternalQuery:
    """Its rows are the new values, in order."""
    pairs = list(changes)
    names, values = _array(encode(name) for name, _ in pairs), _array(value for _, value in pairs)
    return query.execute_kept(_SET, [names, values, "t" if local else "f"])


def add_gets(query: InternalQuery, names: Iterable[str]) -> InternalQuery:
    """Its rows are the values, in order; NULL for a name that does not exist."""
    return query.execute_kept(_GET, [_array(map(encode, names))])


def _array(items: Iterable[bytes | None]) -> str:
    return "{" + ",".join("NULL" if item is None else f'"{item.hex()}"' for item in items) + "}"


def discard_all(server: Server) -> None:
    if error := simple(server, "DISCARD ALL").error:
        server.close_needed = True
        raise error
    server.discarded()


def apply_settings(
    server: Server, session_settings: SessionSettings, credentials: Credentials, owner: int, token: int
) -> Server:
    """The connection may be exchanged for a new one, in the same slot and with the same holder.

    Raises the server's error if a setting is refused; the connection is then as it was.
    """
    try:
        _apply_settings(server, session_settings, owner, token)
    except PgError as error:
        # The last holder's statement_timeout may stop us, and temp_buffers is fixed once it has been used.
        worn = server.close_needed or error.sqlstate == CANCELLED or "temp_buffers" in error.message
        if not worn or server.uses <= 1:
            raise
        server = server.pool.replace(server, credentials)
        _apply_settings(server, session_settings, owner, token)
    return server


def _apply_settings(server: Server, session_settings: SessionSettings, owner: int, token: int) -> None:
    if server.dirtied_by not in (0, owner):
        discard_all(server)
    query = InternalQuery(server)
    foreign = [] if server.private_to in (0, token) else [name for name in server.prepared if not name.startswith(OURS)]
    for name in foreign:
        server.prepared[name] = UNKNOWN
        query.close(name)
    changes = [] if server.session_settings is session_settings else _changes(server, session_settings.values)
    server.custom_settings.update(name for name, _ in changes if "." in name)
    if changes or query:
        outcome = (add_sets(query, changes) if changes else query).sync()
        if outcome.error and outcome.error.sqlstate == _NOT_ALLOWED and changes[-1][0] in IDENTITY:
            # The right to set something may have come with the role.
            identity = [change for change in changes if change[0] in IDENTITY]
            changes = identity + [change for change in changes if change[0] not in IDENTITY]
            outcome = add_sets(InternalQuery(server), changes).sync()
        with reading(server):
            for (setting, value), (result,) in zip(changes, outcome.rows(), strict=True):
                if value is None and result == b"" and "." in setting:
                    server.placeholders.add(setting)
    for name in foreign:
        del server.prepared[name]
    if server.private_to != token:
        server.private_to = token if server.dirtied_by else 0
    server.session_settings = session_settings


def _changes(server: Server, wanted: Mapping[str, bytes]) -> list[Change]:
    held = server.session_settings.values
    changes: list[Change] = []
    for name in {**held, **wanted}:
        before, after = held.get(name), wanted.get(name)
        if before == after or name in IDENTITY or (not before and not after and name in server.placeholders):
            continue
        if name == "datestyle" and after is not None:  # a value may name just one of its two parts
            changes.append((name, None))
        changes.append((name, after))
    same_identity = all(held.get(name) == wanted.get(name) for name in IDENTITY)
    if same_identity and not changes:
        return []
    # Settings are made as the user who logged in. A change of session_authorization resets the role.
    undo: list[Change] = []
    if "session_authorization" in held:
        undo.append(("session_authorization", None))
    if undo or "role" in held:
        undo.append(("role", server.login.role))
    if "session_authorization" in wanted:
        changes.append(("session_authorization", wanted["session_authorization"]))
    if "session_authorization" in wanted or "role" in wanted:
        changes.append(("role", wanted.get("role", server.login.role)))
    return undo + changes
