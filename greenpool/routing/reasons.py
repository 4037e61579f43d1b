"""Why a batch goes to the primary.

Each reason is a number, which is also the place of its counter in shared memory. So add a new one at the end, and keep
the names, which users' dashboards rely on.
"""

from typing import NamedTuple


class RoutingReason(NamedTuple):
    name: str  # in SHOW POOL_READS and the metrics
    words: str  # what PGPOOL EXPLAIN says of one statement
    advice: str  # what the reports say of all such reads: the cause, and the remedy


ALL = [RoutingReason("", "", "")]


def _reason(name: str, words: str, advice: str) -> int:
    ALL.append(RoutingReason(name, words, advice))
    return len(ALL) - 1


NONE = 0  # it goes to the standby

# In the batch itself
STATEMENT = _reason(
    "statement",
    "{statement}",
    "The statement needs the primary, as it does with a volatile function, a row lock, a system catalog or a leading"
    " comment. PGPOOL EXPLAIN names the cause.",
)
TIES_TRANSACTION = _reason(
    "ties_transaction",
    "it ties a transaction to its server",
    "After now(), a SET or a half-read portal, the transaction could not move. Run such reads outside a transaction.",
)
NO_TRANSACTION = _reason(
    "no_transaction",
    "no transaction is open",
    "The read came with a COMMIT, a ROLLBACK or a local setting, but outside a transaction. Leave that out.",
)
LATE_BEGIN = _reason(
    "late_begin",
    "a transaction is already open",
    "The read came with a BEGIN that was not the start of its transaction. Send BEGIN first, and once.",
)
PATTERN = _reason(
    "pattern",
    "it matches primary_routing_query_pattern_list",
    "The statement matches primary_routing_query_pattern_list. Narrow the list if that is not meant.",
)
PIPELINE = _reason(
    "pipeline",
    "its pipeline could not be sent a second time",
    "The pipeline came without its Sync, or went on after a COMMIT or a SET. Send each transaction with a Sync.",
)
FOLLOWS = _reason(
    "follows_request",
    "an earlier request is still running there",
    "The read was sent while an earlier request was still running on the primary. Wait for that reply first.",
)

# In the session. These, and those below, also hold for the rest of a transaction that they have sent to the primary.
PINNED = _reason(
    "pinned",
    "the session is pinned by {pin}",
    "The session is pinned to its connection. SHOW CLIENTS says by what; do that in a session of its own.",
)
TRANSACTION = _reason(
    "transaction",
    "the open transaction runs there",
    "The transaction had written, or needed the primary for an earlier statement. Read before it, or outside it.",
)
ISOLATION = _reason(
    "isolation",
    "a transaction at the session's isolation level cannot move later",
    "The session's default isolation level is REPEATABLE READ or SERIALIZABLE. Use READ COMMITTED where that will do.",
)
TRANSACTION_WROTE = _reason(
    "transaction_wrote",
    "a transaction of the session has written, and disable_load_balance_on_write is {level}",
    "An earlier transaction of the session wrote. Set disable_load_balance_on_write = transaction.",
)
MOVES = _reason(
    "transactions_moved",
    "the session's last transactions had to move there",
    "The session's last transactions had to move to the primary, so this one began there. Read outside them.",
)
SESSION_WROTE = _reason(
    "session_wrote",
    "the session has written, and disable_load_balance_on_write is always",
    "The session has written. Set disable_load_balance_on_write = transaction.",
)
SECOND_TRY = _reason(
    "retried",
    "a standby has failed to answer it",
    "A standby turned out to lack the latest commit, which is normal. Or it gave an error or was lost: see its log.",
)
MANY_SETTINGS = _reason(
    "many_settings",
    "the session has made too many settings to take them to a standby",
    "The session or its transaction has made too many settings to repeat on another node. Make fewer.",
)

# In the cluster
BALANCING_OFF = _reason(
    "balancing_off",
    "load_balance_mode is off",
    "Load balancing is off. Set load_balance_mode = on, with a backend_clustering_mode other than raw.",
)
READ_NODE = _reason(
    "read_node",
    "it only reads, but this is the session's read node",
    "The primary is the session's read node, by weight or by a redirect list. Lower its backend_weight, or raise the"
    " standbys'.",
)
NO_STANDBY = _reason(
    "no_standby",
    "it only reads, but no standby is usable",
    "No standby is attached, answers and is known to be a standby. `greenpool status` says what each node lacks.",
)
LAGGING = _reason(
    "standby_lags",
    "it only reads, but its standby lags",
    "The standby is past delay_threshold, or receives no WAL. Mend its replication, or raise delay_threshold.",
)
STANDBY_REFUSED = _reason(
    "standby_refused",
    "it only reads, but its standby has just refused a connection",
    "The standby gave no connection for this user and database. greenpool's log has its answer.",
)
SETTINGS_DIFFER = _reason(
    "settings_differ",
    "it only reads, but its standby cannot be given the primary's settings",
    "A setting differs on the standby, and this user cannot change it there. greenpool's log names it.",
)
BEHIND = _reason(
    "not_replayed",
    "node {standby} has yet to replay a write that the session must see (read_your_writes)",
    "The standby had yet to replay a write that the read must see. Cut its lag, or relax read_your_writes.",
)
LATE = _reason(
    "standby_late",
    "node {standby} has not replayed the primary's WAL within standby_wait_timeout",
    "No standby replayed the primary's WAL within standby_wait_timeout. Cut the lag, or raise that parameter.",
)
NOT_ASKED = _reason(
    "primary_not_asked",
    "the primary cannot be asked what a standby must have replayed (read_your_writes)",
    "The primary could not be asked for its WAL position, which read_your_writes = strict needs. The log says why.",
)
