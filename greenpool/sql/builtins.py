"""What PostgreSQL's own functions, operators and settings mean for a proxy, beyond their declared volatility."""

import re
from typing import NamedTuple


class Effect(NamedTuple):
    primary_only: str = ""
    bound_to_transaction: bool = False
    may_pin: bool = False
    pins_for_good: str = ""
    uses_sequences: bool = False
    reads_sequence_state: bool = False
    reads_any_table: bool = False
    runs_sql: bool = False  # from a string, which may call anything


NO_EFFECT = Effect()

_EFFECTS = [
    (r"now|transaction_timestamp|age", Effect(bound_to_transaction=True)),
    (r"nextval|setval", Effect("changes a sequence", uses_sequences=True)),
    (r"currval|lastval", Effect("reads the session's sequences", uses_sequences=True, reads_sequence_state=True)),
    (r"pg_(try_)?advisory_xact_lock(_shared)?", Effect("takes a lock", bound_to_transaction=True)),
    (r"pg_(try_)?advisory_\w+", Effect("takes or frees a session's lock", may_pin=True)),
    (r"setseed", Effect("seeds the session's random numbers", pins_for_good="setseed")),
    (
        r"pg_replication_origin_session_setup",
        Effect("sets the session's origin", pins_for_good="a replication origin"),
    ),
    (r"pg_(backup_start|start_backup)", Effect("begins a backup", pins_for_good="a backup")),
    (
        r"pg_(create|copy)_\w+_replication_slot",
        Effect("makes a replication slot", pins_for_good="a replication slot that may be temporary"),
    ),
    (
        r"txid_\w+|pg_current_(xact_id\w*|snapshot)|pg_export_snapshot|pg_xact_\w+|pg_last_committed_xact|mxid_age",
        Effect("concerns transactions' ids or snapshots", bound_to_transaction=True),
    ),
    (r"lo_\w+|loread|lowrite", Effect("uses a large object", bound_to_transaction=True)),
    (r"pg_notify|pg_notification_queue_usage", Effect("concerns notifications")),
    (r"pg_listening_channels", Effect("concerns notifications", may_pin=True)),
    (r"query_to_xml\w*|cursor_to_xml\w*|ts_stat|ts_rewrite", Effect("runs a query", runs_sql=True)),
    (r"(table|schema|database)_to_xml\w*", Effect("reads tables by name", reads_any_table=True)),
    (
        r"pg_(backend_pid|my_temp_schema|is_other_temp_schema|cursor|prepared_statement|show_all_settings"
        r"|get_backend_memory_contexts)|inet_client_(addr|port)",
        Effect("concerns the server process itself"),
    ),
    (
        r"pg_(is_in_\w+|\w*(wal|xlog|replication|backup|logical)\w*|last_xact_replay_timestamp|promote|stat_\w+"
        r"|control_\w+|ls_\w+|read_\w*file|(cancel|terminate)_backend|\w*blocking_pids|lock_status|prepared_xact"
        r"|reload_conf|rotate_logfile|current_logfile|log_\w+|create_restore_point|sequence_last_value"
        r"|get_sequence_data|postmaster_start_time|conf_load_time|\w*(relation|table|indexes|database|tablespace)_size"
        r"|(restore|clear)_\w+_stats|import_system_collations)|brin_\w*summarize\w+|gin_clean_pending_list",
        Effect("answers differently on a standby"),
    ),
]
_PATTERNS = [(re.compile(pattern), effect) for pattern, effect in _EFFECTS]


def effect_of(function: str) -> Effect:
    """The effect of the built-in function of this name. A reason is a phrase that follows the name."""
    for pattern, effect in _PATTERNS:
        if pattern.fullmatch(function):
            reason = effect.primary_only and f"{function}() {effect.primary_only}"
            return effect._replace(primary_only=reason)
    return NO_EFFECT


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Declared STABLE in some overload only because they read settings (TimeZone, DateStyle, lc_*...), which are part of
# a cached result's key.
STABLE_BY_SETTINGS = _words(
    """array_to_json array_to_string concat concat_ws date date_bin date_part date_trunc extract format generate_series
    json_agg json_build_array json_build_object json_object_agg jsonb_agg jsonb_build_array jsonb_build_object
    jsonb_object_agg length make_timestamptz numeric overlaps quote_literal quote_nullable row_to_json time timestamp
    timestamptz to_char to_date to_json to_jsonb to_number to_timestamp to_tsvector to_tsquery plainto_tsquery
    phraseto_tsquery websearch_to_tsquery ts_headline"""
)

# These belong to the transaction and cannot be replayed. transaction_timeout is an ordinary setting.
TRANSACTION_SETTINGS = _words("transaction_isolation transaction_read_only transaction_deferrable")

# Drivers read these to tell a primary from a standby, and through the proxy they have found a primary.
NODE_SETTINGS = _words("transaction_read_only default_transaction_read_only in_hot_standby all")

# Settings that say what a name means.
SCOPING = _words("search_path role session_authorization *")

_OLD_NAMES = {"sort_mem": "work_mem", "vacuum_mem": "maintenance_work_mem"}


def setting_name(spelling: str) -> str:
    """As PostgreSQL compares settings' names: only ASCII letters have a case."""
    name = spelling.encode("utf-8", "surrogateescape").lower().decode("utf-8", "surrogateescape")
    return _OLD_NAMES.get(name, name)
