"""A connection to PostgreSQL, and what we know of the session state that it carries."""

from typing import Any

from greenpool.errors import PgError
from greenpool.ipc.plain import FIELDS
from greenpool.pool.server_login import ServerLogin
from greenpool.pool.session_settings import DEFAULTS, SessionSettings
from greenpool.transport.channel import Channel, Loop

UNKNOWN = b"?"  # in place of a prepared statement's identity: it may or may not exist, so close it before reuse
SEVERAL = -1  # in place of a session's id
_MAX_UNCHECKED = 200

# What goes with the socket when it moves to another worker.
_PORTABLE = (
    *(
        "login",
        "slot",
        "session_settings",
        "prepared",
        "reported",
        "placeholders",
        "private_to",
        "dirtied_by",
        "sequences",
    ),
    *("last_client", "connected", "expires", "used", "uses", "guarded", "reported_changed", "quiet"),
    *("used_by", "last_user", "generation", "ran_by", "unchecked", "ran_unknown", "custom_settings"),
)
FIELDS["server_connection"] = sorted(_PORTABLE)


class Server(Channel):
    def __init__(self, loop: Loop, sock: Any, leftover: bytes, pool: Any) -> None:
        Channel.__init__(self, loop, sock, leftover)
        self.pool = pool
        self.login: ServerLogin
        self.slot = -1
        self.client: Any = None  # the waiter that holds it
        self.share: Any = None  # the group that its time is charged to
        self.session_settings: SessionSettings = DEFAULTS
        self.placeholders: set[str] = set()  # custom settings that exist here, if only as ''
        self.custom_settings: set[str] = set()  # those that may
        self.reported: dict[bytes, bytes] = {}  # the last ParameterStatus of each name
        self.reported_changed = False
        self.prepared: dict[bytes, bytes] = {}  # name -> identity, least recently used first
        self.unnamed: object = None  # the session's statement that is the unnamed one here, None or UNKNOWN
        # Tokens of sessions; 0 is nobody.
        self.private_to = 0  # it has state that no other session may meet
        self.dirtied_by = 0  # it has run code that may have left state we cannot see
        self.sequences = 0  # whose values currval and lastval would give
        self.last_client = 0
        self.used_by = 0  # who has run statements since it was last known to be clean; SEVERAL if more than one has
        self.last_user = 0  # the latest of them
        self.generation = 0  # of the catalog, when the first of them ran
        self.ran_by = 0  # whose statements must be checked before another session's run. See session/work/reuse.py
        self.unchecked: set[Any] = set()  # the versions of the catalog's rows that they were judged by
        self.ran_unknown = False  # or they could not be judged
        self.guarded = False  # the server asked for a password, so only a client that gave one may use it
        self.cancels = 0  # cancel requests on their way; it must not change hands until they have landed
        self.close_needed = False
        self.quiet = False  # its default client_min_messages hides warnings
        self.pinned = False  # its holder keeps it between transactions, so the pool's size leaves it out
        self.fatal_error: PgError | None = None  # the FATAL error that it ended with
        self.connected = self.expires = self.used = self.uses = 0

    def pack(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PORTABLE}

    def unpack(self, values: dict[str, Any]) -> None:
        for name in _PORTABLE:
            setattr(self, name, values[name])
        self.unnamed = UNKNOWN

    def note_unchecked(self, session: int, versions: Any) -> int:
        """With no versions, the session has run code that is not known."""
        self.ran_by = session
        if versions is None or len(self.unchecked) > _MAX_UNCHECKED:
            self.ran_unknown = True
        else:
            self.unchecked.add(versions)
        return 0

    def discarded(self) -> None:
        """DISCARD ALL has run."""
        self.session_settings = DEFAULTS
        self.prepared.clear()
        self.private_to = self.dirtied_by = self.sequences = 0
