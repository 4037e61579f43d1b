"""What a login settles for good: which role and database the names stand for, and their default settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import blake2b

from greenpool.errors import PgError
from greenpool.ipc.plain import record
from greenpool.wire.codec import decode

ANY_NODE = -1
# Only a superuser may set these, and they change what a statement does. Others of their kind govern the log and such.
_PRIVILEGED_AND_VITAL = frozenset({"session_replication_role", "lo_compat_privileges", "allow_system_table_mods"})

Settings = tuple[tuple[str, bytes], ...]


class Superseded(PgError):
    """No new connection can be what the session's first one was."""

    def __init__(self, reason: str) -> None:
        super().__init__("57P01", f"terminating connection because {reason}", hint="Connect again.", severity="FATAL")


@dataclass(frozen=True)
class Baseline:
    """Sessions share connections only if their baselines are equal."""

    role: int  # the oids; 0 if the user may not read one
    database: int
    node: int  # the one where the oids hold, or ANY_NODE if the nodes are physical copies
    defaults: Settings  # from ALTER ROLE and ALTER DATABASE, sorted, with the names in lower case
    # Every setting in pg_settings, as read_listing takes it. Any of them may get a default of its own later.
    listing: bytes = field(compare=False, repr=False)

    @cached_property
    def digest(self) -> str:
        return blake2b(ascii(self).encode(), digest_size=12).hexdigest()

    def value(self, name: str) -> bytes:
        listed = read_listing(self.listing).get(name)
        return dict(self.defaults).get(name, listed[1] if listed else b"none" if name == "role" else b"")


@lru_cache(maxsize=1024)
def baseline_of(role: int, database: int, node: int, defaults: Settings, listing: bytes) -> Baseline:
    """So that many sessions hold one copy."""
    return Baseline(role, database, node, defaults, _one_copy(listing))


def _received(role: int, database: int, node: int, defaults: Settings, listing: bytes) -> Baseline:
    return baseline_of(role, database, node, defaults, listing)  # by name, the arguments would miss the cache


record("baseline", build=_received)(Baseline)


@lru_cache(maxsize=64)
def _one_copy(listing: bytes) -> bytes:
    return listing


@lru_cache(maxsize=16)
def read_listing(listing: bytes) -> Mapping[str, tuple[str, bytes]]:
    """Each setting's context and value."""
    entries = (entry.split(":") for entry in listing.decode().split())
    return {decode(bytes.fromhex(name)).lower(): (context, bytes.fromhex(value)) for name, context, value in entries}


def check_same_objects(wanted: Baseline, found: Baseline, user: str, database: str) -> None:
    if wanted.node != found.node:  # logical replicas have oids of their own
        return
    if wanted.role != found.role:
        raise Superseded(f'role "{user}" is no longer the role that this session logged in as')
    if wanted.database != found.database:
        raise Superseded(f'database "{database}" is no longer the database that this session logged in to')


def corrections(wanted: Baseline, found: Baseline, given: Iterable[str], superuser: bool) -> dict[str, str]:
    """The start-up parameters that give a new connection the wanted defaults, beyond those already `given`.

    Start-up parameters outrank a role's and a database's defaults, and RESET and DISCARD ALL return to them.
    """
    needed = {}
    for name in sorted({name for name, _ in (*wanted.defaults, *found.defaults)}.difference(given)):
        if wanted.value(name) == found.value(name):
            continue
        context = read_listing(found.listing).get(name, ("user",))[0]
        if superuser or not context.startswith("superuser"):
            needed[name] = decode(wanted.value(name))
        elif name in _PRIVILEGED_AND_VITAL:
            raise Superseded(f"the default of {name} has changed, and only a superuser may set the old value")
    return needed
