"""Which of the primary's settings a standby's connection must have, so that it answers as the primary would. No I/O.

They are given as start-up parameters, which outrank the standby's own files and to which RESET returns.
"""

from collections.abc import Collection, Iterable, Mapping

from greenpool.ipc.view import PrimarySettings
from greenpool.pool.baseline import Baseline, read_listing
from greenpool.wire.codec import decode

Values = Mapping[str, bytes | None]  # None for a custom setting that does not exist

# These are given even if they do not differ, so that a reload of the standby cannot reach an open connection.
_ALWAYS_GIVEN = frozenset(
    (
        *("timezone", "timezone_abbreviations", "datestyle", "intervalstyle", "extra_float_digits", "bytea_output"),
        *("lc_monetary", "lc_numeric", "lc_time", "xmlbinary", "xmloption", "search_path", "row_security"),
        *("array_nulls", "transform_null_equals", "standard_conforming_strings", "backslash_quote"),
        *("escape_string_warning", "quote_all_identifiers", "gin_fuzzy_search_limit", "client_min_messages"),
        *("default_transaction_isolation", "default_transaction_deferrable"),
    )
)
# PostgreSQL's own settings that can change what a read returns. Costs, memory and timeouts are each node's own affair.
RESULT_SETTINGS = _ALWAYS_GIVEN | {
    *("client_encoding", "default_text_search_config", "restrict_nonsystem_relation_kind", "lo_compat_privileges"),
}
# Anyone may give this at a login. PostgreSQL drops it later, when it loads the language, unless the user may set it.
PRIVILEGED_CUSTOM = "plpgsql.variable_conflict"
_MAX_GIVEN_BYTES = 8000  # of the 10,000 that PostgreSQL allows a start-up packet


class CannotAlign(Exception):
    """Its text names settings, and never their values, since a custom one may be a secret."""


def primary_values(watched: PrimarySettings, logins: Iterable[tuple[int, Baseline]], own: Collection[str]) -> Values:
    """By what the control process has read and what logins have shown, each with its time. The latest counts.

    `own` names the settings that the session does not take from the server's files.
    """
    sources: list[tuple[int, Values]] = [(watched.read_at, dict(watched.values))]
    for when, baseline in logins:
        listed = read_listing(baseline.listing)
        names = (RESULT_SETTINGS & listed.keys()).difference(name for name, _ in baseline.defaults)
        sources.append((when, {name: listed[name][1] for name in names}))
    sources.sort(key=lambda source: source[0])
    return {name: value for _, values in sources for name, value in values.items() if name not in own}


def given_at_once(wanted: Values) -> dict[str, str]:
    return {name: decode(value) for name, value in wanted.items() if name in _ALWAYS_GIVEN and value is not None}


def to_give(wanted: Values, found: Values, given: Collection[str], superuser: bool) -> dict[str, str]:
    """All the start-up parameters that a connection needs, which got `found` when those in `given` were given."""
    needed = {}
    # PostgreSQL respells default_text_search_config by the quote_all_identifiers of that moment, so it goes last.
    for name, value in sorted(wanted.items(), key=lambda item: item[0] == "default_text_search_config"):
        if name not in given and found.get(name, value) == value:  # the standby's version may not have it
            continue
        if value is None:
            raise CannotAlign(f"{name} is set there and not on the primary, and a setting cannot be removed")
        if name == PRIVILEGED_CUSTOM and not superuser:
            raise CannotAlign(f"{name} differs from the primary's, and only a superuser may set it")
        needed[name] = decode(value)
    if sum(len(name) + len(wanted[name] or b"") + 2 for name in needed) > _MAX_GIVEN_BYTES:
        longest = max(needed, key=lambda name: len(needed[name]))
        raise CannotAlign(f"the primary's value of {longest} is too long to be given at a login")
    return needed
