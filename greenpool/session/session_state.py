"""The data that a session keeps besides its relay, and the form in which a session goes to another worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from greenpool.auth.credentials import Credentials
from greenpool.ipc.plain import record
from greenpool.pool.session_settings import SessionSettings
from greenpool.routing.decision_tables import DecisionScope
from greenpool.session.identity import Identity
from greenpool.sql.facts import Facts

JournalEntry = tuple[bytes, bytes, bytes | None]  # a statement's text, parameter types and arguments
PackedStatement = tuple[bytes, bytes, bytes, bytes, Any, Any]  # its text, types, alias, identity, origin and vintage


@dataclass(slots=True)
class PendingChanges:
    """What the statements of the open transaction may have done to the session."""

    names: set[str] = field(default_factory=set)  # settings that may have changed
    resets: set[str] = field(default_factory=set)  # start-up settings that may have been reset
    everything: bool = False  # any setting may have
    simple: bool = True  # each of `names` was set for good, so there is no need to ask which still are
    pins: bool = False
    locks: bool = False  # it may hold something that a rollback would not have undone
    opaque: bool = False
    logins: bool = False
    unparsed: int = 0  # statements that were not understood, less those that the server did not understand either
    ddl: bool = False  # which may have fired event triggers
    committed: bool = False  # some of it may be for good already, as after COMMIT AND CHAIN
    in_flux: bool = False  # the settings that parsing reads may differ from the session's known settings
    undescribed: set[bytes] = field(default_factory=set)  # statements that PREPARE made, which may have no result
    unlearnt: dict[DecisionScope, Facts] = field(default_factory=dict)  # names that could not be looked up
    journal: list[JournalEntry] = field(default_factory=list)  # to run again if the transaction moves


@record("sequence_values")
@dataclass(slots=True)
class SequenceValues:
    saved: dict[int, int] = field(default_factory=dict)  # by the sequence's oid
    unsaved: set[bytes] = field(default_factory=set)  # the oids or names of those that only the connection knows
    names: dict[int, bytes] = field(default_factory=dict)  # in lower case, without their schemas
    just_used: bool = False  # by the last statement


@dataclass(slots=True)
class SessionState:
    reported: Mapping[bytes, bytes]  # the last ParameterStatus of each name that the client got
    overrides: dict[str, Any] | None = None  # of greenpool's parameters, by PGPOOL SET
    sequence_values: SequenceValues | None = None
    scope: DecisionScope | None = None  # between transactions
    changes: PendingChanges | None = None
    guessed_settings: frozenset[str] = frozenset()  # named in its DDL, so its temporary functions may set them


@record("session_snapshot")
@dataclass(slots=True)
class SessionSnapshot:
    """All of a session that is between transactions."""

    identity: Identity
    credentials: Credentials
    credentials_proved: int  # when a client last logged in with them
    unverified: bool
    session_settings: SessionSettings
    reported: Mapping[bytes, bytes]
    overrides: dict[str, Any] | None
    sequence_values: SequenceValues | None
    statements: dict[bytes, PackedStatement]  # the unnamed one too
    write_history: tuple[int, bool, bool]
    read_node: int | None
    shown: tuple[int, int]  # as in Routes
    last_active: int
    unread: bytes  # from the client


@lru_cache(maxsize=1024)
def shared_parameters(items: tuple[tuple[bytes, bytes], ...]) -> Mapping[bytes, bytes]:
    """So that thousands of like sessions hold one copy."""
    return dict(items)
